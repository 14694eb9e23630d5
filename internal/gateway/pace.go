package gateway

import "time"

// pace measures how long a replica is silent. Time in which the gateway waits
// for its own client is left out, since it is not listening to the replica then.
type pace struct {
	// since is when the current silence began, moved on by the waits for the client.
	since time.Time
	// begun means that an output has come. The wait for the first output does not count as a gap.
	begun      bool
	longestGap time.Duration
}

func (p *pace) restart(now time.Time) { p.since = now }

func (p *pace) skip(wait time.Duration) { p.since = p.since.Add(wait) }

func (p *pace) silence(now time.Time) time.Duration { return now.Sub(p.since) }

func (p *pace) output(now time.Time) {
	p.endGap(now)
	p.since, p.begun = now, true
}

// endGap counts the silence so far as a gap.
func (p *pace) endGap(now time.Time) {
	if p.begun {
		p.longestGap = max(p.longestGap, p.silence(now))
	}
}
