package training_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
)

type attributes = recordtest.Attributes

// story is the events that the hook and the launcher send for one rank, which has trained steps 0-4 of a second each. Their times
// count from the end of those steps.
type story []recordtest.Event

func (s story) at(seconds float64, name string, with attributes) story {
	return append(s[:len(s):len(s)], recordtest.Event{Name: name, At: time.Duration((5 + seconds) * 1e9), Attributes: with})
}

func (s story) exits(seconds float64, key string, value any) story {
	return s.at(seconds, "steplens.process.exit", attributes{key: value, "dl.iteration": 5})
}

func (s story) diesOf(seconds float64, signal string) story {
	return s.exits(seconds, "steplens.signal", signal)
}

func (s story) code(seconds float64, code int) story {
	return s.exits(seconds, "process.exit.code", code)
}

func (s story) vanishes(seconds float64) story {
	return s.exits(seconds, "steplens.process.vanished", true)
}

func (s story) raises(seconds float64, kind, message string) story {
	return s.at(seconds, "steplens.process.exit", attributes{
		"exception.type": kind, "exception.message": message, "exception.stacktrace": stackAt(30), "dl.iteration": 5,
	})
}

func (s story) losesPeer(seconds float64) story {
	return s.raises(seconds, "RuntimeError", "[gloo/transport/tcp/pair.cc:547] Connection closed by peer [10.0.0.1]:4")
}

func (s story) stopped(seconds float64, reason string) story {
	return s.at(seconds, "steplens.process.stop", attributes{"steplens.stop.reason": reason}).vanishes(seconds + 0.2)
}

// stalls reports the spans, outermost first, as open since time 0. Line 0 gives no stack, as for a dead process.
func (s story) stalls(seconds float64, line int, spans string, more ...attributes) story {
	names := strings.Fields(spans)
	for i, name := range names {
		with := attributes{
			"steplens.span.name": name, "steplens.span.start_unix_nano": recordtest.Epoch.UnixNano() + 5e9 + int64(i),
			"steplens.idle_seconds": seconds, "dl.iteration": 5,
		}
		if i == len(names)-1 && line > 0 {
			with["code.stacktrace"] = stackAt(line)
		}
		for _, extra := range more {
			maps.Copy(with, extra)
		}
		s = s.at(seconds, "steplens.span.open", with)
	}
	return s
}

func stackAt(line int) string {
	return fmt.Sprintf("  File \"/job/train.py\", line %d, in main\n  File \"/env/site-packages/torch/a.py\", line 1, in outer\n"+
		"  File \"/env/site-packages/torch/b.py\", line 2, in inner\n", line)
}

// tell returns the telemetry of a job that has a rank for each story, and has trained that many steps.
func tell(trained int, stories ...story) (requests []record.Request) {
	for rank, s := range stories {
		resource := attributes{"steplens.run.id": "job", "dl.rank": rank, "dl.world_size": len(stories), "host.name": "node"}
		var spans []recordtest.Span
		for step := range trained {
			start := float64(step)
			spans = append(spans, span("forward", start, start+0.9),
				span("all_reduce", start+0.9, start+1), numbered(span("step", start, start+1), step))
		}
		requests = append(requests, recordtest.Spans(resource, spans...), recordtest.Logs(resource, s...))
	}
	return requests
}

func TestFates(t *testing.T) {
	var rank story
	const waiting, timeout = "step backward all_reduce", "Timed out waiting 30000ms for recv operation to complete"
	count := func(n int) attributes { return attributes{"steplens.collective.count": n} }
	gpu := func(name string) attributes { return attributes{"steplens.device.span.name": name} }
	behind := attributes{"steplens.device.behind": true}
	crash := func(ranks ...int) []want { return []want{{kind: finding.Crash, ranks: ranks, steps: stepRange(5, 5)}} }
	hung := func(phase string, ranks ...int) []want { return []want{hang(ranks, phase, 5)} }

	for name, c := range map[string]struct {
		stories []story
		want    []want
		says    string
	}{
		"all end well":         {stories: []story{rank.code(0, 0), rank.code(0, 0)}},
		"all exit with 3":      {stories: []story{rank.code(0, 3), rank.code(0, 3)}},
		"all call os._exit":    {stories: []story{rank.vanishes(0), rank.vanishes(0)}},
		"cancelled":            {stories: []story{rank.stopped(0.3, "signal").diesOf(0.1, "SIGTERM"), rank.losesPeer(0.2).stopped(0.3, "signal")}},
		"Ctrl-C":               {stories: []story{rank.raises(0, "KeyboardInterrupt", ""), rank.losesPeer(0.1)}},
		"a handled exception":  {stories: []story{rank.raises(0, "OSError", "retry").code(1, 0), rank.code(1, 0)}},
		"an exception at stop": {stories: []story{rank.stopped(0, "signal").raises(0.1, "RuntimeError", "DataLoader worker is killed")}},

		"a victim exits first": {
			[]story{rank.losesPeer(0.1).code(0.2, 1), rank.raises(0.15, "ValueError", "no\nmore").stopped(0.3, "peer"), rank.stopped(0.3, "peer")},
			crash(1), "Rank 1 (node) failed in step 5, at train.py:30: ValueError: no\n" +
				"Rank 1 raised ValueError.\n/job/train.py:30 in main\ntorch/b.py:2 in inner\n" +
				"Rank 0 then failed on losing a peer.\nRank 2 then had to be stopped.",
		},
		"two run out of memory": {
			[]story{rank.raises(0, "torch.OutOfMemoryError", "GPU 0"), rank.raises(0.1, "torch.OutOfMemoryError", "GPU 1"), rank.losesPeer(0.2)},
			crash(0, 1), "GPU 0",
		},
		"a panic": {
			[]story{
				rank.at(0, "steplens.process.exit", attributes{
					"exception.message": "nil map", "exception.stacktrace": "main.step()\n\tmain.go:7\n", "dl.iteration": 5,
				}),
			},
			crash(0), "nil map\nRank 0 raised an exception.\nmain.step()\n  main.go:7",
		},
		"a reset from storage is no peer's": {
			[]story{rank.losesPeer(1), rank.raises(0, "ConnectionResetError", "Connection reset by peer")}, crash(1), "",
		},
		"a victim with unknown words": {
			[]story{rank.raises(0.1, "RuntimeError", "novel"), rank.diesOf(0.4, "SIGSEGV")}, crash(1), "died of SIGSEGV",
		},
		"one vanishes":             {[]story{rank.losesPeer(0.1), rank.vanishes(0.4)}, crash(1), "vanished"},
		"one exits with 3":         {[]story{rank.stopped(0.2, "peer"), rank.code(0.1, 3)}, crash(1), "exited with status 3"},
		"a node goes silent":       {[]story{rank.losesPeer(0.1), rank}, crash(), "no rank has reported"},
		"peers hang after a crash": {[]story{rank.stalls(30, 20, waiting), rank.raises(0, "ValueError", "no")}, crash(1), ""},

		"stuck": {
			[]story{rank.stalls(20, 20, waiting, count(9)), rank.stalls(20, 10, "step forward", count(8)), rank.stalls(20, 20, waiting, count(9))},
			hung("forward", 1), "Ranks 0 and 2: in all_reduce of step 5, at\n" +
				"/job/train.py:20 in main\ntorch/b.py:2 in inner\nCollectives begun: 8 on rank 1; 9 on ranks 0 and 2.",
		},
		"a kernel that does not end": {
			[]story{rank.stalls(20, 20, "step", gpu("all_reduce"), behind), rank.stalls(20, 20, "step", gpu("step"), behind)},
			hung("step", 1), "in or before step 5, on the GPU; it has been silent for 20 s.\n" +
				"Rank 1: the GPU is still in work from outside the phases, and the host has run ahead into step 5, at",
		},
		"a host that is stuck, with an idle GPU": {
			[]story{
				rank.stalls(20, 20, "step", gpu("all_reduce"), behind).stopped(20, "hang"),
				rank.stalls(20, 10, "step", gpu("step")).stopped(20, "hang"),
			},
			hung("step", 1), "at train.py:10; it has been silent for 20.2 s.\nRank 1: in no phase of step 5",
		},
		"stuck, then killed": {
			[]story{
				rank.stalls(20, 20, waiting).losesPeer(25), rank.stalls(20, 10, "step forward").stalls(25, 0, "step forward").diesOf(25, "SIGKILL"),
			},
			hung("forward", 1), "at train.py:10 in forward; it has been silent for 25",
		},
		"stuck, then killed, and its peer stopped on the way out of its wait": {
			[]story{
				rank.stalls(20, 20, waiting, count(9)).stalls(25.2, 0, "step", attributes{"steplens.idle_seconds": 0.1}).stopped(25.1, "peer"),
				rank.stalls(20, 10, "step forward", count(8)).stalls(25, 0, "step forward").diesOf(25, "SIGKILL"),
			},
			hung("forward", 1), "Rank 0: in all_reduce of step 5",
		},
		"stuck until NCCL aborts its peer": {
			[]story{rank.stalls(600, 20, waiting).diesOf(600, "SIGABRT"), rank.stalls(600, 10, "step data_load").stopped(601, "peer")},
			hung("data_load", 1), "",
		},
		"stuck until a short timeout": {
			[]story{rank.raises(3, "RuntimeError", timeout), rank.stalls(3.5, 0, "step forward").stopped(3.3, "peer")},
			hung("forward", 1), "Rank 0: gave up waiting",
		},
		"stuck for a short --kill-on-hang": {
			[]story{rank.stalls(2, 20, waiting).stopped(4, "hang"), rank.stalls(2, 10, "step").stopped(4, "hang")},
			hung("step", 1), "as --kill-on-hang asks",
		},
		"a short stall, and nobody minds": {stories: []story{rank.stalls(2, 20, waiting), rank.stalls(2, 10, "step")}},
		"all hosts wait for their GPUs": {
			[]story{
				rank.stalls(20, 40, "step", gpu("all_reduce")), rank.stalls(20, 40, "step", gpu("backward")),
				rank.stalls(20, 40, "step", gpu("all_reduce")),
			},
			hung("backward", 1), "Rank 1: the GPU is in backward, and the host has run ahead",
		},
		"only the counts differ": {
			[]story{rank.stalls(20, 40, "step forward", count(9)), rank.stalls(20, 40, "step forward", count(8))}, hung("forward", 1), "",
		},
		"all wait alike": {
			[]story{rank.stalls(20, 20, waiting, count(9)), rank.stalls(20, 20, waiting, count(9))}, hung("all_reduce"), "9 on ranks 0-1",
		},
		"one ran out of batches":        {[]story{rank.stalls(20, 20, waiting), rank.code(0, 0)}, hung("", 1), "while the others went on"},
		"uploading after the last step": {stories: []story{rank.stalls(60, 50, "step"), rank.stalls(60, 50, "step")}},
		"a pause, and then a good end":  {stories: []story{rank.stalls(60, 20, waiting).code(61, 0), rank.stalls(60, 50, "step").code(61, 0)}},
		"a pause, and then exit 3":      {stories: []story{rank.stalls(60, 50, "step").code(61, 3)}},
		"a long evaluation":             {stories: []story{rank.stalls(900, 0, "evaluate", attributes{"steplens.idle_seconds": 0.1})}},
	} {
		t.Run(name, func(t *testing.T) {
			_, diagnosis := analyze(t, recordtest.Load(tell(5, c.stories...)...), runs.Filter{})
			var text string
			for i, f := range diagnosis.Findings {
				text += strings.Join(append([]string{f.Summary}, f.Evidence...), "\n")
				diagnosis.Findings[i].Evidence = append(f.Evidence, "") // A summary may say it all.
			}
			expect(t, diagnosis, c.want...)
			if !strings.Contains(text, c.says) {
				t.Errorf("no %q in:\n%s", c.says, text)
			}
		})
	}
}

func TestAStallThatHasHappenedBeforeIsNotYetAHang(t *testing.T) {
	var rank story
	for seconds, wants := range map[float64][]want{40: nil, 70: {hang(on(0), "forward", 5)}} {
		resource := attributes{"steplens.run.id": "job", "dl.rank": 0}
		var spans []recordtest.Span
		for step, bounds := range [][2]float64{{-29, -28}, {-28, 2}, {2, 3}, {3, 4}, {4, 5}} {
			spans = append(spans, numbered(span("step", bounds[0], bounds[1]), step))
		}
		_, diagnosis := analyze(t, recordtest.Load(recordtest.Spans(resource, spans...),
			recordtest.Logs(resource, rank.stalls(seconds, 10, "step forward")...)), runs.Filter{})
		diagnosis.Findings = slices.DeleteFunc(diagnosis.Findings, func(f finding.Finding) bool { return f.Kind != finding.Hang })
		expect(t, diagnosis, wants...)
	}
}

func TestFatesBeforeTheFirstStep(t *testing.T) {
	var rank story
	_, diagnosis := analyze(t, recordtest.Load(tell(0, rank.raises(0, "ImportError", "no"), rank.losesPeer(1))...), runs.Filter{})
	expect(t, diagnosis, want{kind: finding.Crash, ranks: on(0)})

	stalled := []story{rank.stalls(30, 10, "startup"), rank.stalls(30, 20, "startup collective_barrier")}
	_, diagnosis = analyze(t, recordtest.Load(tell(0, stalled...)...), runs.Filter{})
	expect(t, diagnosis)
	expectHint(t, diagnosis, "may only be starting")
	_, diagnosis = analyze(t, recordtest.Load(tell(0, stalled[0].stopped(31, "hang"), stalled[1].stopped(31, "hang"))...), runs.Filter{})
	expect(t, diagnosis, want{kind: finding.Hang, ranks: on(0), phase: "startup"})
}

func TestAHelperThatFailsBesideItsRankIsNoCrash(t *testing.T) {
	var rank story
	helper := recordtest.Logs(attributes{"steplens.run.id": "job", "dl.rank": 0, "host.name": "node", "process.pid": 2},
		rank.raises(-3, "OSError", "")...)
	_, diagnosis := analyze(t, recordtest.Load(append(tell(5, rank.code(0, 0)), helper)...), runs.Filter{})
	expect(t, diagnosis)
}

func TestEachAttemptHasItsOwnCrash(t *testing.T) {
	var rank story
	requests := tell(5, rank.losesPeer(0.1), rank.raises(0, "ValueError", "first"))
	for r, s := range []story{rank.diesOf(60, "SIGKILL"), rank.losesPeer(60)} {
		requests = append(requests, recordtest.Logs(attributes{"steplens.run.id": "job", "dl.rank": r, "process.pid": 2}, s...))
	}
	_, diagnosis := analyze(t, recordtest.Load(requests...), runs.Filter{})
	if f := diagnosis.Findings; len(f) != 2 || fmt.Sprint(f[0].Ranks, f[1].Ranks) != "[0] [1]" || !f[0].Ongoing || f[1].Ongoing {
		t.Errorf("want the latest crash first, and only that ongoing; got %+v", f)
	}
}

func TestACrashHoldsUntilTheJobTrainsAgain(t *testing.T) {
	var rank story
	starting := []recordtest.Span{span("startup", 60, 61)}
	trained := append(slices.Clone(starting), numbered(span("step", 61, 62), 5))
	for ongoing, spans := range map[bool][]recordtest.Span{true: starting, false: trained} {
		requests := tell(5, rank.losesPeer(0.1), rank.raises(0, "ValueError", "first"))
		for r := range 2 {
			requests = append(requests, recordtest.Spans(attributes{"steplens.run.id": "job",
				"dl.rank": r, "host.name": "node", "process.pid": 2}, spans...))
		}
		_, diagnosis := analyze(t, recordtest.Load(requests...), runs.Filter{})
		expect(t, diagnosis, want{kind: finding.Crash, ranks: on(1)})
		if f := diagnosis.Findings[0]; f.Ongoing != ongoing || !f.Began.Equal(recordtest.Epoch.Add(5*time.Second)) {
			t.Errorf("want ongoing to be %t, got %+v", ongoing, f)
		}
	}
}
