package steps

import (
	"cmp"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/support/unknown"
)

// span is the little that is kept of a span while its process is reduced.
type span struct {
	start, end int64
	number     int64   // or unknown.Int
	device     float32 // the GPU's seconds, or unknown
	id         nameID
	role       dialect.Role
	flags      flags
}

type flags uint8

const (
	truncated flags = 1 << iota // ended by a shutdown
	failed                      // a step that an error ended
)

func (s *span) is(f flags) bool { return s.flags&f != 0 }

const (
	// Step numbers beyond this are not counts of anything, and their differences could overflow.
	maxStepNumber = 1 << 53
	// maxDeviceSeconds is a day: a device time beyond it is in some other unit.
	maxDeviceSeconds = 86400
)

func (s *span) hasDeviceTime() bool { return !unknown.Is(s.device) }

// duration is in nanoseconds, and is the device's if the span has that.
func (s *span) duration() int64 {
	if s.hasDeviceTime() {
		return int64(float64(s.device) * 1e9)
	}
	return s.end - s.start
}

// outlasts reports whether more of the span lies past an instant than rounding explains.
func (s *span) outlasts(limit int64) bool { return s.end-limit > (s.end-s.start)/10 }

// depth orders spans that begin and end together, outermost first.
func depth(role dialect.Role) int {
	switch {
	case role == dialect.RoleStep:
		return 0
	case role == dialect.RolePasses || role == dialect.RoleJob:
		return 1
	case role.Waits():
		return 3
	}
	return 2
}

// compare puts a span before those that it contains. The order is total, so
// that nothing depends on the order of arrival.
func (n *names) compare(a, b span) int {
	if a.start != b.start {
		return cmp.Compare(a.start, b.start)
	}
	if order := cmp.Or(
		cmp.Compare(min(depth(a.role), 1), min(depth(b.role), 1)), cmp.Compare(b.end, a.end), cmp.Compare(depth(a.role), depth(b.role)),
	); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(n.texts[a.id], n.texts[b.id]), cmp.Compare(a.device, b.device),
		cmp.Compare(a.number, b.number), cmp.Compare(a.flags, b.flags))
}

// sort takes linear time on spans in the order in which they ended, as
// exporters send them: then each need only move back past its own children.
func (n *names) sort(spans []span) {
	moves := 8 * len(spans)
	for i := 1; i < len(spans); i++ {
		if spans[i-1].start < spans[i].start {
			continue
		}
		s, j := spans[i], i
		for ; j > 0 && (spans[j-1].start > s.start || spans[j-1].start == s.start && n.compare(spans[j-1], s) > 0); j-- {
			spans[j] = spans[j-1]
		}
		spans[j] = s
		moves -= i - j
		if moves < 0 {
			slices.SortFunc(spans, n.compare)
			return
		}
	}
}
