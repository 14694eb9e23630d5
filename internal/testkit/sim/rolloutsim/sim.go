// Package rolloutsim simulates the rollouts of an RL run, and sends their spans as XTuner would.
//
// Each step hands all its rollouts to the workers at once, and waits for the
// last. A worker decodes its batch a token at a time, and a token takes longer
// the fuller the batch and the longer its sequences. The same Config always
// gives the same spans.
package rolloutsim

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"

	"github.com/steplens/steplens/internal/record"
)

// Config describes a run. A zero field means no such fault, or the default, which its comment gives in brackets.
type Config struct {
	Seed uint64
	// Run ("simulated") is the run's id.
	Run string
	// Steps (6) of Rollouts (128) each, in groups of GroupSize (8).
	Steps, Rollouts, GroupSize int
	// Workers (eight ordinary ones) generate the answers.
	Workers []Worker
	Routing Routing
	// Sigma (0.5) is the deviation of the logarithm of an answer's length. The token limit is what 5% of answers reach.
	Sigma float64
	// BatchCost is how much slower than a lone one a token is in a batch of a worker's fair share: 1 is twice as slow.
	BatchCost float64
	// MaxBatch, if set, makes a worker's further calls wait.
	MaxBatch int
	// Turns, if over one, makes agents that take about so many, and run tools in between.
	Turns int

	// Evaluation is how many rollouts evaluate after each step, with its number and with ids that count from zero.
	Evaluation int
	// Skew is the maximum number of seconds by which the clock of a workers' host is off.
	Skew float64
	// Unnamed leaves hosts and pids out, as XTuner does by default. NoContext keeps agents from passing trace context.
	Unnamed, NoContext bool

	// FaultFrom is the first step, counting from one, that has the faults below.
	FaultFrom int
	// Runaways in each step answer at eight times the token limit.
	Runaways int
	// JudgeSeconds is added to the judger's time, and Slowdown multiplies every worker's.
	JudgeSeconds, Slowdown float64
	// Raising is how many rollouts of each step have a judger that raises an exception.
	Raising int
	// Stuck is how many rollouts of step FaultFrom never return from the judger.
	Stuck int
	LongRun
}

// Worker describes one worker. Its zero value is an ordinary one.
type Worker struct {
	// Slowdown multiplies its time from step From on.
	Slowdown float64
	From     int
	// Share multiplies its chance of being chosen by Random routing.
	Share float64
	// Answers and Prompts multiply the lengths that it draws.
	Answers, Prompts float64
}

// Routing is how a rollout's worker is chosen.
type Routing string

// The routings.
const (
	InTurn  Routing = ""         // as XTuner does
	ByGroup Routing = "by group" // in turn, a group at a time, for the sake of the prefix cache
	Random  Routing = "random"
)

// The lengths of things, in tokens and seconds.
const (
	medianAnswer  = 800
	medianPrompt  = 200
	tokenSeconds  = 0.02
	prefillRate   = 10_000
	callOverhead  = 0.03
	judgeSeconds  = 0.35
	toolSeconds   = 3
	trainSeconds  = 20
	hop           = 0.003
	callNoise     = 0.03 // the deviation of the logarithm of a call's speed
	driftNoise    = 0.02 // and of a worker's in a step
	runawayFactor = 8    // times the token limit
)

// rollout is one rollout, with its times in seconds from the run's start.
type rollout struct {
	id, step, worker, limit int
	// serial is unique in the run.
	serial         uint64
	start, end     float64
	turns          []turn
	reward         float64
	raises, sticks bool
}

// turn is one call to the model.
type turn struct {
	prompt, answer int
	arrival, end   float64
	// pause is the tools' time after it.
	pause float64
}

type simulation struct {
	Config
	random *rand.Rand
	now    float64
	serial uint64
	skews  []float64
	turns  []turn
}

// Run sends a simulated run's spans to the sink, as it goes.
func Run(ctx context.Context, c Config, sink record.Sink) error {
	s := newSimulation(c)
	e := newExporter(ctx, sink, s)
	s.run(e.rollout, func() bool { return e.err != nil })
	return e.close()
}

func newSimulation(c Config) *simulation {
	c.TrainSeconds = cmp.Or(c.TrainSeconds, trainSeconds)
	c.Run, c.Sigma = cmp.Or(c.Run, "simulated"), cmp.Or(c.Sigma, 0.5)
	c.Steps = cmp.Or(c.Steps, 6)
	c.Rollouts = cmp.Or(c.Rollouts, 128)
	c.GroupSize = cmp.Or(c.GroupSize, 8)
	if len(c.Workers) == 0 {
		c.Workers = make([]Worker, 8)
	}
	s := &simulation{Config: c, random: rand.New(rand.NewPCG(c.Seed, 1))}
	// Skews have a stream of their own, so that they change nothing else in a run.
	clocks := rand.New(rand.NewPCG(c.Seed, 2))
	for range c.Workers {
		s.skews = append(s.skews, c.Skew*(2*clocks.Float64()-1))
	}
	return s
}

// run hands each rollout to a function once it has ended.
func (s *simulation) run(ended func(*rollout), stopped func() bool) {
	for step := 1; step <= s.Steps && !stopped(); step++ {
		s.play(ended, s.draw(step, (step-1)*s.Rollouts, s.Rollouts, true))
		if s.Evaluation > 0 {
			s.play(ended, s.draw(step, 0, s.Evaluation, false))
		}
	}
}

func (s *simulation) logNormal(median, sigma float64) float64 {
	return median * math.Exp(sigma*s.random.NormFloat64())
}

// draw makes up a batch of rollouts. Half the variance of their lengths is between groups.
func (s *simulation) draw(step, firstID, count int, faulty bool) []rollout {
	batch := make([]rollout, count)
	sigma := s.Sigma / math.Sqrt2
	daylight := s.daylight()
	limit := int(medianAnswer * daylight * math.Exp(1.645*s.Sigma))
	var prompt, answer, skill float64
	s.turns = s.turns[:0]
	for i := range batch {
		if i%s.GroupSize == 0 {
			prompt = s.logNormal(medianPrompt, 0.5)
			answer = s.logNormal(medianAnswer*daylight, sigma)
			skill = s.random.Float64()
		}
		s.serial++
		r := &batch[i]
		*r = rollout{id: firstID + i, step: step, serial: s.serial, worker: s.route(i), limit: limit, start: s.now + 0.001*float64(i)}
		if s.random.Float64() < skill {
			r.reward = 1
		}
		w, turns := s.Workers[r.worker], 1
		if s.Turns > 1 {
			turns = s.Turns - 1 + s.random.IntN(3)
		}
		from := len(s.turns)
		context := int(prompt * cmp.Or(w.Prompts, 1))
		for range turns {
			tokens := min(int(s.logNormal(answer, sigma)*cmp.Or(w.Answers, 1)), limit)/turns + 1
			s.turns = append(s.turns, turn{prompt: context, answer: tokens, pause: s.logNormal(toolSeconds, 0.4)})
			context += tokens
		}
		r.turns = s.turns[from:]
	}
	if faulty {
		s.plantFaults(batch)
	}
	return batch
}

func (s *simulation) route(i int) int {
	switch s.Routing {
	case ByGroup:
		return i / s.GroupSize % len(s.Workers)
	case Random:
		total := 0.0
		for _, w := range s.Workers {
			total += cmp.Or(w.Share, 1)
		}
		at := s.random.Float64() * total
		for worker, w := range s.Workers {
			at -= cmp.Or(w.Share, 1)
			if at < 0 {
				return worker
			}
		}
	}
	return i % len(s.Workers)
}

// plantFaults gives the faults to a step's first rollouts: the runaways, then those that raise, then those that stick.
func (s *simulation) plantFaults(batch []rollout) {
	step := batch[0].step
	runaways := int(s.amount(Runaways, step))
	raising := int(s.amount(Raising, step))
	stuck := int(s.amount(Stuck, step))
	if step >= s.FaultFrom {
		runaways += s.Runaways
		raising += s.Raising
	}
	if step == s.FaultFrom {
		stuck += s.Stuck
	}
	for i := range batch {
		switch r := &batch[i]; {
		case i < runaways:
			r.limit *= runawayFactor
			r.turns[0].answer = r.limit
		case i < runaways+raising:
			r.raises = true
		case i < runaways+raising+stuck:
			r.sticks = true
		}
	}
}

// play runs a batch to its end, and exports it.
func (s *simulation) play(ended func(*rollout), batch []rollout) {
	step := batch[0].step
	assigned := make([][]*rollout, len(s.Workers))
	for i := range batch {
		assigned[batch[i].worker] = append(assigned[batch[i].worker], &batch[i])
	}
	slowdown, judging := 1.0, 0.0
	if step >= s.FaultFrom {
		slowdown = cmp.Or(s.Slowdown, 1)
		judging = s.JudgeSeconds
	}
	slowdown = slowdown * cmp.Or(s.amount(SlowEngines, step), 1) * s.upgrade(step)
	judging += s.amount(SlowJudge, step)
	daylight := s.daylight()
	for i, w := range s.Workers {
		speed := s.logNormal(slowdown, driftNoise) * s.slowdownOf(i, step)
		if step >= w.From {
			speed *= cmp.Or(w.Slowdown, 1)
		}
		s.serve(assigned[i], speed)
	}
	for i := range batch {
		r := &batch[i]
		r.end = r.turns[len(r.turns)-1].end + 2*hop + judging + s.logNormal(judgeSeconds*daylight, 0.2)
		s.now = max(s.now, r.end)
		ended(r)
	}
	s.now += s.TrainSeconds
}
