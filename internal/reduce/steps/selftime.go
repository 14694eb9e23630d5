package steps

import "github.com/steplens/steplens/internal/dialect"

// stretch is time in a span that no child covers.
type stretch struct{ length, end int64 }

// frame is a span whose children may still come.
type frame struct {
	span
	row     int
	covered int64 // by its children
	until   int64 // the end of the children so far, or zero
	// head comes before the first child, and middle is the longest so far between two.
	head, middle stretch
}

// cover takes a child's time out of the frame's own.
func (f *frame) cover(child *span) {
	if f.until == 0 {
		f.head = stretch{child.start - f.start, child.start}
		f.middle.end = child.end
	} else if length := child.start - f.until; length > f.middle.length {
		f.middle = stretch{length, child.start}
	}
	if child.device >= 0 {
		f.covered = min(f.covered+child.duration(), 1<<62)
	} else if from := max(child.start, f.until); child.end > from {
		f.covered += child.end - from
	}
	f.until = max(f.until, child.end)
}

// position sums a name's stretches before, between and after its children,
// with their ends counted from their steps' starts.
type position [3]stretch

func (p *position) add(other *position, sign int64) {
	for i := range p {
		p[i].length += sign * other[i].length
		p[i].end += sign * other[i].end
	}
}

// ends returns the mean end of the place that has most of the time.
func (p *position) ends(count int) float64 {
	best := p[2]
	for _, place := range p[:2] {
		if place.length > best.length {
			best = place
		}
	}
	return Seconds(best.end) / float64(count)
}

// slot collects the two columns of one name.
type slot struct {
	role          dialect.Role
	holdsPasses   bool
	last, earlier []float32
	// all is the position of every occurrence, early of those that were not a row's last, and latest of one.
	all, early, latest position
	row                int // of the latest occurrence
	calls, rows        int
}

func (c *slot) add(f *frame, steps []Step) {
	if c.last == nil {
		c.last, c.role = make([]float32, len(steps)), f.role
	}
	if c.row != f.row {
		c.rows++
	} else {
		if c.earlier == nil {
			c.earlier = make([]float32, len(steps))
		}
		c.earlier[f.row] += c.last[f.row]
		c.last[f.row] = 0
		c.early.add(&c.latest, 1)
	}
	c.last[f.row] += float32(Seconds(max(0, f.duration()-f.covered)))
	c.row = f.row
	c.calls++

	began := steps[f.row].Start
	if f.until == 0 {
		f.head.end, f.middle.end, f.until = f.end, f.end, f.start
	}
	c.latest[0] = stretch{f.head.length, f.head.end - began}
	c.latest[1] = stretch{f.middle.length, f.middle.end - began}
	c.latest[2] = stretch{f.end - f.until, f.end - began}
	c.all.add(&c.latest, 1)
}

func (c *slot) appendColumns(columns []Column, name string) []Column {
	if c.calls == 0 {
		return columns
	}
	column := Column{Name: name, Role: c.role, Calls: float64(c.calls) / float64(c.rows), HoldsPasses: c.holdsPasses}
	if c.calls > c.rows {
		earlier := column
		earlier.Earlier, earlier.Seconds, earlier.Ends = true, c.earlier, c.early.ends(c.calls-c.rows)
		columns = append(columns, earlier)
		c.all.add(&c.early, -1)
	}
	column.Seconds, column.Ends = c.last, c.all.ends(c.rows)
	return append(columns, column)
}
