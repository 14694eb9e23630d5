package serving

import "time"

// A Clock converts the readings of an engine's own monotonic clock, such as
// C++'s steady_clock, which count from an arbitrary origin.
type Clock struct {
	reading time.Duration
	at      time.Time
}

// NewClock returns the Clock of an engine whose clock reads now at this moment.
func NewClock(now time.Duration) Clock { return Clock{now, time.Now()} }

// Time returns the instant at which the engine's clock gave that reading.
// Engines give 0 for what has not happened; that becomes the zero time, which
// a [Request] takes for unknown.
func (c Clock) Time(reading time.Duration) time.Time {
	if reading == 0 {
		return time.Time{}
	}
	return c.at.Add(reading - c.reading)
}

// place puts t on the wall clock as anchor saw it, at the distance that the
// monotonic clock gives. Setting the wall clock between the two then neither
// stretches a span nor moves its events out of it.
func place(t, anchor time.Time) time.Time { return anchor.Add(t.Sub(anchor)) }
