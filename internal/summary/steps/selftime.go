package steps

// Stretch is time in a span that no child covers, and when it ends. Both are nanoseconds.
type Stretch struct{ Length, End int64 }

// frame is a span whose children may still come.
type frame struct {
	span
	row int
	// order counts the spans that began before it, and side is ahead for a batch that was fetched before its step.
	order, side int
	covered     int64 // by its children
	until       int64 // the end of the children so far, or zero
	// head comes before the first child, and middle is the longest so far between two.
	head, middle Stretch
}

// cover takes a child's time out of the frame's own.
func (f *frame) cover(child *span) {
	if f.until == 0 {
		f.head = Stretch{child.start - f.start, child.start}
		f.middle.End = child.end
	} else if length := child.start - f.until; length > f.middle.Length {
		f.middle = Stretch{length, child.start}
	}
	if child.device >= 0 {
		f.covered = min(f.covered+child.duration(), longestSum)
	} else if from := max(child.start, f.until); child.end > from {
		f.covered += child.end - from
	}
	f.until = max(f.until, child.end)
}

// longestSum keeps sums of absurd durations from overflowing.
const longestSum = 1 << 62

// set gives where a frame's self time lies in a step that began at that instant.
func (p *Position) set(f *frame, began int64) {
	if f.until == 0 {
		p.setLeaf(&f.span, began)
		return
	}
	p[0], p[1], p[2] = Stretch{f.head.Length, f.head.End - began}, Stretch{f.middle.Length, f.middle.End - began}, Stretch{f.end - f.until, f.end - began}
}

func (p *Position) setLeaf(s *span, began int64) {
	end := s.end - began
	p[0], p[1], p[2] = Stretch{0, end}, Stretch{0, end}, Stretch{s.end - s.start, end}
}

// Position sums three stretches of some spans, with their ends counted from their steps' starts:
// the one before the first child; the first of the longest between two children, or else none at the
// first child's end; and the one after the last child. A span with no children has only the third, and all end with it.
type Position [3]Stretch

func (p *Position) add(other *Position) {
	for i := range p {
		p[i].Length += other[i].Length
		p[i].End += other[i].End
	}
}

// ends returns the mean end of the place that has most of the time.
func (p *Position) ends(count int) float64 {
	best := p[2]
	for _, place := range p[:2] {
		if place.Length > best.Length {
			best = place
		}
	}
	return Seconds(best.End) / float64(count)
}
