package training_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/runs/flight"
	"github.com/steplens/steplens/internal/support/unknown"
)

// lastCall is a record of a rank of two that has finished eight collectives, and is in a ninth unless the operation is "".
func lastCall(operation string, line int, isNew bool) attributes {
	r := flight.Record{
		WorldSize: 2, Stacks: []string{stackAt(line)},
		Groups: []flight.Group{
			{Name: "0", Description: "default_pg", Backend: flight.Gloo, Ranks: flight.RanksOf([]int{0, 1}), Begun: 8, Finished: 8},
		},
	}
	if operation != "" {
		r.Groups[0].Begun++
		r.Calls = []flight.Call{{Operation: operation, Number: 9, Peer: unknown.Int, Elements: unknown.Int, Pending: true, Stack: 1, New: isNew}}
	}
	text, _ := json.Marshal(r)
	return attributes{flight.RecordKey: string(text)}
}

func (s story) isIn(operation string, line int, isNew bool) story {
	return s.at(7, flight.EventName, lastCall(operation, line, isNew))
}

func loaded(epoch, batches, total int, ended bool) attributes {
	return attributes{
		"steplens.loader.epoch": epoch, "steplens.loader.batches": batches, "steplens.loader.total_batches": total, "steplens.loader.ended": ended,
	}
}

func TestCausesOfStops(t *testing.T) {
	var rank story
	const reducing, atBarrier = "step backward all_reduce", "step collective_barrier"
	between, idle := attributes{"steplens.loop.between_steps": true}, attributes{"steplens.loop.left": true}
	count := func(n int) attributes { return attributes{"steplens.collective.count": n} }
	killed := func(seconds float64) story { return rank.at(seconds, "steplens.memory.kill", nil) }
	const lostWorker = "DataLoader worker (pid 7) is killed by signal: Killed. "

	for name, c := range map[string]struct {
		stories []story
		// want is "kind [ranks] cause", or empty for no finding.
		want, says string
		paused     bool
	}{
		"one evaluates through DDP": {
			stories: []story{
				rank.isIn("broadcast", 10, true).stalls(20, 10, "step forward collective_broadcast", between),
				rank.isIn("barrier", 20, false).stalls(20, 20, atBarrier, between),
			},
			want: "hang [0] mismatch", says: "collective 9 of the default group: " +
				"rank 0 began broadcast, at train.py:10; rank 1 began barrier, at train.py:20",
		},
		"the same, with the recorder off": {
			stories: []story{
				rank.stalls(20, 10, "step forward collective_broadcast", between, count(10)), rank.stalls(20, 20, atBarrier, between, count(9)),
			},
			want: "hang [0] mismatch",
		},
		"two usual calls that differ": {
			stories: []story{
				rank.isIn("all_reduce", 10, false).stalls(20, 10, reducing), rank.isIn("barrier", 20, false).stalls(20, 20, atBarrier, between),
			},
			want: "hang [] mismatch",
		},
		"the same, where a loader has ended": {
			stories: []story{
				rank.isIn("all_reduce", 10, false).stalls(20, 10, reducing, loaded(2, 12, 24, false)),
				rank.isIn("barrier", 20, false).stalls(20, 20, atBarrier, between, loaded(2, 11, 23, true)),
			},
			want: "hang [1] out_of_data", says: "11 on rank 1, whose loader has ended; 12 or more on rank 0",
		},
		"short in an earlier epoch": {
			stories: []story{
				rank.stalls(20, 10, reducing, loaded(3, 12, 36, false)), rank.stalls(20, 20, atBarrier, between, loaded(3, 12, 35, true)),
			},
			want: "hang [1] out_of_data", says: "Batches in 3 epochs: 35 on rank 1",
		},
		"the other waits before it fetches its last batch": {
			stories: []story{
				rank.stalls(20, 10, "step collective_broadcast", between, loaded(1, 11, 11, false), attributes{"steplens.loader.length": 12}),
				rank.stalls(20, 20, atBarrier, between, loaded(1, 11, 11, true)),
			},
			want: "hang [1] out_of_data", says: "11 on rank 1, whose loader has ended; 12 on rank 0",
		},
		"short, and gone": {
			stories: []story{
				rank.at(0.1, "steplens.process.exit", attributes{
					"exception.type": "RuntimeError", "exception.message": "Connection closed by peer",
					"steplens.loader.epoch": 1, "steplens.loader.batches": 12, "steplens.loader.total_batches": 12,
				}),
				rank.at(0, "steplens.process.exit", loaded(1, 11, 11, true)).at(0.2, "steplens.process.stop",
					attributes{"steplens.stop.reason": "peer"}),
			},
			want: "crash [1] out_of_data",
		},
		"stuck after its epoch, while the other begins the next": {
			stories: []story{rank.stalls(700, 10, reducing, loaded(2, 1, 13, false)), rank.stalls(700, 20, "step", between, loaded(1, 12, 12, true))},
			want:    "hang [1] stuck",
		},
		"a smaller shard, and a long upload": {
			stories: []story{rank.stalls(20, 10, reducing, loaded(1, 7, 7, false)), rank.stalls(20, 20, "step", between, loaded(1, 6, 6, true))},
			paused:  true,
		},
		"its evaluation has paired once before": {
			stories: []story{
				rank.isIn("broadcast", 10, false).stalls(20, 10, "step forward collective_broadcast", between, attributes{
					"code.stacktrace": stackAt(10) + "  File \"d.py\", line 1, in _sync_buffers\n",
				}),
				rank.isIn("barrier", 20, true).stalls(20, 20, atBarrier, between),
			},
			want: "hang [0] mismatch",
		},
		"one makes a group alone, while the other waits in no span": {
			stories: []story{
				rank.stalls(20, 10, "step collective_init").stopped(21, "hang"),
				rank.isIn("all_gather", 20, false).stalls(20, 20, "step").stopped(21, "hang"),
			},
			want: "hang [0]",
		},
		"a stack from after it was told to stop": {
			stories: []story{
				rank.stalls(20, 10, "step forward").stopped(21, "hang").stalls(21.1, 77, "step forward"),
				rank.stalls(20, 20, reducing).stopped(21, "hang"),
			},
			want: "hang [0] stuck", says: "at train.py:10 in forward",
		},
		"a record from a stall that it got over": {
			stories: []story{
				rank.at(-3, flight.EventName, lastCall("broadcast", 10, true)).stalls(20, 10, "step forward"),
				rank.isIn("all_reduce", 20, false).stalls(20, 20, reducing),
			},
			want: "hang [0] stuck",
		},

		"one uploads while the other waits": {
			stories: []story{rank.stalls(60, 10, "step", between), rank.stalls(60, 20, atBarrier, between)},
			says:    "Rank 0 (node) kept rank 1 waiting for 60 s so far, in the job's own code after step 4, in main (train.py:10)", paused: true,
		},
		"for ten minutes": {
			stories: []story{rank.stalls(610, 10, "step", between), rank.stalls(610, 20, atBarrier, between)},
			want:    "hang [0] stuck", says: "after step 4, at train.py:10",
		},
		"until --kill-on-hang": {
			stories: []story{rank.stalls(20, 10, "step", between).stopped(21, "hang"), rank.stalls(20, 20, atBarrier, between).stopped(21, "hang")},
			want:    "hang [0] stuck",
		},
		"a worker idles and is killed": {stories: []story{rank.stalls(15, 10, "step", between).vanishes(15)}, says: "may only have been idle"},
		"an actor idles for an hour":   {stories: []story{rank.stalls(3600, 10, "step", between, idle).vanishes(3600)}, says: "idle for 1 h"},
		"a loop is stuck for an hour":  {stories: []story{rank.stalls(3600, 10, "step", between).vanishes(3600)}, want: "hang [0] stuck"},

		"killed for memory":         {stories: []story{rank.losesPeer(0.1), killed(0.2).diesOf(0.2, "SIGKILL")}, want: "crash [1] out_of_memory"},
		"the same, with no parent":  {stories: []story{rank.stalls(30, 20, reducing), killed(0.2).vanishes(0.2)}, want: "crash [1] out_of_memory"},
		"killed long after another": {stories: []story{rank.losesPeer(0.1), killed(-4).diesOf(0.2, "SIGKILL")}, want: "crash [1]"},
		"its worker is, for memory": {
			stories: []story{killed(-2).raises(1, "RuntimeError", lostWorker)}, want: "crash [0] out_of_memory", says: "a worker of its loader",
		},
		"its worker is, by hand": {stories: []story{rank.raises(1, "RuntimeError", lostWorker)}, want: "crash [0]"},
		"it fails as another is": {stories: []story{killed(1).raises(1, "ValueError", "no")}, want: "crash [0]"},
	} {
		t.Run(name, func(t *testing.T) {
			_, diagnosis := analyze(t, recordtest.Load(tell(5, c.stories...)...), runs.Filter{})
			var got []string
			text := strings.Join(diagnosis.Hints, "\n")
			for _, f := range diagnosis.Findings {
				got = append(got, strings.TrimSpace(fmt.Sprint(f.Kind, " ", f.Ranks, " ", f.Cause)))
				text += f.Summary + strings.Join(f.Evidence, "\n")
			}
			if strings.Join(got, ",") != c.want || !strings.Contains(text, c.says) || (diagnosis.Pause != nil) != c.paused {
				t.Errorf("got %q and the pause %v, in:\n%s", got, diagnosis.Pause, text)
			}
		})
	}
}

// dumps has each rank's flight-recorder dump, in which it is in an operation, or in none if that is "".
func dumps(seconds float64, operations ...string) (requests []record.Request) {
	for rank, operation := range operations {
		resource := attributes{"service.name": runs.DumpService, "steplens.run.id": "job", "dl.rank": rank}
		requests = append(requests, recordtest.Logs(resource, story{}.at(seconds, flight.EventName, lastCall(operation, 10, false))...))
	}
	return requests
}

// Spans alone cannot tell a hang from a job that was killed, and dumps alone have no steps.
func TestDumpsBesideARun(t *testing.T) {
	for name, c := range map[string]struct {
		requests []record.Request
		want     string
	}{
		"at its end":       {slices.Concat(tell(5, nil, nil), dumps(0.5, "all_reduce", "")), "[1] true"},
		"before it ran on": {slices.Concat(tell(30, nil, nil), dumps(0.5, "all_reduce", "")), "[1] false"},
		"of a healthy job": {slices.Concat(tell(5, nil, nil), dumps(0.5, "", "")), ""},
	} {
		report, diagnosis := analyze(t, recordtest.Load(c.requests...), runs.Filter{})
		got := ""
		for _, f := range diagnosis.Findings {
			if f.Kind == finding.Hang {
				got = fmt.Sprint(f.Ranks, f.Ongoing)
			}
		}
		if got != c.want || report.Ranks != 2 {
			t.Errorf("%s: got %q, of %d ranks", name, got, report.Ranks)
		}
	}
}

func TestAHangThatEndedAStartOfTheJobIsKept(t *testing.T) {
	var rank story
	requests := tell(5,
		rank.stalls(20, 20, "step backward all_reduce").raises(25, "RuntimeError", "Timed out waiting 25000ms for recv"),
		rank.stalls(20, 10, "step forward").stopped(26, "peer"))
	for r := range 2 {
		resource := attributes{"steplens.run.id": "job", "dl.rank": r, "dl.world_size": 2, "host.name": "node", "process.pid": 2}
		requests = append(requests, recordtest.Spans(resource, numbered(span("step", 61, 62), 5)))
	}
	_, diagnosis := analyze(t, recordtest.Load(requests...), runs.Filter{})
	if f := diagnosis.Findings; len(f) != 1 || fmt.Sprint(f[0].Kind, f[0].Ranks, f[0].Ongoing, " ", f[0].Place) != "hang[1] false train.py:10" {
		t.Errorf("got %+v", f)
	}
}

func TestAHangStandsThoughEndingTheJobWakesIt(t *testing.T) {
	var rank story
	requests := tell(5, rank.stalls(20, 20, "step backward all_reduce").stopped(21, "hang"), rank.stalls(20, 10, "step forward").stopped(21, "hang"))
	for r := range 2 {
		resource := attributes{"steplens.run.id": "job", "dl.rank": r, "dl.world_size": 2, "host.name": "node"}
		requests = append(requests, recordtest.Spans(resource, numbered(span("step", 5, 26.05), 5), numbered(span("step", 26.05, 26.1), 6)))
	}
	_, diagnosis := analyze(t, recordtest.Load(requests...), runs.Filter{})
	if f := diagnosis.Findings; len(f) == 0 || fmt.Sprint(f[0].Kind, f[0].Ranks) != "hang[1]" {
		t.Errorf("got %+v", f)
	}
}

func TestANodeThatWaitsBetweenStepsForAnotherGivesItTime(t *testing.T) {
	var rank story
	for spans, hung := range map[string]bool{"step collective_barrier": false, "step backward all_reduce": true} {
		// Only the first rank's spans and events are kept.
		requests := tell(5, rank.stalls(60, 20, spans, attributes{"steplens.loop.between_steps": !hung}), nil)[:2]
		if _, diagnosis := analyze(t, recordtest.Load(requests...), runs.Filter{}); (len(diagnosis.Findings) > 0) != hung {
			t.Errorf("in %s: got %+v", spans, diagnosis)
		}
	}
}
