package steps

import "github.com/steplens/steplens/internal/summary/codec"

// interval is a piece of a span that no child covers, with its length and its end in nanoseconds.
type interval struct{ length, end int64 }

// frame is a span whose children may still come.
type frame struct {
	span
	row int
	// order counts the spans that began before it.
	order   int
	covered int64 // by its children
	until   int64 // the end of the children so far, or zero
	// head comes before the first child, and middle is the longest so far between two.
	head, middle interval
}

// cover takes a child's time out of the frame's own.
func (f *frame) cover(child *span) {
	if f.until == 0 {
		f.head = interval{child.start - f.start, child.start}
		f.middle.end = child.end
	} else if length := child.start - f.until; length > f.middle.length {
		f.middle = interval{length, child.start}
	}
	if child.hasDeviceTime() {
		f.covered = min(f.covered+child.duration(), maxSum)
	} else if from := max(child.start, f.until); child.end > from {
		f.covered += child.end - from
	}
	f.until = max(f.until, child.end)
}

// maxSum keeps sums of absurd durations from overflowing.
const maxSum = 1 << 62

// position says where within their steps the self time of some spans lies. Its lengths and ends are sums over the spans, and each
// end counts from the start of the span's step.
type position struct {
	// head is before a span's first child, and tail after its last. A span with no children has only a tail.
	// Middle is the first of the longest intervals between two children.
	head, middle, tail interval
}

func (f *frame) position(stepStart int64) position {
	if f.until == 0 {
		return f.leafPosition(stepStart)
	}
	return position{
		head:   interval{f.head.length, f.head.end - stepStart},
		middle: interval{f.middle.length, f.middle.end - stepStart},
		tail:   interval{f.end - f.until, f.end - stepStart},
	}
}

func (s *span) leafPosition(stepStart int64) position {
	end := s.end - stepStart
	return position{interval{0, end}, interval{0, end}, interval{s.end - s.start, end}}
}

func (i *interval) add(other interval) {
	i.length += other.length
	i.end += other.end
}

func (p *position) add(other *position) {
	p.head.add(other.head)
	p.middle.add(other.middle)
	p.tail.add(other.tail)
}

func (p *position) code(c *codec.Coder) {
	codec.Number(c, &p.head.length, &p.head.end, &p.middle.length, &p.middle.end, &p.tail.length, &p.tail.end)
}

// ends returns the mean end, in seconds, of whichever of head, middle and tail has the most time.
func (p *position) ends(count int) float64 {
	best := p.tail
	for _, place := range [...]interval{p.head, p.middle} {
		if place.length > best.length {
			best = place
		}
	}
	return Seconds(best.end) / float64(count)
}
