package record

import "math"

// Interval is the records whose Block.Time lies from one instant through another, in Unix nanoseconds.
type Interval struct{ From, Through int64 }

// Always has every record, even one with an impossible time.
var Always = Interval{math.MinInt64, math.MaxInt64}

// Since returns the interval from an instant on.
func Since(unixNano int64) Interval { return Interval{unixNano, math.MaxInt64} }

// Has reports whether an instant lies in the interval.
func (i Interval) Has(unixNano int64) bool { return i.From <= unixNano && unixNano <= i.Through }

// Overlaps reports whether two intervals share an instant.
func (i Interval) Overlaps(other Interval) bool {
	return i.From <= other.Through && other.From <= i.Through
}
