package steps

import (
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/codec"
	"github.com/steplens/steplens/internal/support/unknown"
)

// succession is how a step's number follows that of the step before it.
type succession uint8

const (
	unusual succession = iota
	// successor means that the number is one more, or that neither step has a number.
	successor
	skip
)

// makeSegments replaces what it can of a rank's sorted spans by segments.
func (s *summarizer) makeSegments(l *rankData) {
	spans, _, overlapping := s.names.separate(append(s.separated[:0], l.spans...))
	s.separated = spans
	if overlapping > 0 || lastStep(spans) < 0 || slices.ContainsFunc(spans, func(s span) bool { return s.id == unnamed }) {
		return
	}
	steps, links := linkSteps(spans)
	for before, after := 0, 0; before < len(links); before = after {
		for after = before + 1; after < len(links) && links[after] == links[before] && after-before <= maxSegmentRows; {
			after++
		}
		if links[before] == unusual || after-before <= minSegmentRows {
			continue
		}
		if made := s.makeSegment(spans[steps[before]:steps[after]+1], links[before] == skip); made != nil {
			l.segments = append(l.segments, made)
		}
	}

	segments := l.segments
	l.spans = slices.DeleteFunc(l.spans, func(s span) bool {
		for len(segments) > 0 && s.start >= segments[0].after {
			segments = segments[1:]
		}
		return len(segments) > 0 && segments[0].holds(&s)
	})
}

// holds reports whether the segment replaces a span of its stretch. A span that ends after the segment stays a span, as it would
// if it had ended in the next stretch.
func (s *segment) holds(one *span) bool {
	return one.start >= s.first.Start && one.start < s.after && one.role != dialect.RoleJob && !one.is(truncated) &&
		(one.end <= s.after || one.role == dialect.RoleStep && one.id == s.stepID)
}

// linkSteps returns the indexes of the steps among some finished spans, and how each leads to the next. That is unusual unless
// the stretch has every span that the sweep needs between the two.
func linkSteps(spans []span) (steps []int, links []succession) {
	earliest, latest := spans[0].end, spans[0].end
	for i := range spans {
		earliest = min(earliest, spans[i].end)
		latest = max(latest, spans[i].end)
		if spans[i].role == dialect.RoleStep {
			steps = append(steps, i)
		}
	}
	links = make([]succession, max(len(steps)-tailSteps, 0))
	skips := 0
	for i := range links {
		step, next := &spans[steps[i]], &spans[steps[i+1]]
		// The stretch must go on well past the step. Any span that begins in the step and ends in a later stretch then outlasts
		// the step, and belongs in no column.
		bound := max(step.end, next.start)
		whole := step.start >= earliest && latest-bound > (bound-step.start)/8
		// Steps of another name may lie within one that ends in a later stretch.
		if !whole || step.start == next.start || step.id != spans[steps[0]].id || next.id != step.id {
			continue
		}
		switch {
		case step.number == unknown.Int && next.number == unknown.Int, step.number != unknown.Int && next.number == step.number+1:
			links[i] = successor
		case step.number != unknown.Int && next.number > step.number:
			links[i] = skip
			skips++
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

// makeSegment sweeps the spans from one step to another, and keeps what lies between the two. It returns nil if they have too many names.
func (s *summarizer) makeSegment(spans []span, skipping bool) *segment {
	w := &Worker{Counted: spans[0].number == unknown.Int}
	_ = w.listSteps(spans, nil, nil) // Only a segment can fail to be read.
	if !s.sweep.chooseNames(spans, nil, s.names) {
		return nil
	}
	last := len(w.Steps) - 1
	made := &segment{
		rows: last - 1, first: w.Steps[1], before: w.Steps[0].Start, after: w.Steps[last].Start, stepID: spans[0].id, skipping: skipping,
	}
	made.past.addSteps(w.Steps[1:], made.rows)
	second := 1 + slices.IndexFunc(spans[1:], func(s span) bool { return s.role == dialect.RoleStep })
	inner := spans[second : len(spans)-1]

	// Of the step before the segment, only the data waits for the segment's first step are kept.
	s.sweep.begin(w)
	s.sweep.take(spans[:second])
	for _, c := range s.sweep.chosen {
		c.last.occurrences = occurrences{}
		c.earlier.occurrences = occurrences{}
		c.latest = occurrence{}
	}
	s.sweep.interruptions = s.sweep.interruptions[:0]
	s.sweep.take(inner)

	made.deviceTimed = w.DeviceTimed
	made.fetched = slices.Clone(s.sweep.fetched)
	made.interruptions = slices.Clone(s.sweep.interruptions)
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

// describeNames fills in a segment's names from the sweep and from its own spans, and returns their rows.
func (s *summarizer) describeNames(made *segment, spans []span) (rows []nameRows) {
	zeros := make([]int64, made.rows)
	add := func(l label) {
		made.names = append(made.names, segmentName{label: l})
		rows = append(rows, nameRows{last: zeros, counts: make([]int64, made.rows), durations: make([]int64, 0, made.rows)})
		s.places[l.id] = int32(len(rows))
	}
	for i, c := range s.sweep.chosen {
		add(label{c.id, c.role})
		c.finish(made.rows + 2)
		n := &made.names[i]
		n.parents = slices.Clone(c.parents)
		n.last = c.last.occurrences
		n.earlier = c.earlier.occurrences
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
		made.names[at].total = min(made.names[at].total+one.duration()+1, maxSum)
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
