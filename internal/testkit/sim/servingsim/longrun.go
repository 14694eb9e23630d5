package servingsim

import (
	"math"
	"time"
)

// Day is the period of the load and of the restarts.
const Day = 24 * time.Hour

// LongRun describes a run by the clock, and the events in a fleet that serves for weeks.
type LongRun struct {
	// Length, if set, ends the run in place of Config.Requests.
	Length time.Duration
	// TimeScale makes everything take so many times as long, so that a month has fewer requests at the same load.
	TimeScale float64
	// DailySwing is how far the rate rises by day and falls by night: 0.5 goes from half to one and a half.
	DailySwing float64
	// Restarts replaces each server every Day, one a minute, by a process with a new name.
	Restarts bool
	// From UpgradeAt on, or with Restarts from the next one, every server takes Upgrade times as long.
	UpgradeAt time.Duration
	Upgrade   float64
	// Silence is a time in which no request is sent.
	Silence [2]time.Duration
	Faults  []Fault
}

// Fault holds from one time of the run to another.
type Fault struct {
	Kind FaultKind
	// Replica is an index of Config.Replicas.
	Replica  int
	From, To time.Duration
	Factor   float64
}

// FaultKind says what a Fault's Factor is.
type FaultKind int

// The kinds of fault.
const (
	Slow         FaultKind = iota // multiplies the replica's time
	Failing                       // is the share of its requests that fail
	SmallBatch                    // is the most requests in its batch, so that the others queue
	SlowTransfer                  // multiplies the time of a KV transfer to it
)

// clock turns the simulation's seconds into the run's time.
func (s *simulation) clock(seconds float64) time.Duration {
	return time.Duration(seconds * s.TimeScale * 1e9)
}

// factor returns that of the fault of a kind which holds on a server at a time, or else the other value.
func (v *server) factor(kind FaultKind, seconds, otherwise float64) float64 {
	now := v.sim.clock(seconds)
	for _, f := range v.faults {
		if f.Kind == kind && f.From <= now && now < f.To {
			return f.Factor
		}
	}
	return otherwise
}

func (s *simulation) daylight(seconds float64) float64 {
	return 1 + s.DailySwing*math.Sin(2*math.Pi*float64(s.clock(seconds))/float64(Day))
}

// Life returns which process of a replica serves at a time, counting from zero.
func (r LongRun) Life(replica int, at time.Duration) int {
	if !r.Restarts {
		return 0
	}
	return int(max(at-time.Duration(replica)*time.Minute, 0) / Day)
}

// upgrade is the factor of a server's time that comes from its version.
func (v *server) upgrade() float64 {
	since := v.sim.clock(v.now)
	if v.sim.Restarts && !v.prefills {
		since = time.Duration(v.life) * Day
	}
	if v.sim.Upgrade == 0 || since < v.sim.UpgradeAt {
		return 1
	}
	return v.sim.Upgrade
}

// restart replaces the servers whose day is over. Each first finishes the requests that it has.
func (s *simulation) restart(now float64) {
	for i, old := range s.servers {
		if life := s.Life(i, s.clock(now)); life > old.life {
			s.servers[i] = s.newServer(s.Replicas[i], i, life, false)
			s.stopping = append(s.stopping, old)
		}
	}
}
