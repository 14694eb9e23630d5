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

// merger makes the workers of a share of a run's processes from their summaries.
type merger struct {
	*reduction
	names  *names
	phases *phases
	sweep  sweep
	// rows and unused are memory to use again.
	rows   nameRows
	unused []int64

	workers  []owned
	leftOut  LeftOut
	cutShort bool
	// refused are the processes that belie their sheets.
	refused []*runs.Process
}

type owned struct {
	worker, end *Worker
	process     *runs.Process
}

// life is a worker that has its steps, with the spans and the sheets from which the rest of it is made.
type life struct {
	*Worker
	spans  []span
	sheets []*sheet
	// readings are those of its lane. Only the lane's last life has its unfinished spans.
	readings   readings
	figures    figures
	last       bool
	unfinished []span
	// end is for Table.Ends.
	end *Worker
}

func (r *merger) merge(p *runs.Process, pieces []summary.Piece) error {
	lanes, sound, err := r.joinLanes(p, pieces)
	var lives []*life
	var leftOut LeftOut
	for i := 0; sound && err == nil && i < len(lanes); i++ {
		var more []*life
		more, sound, err = r.livesOf(p, lanes[i], &leftOut)
		lives = append(lives, more...)
	}
	if err != nil {
		return err
	}
	if !sound {
		r.refused = append(r.refused, p)
		return nil
	}
	r.leftOut.Overlapping += leftOut.Overlapping
	r.leftOut.Unnamed += leftOut.Unnamed
	for _, l := range lives {
		if err := r.fill(p, l); err != nil {
			return err
		}
		r.workers = append(r.workers, owned{l.Worker, l.end, p})
	}
	return nil
}

// joinLanes returns a lane for each rank of a process.
func (r *merger) joinLanes(p *runs.Process, pieces []summary.Piece) (lanes []*lane, sound bool, err error) {
	rest, byRank, mixed, foreign := &lane{rank: p.Rank}, map[int]*lane{}, false, false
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
		mixed, foreign = mixed || s.mixed, foreign || s.foreign
		for i := range s.lanes {
			l := &s.lanes[i]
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
		lanes = append(lanes, byRank[rank])
	}
	// The spans that were left out matter after all if the process trains.
	if foreign && (len(lanes) > 0 || r.trains(p, rest)) {
		return nil, false, nil
	}
	switch len(lanes) {
	case 0:
		return []*lane{rest}, true, nil
	case 1:
		// One rank named on some spans is the rank of them all.
		lanes[0].add(rest)
		slices.SortFunc(lanes[0].sheets, func(a, b *sheet) int { return cmp.Compare(a.after, b.after) })
		return lanes, true, nil
	}
	return lanes, !mixed, nil
}

func (r *merger) trains(p *runs.Process, l *lane) bool {
	return isLensRank(p) && len(l.spans) > 0 || r.events[p.ID].inStep() || r.fates[p.ID].WaitsToStart() || slices.ContainsFunc(l.spans, func(s span) bool {
		return s.role == dialect.RoleStep || l.rank != unknown.Int && marksTraining(s.role)
	})
}

// livesOf cuts a lane where its rank was restarted, and reports whether that bears out its sheets.
func (r *merger) livesOf(p *runs.Process, l *lane, leftOut *LeftOut) (lives []*life, sound bool, err error) {
	if !r.trains(p, l) {
		return nil, true, nil
	}
	r.names.sort(l.spans)
	l.sortReadings()
	truncateFailure(l.spans)
	spans, unfinished, overlapping := r.names.arrange(l.spans)
	leftOut.Overlapping += overlapping
	for i := range spans {
		if spans[i].id == unnamed {
			leftOut.Unnamed++
		}
	}
	parts, counted := splitLives(spans)
	sheets := l.sheets
	for _, spans := range parts {
		one := &life{spans: spans, readings: l.readings, figures: l.figures, Worker: &Worker{
			Rank: l.rank, WorldSize: p.WorldSize, PID: p.PID, Host: p.Host, Service: p.Service,
			Counted: counted,
		}}
		if events := r.events[p.ID]; events != nil {
			one.Setup, one.Recompiles = events.Setup, events.Recompiles
		}
		one.Place = place(p, one.Setup, l.rank, &r.dialect.Training)
		n := countPlaced(sheets, spans)
		one.sheets, sheets = sheets[:n], sheets[n:]
		if err := one.listSteps(spans, one.sheets, r.mayKeep); err != nil {
			return nil, false, err
		}
		if !r.bearsOut(one) {
			return nil, false, nil
		}
		lives = append(lives, one)
	}
	lives[len(lives)-1].last, lives[len(lives)-1].unfinished = true, unfinished
	return lives, len(sheets) == 0, nil
}

// countPlaced counts the first sheets that have their own two steps on either side among some spans, and no other between.
func countPlaced(sheets []*sheet, spans []span) (n int) {
	var before int64
	for i := 0; i < len(spans) && n < len(sheets); i++ {
		if step := &spans[i]; step.role == dialect.RoleStep {
			if before == sheets[n].before && step.start == sheets[n].after {
				n++
			}
			before = step.start
		}
	}
	return n
}

// bearsOut reports whether a life's sheets were swept as they would be now that all of it is known.
func (r *merger) bearsOut(l *life) bool {
	if len(l.sheets) == 0 {
		return true
	}
	r.sweep.chooseNames(l.spans, l.sheets, r.names)
	return !slices.ContainsFunc(l.sheets, func(s *sheet) bool {
		return s.skipping && l.Counted || !s.skipping && l.Sampled || slices.ContainsFunc(s.names, func(n sheetName) bool {
			return n.id == unnamed || len(n.parents) > 0 && r.sweep.slots[n.id] == nil
		})
	})
}

// mayKeep reports whether the filter may keep any step from one up to the next.
func (r *merger) mayKeep(first, after Step) bool {
	f := r.filter
	return (f.Steps == nil || first.Number <= f.Steps[1] && after.Number > f.Steps[0]) &&
		(f.Since.IsZero() || after.Start > f.Since.UnixNano()) && (f.Until.IsZero() || first.Start <= f.Until.UnixNano())
}

// listSteps gives a worker the steps of some spans and of the sheets that lie between them. A sheet that is not wanted takes one row.
func (w *Worker) listSteps(spans []span, sheets []*sheet, wanted func(first, after Step) bool) error {
	var (
		loose        []Step
		count, skips int
	)
	rest, rows := sheets, 0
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
			s.row, s.folded, rest = rows, !wanted(s.first, step), rest[1:]
			if rows += s.size(); s.skipping {
				skips += s.rows + 1
			}
		case count > 0 && loose[len(loose)-1].Number+1 != step.Number:
			skips++
		}
		loose, rows, count = append(loose, step), rows+1, count+1
	}
	if len(spans) > 0 {
		w.First = spans[0].start
	}
	w.Sampled = isSampled(skips, count)
	if w.Steps = loose; len(sheets) == 0 {
		return nil
	}
	w.Steps = make([]Step, rows)
	row := 0
	for _, s := range sheets {
		loose, row = loose[copy(w.Steps[row:s.row], loose):], s.row+s.size()
		if err := s.listSteps(w.Steps[s.row:row], w.Counted); err != nil {
			return err
		}
	}
	copy(w.Steps[row:], loose)
	return nil
}

// isSampled tells sampling, which makes many skips in the steps' numbers, from a lost batch of spans, which makes one.
func isSampled(skips, steps int) bool { return skips > 0 && skips*5 >= steps }

// size is the rows that it takes in its worker.
func (s *sheet) size() int {
	if s.folded {
		return 1
	}
	return s.rows
}

func (s *sheet) listSteps(into []Step, counted bool) error {
	if s.folded {
		into[0] = Step{Number: s.first.Number, Start: s.first.Start, End: s.first.End}
		return nil
	}
	err := codec.Decode(s.steps, func(c *codec.Coder) { codeSteps(c, into) })
	for row := 0; counted && row < len(into); row++ {
		into[row].Number = s.first.Number + int64(row)
	}
	return err
}
