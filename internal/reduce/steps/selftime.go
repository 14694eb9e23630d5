package steps

import "github.com/steplens/steplens/internal/dialect"

// A span's own time lies before its first child, between two, or after the last.
const (
	head = iota
	middle
	foot
)

// stretch is time in a span that no child covers.
type stretch struct{ length, end int64 }

// frame is a span whose children may still come.
type frame struct {
	span
	row     int
	covered int64 // by its children
	until   int64 // the end of the children so far, or zero
	// stretches has the longest so far of each place.
	stretches [3]stretch
}

// cover takes a child's time out of the frame's own.
func (f *frame) cover(child span) {
	if f.until == 0 {
		f.stretches[head] = stretch{child.start - f.start, child.start}
		f.stretches[middle].end = child.end
	} else if length := child.start - f.until; length > f.stretches[middle].length {
		f.stretches[middle] = stretch{length, child.start}
	}
	if child.device >= 0 {
		f.covered = min(f.covered+child.duration(), 1<<62)
	} else if from := max(child.start, f.until); child.end > from {
		f.covered += child.end - from
	}
	f.until = max(f.until, child.end)
}

// position sums a name's stretches in seconds, with their ends counted from their steps' starts.
type position [3]struct{ length, end float64 }

func (p *position) add(other *position, sign float64) {
	for i := range p {
		p[i].length += sign * other[i].length
		p[i].end += sign * other[i].end
	}
}

// ends returns the mean end of the place that has most of the time.
func (p *position) ends(count int) float64 {
	best := p[foot]
	for _, place := range p[:foot] {
		if place.length > best.length {
			best = place
		}
	}
	return best.end / float64(count)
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

	f.stretches[foot] = stretch{f.end - max(f.until, f.start), f.end}
	for i, s := range f.stretches {
		if s.end == 0 {
			s.end = f.end
		}
		c.latest[i].length, c.latest[i].end = float64(s.length)*1e-9, float64(s.end-steps[f.row].Start)*1e-9
	}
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
