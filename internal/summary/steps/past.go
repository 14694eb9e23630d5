package steps

import (
	"maps"
	"math/bits"
	"slices"

	"github.com/steplens/steplens/internal/summary/codec"
)

// Past sums up some of a worker's steps, so that a silence can be compared with them. It does not depend on the order in which
// they were added.
type Past struct {
	Steps int
	// LongestStep leaves out warm-up. LongestGap is between one step's end and the next one's start. Both are nanoseconds.
	LongestStep, LongestGap int64
	// Lengths counts the steps of each length, rounded down to lengthBits, without warm-up.
	Lengths map[int64]int
}

// lengthBits is how many leading bits of a length are kept, which is exact to within 6%.
const lengthBits = 5

// Past sums up all of a worker's steps, with those that a filter has cut off if it is one of Table.Ends.
func (w *Worker) Past() (p Past) {
	p.add(w.Earlier)
	p.addSteps(w.Steps, len(w.Steps))
	return p
}

// addSteps adds the first n of some steps, and the gaps that follow those.
func (p *Past) addSteps(steps []Step, n int) {
	p.Steps += n
	for i, s := range steps[:n] {
		if i+1 < len(steps) {
			p.LongestGap = max(p.LongestGap, steps[i+1].Start-s.End)
		}
		if length := s.End - s.Start; !s.WarmUp {
			dropped := max(bits.Len64(uint64(length))-lengthBits, 0)
			p.LongestStep = max(p.LongestStep, length)
			p.count(length>>dropped<<dropped, 1)
		}
	}
}

func (p *Past) add(other Past) {
	p.Steps += other.Steps
	p.LongestStep, p.LongestGap = max(p.LongestStep, other.LongestStep), max(p.LongestGap, other.LongestGap)
	for length, steps := range other.Lengths {
		p.count(length, steps)
	}
}

func (p *Past) count(length int64, steps int) {
	if p.Lengths == nil {
		p.Lengths = map[int64]int{}
	}
	p.Lengths[length] += steps
}

// MedianStep is in nanoseconds, and zero if there is no step but warm-up.
func (p *Past) MedianStep() int64 {
	balance := 0
	for _, steps := range p.Lengths {
		balance += steps
	}
	for _, length := range slices.Sorted(maps.Keys(p.Lengths)) {
		balance -= 2 * p.Lengths[length]
		if balance < 0 {
			return length
		}
	}
	return 0
}

func (p *Past) code(c *codec.Coder) {
	codec.Number(c, &p.Steps)
	codec.Number(c, &p.LongestStep, &p.LongestGap)
	lengths := slices.Sorted(maps.Keys(p.Lengths))
	codec.List(c, &lengths, func(length *int64) {
		codec.Number(c, length)
		steps := p.Lengths[*length]
		codec.Number(c, &steps)
		p.count(*length, steps-p.Lengths[*length])
	})
}
