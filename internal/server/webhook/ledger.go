package webhook

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/server/monitor"
	"github.com/steplens/steplens/internal/store"
)

const ledgerName = "webhook.json"

const (
	// Ranks flush their spans every 5 s, each in its own time, so that a run is
	// half there for as long. A finding must last twice that,
	shortSettle = 10 * time.Second
	// and while spans keep coming, which can explain it away, a minute.
	longSettle = time.Minute
	// A hang that has been gone for hangOver is over, and the next is news even at the same step.
	hangOver = time.Minute
	// A finding is forgotten when its run has not shown it for a month, or the ledger is full.
	memory      = 30 * 24 * time.Hour
	mostEntries = 10_000
)

type stage uint8

const (
	posted stage = iota // as all are that come from the store
	settling
	due
	lost
)

type entry struct {
	identity
	// Day is the last on which it was seen.
	Day time.Time `json:"day"`

	stage stage
	// It has been seen in every round from since to seen, or missing from a live run since goneSince.
	since, seen, goneSince time.Time
	attempts               int
	// run and finding are as last seen.
	run     string
	finding finding.Finding
}

// ledger has the findings that have been seen. Those that were posted are also in the store.
type ledger struct {
	notes   store.Notes
	entries []*entry
	dirty   bool
	// round is that of the last state, and progress says when each of its runs last gained spans.
	round    time.Time
	progress map[string]progress
}

type progress struct {
	spans int64
	at    time.Time
}

// readLedger returns an empty ledger with its error.
func readLedger(ctx context.Context, notes store.Notes) (*ledger, error) {
	l := &ledger{notes: notes}
	data, err := notes.ReadNote(ctx, ledgerName)
	if data == nil && err == nil {
		return l, nil
	}
	var stored []entry
	if err == nil {
		err = json.Unmarshal(data, &stored)
	}
	if err != nil {
		return l, fmt.Errorf("read %s: %w", ledgerName, err)
	}
	for i := range stored {
		l.entries = append(l.entries, &stored[i])
	}
	return l, nil
}

// observe takes a round's findings into account. Time passes only from round
// to round, so that nothing settles while a slow analysis has yet to confirm it.
func (l *ledger) observe(state monitor.State) {
	if !state.At.After(l.round) {
		return
	}
	now, before := state.At, l.progress
	l.round, l.progress = now, map[string]progress{}
	for _, run := range state.Runs {
		p, ok := before[run.ID]
		if !ok || p.spans != run.Spans {
			p = progress{run.Spans, now}
		}
		l.progress[run.ID] = p
		for _, f := range run.Findings {
			e, wait := l.see(run, f), longSettle
			if f.Kind.Urgent() || now.Sub(p.at) >= shortSettle {
				wait = shortSettle
			}
			if e.stage == settling && now.Sub(e.since) >= wait && !run.Behind {
				e.stage = due
			}
		}
	}
	l.entries = slices.DeleteFunc(l.entries, func(e *entry) bool {
		forget := e.seen != now && e.miss(state)
		l.dirty = l.dirty || forget && e.stage == posted
		return forget
	})
	if extra := len(l.entries) - mostEntries; extra > 0 {
		slices.SortStableFunc(l.entries, func(a, b *entry) int { return a.Day.Compare(b.Day) })
		l.entries = slices.Delete(l.entries, 0, extra)
	}
}

// see returns the finding's entry, brought up to date.
func (l *ledger) see(run *monitor.Run, f finding.Finding) *entry {
	id, day := identify(run, f), l.round.UTC().Truncate(24*time.Hour)
	var e *entry
	// Runs that merge bring an entry each. The one that has come furthest stands for them all.
	for _, known := range l.entries {
		if known.Matches(id.Identity) && known.isOf(run) && (e == nil || e.stage == settling && known.stage != settling) {
			e = known
		}
	}
	if e == nil {
		e = &entry{stage: settling, since: l.round}
		l.entries = append(l.entries, e)
	}
	id.Identity = e.Widened(id.Identity)
	l.dirty = l.dirty || e.stage == posted && (!day.Equal(e.Day) || !reflect.DeepEqual(id, e.identity))
	if e.seen != l.round {
		e.run, e.finding = run.ID, f
	}
	e.identity, e.Day, e.seen, e.goneSince = id, day, l.round, time.Time{}
	return e
}

// miss notes that a round lacks the finding, and reports whether to forget it.
func (e *entry) miss(state monitor.State) bool {
	switch {
	case e.stage == due:
		return false
	case e.stage == settling, state.At.Sub(e.Day) > memory:
		return true
	}
	if e.finding = (finding.Finding{}); e.Kind != finding.Hang || !slices.ContainsFunc(state.Runs, e.isOf) {
		return false
	}
	e.goneSince = cmp.Or(e.goneSince, state.At)
	return state.At.Sub(e.goneSince) >= hangOver
}

// due lists what is to be posted: hangs and crashes first, and then the oldest.
func (l *ledger) due() []*entry {
	var urgent, rest []*entry
	for _, e := range l.entries {
		if e.stage == due && e.Kind.Urgent() {
			urgent = append(urgent, e)
		} else if e.stage == due {
			rest = append(rest, e)
		}
	}
	return append(urgent, rest...)
}

func (l *ledger) settle(entries []*entry, outcome stage) {
	for _, e := range entries {
		e.stage = outcome
	}
	l.dirty = l.dirty || outcome == posted
}

// saveTime outlasts the end of a server or of its turn, so that what was just posted is not posted by the next.
const saveTime = 3 * time.Second

// save replaces the note, if it has changed.
func (l *ledger) save(ctx context.Context) error {
	if !l.dirty {
		return nil
	}
	data, err := json.Marshal(slices.DeleteFunc(slices.Clone(l.entries), func(e *entry) bool { return e.stage != posted }))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), saveTime)
	defer cancel()
	err = l.notes.WriteNote(ctx, ledgerName, data)
	l.dirty = err != nil
	return err
}
