package servingsim

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/testkit/sim/spanwire"
)

// What a step takes, in seconds: about an 8B model on one GPU.
const (
	stepBase         = 0.008
	stepPerRequest   = 0.0002
	stepPerContext   = 5e-8
	stepPerNewPrompt = 3e-5
	// promptBudget is the most prompt tokens that one step takes on, beyond its first request.
	promptBudget = 8192
)

// Healthy servers are not alike: each has its own speed, which drifts, and each step has noise.
const (
	ownSpread   = 0.02
	driftSpread = 0.03
	driftTime   = 20.0 // seconds
	stepSpread  = 0.05
)

type server struct {
	Replica
	sim   *simulation
	name  string
	index int
	// life counts its replica's earlier processes.
	life     int
	prefills bool
	faults   []Fault
	// speed is the Slowdown and the server's own luck.
	speed, drift, driftedAt float64
	// skew is how far its clock is off, in seconds.
	skew float64

	now     float64
	step    int
	context int
	// waiting is in order of readiness, and running in descending order of last step.
	waiting []*request
	running []running
	served  int
	spans   *spanwire.Batch
}

type running struct {
	*request
	lastStep int
}

func (s *simulation) newServer(r Replica, index, life int, prefill bool) *server {
	r.Slowdown = cmp.Or(r.Slowdown, 1)
	r.Traffic = cmp.Or(r.Traffic, 1)
	r.PromptLength = cmp.Or(r.PromptLength, 1)
	r.Model = cmp.Or(r.Model, "demo-8b")
	v := &server{Replica: r, sim: s, index: index, life: life, prefills: prefill, name: ProcessName(s.Producer, index, life)}
	if prefill {
		v.name = PrefillName(index)
	}
	for _, f := range s.Faults {
		if f.Replica == index && !prefill {
			v.faults = append(v.faults, f)
		}
	}
	v.speed = r.Slowdown * s.spread(ownSpread)
	v.drift = driftSpread * s.rng.NormFloat64()
	v.skew = 0.05 * s.rng.NormFloat64()
	s.out.started(v)
	return v
}

// ReplicaName is what a report calls one of Config.Replicas.
func ReplicaName(p Producer, index int) string {
	if p == SGLang {
		return fmt.Sprintf("%s:%d", sglangHost, sglangPID(index))
	}
	return fmt.Sprintf("replica-%d", index)
}

// ProcessName is the name of a replica in one of its lives.
func ProcessName(p Producer, index, life int) string {
	if life == 0 {
		return ReplicaName(p, index)
	}
	return fmt.Sprintf("%s.%d", ReplicaName(p, index), life)
}

// PrefillName is what a report calls one of Config.Prefills.
func PrefillName(index int) string { return fmt.Sprintf("prefill-%d", index) }

func (v *server) load() int { return len(v.waiting) + len(v.running) }

func (v *server) maxBatch() int { return int(v.factor(SmallBatch, v.now, float64(v.sim.MaxBatch))) }

func (v *server) accept(r *request) {
	at := len(v.waiting)
	for at > 0 && v.waiting[at-1].ready > r.ready {
		at--
	}
	v.waiting = slices.Insert(v.waiting, at, r)
}

// advance runs the steps that begin before a time.
func (v *server) advance(until float64) {
	for v.load() > 0 {
		if len(v.running) == 0 {
			v.now = max(v.now, v.waiting[0].ready)
		}
		if v.now >= until {
			return
		}
		before := len(v.running)
		admitted, prompts := v.admit()
		seconds := v.stepSeconds(before, prompts)
		steps := 1
		if len(admitted) == 0 {
			// Until a request ends or may begin, the steps are alike and are taken at once.
			next := until
			if len(v.waiting) > 0 && len(v.running) < v.maxBatch() {
				next = min(next, v.waiting[0].ready)
			}
			steps = int(max(min(math.Ceil((next-v.now)/seconds), float64(v.running[len(v.running)-1].lastStep-v.step)), 1))
		}
		v.now += seconds * float64(steps)
		v.step += steps
		for _, r := range admitted {
			r.firstToken = v.now
		}
		for n := len(v.running); n > 0 && v.running[n-1].lastStep <= v.step; n-- {
			done := v.running[n-1]
			v.running = v.running[:n-1]
			v.context -= done.prompt
			v.served++
			v.sim.finish(done.request, v)
		}
	}
}

// admit moves requests into the batch, and returns them and the prompt tokens to prefill.
func (v *server) admit() (admitted []*request, prompts int) {
	n := 0
	for ; n < len(v.waiting) && v.waiting[n].ready <= v.now && len(v.running) < v.maxBatch() && prompts < promptBudget; n++ {
		r := v.waiting[n]
		entry := running{r, v.step + r.answer}
		if v == r.prefiller {
			entry.lastStep = v.step + 1
		}
		if r.prefiller == nil || v == r.prefiller {
			prompts += r.prompt
		}
		at, _ := slices.BinarySearchFunc(v.running, entry, func(a, b running) int { return cmp.Compare(b.lastStep, a.lastStep) })
		r.scheduled = v.now
		v.running = slices.Insert(v.running, at, entry)
		v.context += r.prompt
	}
	admitted, v.waiting = v.waiting[:n], v.waiting[n:]
	return admitted, prompts
}

func (v *server) stepSeconds(decoding, prompts int) float64 {
	if elapsed := v.now - v.driftedAt; elapsed > 1 {
		kept := math.Exp(-elapsed / driftTime)
		v.drift = kept*v.drift + driftSpread*math.Sqrt(1-kept*kept)*v.sim.rng.NormFloat64()
		v.driftedAt = v.now
	}
	batch := v.sim.BatchCost * (stepPerRequest*float64(decoding) + stepPerContext*float64(v.context))
	noise := math.Exp(v.drift + stepSpread*v.sim.rng.NormFloat64())
	slowdown := v.factor(Slow, v.now, v.Throttled.at(v.sim.progress, 1)) * v.upgrade()
	return v.speed * slowdown * noise * (stepBase + batch + stepPerNewPrompt*float64(prompts))
}
