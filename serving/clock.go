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

// onWallClock returns t as the anchor's wall-clock time plus the monotonic time between the two. Setting the wall clock in
// between then neither stretches a span nor moves its events out of it.
func onWallClock(t, anchor time.Time) time.Time { return anchor.Add(t.Sub(anchor)) }
