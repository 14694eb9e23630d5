// Package retention keeps a store within an age and a size.
//
// By age, records go once they are older than the limit, going by their own
// times. By size, whole runs go, the least recently active first, since half a
// run gives a poor report; only when the rest are still live do their oldest records go.
package retention

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/support/words"
)

const (
	// Records may outstay the age by this fraction of it, and the size is cut
	// this far below its limit, so that files are not rewritten at every look.
	slack = 0.1
	// A run that sent anything this recently is live.
	liveFor = 10 * time.Minute
	// sizePeriod is how often the size is looked at, which is cheap.
	sizePeriod = 2 * time.Second
)

// Enforcer applies a policy to a store.
type Enforcer struct {
	Policy  Policy
	Store   store.Store
	Writer  store.Writer
	Dialect *dialect.Dialect
	// Log is told of what is removed, and of failures.
	Log *slog.Logger

	// lastCutoff is the instant before which records were last removed by age.
	lastCutoff int64
}

// Run applies the policy until ctx ends. Two servers that both cut the size would cut it twice, so one does it.
func (e *Enforcer) Run(ctx context.Context) { e.Store.Alone(ctx, "retention", e.enforce) }

func (e *Enforcer) enforce(ctx context.Context) {
	agePeriod := min(time.Duration(slack*float64(e.Policy.Age)), 10*time.Minute)
	var nextByAge time.Time
	for failing := false; ; {
		now := time.Now()
		var err error
		if !now.Before(nextByAge) {
			nextByAge = now.Add(agePeriod)
			err = e.byAge(ctx, now)
		}
		if err == nil {
			err = e.bySize(ctx, now)
		}
		if err != nil && !failing && ctx.Err() == nil {
			e.Log.Warn("cannot apply --retain; will keep trying", "error", err)
		}
		failing = err != nil
		select {
		case <-ctx.Done():
			return
		case <-time.After(sizePeriod):
		}
	}
}

func (e *Enforcer) byAge(ctx context.Context, now time.Time) error {
	if e.Policy.Age == 0 {
		return nil
	}
	snapshot, err := e.Store.Snapshot(ctx)
	if err != nil {
		return err
	}
	cutoff := now.Add(-e.Policy.Age).UnixNano()
	overdue := cutoff - int64(slack*float64(e.Policy.Age))
	due := false
	for _, p := range snapshot.Processes() {
		for _, a := range p.Activity {
			// An old First counts only once, since it may be the start of a long span that is kept.
			due = due || a.Last != 0 && (a.Last < cutoff || a.First < overdue && e.lastCutoff < overdue)
		}
	}
	removal := store.Removal{Before: cutoff}
	if due {
		removal.Processes, err = e.misdatedBefore(ctx, snapshot, cutoff)
	}
	snapshot.Close()
	if !due || err != nil {
		return err
	}
	if err := e.remove(ctx, removal, "by age"); err != nil {
		return err
	}
	e.lastCutoff = cutoff
	return nil
}

// misdatedBefore lists the processes of which only records that are dated in the future would outlast a cutoff.
func (e *Enforcer) misdatedBefore(ctx context.Context, snapshot store.Snapshot, cutoff int64) (ids []record.ProcessID, err error) {
	all, err := runs.All(ctx, snapshot, e.Dialect)
	for _, run := range all {
		for _, p := range run.Processes {
			if p.MisdatedAfter != 0 && endOf(p, run) < cutoff {
				ids = append(ids, p.ID)
			}
		}
	}
	return ids, err
}

func (e *Enforcer) remove(ctx context.Context, removal store.Removal, why string) error {
	e.Log.Info(fmt.Sprintf("--retain: removing telemetry from before %s, %s", runs.Instant(removal.Before).Format(time.RFC3339), why))
	return e.Writer.Remove(ctx, removal)
}

func (e *Enforcer) bySize(ctx context.Context, now time.Time) error {
	if e.Policy.Bytes == 0 {
		return nil
	}
	size, err := e.Store.Size(ctx)
	if err != nil || size <= e.Policy.Bytes {
		return err
	}
	// An empty removal compacts a data folder's log, which is several times the size of the parts that it becomes.
	if err := e.Writer.Remove(ctx, store.Removal{}); err != nil {
		e.Log.Warn("cannot compact before applying --retain", "error", err)
	}
	snapshot, err := e.Store.Snapshot(ctx)
	if err != nil {
		return err
	}
	all, err := runs.All(ctx, snapshot, e.Dialect)
	sizes := make([]int64, len(all))
	for i, run := range all {
		sizes[i] = snapshot.BytesOf(run.ProcessIDs())
	}
	target := int64((1 - slack) * float64(e.Policy.Bytes))
	cutoff := snapshot.CutoffFor(target, correctedEnds(all, now))
	snapshot.Close()
	if err != nil || cutoff == 0 {
		return err
	}
	if removed, err := e.removeEndedRuns(ctx, all, sizes, target, now); removed || err != nil {
		return err
	}
	return e.remove(ctx, store.Removal{Before: cutoff}, "by size")
}

// endOf returns a process's last time, or its run's if all of its own are misdated.
func endOf(p *runs.Process, run *runs.Run) int64 {
	if last := p.Life().Last; last != 0 || p.MisdatedAfter == 0 {
		return last
	}
	return run.Activity(record.Signals[:]...).Last
}

// correctedEnds returns when each process with records dated in the future really ended.
func correctedEnds(all []*runs.Run, now time.Time) map[record.ProcessID]int64 {
	ends := map[record.ProcessID]int64{}
	for _, run := range all {
		for _, p := range run.Processes {
			if last := endOf(p, run); p.MisdatedAfter != 0 || last > now.UnixNano() {
				ends[p.ID] = min(last, now.UnixNano())
			}
		}
	}
	return ends
}

// removeEndedRuns removes runs, which are in the order of their last activity, until the rest fit. It keeps the last.
func (e *Enforcer) removeEndedRuns(ctx context.Context, all []*runs.Run, sizes []int64, target int64, now time.Time) (removed bool, _ error) {
	size := int64(0)
	for _, n := range sizes {
		size += n
	}
	var removal store.Removal
	for i, run := range all {
		isLive := now.Sub(time.Unix(0, runs.LastActive(run, now))) <= liveFor
		if size <= target || i == len(all)-1 || isLive {
			break
		}
		e.Log.Info(fmt.Sprintf("--retain: removing the run %s (%s), by size", run.ID, words.Bytes(sizes[i])))
		removal.Processes = append(removal.Processes, run.ProcessIDs()...)
		size -= sizes[i]
	}
	if removal.Processes == nil {
		return false, nil
	}
	return true, e.Writer.Remove(ctx, removal)
}
