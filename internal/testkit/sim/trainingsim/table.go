package trainingsim

import (
	"slices"
	"time"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/unknown"
)

// roles has those of the spans within a step that have one.
var roles = map[Phase]dialect.Role{
	Collective: dialect.RoleCollective, Data: dialect.RoleData, Forward: dialect.RoleForward, Backward: dialect.RoleBackward,
	Optimizer: dialect.RoleOptimizer, Log: dialect.RoleCode,
	passesSpan: dialect.RolePasses, receiveForward: dialect.RoleExchange, receiveBackward: dialect.RoleExchange,
}

// Table returns what the job's spans would be reduced to, without keeping them, which makes a run of a month
// affordable. The job must run to its end in one attempt. Of Tracing only WaitIn counts.
func (s *Simulation) Table() *steps.Table {
	a := s.newAttempt(0)
	a.spans = make([][]span, s.Ranks)
	table := &steps.Table{}
	tallies := make([]tally, s.Ranks)
	for rank := range tallies {
		w := &steps.Worker{
			Rank: rank, WorldSize: s.Ranks, PID: unknown.Int, Host: s.Host(rank), First: s.instant(0), Steps: make([]steps.Step, 0, s.Steps),
			Place: steps.Place{Stage: s.Stage(rank), Stages: s.Stages, Pipeline: rank % s.perStage(), TensorGroup: unknown.Int},
			Tail:  steps.Tail{OpenSpans: unknown.Int},
		}
		tallies[rank] = tally{Simulation: s, worker: w}
		table.Workers = append(table.Workers, w)
	}
	for step := range s.Steps {
		a.step(step, step == 0)
		for rank, spans := range a.spans {
			tallies[rank].add(step, spans, a.stepStart[rank])
			a.spans[rank] = spans[:0]
		}
	}
	for rank := range tallies {
		tallies[rank].finish()
		table.Workers[rank].Last = s.instant(a.now[rank])
	}
	return table
}

func (s *Simulation) instant(at float64) int64 {
	return recordtest.Epoch.Add(time.Duration(at * s.TimeScale * 1e9)).UnixNano()
}

// tally fills one worker's columns.
type tally struct {
	*Simulation
	worker *steps.Worker
	// last has each phase's last occurrence in a step, and earlier the sum of its others.
	last, earlier [len(names)]steps.Column
}

func (t *tally) add(step int, spans []span, start float64) {
	var last, earlier, ends [len(names)]float64
	var calls [len(names)]int
	var inPasses float64
	finished := steps.Step{Number: int64(step), WarmUp: step == 0}
	for _, sp := range spans {
		switch sp.phase {
		case stepSpan:
			finished.Start, finished.End = t.instant(sp.start), t.instant(sp.end)
			continue
		case writeSpan:
			continue
		case Save:
			finished.Interrupted = true
			t.worker.Interruptions = append(t.worker.Interruptions,
				steps.Interruption{Role: dialect.RoleCheckpoint, Start: t.instant(sp.start), End: t.instant(sp.end), Number: int64(sp.step)})
			continue
		case Log:
			finished.Seconds = float32((sp.end - start) * t.TimeScale)
		case Forward, Backward, Collective, receiveForward, receiveBackward:
			inPasses += sp.end - sp.start
		}
		earlier[sp.phase] += last[sp.phase]
		last[sp.phase], ends[sp.phase] = sp.end-sp.start, sp.end-start
		calls[sp.phase]++
	}
	last[passesSpan] = max(0, last[passesSpan]-inPasses)
	for phase, count := range calls {
		note := func(c *steps.Column, seconds, end float64) {
			if c.Seconds == nil {
				c.Seconds = make([]float32, t.Steps)
			}
			c.Seconds[step] = float32(seconds * t.TimeScale)
			c.Calls = float64(count)
			c.Ends += end * t.TimeScale / float64(t.Steps)
		}
		if count > 0 {
			note(&t.last[phase], last[phase], ends[phase])
		}
		if count > 1 {
			note(&t.earlier[phase], earlier[phase], ends[phase]-last[phase]-1e-6)
		}
	}
	t.worker.Steps = append(t.worker.Steps, finished)
}

func (t *tally) finish() {
	for phase, name := range names {
		for i, c := range []steps.Column{t.last[phase], t.earlier[phase]} {
			if c.Seconds != nil {
				c.Name = name
				c.Role = roles[Phase(phase)]
				c.Earlier = i == 1
				c.HoldsPasses = Phase(phase) == passesSpan
				t.worker.Columns = append(t.worker.Columns, c)
			}
		}
	}
}

// Cut returns a table from Table as it was while the job ran, when each rank had sent as many steps as sent says.
func Cut(table *steps.Table, sent func(rank int) int) *steps.Table {
	cut := &steps.Table{}
	for _, whole := range table.Workers {
		w, n := *whole, sent(whole.Rank)
		w.Last = w.Steps[n-1].End
		w.Steps = w.Steps[:n]
		w.Columns = slices.Clone(w.Columns)
		for i := range w.Columns {
			w.Columns[i].Seconds = w.Columns[i].Seconds[:n]
		}
		w.Interruptions = slices.DeleteFunc(slices.Clone(w.Interruptions), func(i steps.Interruption) bool { return i.End > w.Last })
		cut.Workers = append(cut.Workers, &w)
	}
	return cut
}
