package steps

import (
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/codec"
)

// link is how a step's number follows that of the step before it.
type link uint8

const (
	unusual link = iota
	// successor is one more, or neither has a number.
	successor
	skip
)

// sumSteps replaces what it can of a lane's sorted spans by sheets.
func (s *summarizer) sumSteps(l *lane) {
	spans, _, overlapping := s.names.arrange(append(s.arranged[:0], l.spans...))
	s.arranged = spans
	if overlapping > 0 || lastStep(spans) < 0 || slices.ContainsFunc(spans, func(s span) bool { return s.id == unnamed }) {
		return
	}
	steps, links := linkSteps(spans)
	for before, after := 0, 0; before < len(links); before = after {
		for after = before + 1; after < len(links) && links[after] == links[before] && after-before <= maxSheetRows; {
			after++
		}
		if links[before] == unusual || after-before <= minSheetRows {
			continue
		}
		if made := s.makeSheet(spans[steps[before]:steps[after]+1], links[before] == skip); made != nil {
			l.sheets = append(l.sheets, made)
		}
	}

	sheets := l.sheets
	l.spans = slices.DeleteFunc(l.spans, func(s span) bool {
		for len(sheets) > 0 && s.start >= sheets[0].after {
			sheets = sheets[1:]
		}
		return len(sheets) > 0 && sheets[0].holds(&s)
	})
}

// holds reports whether a sheet stands for a span of its stretch. Those that end after it stay spans, as they would if they ended in the next stretch.
func (s *sheet) holds(one *span) bool {
	return one.start >= s.first.Start && one.start < s.after && one.role != dialect.RoleJob && !one.is(truncated) &&
		(one.end <= s.after || one.role == dialect.RoleStep && one.id == s.stepID)
}

// linkSteps returns the indexes of the steps among some arranged spans, and how each leads to the next.
// The link is unusual unless the stretch has all that the sweep would take between the two.
func linkSteps(spans []span) (steps []int, links []link) {
	earliest, latest := spans[0].end, spans[0].end
	for i := range spans {
		earliest, latest = min(earliest, spans[i].end), max(latest, spans[i].end)
		if spans[i].role == dialect.RoleStep {
			steps = append(steps, i)
		}
	}
	links = make([]link, max(len(steps)-tailSteps, 0))
	skips := 0
	for i := range links {
		step, next := &spans[steps[i]], &spans[steps[i+1]]
		// A span that begins here and ends in a later stretch then outlasts the step, and is in no column.
		bound := max(step.end, next.start)
		whole := step.start >= earliest && latest-bound > (bound-step.start)/8
		// Steps of another name may lie within one that ends in a later stretch.
		if !whole || step.start == next.start || step.id != spans[steps[0]].id || next.id != step.id {
			continue
		}
		switch {
		case step.number == noNumber && next.number == noNumber, step.number != noNumber && next.number == step.number+1:
			links[i] = successor
		case step.number != noNumber && next.number > step.number:
			links[i], skips = skip, skips+1
		}
	}
	// Among sampled steps, a few in a row must not be taken for the rule.
	for i := 0; isSampled(skips, len(links)) && i < len(links); i++ {
		if links[i] == successor {
			links[i] = unusual
		}
	}
	return steps, links
}

// makeSheet sweeps the spans from one step to another, and keeps what lies between the two. It returns nil if they have too many names.
func (s *summarizer) makeSheet(spans []span, skipping bool) *sheet {
	w := &Worker{Counted: spans[0].number == noNumber}
	_ = w.listSteps(spans, nil, nil) // Only a sheet can fail to be read.
	if !s.sweep.chooseNames(spans, nil, s.names) {
		return nil
	}
	last := len(w.Steps) - 1
	made := &sheet{
		rows: last - 1, first: w.Steps[1], before: w.Steps[0].Start, after: w.Steps[last].Start, stepID: spans[0].id, skipping: skipping,
	}
	made.past.addSteps(w.Steps[1:], made.rows)
	second := 1 + slices.IndexFunc(spans[1:], func(s span) bool { return s.role == dialect.RoleStep })
	inner := spans[second : len(spans)-1]

	// Of the step before, only what it fetched for the first is wanted.
	s.sweep.begin(w)
	s.sweep.take(spans[:second])
	for _, c := range s.sweep.chosen {
		c.last.occurrences, c.earlier.occurrences, c.latest = occurrences{}, occurrences{}, occurrence{}
	}
	s.sweep.interruptions = s.sweep.interruptions[:0]
	s.sweep.take(inner)

	made.deviceTimed, made.fetched, made.interruptions = w.DeviceTimed, slices.Clone(s.sweep.fetched), slices.Clone(s.sweep.interruptions)
	for i := range made.interruptions {
		made.interruptions[i].row--
	}
	made.steps = codec.Encode(func(c *codec.Coder) { codeSteps(c, w.Steps[1:last]) })
	rows := s.describeNames(made, inner)
	made.columns = codec.Encode(func(c *codec.Coder) {
		for i := range rows {
			rows[i].code(c)
		}
	})
	return made
}

// describeNames fills in a sheet's names from the sweep and from its own spans, and returns their rows.
func (s *summarizer) describeNames(made *sheet, spans []span) (rows []nameRows) {
	zeros := make([]int64, made.rows)
	add := func(l label) {
		made.names = append(made.names, sheetName{label: l})
		rows = append(rows, nameRows{last: zeros, counts: make([]int64, made.rows), durations: make([]int64, 0, made.rows)})
		s.places[l.id] = int32(len(rows))
	}
	for i, c := range s.sweep.chosen {
		add(label{c.id, c.role})
		c.finish(made.rows + 2)
		n := &made.names[i]
		n.parents, n.last, n.earlier = slices.Clone(c.parents), c.last.occurrences, c.earlier.occurrences
		if c.last.calls > 0 {
			rows[i].last = c.last.self[1 : made.rows+1]
		}
		if c.earlier.calls > 0 {
			rows[i].earlier = c.earlier.self[1 : made.rows+1]
		}
	}
	row := -1
	for i := range spans {
		one := &spans[i]
		if one.role == dialect.RoleStep {
			row++
		}
		if !made.holds(one) {
			continue
		}
		if s.places[one.id] == 0 {
			add(label{one.id, one.role})
		}
		at := s.places[one.id] - 1
		made.names[at].total = min(made.names[at].total+one.duration()+1, longestSum)
		if one.isPhase() {
			rows[at].counts[row]++
			rows[at].durations = append(rows[at].durations, one.duration())
		}
	}
	for _, n := range made.names {
		s.places[n.id] = 0
	}
	return rows
}
