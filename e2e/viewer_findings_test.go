package e2e

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/testkit"
	"github.com/steplens/steplens/internal/testkit/sim/rolloutsim"
	sim "github.com/steplens/steplens/internal/testkit/sim/trainingsim"
)

type requestList []record.Request

func (l *requestList) Ingest(_ context.Context, r record.Request) (record.Outcome, error) {
	*l = append(*l, record.Request{Signal: r.Signal, Proto: append([]byte(nil), r.Proto...)})
	return record.Outcome{}, nil
}

// stoppedJob is three ranks that finish five steps, and whose last events are those that end returns.
func stoppedJob(run string, end func(rank int) []recordtest.Event) (requests []record.Request) {
	for rank := range 3 {
		var spans []recordtest.Span
		for step := range 5 {
			id, at := uint64(100*rank+10*step+1), time.Duration(step)*time.Second
			spans = append(spans,
				recordtest.Span{Trace: id, ID: id, Name: "step", Start: at, End: at + time.Second, Attributes: recordtest.Attributes{"dl.iteration": step}},
				recordtest.Span{Trace: id, ID: id + 1, Parent: id, Name: "forward", Start: at + time.Millisecond, End: at + 800*time.Millisecond},
				recordtest.Span{Trace: id, ID: id + 2, Parent: id, Name: "all_reduce", Start: at + 800*time.Millisecond, End: at + time.Second})
		}
		resource := recordtest.Attributes{"steplens.run.id": run, "dl.rank": rank, "dl.world_size": 3}
		requests = append(requests, recordtest.Spans(resource, spans...))
		if events := end(rank); len(events) > 0 {
			requests = append(requests, recordtest.Logs(resource, events...))
		}
	}
	return requests
}

func serveEveryKind(t *testing.T) *testkit.Server {
	server := testkit.Serve(t, capturePaths("train-slow-compute", "train-gc-pauses", "train-pipeline", "train-hang", "train-restart", "dumps-grid",
		"hook-loop-gil", "hook-loop-recompiling", "hook-loop-leak", "hook-loop-diverged", "hook-ranks-evaluation", "hook-ranks-one-logs",
		"rl-long-tail", "rl-slow-worker", "rl-judger-failures", "rl-unfinished",
		"serve-trtllm-overload", "serve-vllm-slow-replica", "serve-trtllm-disagg-slow-kv", "serve-genai-client")...)
	job := sim.Job{Seed: 1, Ranks: 8, Steps: 50}
	with := func(fault sim.Fault) sim.Job {
		faulty := job
		faulty.Faults = []sim.Fault{fault}
		return faulty
	}
	saving := job
	saving.SaveEvery, saving.SaveSeconds = 10, 0.8
	var judged requestList
	if err := rolloutsim.Run(t.Context(), rolloutsim.Config{Run: "slow-judge", FaultFrom: 4, JudgeSeconds: 9}, &judged); err != nil {
		t.Fatal(err)
	}
	for _, requests := range [][]record.Request{
		simulatedAs("sim-batch", with(sim.Uneven(job, 0.4))),
		simulatedAs("sim-input", with(sim.Delay(sim.Where{Phases: []sim.Phase{sim.Data}}, 0.08))),
		simulatedAs("sim-later", with(sim.Slow(sim.Where{Phases: sim.Passes, From: 25}, 0.8))),
		simulatedAs("sim-saves", saving),
		judged,
		stoppedJob("crashed", func(rank int) []recordtest.Event {
			if rank != 1 {
				return nil
			}
			return []recordtest.Event{{Name: "steplens.process.exit", At: 5100 * time.Millisecond, Attributes: recordtest.Attributes{
				"exception.type": "ValueError", "exception.message": "bad batch",
				"exception.stacktrace": "File \"train.py\", line 7\nValueError: bad batch",
			}}}
		}),
		stoppedJob("hung", func(rank int) []recordtest.Event {
			name, stack := "all_reduce", "File \"train.py\", line 30, in sync"
			if rank == 2 {
				name, stack = "forward", "File \"model.py\", line 12, in forward"
			}
			return []recordtest.Event{{Name: "steplens.span.open", At: time.Minute, Attributes: recordtest.Attributes{
				"steplens.span.name": name, "code.stacktrace": stack,
				"steplens.span.start_unix_nano": recordtest.Epoch.Add(5100 * time.Millisecond).UnixNano(),
			}}}
		}),
	} {
		sendTo(t, server, requests...)
	}
	return server
}

func TestViewerLeadsFromEachKindOfFindingToItsTrace(t *testing.T) {
	t.Parallel()
	b, server := startBrowser(t), serveEveryKind(t)
	for _, c := range []struct {
		kind finding.Kind
		run  string
		// The keyboard starts at the culprit in the picture, if there is one, and the picture's tooltip then has this text.
		picture, culprit string
		// This is on the page of the finding's trace.
		inTrace string
	}{
		{finding.Straggler, "llama-sft", "timeline", "rank 5", "rank 5"},
		{finding.Pauses, "moe-ablation", "timeline", "rank", "megatron.train.iteration"},
		{finding.StageImbalance, "gpt-pp2", "timeline", "rank 4", "rank 4"},
		{finding.UnevenWork, "sim-batch", "timeline", "rank", "megatron.train.iteration"},
		{finding.InputBound, "sim-input", "timeline", "rank", "megatron.train.iteration"},
		{finding.Slowdown, "sim-later", "", "", "megatron.train.iteration"},
		{finding.Hang, "gpt-pretrain-02", "timeline", "rank 6", "rank 6"},
		{finding.Crash, "crashed", "timeline", "rank 1", "rank 1"},
		{finding.Checkpoint, "sim-saves", "", "", "checkpoint"},
		{finding.Restart, "gpt-pretrain-03", "", "", "megatron.train.iteration"},
		{finding.SlowCode, "hook-loop-gil", "", "", "step"},
		{finding.Recompiling, "hook-loop-recompiling", "", "", "step"},
		{finding.MemoryGrowth, "hook-loop-leak", "", "", "step"},
		{finding.Diverged, "hook-loop-diverged", "", "", "step"},
		{finding.Evaluation, "hook-ranks-evaluation", "", "", "evaluate"},
		{finding.LongTail, "51101", "rollout-bars", "completed in", "generate"},
		{finding.SlowWorker, "36974", "rollout-bars", "node-a:38451", "node-a:38451"},
		{finding.SlowStage, "slow-judge", "rollout-bars", "judger.run", "judger.run"},
		{finding.Failures, "27001", "rollout-bars", "reward service", "reward service"},
		{finding.Stuck, "43692", "rollout-bars", "running", "running"},
		{finding.Queueing, "trt-server", "scatter", "Time to first token", "time_in_queue"},
		{finding.SlowReplica, "vllm-server", "scatter", "vllm-2", "vllm-2"},
		{finding.KVTransfer, "trt-router", "scatter", "KV transfer", "disaggregated_request"},
		{finding.Errors, "support-agent", "scatter", "RateLimitError", "RateLimitError"},
	} {
		read(t, b, string(c.kind), func(r reader) {
			card := fmt.Sprintf("[data-kind=%s]", c.kind)
			r.open(server.UI)
			r.click(".runs a", c.run)
			r.see(card+" canvas", "")
			r.wantNothingMissing()

			if c.kind.Urgent() {
				r.click(card+" a", "Open the last step before the "+string(c.kind))
				r.see(".note", "the last that finished before the "+string(c.kind))
			} else {
				r.click(card+" a", "Open a trace")
			}
			r.see(".trace-panes, .title.trace", c.inTrace)
			r.text("history.back()")
			r.see(card+" canvas", "")
			if c.picture == "" {
				return
			}
			canvas := fmt.Sprintf("[data-picture=%s] canvas", c.picture)
			r.press(canvas, kb.ArrowRight)
			r.see(".tooltip", c.culprit)
			r.press(canvas, kb.Enter)
			r.see(".span-row[aria-selected=true]", "")
			r.wantNothingMissing()
		})
	}

	read(t, b, "the figures are the report's", func(r reader) {
		report := server.Report(r.T, "llama-sft")
		r.open(server.UI + "/#/findings?run=llama-sft")
		r.see(".finding h2", report.Findings[0].Summary)
		r.see(".headlines", fmt.Sprintf("Median step%.0f ms", 1000*report.Training.StepSeconds.P50))
	})

	read(t, b, "a cell of the heatmap opens its step", func(r reader) {
		r.open(server.UI + "/#/findings?run=llama-sft")
		r.press("[data-picture=heatmap] canvas", kb.ArrowRight+kb.ArrowRight)
		r.see(".tooltip", "rank 5 on node-b, step 21")
		r.must(r.Do(chromedp.MouseClickXY(r.pointAt(".cursor", "", 0.5, 0.5))), "click the cell")
		r.see("h3", "Every rank in step 21")
		r.open(r.text("location.href"))
		r.see("h3", "Every rank in step 21")
	})

	read(t, b, "the budget follows the findings, and a flame graph sets a rank against its peers", func(r reader) {
		r.open(server.UI + "/#/findings?run=hook-ranks-one-logs")
		r.see(".finding ~ .figures .budget tr", "your code")
		r.see(".finding .flame .marked", "look_up loops.py:")
		r.click(".figure a", "Flame graph")
		r.see("[data-picture=flame]", "the mean of 2 ranks")
		r.press("input[name=flame_ranks]", "1"+kb.Enter)
		r.see("[data-picture=flame]", "for rank 1, against 1 peer")
		r.want(`document.querySelector(".flame").textContent.includes("look_up")`, "false")
		r.press("input[name=flame_steps]", "35-39"+kb.Enter)
		r.await(`/steps [1-9]\d*–39/.test(document.querySelector("[data-picture=flame]").textContent)`)
		r.click(".flame button", "forward")
		r.see(".flame button", "click to zoom out")
	})

	read(t, b, "a hang shows the culprit's stack first", func(r reader) {
		r.open(server.UI + "/#/findings?run=hung")
		r.see(".place.marked:first-child", "model.py")
		r.see(".place:not(.marked)", "Ranks 0-1 in all_reduce")
		r.click(".tabs a", "training")
		r.see(".note.blamed", "stopped the job")
		r.see("[data-picture=waits] ul ul p", "in all_reduce")
	})

	read(t, b, "dumps show who waits for whom", func(r reader) {
		r.open(server.UI)
		r.click(".runs a", "dumps-")
		r.see(".title", "8 flight-recorder dumps")
		r.see(".waits > li > ul > li > p", "in all_reduce on group mesh_data")
		r.see(".waits ul ul p", "for rank 4")
		r.want(`document.querySelectorAll(".empty, .failure, .actions a").length`, "0")
	})

	read(t, b, "rollouts are filtered and sorted", func(r reader) {
		r.open(server.UI)
		r.click(".runs a", "27001")
		r.click(".tabs a", "rollouts")
		r.press("select[name=status]", "f")
		r.see("[aria-label=Rollouts] header", "22 rollouts")
		r.click("th button", "Rollout")
		r.see("th[aria-sort=descending]", "Rollout")
		ids := `[...document.querySelectorAll("[aria-label=Rollouts] td.name")].map((e) => Number(e.textContent))`
		r.want(ids, r.text(ids+".sort((a, b) => b - a)"))
	})

	read(t, b, "two runs are compared", func(r reader) {
		r.open(server.UI + "/#/compare?before=sim-saves&after=sim-later")
		r.see("tr.marked", "training step")
		r.click("button", "Swap")
		r.see("tr:not(.marked)", "better")
	})

	read(t, b, "every page of every job draws", func(r reader) {
		for page, text := range map[string]string{
			"training?run=gpt-pp2": "Goodput", "training?run=hung&step=end": "Stacks", "rollouts?run=slow-judge": "Finishing curve",
			"serving?run=trt-router": "Replicas", "metrics?run=llama-sft": "megatron.training.loss", "logs?run=hung&rank=2": "model.py",
			"search?text=status%3Derror": "support-agent",
		} {
			r.open(server.UI + "/#/" + page)
			r.see("main", text)
			r.wantNothingMissing()
		}
	})
}
