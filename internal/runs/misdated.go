package runs

// A record that is dated in the future says nothing of when its run was active.
// If it were believed, one such record would keep an old run the latest for years.

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/record"
)

const (
	// minMisdating is how far a process's future records must lie beyond the rest. A clock that is merely ahead leaves no such gap.
	minMisdating = time.Hour
	// A process is taken to be misdated only if the others have on average at least strayFactor times as many records.
	strayFactor = 10
	// maxClockAhead allows for a clock that is set to the wrong time zone.
	maxClockAhead = 26 * time.Hour
)

// setMisdatedAside counts as untimed the few records of a process that lie in the future, far from its others.
// Stores keep only the first and the last time, so it reads the times of such a process.
func setMisdatedAside(ctx context.Context, source record.Source, p *Process, now time.Time) error {
	whole := p.Life()
	if whole.First > now.UnixNano() || whole.Last <= now.UnixNano() {
		return nil
	}
	corrected := *p.Process
	future := int64(0)
	earliestFuture := int64(math.MaxInt64)
	for _, signal := range record.Signals {
		if p.Activity[signal].Last <= now.UnixNano() {
			continue
		}
		var sum record.Activity
		query := record.Query{Signal: signal, Processes: []record.ProcessID{p.ID}, Columns: record.Times}
		err := source.Scan(ctx, query, func(b *record.Block) error {
			for i := range b.Len() {
				one := b.ActivityOf(i)
				if one.Last > now.UnixNano() {
					future++
					earliestFuture = min(earliestFuture, one.Last)
					one = record.Activity{Count: 1, Untimed: 1}
				}
				sum.Add(one)
			}
			return nil
		})
		if err != nil {
			return err
		}
		corrected.Activity[signal] = sum
	}
	rest := corrected.Life()
	if earliestFuture-rest.Last >= int64(minMisdating) && future <= rest.Count-rest.Untimed {
		p.Process, p.MisdatedAfter = &corrected, now.UnixNano()
	}
	return nil
}

// setMisdatedProcessesAside does the same for a process that lies wholly in the future, and has few records.
// One with as many as the others is a rank or a server on a host whose clock is wrong, and its durations are still right.
func setMisdatedProcessesAside(run *Run, now time.Time) {
	var rest record.Activity
	var others int64
	for _, p := range run.Processes {
		if life := p.Life(); life.First != 0 && life.First <= now.UnixNano() {
			rest.Add(life)
			others++
		}
	}
	for _, p := range run.Processes {
		life := p.Life()
		if life.First <= now.UnixNano() || life.First-rest.Last < int64(minMisdating) || others == 0 || life.Count*strayFactor > rest.Count/others {
			continue
		}
		corrected := *p.Process
		for signal, a := range corrected.Activity {
			corrected.Activity[signal] = record.Activity{Count: a.Count, Untimed: a.Count}
		}
		p.Process, p.MisdatedAfter = &corrected, now.UnixNano()
	}
}

// LastActive is when a run last did anything, in Unix nanoseconds, or zero if its times do not say.
// It is never after now.
func LastActive(run *Run, now time.Time) (last int64) {
	for _, p := range run.Processes {
		if life := p.Life(); life.Last <= now.Add(maxClockAhead).UnixNano() {
			last = max(last, min(life.Last, now.UnixNano()))
		} else if life.First <= now.UnixNano() {
			last = max(last, life.First)
		}
	}
	return last
}

// WithoutMisdated returns a source in which the run's misdated records have no times, and so are in no figure.
func (r *Run) WithoutMisdated(source record.Source) record.Source {
	after := map[record.ProcessID]int64{}
	for _, p := range r.Processes {
		if p.MisdatedAfter != 0 {
			after[p.ID] = p.MisdatedAfter
		}
	}
	if len(after) == 0 {
		return source
	}
	return undatedSource{source, after}
}

// undatedSource is a source whose records have no times if they are after their process's instant.
type undatedSource struct {
	record.Source
	after map[record.ProcessID]int64
}

func (u undatedSource) Scan(ctx context.Context, query record.Query, visit func(*record.Block) error) error {
	return u.Source.Scan(ctx, query, func(b *record.Block) error {
		after, affected := u.after[b.Process]
		if !affected || query.Columns&record.Times == 0 {
			return visit(b)
		}
		undated := *b
		undated.Start, undated.End = slices.Clone(b.Start), slices.Clone(b.End)
		for i := range b.Len() {
			if b.Time(i) > after {
				undated.Start[i], undated.End[i] = 0, 0
			}
		}
		return visit(&undated)
	})
}
