package runs

// A record that is dated in the future says nothing of when its run was active.
// Taken at its word, one would keep an old run the latest for years.

import (
	"context"
	"math"
	"time"

	"github.com/steplens/steplens/internal/record"
)

const (
	// minMisdating is how far a process's future records must lie beyond the rest. A clock that is merely ahead leaves no such gap.
	minMisdating = time.Hour
	// fewRecords is how many times fewer than the mean of the others a process has, to be taken for a stray.
	fewRecords = 10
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
	corrected, future, earliestFuture := *p.Process, int64(0), int64(math.MaxInt64)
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
					future, earliestFuture = future+1, min(earliestFuture, one.Last)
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
// One with its share of them is a rank or a server on a host whose clock is wrong, and its lengths of time are sound.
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
		if life.First <= now.UnixNano() || life.First-rest.Last < int64(minMisdating) || others == 0 || life.Count*fewRecords > rest.Count/others {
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
