package summary

import (
	"cmp"
	"context"
	"slices"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store"
)

// complete fills the plans' gaps. If the counts of records then do not add up, some records came late or were removed.
// It counts the records in each stored summary's interval, and makes anew those whose count has changed.
func (r *reading) complete(ctx context.Context, plans []*plan, summarize Summarizer) error {
	stored := map[*plan][]*store.Summary{}
	for _, p := range plans {
		stored[p] = slices.Clone(p.held)
	}
	if err := r.fillGaps(ctx, plans, summarize, r.gapsOf); err != nil {
		return err
	}
	mismatched := slices.DeleteFunc(slices.Clone(plans), func(p *plan) bool { return len(stored[p]) == 0 || p.missing() == 0 })
	if len(mismatched) == 0 {
		return nil
	}
	counts, err := r.count(ctx, mismatched)
	if err != nil {
		return err
	}
	stale := map[*plan][]record.Interval{}
	for _, p := range mismatched {
		p.drop(func(s *store.Summary) bool {
			if counts[s] == s.Records || !slices.Contains(stored[p], s) {
				return false
			}
			stale[p] = append(stale[p], s.Interval)
			return true
		})
	}
	return r.fillGaps(ctx, mismatched, summarize, func(p *plan) []record.Interval { return stale[p] })
}

// gapsOf returns the intervals to summarise. If a process has no summaries yet, and its kind has no heads,
// a reader of its last minutes summarises only those.
func (r *reading) gapsOf(p *plan) []record.Interval {
	if r.window != nil && !r.kind.HasHead && len(p.held) == 0 && p.activity.Count > 0 && r.window(p.Process).From > p.activity.First {
		p.unsaved = true // The next reader could not check their counts without summarising the rest.
		return []record.Interval{r.window(p.Process)}
	}
	return p.gaps()
}

// count counts the records in the interval of each held summary.
func (r *reading) count(ctx context.Context, plans []*plan) (map[*store.Summary]int64, error) {
	query := record.Query{Signal: r.kind.Signal, Columns: record.Times}
	byID := map[record.ProcessID]*plan{}
	for _, p := range plans {
		query.Processes = append(query.Processes, p.ID)
		byID[p.ID] = p
	}
	counts := map[*store.Summary]int64{}
	return counts, r.source.Scan(ctx, query, func(b *record.Block) error {
		held := byID[b.Process].held
		eachRowRange(b, held, func(at, from, to int) { counts[held[at]] += int64(to - from) })
		return nil
	})
}

// eachRowRange visits each range of consecutive rows that lies in one of some summaries, with that summary's index.
// The summaries must be in order of time.
func eachRowRange(b *record.Block, summaries []*store.Summary, visit func(at, from, to int)) {
	for from, to := 0, 1; from < b.Len(); from, to = to, to+1 {
		at, _ := slices.BinarySearchFunc(summaries, b.Time(from), func(s *store.Summary, time int64) int { return cmp.Compare(s.Through, time) })
		if at == len(summaries) || !summaries[at].Has(b.Time(from)) {
			continue
		}
		for to < b.Len() && summaries[at].Has(b.Time(to)) {
			to++
		}
		visit(at, from, to)
	}
}

// fillGaps takes one scan for each process's first gap, one for the second and so on. Most have only one, at their end.
func (r *reading) fillGaps(ctx context.Context, plans []*plan, summarize Summarizer, gapsOf func(*plan) []record.Interval) error {
	var rounds [][]*gapFiller
	for _, p := range plans {
		for round, gap := range gapsOf(p) {
			if round == len(rounds) {
				rounds = append(rounds, nil)
			}
			rounds[round] = append(rounds[round], &gapFiller{reading: r, plan: p, gap: gap, summarize: summarize})
		}
	}
	for _, round := range rounds {
		query := record.Query{Signal: r.kind.Signal, Columns: r.kind.Columns, During: map[record.ProcessID]record.Interval{}}
		for _, f := range round {
			query.Processes = append(query.Processes, f.ID)
			query.During[f.ID] = f.gap
		}
		err := r.source.Scan(ctx, query, func(b *record.Block) error {
			for ; round[0].ID != b.Process; round = round[1:] {
				round[0].finish()
			}
			round[0].add(b)
			return nil
		})
		if err != nil {
			return err
		}
		for _, f := range round {
			f.finish()
		}
	}
	return nil
}

// gapFiller makes the summaries of one gap.
type gapFiller struct {
	*reading
	*plan
	gap       record.Interval
	summarize Summarizer
	// stretches cover the gap, and each gets a builder with its first record.
	stretches []*store.Summary
	builders  []Builder
}

// cut divides the gap into stretches.
func (f *gapFiller) cut() {
	cuts := f.cuts(f.gap, f.settled(f.now))
	if cutter, ok := f.source.(Cutter); ok {
		cuts = cutter.Cuts(f.Process.Process, f.kind.Signal)
	}
	from := f.gap.From
	for _, through := range append(slices.Clip(cuts), f.gap.Through) {
		if through >= from && through <= f.gap.Through {
			f.stretches = append(f.stretches, &store.Summary{
				Process: f.ID, Kind: f.kind.Name, Recipe: f.recipe, Interval: record.Interval{From: from, Through: through},
			})
			if through == f.gap.Through {
				break
			}
			from = through + 1
		}
	}
	f.builders = make([]Builder, len(f.stretches))
}

func (f *gapFiller) add(b *record.Block) {
	if f.stretches == nil {
		f.cut()
	}
	eachRowRange(b, f.stretches, func(at, from, to int) {
		if f.builders[at] == nil {
			f.builders[at] = f.summarize(f.Process)
		}
		if f.stretches[at].Through <= f.activity.Last {
			f.stretches[at].Records += int64(to - from)
			f.builders[at].Add(b, from, to)
			return
		}
		for i := from; i < to; i++ {
			f.addLast(at, b, i)
		}
	})
}

// addLast adds a record to the last stretch, which is open-ended and so is never saved.
func (f *gapFiller) addLast(at int, b *record.Block, i int) {
	misdated := f.MisdatedAfter != 0 && b.Time(i) > f.MisdatedAfter
	// ClickHouse may show an insert that was under way when the snapshot counted the records.
	if misdated || !b.Timed(i) || b.Time(i) <= f.activity.Last {
		f.stretches[at].Records++
	}
	if !misdated {
		f.builders[at].Add(b, i, i+1)
	}
}

// finish adds the new summaries to the plan. A stretch without records is added to a neighbour, so that it is not read again.
func (f *gapFiller) finish() {
	var made []*store.Summary
	from := f.gap.From
	for at, s := range f.stretches {
		if f.builders[at] == nil {
			if n := len(made); n > 0 && s.Through <= f.activity.Last {
				made[n-1].Through, from = s.Through, s.Through+1
			}
			continue
		}
		head, body := f.builders[at].Finish()
		s.From = from
		s.Head = head
		s.Body = body
		f.builders[at] = nil
		made = append(made, s)
		from = s.Through + 1
	}
	settled := f.settled(f.now)
	for _, s := range made {
		appendChecksums(s)
		if !f.unsaved && f.isWorthSaving(s.Records, s.Through, settled) {
			f.made = append(f.made, s)
		}
	}
	f.held = append(f.held, made...)
	slices.SortFunc(f.held, func(a, b *store.Summary) int { return cmp.Compare(a.From, b.From) })
}
