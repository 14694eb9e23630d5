package rolloutsim

import (
	"fmt"
	"math"
)

// LongRun describes what happens to a job that runs for weeks.
type LongRun struct {
	// TrainSeconds (20) lie between one step's rollouts and the next's.
	TrainSeconds float64
	// DailySwing is how far the answers' lengths and the judger's time rise by day and fall by night, as a share.
	DailySwing float64
	// RestartEvery is the number of steps after which each worker is replaced by one with a new name. Only Table shows that.
	RestartEvery int
	// From step UpgradeAt on, every worker takes Upgrade times as long.
	UpgradeAt int
	Upgrade   float64
	Faults    []Fault
}

// Fault holds from one step to another, both included.
type Fault struct {
	Kind FaultKind
	// Worker is an index of Config.Workers, for SlowWorker.
	Worker   int
	From, To int
	Amount   float64
	// Chance, if set, is the share of those steps in which it strikes.
	Chance float64
}

// FaultKind says what a Fault's Amount is.
type FaultKind int

// The kinds of fault.
const (
	SlowWorker  FaultKind = iota // multiplies one worker's time
	SlowEngines                  // multiplies every worker's
	SlowJudge                    // is added to the judger's seconds
	Runaways                     // counts rollouts of each step, as the next two do; see Config
	Raising
	Stuck
)

func (s *simulation) strikes(f Fault, step int) bool {
	return f.From <= step && step <= f.To && (f.Chance == 0 || s.random.Float64() < f.Chance)
}

// amount sums the amounts of the faults of one kind that strike in a step.
func (s *simulation) amount(kind FaultKind, step int) (sum float64) {
	for _, f := range s.Faults {
		if f.Kind == kind && s.strikes(f, step) {
			sum += f.Amount
		}
	}
	return sum
}

func (s *simulation) slowdownOf(worker, step int) float64 {
	for _, f := range s.Faults {
		if f.Kind == SlowWorker && f.Worker == worker && s.strikes(f, step) {
			return f.Amount
		}
	}
	return 1
}

func (s *simulation) upgrade(step int) float64 {
	if s.Upgrade == 0 || step < s.UpgradeAt {
		return 1
	}
	return s.Upgrade
}

// daylight returns the factor by which the time of day scales the answers' lengths and the judger's time.
func (s *simulation) daylight() float64 {
	const day = 24 * 3600
	return 1 + s.DailySwing*math.Sin(2*math.Pi*s.now/day)
}

// WorkerAt is the name by which a report of Table knows a worker in some step.
func (r LongRun) WorkerAt(worker, step int) string {
	if r.RestartEvery == 0 || step <= r.RestartEvery {
		return WorkerName(worker)
	}
	return fmt.Sprintf("%s.%d", WorkerName(worker), (step-1)/r.RestartEvery)
}
