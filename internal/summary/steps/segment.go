package steps

import (
	"slices"

	"github.com/steplens/steplens/internal/summary/codec"
)

// A summary covers one stretch of a process, so it cannot sweep all of its steps: it lacks the beginnings of its first steps and
// the spans that end after it, and cannot know whether the job restarts later. It sweeps only runs of regularly numbered steps in
// its middle, and stores each run as a segment. All other spans are stored as they are, and are swept when the stretches are
// merged.
//
// A segment records what it assumed. If the whole process contradicts that, the process is summarised again without segments.

const (
	// A segment of minSegmentRows is smaller than its spans. A reader of one step unpacks up to maxSegmentRows.
	minSegmentRows, maxSegmentRows = 4, 4096
	// tailSteps is how many steps at the end of a stretch stay spans. A worker's Tail needs its last two, and a third may have
	// failed.
	tailSteps = 3
)

// segment is the outcome of sweeping some consecutive steps, each up to the next one's start.
type segment struct {
	rows int
	// first is its first step, and before and after are the starts of the steps on either side, which are not in it.
	first         Step
	before, after int64
	// stepID is the name of its steps. It is needed only while the segment is made.
	stepID nameID
	// skipping says that numbers are skipped between all its steps, as with sampling. Otherwise the numbers are consecutive, or
	// all missing.
	skipping      bool
	deviceTimed   bool
	past          Past
	names         []segmentName
	interruptions []interruption
	// fetched has the waits for the data of the step after it.
	fetched []occurrence
	// steps and columns are its body: the rows' steps, and a nameRows for each of its names. They are nil if not loaded.
	steps, columns []byte

	// row is its first row in its worker. Collapsed says that the filter keeps none of its steps, so that it takes only that one
	// row.
	row       int
	collapsed bool
}

// segmentName is a segment's totals for one span name.
type segmentName struct {
	label
	// total is as in sweep.totals, and parents is empty if the sweep took no span of the name.
	total         int64
	parents       []nameID
	last, earlier occurrences
}

// nameRows is a segment's values for one span name, row by row.
type nameRows struct {
	// last and earlier are nanoseconds of self time, and counts says how many of the durations are the row's.
	last, earlier, counts []int64
	durations             []int64
}

func (s *segment) head(c *codec.Coder) {
	codec.Number(c, &s.rows)
	codec.Number(c, &s.first.Number, &s.first.Start, &s.first.End, &s.before, &s.after)
	s.past.code(c)
	c.Flag(&s.skipping, &s.deviceTimed)
	codec.List(c, &s.names, func(n *segmentName) {
		codec.Number(c, &n.id)
		codec.Number(c, &n.role)
		codec.Number(c, &n.total)
		codec.List(c, &n.parents, func(id *nameID) { codec.Number(c, id) })
		codec.Number(c, &n.last.calls, &n.earlier.calls)
		n.last.at.code(c)
		n.earlier.at.code(c)
	})
	codec.List(c, &s.interruptions, func(i *interruption) {
		codec.Number(c, &i.Role)
		codec.Number(c, &i.Start, &i.End, &i.Number)
		codec.Number(c, &i.row)
		c.Flag(&i.shortens)
	})
	codec.List(c, &s.fetched, func(o *occurrence) {
		codec.Number(c, &o.id)
		codec.Number(c, &o.order)
		codec.Number(c, &o.self)
		o.at.code(c)
	})
}

func codeSteps(c *codec.Coder, steps []Step) {
	codec.TimeFields(c, steps, func(s *Step) (_, _ *int64) { return &s.Start, &s.End })
	codec.Field(c, steps, func(s *Step) *int64 { return &s.Number })
	codec.FloatField(c, steps, func(s *Step) *float32 { return &s.Seconds })
}

// code reads or writes the rows. To read, last, earlier and counts must already have their lengths. Earlier is nil if the name
// never recurs in a step.
func (n *nameRows) code(c *codec.Coder) {
	c.Numbers(n.last)
	c.Numbers(n.earlier)
	c.Numbers(n.counts)
	// Most names occur once in a step and have no children, and then their durations need not be stored again.
	plain := !c.Reading() && slices.Equal(n.durations, n.last)
	c.Flag(&plain)
	if !plain {
		codec.Length(c, &n.durations)
		c.Numbers(n.durations)
	} else if c.Reading() {
		n.durations = append(n.durations[:0], n.last...)
	}
}

func (s *segment) rename(to func(nameID) nameID) {
	for i := range s.names {
		n := &s.names[i]
		n.id = to(n.id)
		for i, parent := range n.parents {
			n.parents[i] = to(parent)
		}
	}
	for i := range s.fetched {
		s.fetched[i].id = to(s.fetched[i].id)
	}
}
