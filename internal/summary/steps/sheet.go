package steps

import (
	"slices"

	"github.com/steplens/steplens/internal/summary/codec"
)

// A stretch does not see the whole of its process. It lacks the beginnings of its first steps, and the
// spans that end after it, and cannot know whether the job was later restarted. So it sweeps only runs of
// steps in its middle whose numbers plainly follow each other, and keeps each run as a sheet. All else
// stays spans, which are swept when the stretches are put together. A sheet records what it took for
// granted, and if the whole process belies that, the process is summarised again without sheets.

const (
	// minSheetRows make a sheet smaller than its spans. A reader of one step unpacks up to maxSheetRows.
	minSheetRows, maxSheetRows = 4, 4096
	// tailSteps at the end of a stretch stay spans: a worker's Tail has its last two, and a third may have failed.
	tailSteps = 3
)

// sheet is the outcome of sweeping some consecutive steps, each up to the next one's start.
type sheet struct {
	rows int
	// first is its first step, and before and after are the starts of the steps on either side, which are not in it.
	first         Step
	before, after int64
	// stepID is the name of its steps. It is needed only while the sheet is made.
	stepID nameID
	// skipping says that no step's number is one more than the last. Otherwise each is, or none has a number.
	skipping      bool
	deviceTimed   bool
	past          Past
	names         []sheetName
	interruptions []interruption
	// fetched has the waits for the data of the step after it.
	fetched []occurrence
	// steps and columns are its body: the rows' steps, and a nameRows for each of its names. They are nil if not loaded.
	steps, columns []byte

	// row is where it begins in its worker. If the filter keeps none of it, it is folded into that one row.
	row    int
	folded bool
}

// sheetName is what a sheet has of one span name.
type sheetName struct {
	label
	// total is as in sweep.totals, and parents is empty if the sweep took no span of the name.
	total         int64
	parents       []nameID
	last, earlier occurrences
}

// nameRows is what a sheet has of one name in each row.
type nameRows struct {
	// last and earlier are nanoseconds of self time, and counts says how many of the durations are the row's.
	last, earlier, counts []int64
	durations             []int64
}

func (s *sheet) head(c *codec.Coder) {
	codec.Number(c, &s.rows)
	codec.Number(c, &s.first.Number, &s.first.Start, &s.first.End, &s.before, &s.after)
	s.past.code(c)
	c.Flag(&s.skipping, &s.deviceTimed)
	codec.List(c, &s.names, func(n *sheetName) {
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

// code needs the lists for each row to have their length. Earlier is nil if the name never recurs.
func (n *nameRows) code(c *codec.Coder) {
	c.Numbers(n.last)
	c.Numbers(n.earlier)
	c.Numbers(n.counts)
	// Most names occur once in a step and have no children, and then their durations need not be stored again.
	plain := !c.Reading() && slices.Equal(n.durations, n.last)
	if c.Flag(&plain); !plain {
		codec.Length(c, &n.durations)
		c.Numbers(n.durations)
	} else if c.Reading() {
		n.durations = append(n.durations[:0], n.last...)
	}
}

func (s *sheet) rename(to func(nameID) nameID) {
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
