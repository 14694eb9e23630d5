package picture

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/analysis/budget"
	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/training"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/runs"
	called "github.com/steplens/steplens/internal/summary/marks"
	"github.com/steplens/steplens/internal/summary/requests"
	table "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/interval"
)

// RLStep is one step of an RL run on one clock. Times are seconds from its start.
type RLStep struct {
	StepRef
	Previous *StepRef `json:"previous,omitempty"`
	Next     *StepRef `json:"next,omitempty"`
	Seconds  float64  `json:"seconds"`
	// Trainer has a row for a driver and for each of a few ranks. Rollouts has rows for a few of the step's RolloutCount rollouts.
	Trainer      []RLRow      `json:"trainer"`
	Rollouts     []RLRow      `json:"rollouts"`
	RolloutCount int          `json:"rollout_count"`
	Replicas     []ReplicaRow `json:"replicas"`
}

// RLRow is a rank or a rollout. Later pieces are drawn over earlier ones.
type RLRow struct {
	Name   string    `json:"name"`
	Marked bool      `json:"marked,omitempty"`
	At     time.Time `json:"at,omitzero"`
	Pieces []RLPiece `json:"pieces"`
}

// RLPiece is a stretch of a row. Its Part is a budget's, or empty for a wait.
type RLPiece struct {
	From    float64     `json:"from"`
	Seconds float64     `json:"seconds"`
	Name    string      `json:"name"`
	Part    budget.Part `json:"part,omitempty"`
}

// ReplicaRow counts the requests on a replica, in equal slots of the step. Those that wait have no token yet.
type ReplicaRow struct {
	Name    string `json:"name"`
	Marked  bool   `json:"marked,omitempty"`
	Running []int  `json:"running"`
	Waiting []int  `json:"waiting"`
}

// These keep the picture to a screen.
const (
	maxRLRanks    = 4
	maxRLRollouts = 12
	maxRLReplicas = 8
	maxRLPieces   = 200
)

// stepTime is the time of one step.
type stepTime struct {
	StepRef
	interval.Interval
}

// rlStepTimes returns the time of each RL step. An asynchronous trainer's steps are taken as they are. If the trainer
// alternates with the rollouts, a step is a batch of rollouts and all the training until the next batch.
func (a *Album) rlStepTimes() (times []stepTime) {
	r := a.Report
	if r.RL != nil && (r.RL.Asynchronous || r.Rollouts == nil) {
		for _, s := range r.RL.Steps {
			times = append(times, stepTime{StepRef{new(s.Number), 1}, s.Interval})
		}
		return times
	}
	var trained interval.Set
	for i := 0; r.RL != nil && i < len(r.RL.Steps); i++ {
		trained = append(trained, r.RL.Steps[i].Interval)
	}
	for _, b := range a.batches() {
		f := stepTime{*refOf(b), interval.Interval{Start: b.Start, End: b.Start + 1}}
		for _, attempt := range b.Attempts() {
			f.End = max(f.End, attempt.End)
		}
		if around := trained.Overlapping(f.Start, f.End); len(around) > 0 {
			f.Start, f.End = min(f.Start, around[0].Start), max(f.End, around[len(around)-1].End)
		}
		times = append(times, f)
	}
	slices.SortStableFunc(times, func(x, y stepTime) int { return cmp.Compare(x.Start, y.Start) })
	for i := 1; i < len(times) && r.RL != nil; i++ {
		if fed := trained.Overlapping(times[i-1].End, times[i].Start); len(fed) > 0 {
			times[i-1].End = min(fed[len(fed)-1].End, times[i].Start)
		}
	}
	return times
}

// stepTimeToShow returns the index of a step of median length within the finding's time, or of the longest if the fault comes and goes.
func stepTimeToShow(times []stepTime, m marks) int {
	var inside []int
	for i, f := range times {
		if m.Kind == "" || f.End > m.Began.UnixNano() && f.Start < m.Ended.UnixNano() {
			inside = append(inside, i)
		}
	}
	if len(inside) > 1 && inside[0] == 0 {
		inside = inside[1:] // The first warms up.
	}
	slices.SortStableFunc(inside, func(x, y int) int { return cmp.Compare(times[x].Seconds(), times[y].Seconds()) })
	switch {
	case len(inside) == 0:
		return len(times) - 1
	case m.Cause == finding.CauseStalls || m.Kind == finding.LongTail:
		return inside[len(inside)-1]
	}
	return inside[len(inside)/2]
}

func (a *Album) rlStep(ctx context.Context, stored Stored, m marks, o Options) (*RLStep, error) {
	times := a.rlStepTimes()
	at := stepTimeToShow(times, m)
	if o.Step != nil || o.Round > 0 {
		at = slices.IndexFunc(times, func(f stepTime) bool {
			return (f.Step == nil) == (o.Step == nil) && (f.Step == nil || *f.Step == *o.Step) && f.Round == max(o.Round, 1)
		})
	}
	if at < 0 {
		return nil, absent("the run has no such step")
	}
	f := times[at]
	s := &RLStep{StepRef: f.StepRef, Seconds: f.Seconds(), Trainer: []RLRow{}, Rollouts: []RLRow{}, Replicas: []ReplicaRow{}}
	if at > 0 {
		s.Previous = &times[at-1].StepRef
	}
	if at+1 < len(times) {
		s.Next = &times[at+1].StepRef
	}
	if a.Report.Rollouts != nil {
		s.addRollouts(a.Report.Rollouts.Table, f, m)
	}
	if a.Report.Servers != nil {
		s.addReplicas(a.Report.Serving.Table, f, m, max(o.Width/cellPixels, 1))
	}
	if a.Report.RL == nil {
		return s, nil
	}
	s.addDriver(a.Report.RL.Marks, f)
	return s, s.addTrainer(ctx, stored, a.Report.Training.Longest, f, m, max(o.Width/2, 1))
}

// addDriver adds a row for the waits for Ray's actors, if there are any.
func (s *RLStep) addDriver(all []called.Calls, f stepTime) {
	row := RLRow{Name: "driver"}
	for _, calls := range all {
		if !calls.Remote {
			continue
		}
		part := training.PartOf(calls.Role)
		if calls.Role == dialect.RoleWaiting {
			part = ""
		}
		waits := interval.Union(slices.Clone(calls.Spans)).Overlapping(f.Start, f.End)
		for _, wait := range waits[:min(len(waits), maxRLPieces)] {
			row.Pieces = append(row.Pieces, RLPiece{steps.Seconds(wait.Start - f.Start), wait.Seconds(), "waiting for " + calls.Name, part})
		}
	}
	slices.SortStableFunc(row.Pieces, func(x, y RLPiece) int { return cmp.Compare(y.Seconds, x.Seconds) })
	if len(row.Pieces) > 0 {
		s.Trainer = append(s.Trainer, row)
	}
}

func (s *RLStep) addTrainer(ctx context.Context, stored Stored, l *training.Layout, f stepTime, m marks, slots int) error {
	var ranks []*rankStep
	for _, w := range slices.Concat(l.Attempts...) {
		if w.First < f.End && w.Last > f.Start && (len(ranks) < maxRLRanks || m.ranks[w.Rank] && len(ranks) < 2*maxRLRanks) {
			ranks = append(ranks, &rankStep{Worker: w, start: f.Start, end: f.End})
		}
	}
	if len(ranks) == 0 {
		return nil
	}
	if err := readSpans(ctx, stored, ranks); err != nil {
		return fmt.Errorf("read the trainer's spans: %w", err)
	}
	names := &stored.Dialect.Training
	slotSeconds := s.Seconds / float64(slots)
	for _, t := range ranks {
		t.spans = slices.DeleteFunc(t.spans, func(span Segment) bool {
			role := names.Role(span.Name)
			return role == dialect.RoleBackground || role == dialect.RoleStep || role == dialect.RoleJob
		})
		row := RLRow{Name: "trainer", Marked: m.ranks[t.Rank], Pieces: []RLPiece{{0, s.Seconds, "outside its phases", ""}}}
		if len(ranks) > 1 {
			row.Name = fmt.Sprint("rank ", t.Rank)
		}
		for _, segment := range t.flatten(&Timeline{Seconds: s.Seconds, Slots: slots}) {
			piece := RLPiece{From: slotSeconds * float64(segment.From), Seconds: slotSeconds * float64(segment.To-segment.From), Name: segment.Name}
			switch role := names.Role(segment.Name); {
			case role == dialect.RoleWaiting, role == dialect.RoleGeneration && t.Signals[steps.SignalGenerated] == nil:
				// A trainer that made no tokens itself waited for another process, and a wait has no part.
			case role == dialect.RoleUpdate:
				piece.Part = budget.Backward
			default:
				piece.Part = cmp.Or(training.PartOf(role), budget.Code)
			}
			row.Pieces = append(row.Pieces, piece)
		}
		s.Trainer = append(s.Trainer, row)
	}
	return nil
}

func (s *RLStep) addRollouts(t *table.Table, f stepTime, m marks) {
	var shown []*table.Attempt
	for _, attempt := range t.Attempts {
		if attempt.Start < f.End && attempt.End > f.Start {
			shown = append(shown, attempt)
		}
	}
	slices.SortStableFunc(shown, func(x, y *table.Attempt) int { return cmp.Or(cmp.Compare(x.End, y.End), cmp.Compare(x.ID, y.ID)) })
	blamed := m.blames(t)
	s.RolloutCount = len(shown)
	for _, row := range bands(len(shown), maxRLRollouts*cellPixels, nil) {
		// A row shows the last of its rollouts that is blamed, or else its last. The last row always shows the one that ended last.
		attempt := shown[row.largest(func(i int) float64 {
			if blamed(shown[i]) && row.to < len(shown) {
				return float64(len(shown) + i)
			}
			return float64(i)
		})]
		began := steps.Seconds(attempt.Start - f.Start)
		pieces := []RLPiece{{began, attempt.Seconds(), "in no stage", ""}}
		for _, c := range attempt.Calls[:min(len(attempt.Calls), maxRLPieces)] {
			name := "generation"
			if c.Worker != 0 {
				name += " on " + t.Workers[c.Worker].Name
			}
			pieces = append(pieces, RLPiece{began + float64(c.Offset), float64(c.Seconds), name, budget.Generation})
		}
		for _, u := range attempt.Uses[:min(len(attempt.Uses), maxRLPieces)] {
			name := cmp.Or(t.Functions[u.Function].Name, "between calls to the model")
			piece := RLPiece{began + float64(u.Offset), float64(u.Seconds), name, budget.Tools}
			if t.Functions[u.Function].Role == table.Judging {
				piece.Part = budget.Reward
			}
			pieces = append(pieces, piece)
		}
		s.Rollouts = append(s.Rollouts, RLRow{t.Text(attempt.ID), blamed(attempt), runs.Instant(attempt.Start), pieces})
	}
}

func (s *RLStep) addReplicas(t *requests.Table, f stepTime, m marks, slots int) {
	slot := func(seconds float64) int { return min(max(int(seconds/s.Seconds*float64(slots)+0.5), 0), slots) }
	for _, replica := range t.Replicas {
		row := ReplicaRow{cmp.Or(replica.Name, "unnamed"), m.replicas[replica.Name], make([]int, slots), make([]int, slots)}
		used := false
		for _, served := range replica.Served {
			for _, r := range served {
				arrived := steps.Seconds(r.Arrival - f.Start)
				ended := arrived + float64(requests.OrZero(r.E2E))
				if arrived >= s.Seconds || ended <= 0 {
					continue
				}
				firstToken := slot(arrived + float64(max(requests.OrZero(r.TTFT), requests.OrZero(r.Queue))))
				for i := slot(arrived); i < slot(ended); i++ {
					used = true
					if i < firstToken {
						row.Waiting[i]++
					} else {
						row.Running[i]++
					}
				}
			}
		}
		if used {
			s.Replicas = append(s.Replicas, row)
		}
	}
	slices.SortStableFunc(s.Replicas, func(x, y ReplicaRow) int {
		switch {
		case x.Marked == y.Marked:
			return cmp.Compare(x.Name, y.Name)
		case x.Marked:
			return -1
		}
		return 1
	})
	s.Replicas = s.Replicas[:min(len(s.Replicas), maxRLReplicas)]
}
