package steps

import (
	"cmp"
	"maps"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary"
	"github.com/steplens/steplens/internal/summary/codec"
	"github.com/steplens/steplens/internal/support/unknown"
)

// merger makes workers from processes' summaries. Each goroutine has one.
type merger struct {
	*reduction
	names  *names
	phases *phases
	sweep  sweep
	// rows and unused are buffers to reuse.
	rows   nameRows
	unused []int64

	workers  []mergedWorker
	leftOut  LeftOut
	cutShort bool
	// contradicted lists the processes whose segments rest on an assumption that proved wrong.
	contradicted []*runs.Process
}

// mergedWorker is a worker with its process, and its entry for Table.Ends if it has one.
type mergedWorker struct {
	worker, end *Worker
	process     *runs.Process
}

// life is one start of a rank: a worker that has its steps, with the spans and segments from which the rest of it is made.
type life struct {
	*Worker
	spans    []span
	segments []*segment
	// readings and figures are those of all the rank's lives. Only the last life gets the unfinished spans.
	readings   readings
	figures    figures
	last       bool
	unfinished []span
	// end is for Table.Ends.
	end *Worker
}

func (r *merger) merge(p *runs.Process, pieces []summary.Piece) error {
	ranks, valid, err := r.joinStretches(p, pieces)
	var lives []*life
	var leftOut LeftOut
	for i := 0; valid && err == nil && i < len(ranks); i++ {
		var more []*life
		more, valid, err = r.livesOf(p, ranks[i], &leftOut)
		lives = append(lives, more...)
	}
	if err != nil {
		return err
	}
	if !valid {
		r.contradicted = append(r.contradicted, p)
		return nil
	}
	r.leftOut.Overlapping += leftOut.Overlapping
	r.leftOut.Unnamed += leftOut.Unnamed
	for _, l := range lives {
		if err := r.fill(p, l); err != nil {
			return err
		}
		r.workers = append(r.workers, mergedWorker{l.Worker, l.end, p})
	}
	return nil
}

// joinStretches joins a process's summaries, and returns the data of each of its ranks. Valid is false if a summary rests on an
// assumption that proved wrong.
func (r *merger) joinStretches(p *runs.Process, pieces []summary.Piece) (ranks []*rankData, valid bool, err error) {
	rest := &rankData{rank: p.Rank}
	byRank := map[int]*rankData{}
	rankAssumed := false
	notTraining := false
	for _, piece := range pieces {
		var s stretch
		if err = codec.Decode(piece.Head, s.head); err == nil && piece.Body != nil {
			err = codec.Decode(piece.Body, s.body)
		}
		if err != nil {
			return nil, false, err
		}
		ids := []nameID{unnamed: unnamed, untraced: untraced}
		for _, text := range s.names[len(ids):] {
			ids = append(ids, r.names.label(text).id)
		}
		s.rename(func(id nameID) nameID { return ids[id] })
		rankAssumed, notTraining = rankAssumed || s.rankAssumed, notTraining || s.notTraining
		for i := range s.ranks {
			l := &s.ranks[i]
			if r.withSignals && piece.Body != nil {
				if err := codec.Decode(l.packedReadings, l.codeReadings); err != nil {
					return nil, false, err
				}
			}
			switch {
			case l.rank == unknown.Int:
				rest.add(l)
			case byRank[l.rank] == nil:
				byRank[l.rank] = l
			default:
				byRank[l.rank].add(l)
			}
		}
	}
	for _, rank := range slices.Sorted(maps.Keys(byRank)) {
		ranks = append(ranks, byRank[rank])
	}
	// The spans that were left out matter after all if the process trains.
	if notTraining && (len(ranks) > 0 || r.trains(p, rest)) {
		return nil, false, nil
	}
	switch len(ranks) {
	case 0:
		return []*rankData{rest}, true, nil
	case 1:
		// One rank named on some spans is the rank of them all.
		ranks[0].add(rest)
		slices.SortFunc(ranks[0].segments, func(a, b *segment) int { return cmp.Compare(a.after, b.after) })
		return ranks, true, nil
	}
	return ranks, !rankAssumed, nil
}

func (r *merger) trains(p *runs.Process, l *rankData) bool {
	if isLensRank(p) && len(l.spans) > 0 || r.events[p.ID].inStep() || r.fates[p.ID].WaitsToStart() {
		return true
	}
	return slices.ContainsFunc(l.spans, func(s span) bool {
		return s.role == dialect.RoleStep || l.rank != unknown.Int && marksTraining(s.role)
	})
}

// livesOf cuts a rank's data where the rank was restarted. Valid is false if that contradicts any of its segments.
func (r *merger) livesOf(p *runs.Process, l *rankData, leftOut *LeftOut) (lives []*life, valid bool, err error) {
	if !r.trains(p, l) {
		return nil, true, nil
	}
	r.names.sort(l.spans)
	l.sortReadings()
	truncateFailure(l.spans)
	spans, unfinished, overlapping := r.names.separate(l.spans)
	leftOut.Overlapping += overlapping
	for i := range spans {
		if spans[i].id == unnamed {
			leftOut.Unnamed++
		}
	}
	spansOfLives, counted := splitLives(spans)
	segments := l.segments
	for _, spans := range spansOfLives {
		one := &life{spans: spans, readings: l.readings, figures: l.figures, Worker: &Worker{
			Rank: l.rank, WorldSize: p.WorldSize, PID: p.PID, Host: p.Host, Service: p.Service,
			Counted: counted,
		}}
		if events := r.events[p.ID]; events != nil {
			one.Setup, one.Recompiles = events.Setup, events.Recompiles
		}
		one.Place = place(p, one.Setup, l.rank, &r.dialect.Training)
		n := countPlaced(segments, spans)
		one.segments, segments = segments[:n], segments[n:]
		if err := one.listSteps(spans, one.segments, r.mayKeep); err != nil {
			return nil, false, err
		}
		if !r.confirmsSegments(one) {
			return nil, false, nil
		}
		lives = append(lives, one)
	}
	lives[len(lives)-1].last, lives[len(lives)-1].unfinished = true, unfinished
	return lives, len(segments) == 0, nil
}

// countPlaced counts the leading segments that belong among some spans. A segment does if the steps just before and just after it
// follow each other there.
func countPlaced(segments []*segment, spans []span) (n int) {
	var before int64
	for i := 0; i < len(spans) && n < len(segments); i++ {
		if step := &spans[i]; step.role == dialect.RoleStep {
			if before == segments[n].before && step.start == segments[n].after {
				n++
			}
			before = step.start
		}
	}
	return n
}

// confirmsSegments reports whether a life's segments would have been made the same way with knowledge of the whole life.
func (r *merger) confirmsSegments(l *life) bool {
	if len(l.segments) == 0 {
		return true
	}
	r.sweep.chooseNames(l.spans, l.segments, r.names)
	return !slices.ContainsFunc(l.segments, func(s *segment) bool {
		return s.skipping && l.Counted || !s.skipping && l.Sampled || slices.ContainsFunc(s.names, func(n segmentName) bool {
			return n.id == unnamed || len(n.parents) > 0 && r.sweep.pairs[n.id] == nil
		})
	})
}

// mayKeep reports whether the filter may keep any step from one up to the next.
func (r *merger) mayKeep(first, after Step) bool {
	f := r.filter
	return (f.Steps == nil || first.Number <= f.Steps[1] && after.Number > f.Steps[0]) &&
		(f.Since.IsZero() || after.Start > f.Since.UnixNano()) && (f.Until.IsZero() || first.Start <= f.Until.UnixNano())
}

// listSteps gives a worker the steps of some spans, and of the segments that lie between them. A segment that is not wanted is
// collapsed into one row.
func (w *Worker) listSteps(spans []span, segments []*segment, wanted func(first, after Step) bool) error {
	var (
		fromSpans    []Step
		count, skips int
	)
	rest, rows := segments, 0
	for i := range spans {
		w.Last = max(w.Last, spans[i].end)
		if spans[i].role != dialect.RoleStep {
			continue
		}
		step := Step{Number: spans[i].number, Start: spans[i].start, End: spans[i].end, WarmUp: count == 0}
		follows := len(rest) > 0 && rest[0].after == step.Start
		if follows && w.Counted {
			rest[0].first.Number = int64(count)
		}
		if follows {
			count += rest[0].rows
		}
		if w.Counted {
			step.Number = int64(count)
		}
		switch {
		case follows:
			s := rest[0]
			s.row = rows
			s.collapsed = !wanted(s.first, step)
			rest = rest[1:]
			rows += s.size()
			if s.skipping {
				skips += s.rows + 1
			}
		case count > 0 && fromSpans[len(fromSpans)-1].Number+1 != step.Number:
			skips++
		}
		fromSpans = append(fromSpans, step)
		rows++
		count++
	}
	if len(spans) > 0 {
		w.First = spans[0].start
	}
	w.Sampled = isSampled(skips, count)
	w.Steps = fromSpans
	if len(segments) == 0 {
		return nil
	}
	w.Steps = make([]Step, rows)
	row := 0
	for _, s := range segments {
		fromSpans = fromSpans[copy(w.Steps[row:s.row], fromSpans):]
		row = s.row + s.size()
		if err := s.listSteps(w.Steps[s.row:row], w.Counted); err != nil {
			return err
		}
	}
	copy(w.Steps[row:], fromSpans)
	return nil
}

// isSampled reports whether a job traces only some steps. That makes many skips in the steps' numbers, while a lost batch of
// spans makes one.
func isSampled(skips, steps int) bool { return skips > 0 && skips*5 >= steps }

// size is the number of rows that the segment takes in its worker.
func (s *segment) size() int {
	if s.collapsed {
		return 1
	}
	return s.rows
}

func (s *segment) listSteps(into []Step, counted bool) error {
	if s.collapsed {
		into[0] = Step{Number: s.first.Number, Start: s.first.Start, End: s.first.End}
		return nil
	}
	err := codec.Decode(s.steps, func(c *codec.Coder) { codeSteps(c, into) })
	for row := 0; counted && row < len(into); row++ {
		into[row].Number = s.first.Number + int64(row)
	}
	return err
}
