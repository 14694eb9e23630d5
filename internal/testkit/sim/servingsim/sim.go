// Package servingsim simulates model servers with continuous batching, and
// writes the spans that each producer would. The same Config gives the same bytes.
//
// Every step of a server makes one token for each request in its batch, and
// takes longer the more requests and context the batch holds. Prefilling a new
// prompt holds up the whole batch. So load alone slows each token, as it does
// on a GPU.
package servingsim

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/steplens/steplens/internal/record"
)

// Producer is whose spans are written.
type Producer string

// The producers.
const (
	TensorRT      Producer = "tensorrt"
	VLLM          Producer = "vllm"
	SGLang        Producer = "sglang"
	Client        Producer = "client"
	Disaggregated Producer = "disaggregated"
)

// Producers lists them all.
var Producers = []Producer{TensorRT, VLLM, SGLang, Client, Disaggregated}

// Routing is how requests are dealt to replicas.
type Routing string

// The ways of routing. Only Random heeds a replica's Traffic.
const (
	Random      Routing = "random"
	InTurn      Routing = "in turn"
	LeastLoaded Routing = "least loaded"
)

// Config describes a run. Zero values give a healthy, lightly loaded one.
type Config struct {
	Seed uint64
	// Run is the run's id; the default is "serving-sim".
	Run      string
	Producer Producer
	Requests int
	// Replicas serve whole requests, or decode if the Producer is Disaggregated. The default is one.
	Replicas []Replica
	// Prefills are the prefill servers of Disaggregated; the default is as many as Replicas.
	Prefills []Replica
	Routing  Routing
	// Rate is the requests a second for each unit of Traffic; the default is 3, which makes batches of about 5.
	Rate float64
	// BatchCost scales what each request in a batch adds to a step, 2.5% by default.
	BatchCost float64
	// MaxBatch is the most requests in a batch; the default is 256.
	MaxBatch int
	// Burst multiplies the rate, and SlowTransfer the time of a KV transfer.
	Burst, SlowTransfer Spell
	// Unjoined keeps the router from forwarding its trace to the servers.
	Unjoined bool
	LongRun
}

// Replica describes a server. Each ratio is to a healthy one, and zero means 1.
type Replica struct {
	Slowdown, Traffic, PromptLength float64
	Model                           string
	// Failing is the share of its requests that fail. Only SGLang, Client and Disaggregated show them.
	Failing Spell
	// Throttled slows it for a while.
	Throttled Spell
}

// Spell is a factor that holds for the requests between two shares of the run, such as 0.4 and 0.6.
type Spell struct{ From, To, Factor float64 }

func (s Spell) at(progress, otherwise float64) float64 {
	if s.From <= progress && progress < s.To {
		return s.Factor
	}
	return otherwise
}

// request is in seconds since the run began.
type request struct {
	number         int
	prompt, answer int
	progress       float64
	failed         bool
	// arrival, ready (after any transfer), scheduled and firstToken are those of the current leg.
	arrival, ready, scheduled, firstToken float64
	// sent is when the router got it, and prefiller the server that it chose.
	sent      float64
	prefiller *server
	decoder   *server
}

type simulation struct {
	Config
	rng               *rand.Rand
	servers, prefills []*server
	// stopping are the servers that a restart has replaced, until they have finished their requests.
	stopping []*server
	out      output
	// progress is the share of the requests that have been sent.
	progress float64
}

// output is told what the servers do.
type output interface {
	started(*server)
	served(*request, *server)
	failure(*request)
	// stopped ends the simulation early.
	stopped() bool
}

// Run sends the spans of a simulation to a sink, a batch at a time. Its memory does not grow with the requests.
// TimeScale is only for Table, and Restarts not for SGLang.
func Run(ctx context.Context, c Config, sink record.Sink) error {
	c.TimeScale = 1
	s := newSimulation(c)
	out := newExporter(ctx, sink, s)
	s.run(out)
	return out.close()
}

func newSimulation(c Config) *simulation {
	c.TimeScale = cmp.Or(c.TimeScale, 1)
	c.Run = cmp.Or(c.Run, "serving-sim")
	c.Producer = cmp.Or(c.Producer, TensorRT)
	c.Routing = cmp.Or(c.Routing, Random)
	c.Rate = cmp.Or(c.Rate, 3)
	c.BatchCost = cmp.Or(c.BatchCost, 1)
	c.MaxBatch = cmp.Or(c.MaxBatch, 256)
	if len(c.Replicas) == 0 {
		c.Replicas = make([]Replica, 1)
	}
	if c.Producer != Disaggregated {
		c.Prefills = nil
	} else if len(c.Prefills) == 0 {
		c.Prefills = make([]Replica, len(c.Replicas))
	}
	return &simulation{Config: c, rng: rand.New(rand.NewPCG(c.Seed, 0x5e21))}
}

func (s *simulation) run(out output) {
	s.out = out
	traffic := 0.0
	for i, replica := range s.Replicas {
		s.servers = append(s.servers, s.newServer(replica, i, 0, false))
		traffic += s.servers[i].Traffic
	}
	for i, replica := range s.Prefills {
		s.prefills = append(s.prefills, s.newServer(replica, i, 0, true))
	}

	now := 0.0
	for n := 0; !out.stopped(); n++ {
		s.progress = float64(n) / float64(max(s.Requests, 1))
		if s.Length > 0 {
			s.progress = float64(s.clock(now)) / float64(s.Length)
		}
		if s.progress >= 1 {
			break
		}
		now += s.rng.ExpFloat64() / (s.Rate * traffic * s.Burst.at(s.progress, 1) * s.daylight(now))
		s.advance(now)
		s.restart(now)
		if at := s.clock(now); at < s.Silence[0] || at >= s.Silence[1] {
			s.send(&request{number: n, progress: s.progress, sent: now})
		}
	}
	s.advance(math.Inf(1))
}

func (s *simulation) advance(until float64) {
	for _, server := range s.prefills {
		server.advance(until)
	}
	for _, server := range s.servers {
		server.advance(until)
	}
	for _, server := range s.stopping {
		server.advance(until)
	}
	// One may yet be handed a request that a prefill server has.
	if !slices.ContainsFunc(s.prefills, func(v *server) bool { return v.load() > 0 }) {
		s.stopping = slices.DeleteFunc(s.stopping, func(v *server) bool { return v.load() == 0 })
	}
}

// hop is the time that a message takes between two services.
const hop = 0.002

func (s *simulation) send(r *request) {
	r.decoder = s.route(s.servers, r.number)
	first, length := r.decoder, r.decoder.PromptLength
	if s.prefills != nil {
		r.prefiller = s.route(s.prefills, r.number)
		first = r.prefiller
		length = length * r.prefiller.PromptLength
	}
	r.prompt = int(min(max(600*length*s.spread(0.7), 8), 32_000))
	r.answer = int(min(max(100*s.spread(0.6), 2), 400))
	r.arrival, r.ready = r.sent+hop, r.sent+hop
	r.failed = s.rng.Float64() < r.decoder.factor(Failing, r.sent, r.decoder.Failing.at(r.progress, 0))
	if r.failed {
		s.out.failure(r)
		return
	}
	first.accept(r)
}

func (s *simulation) route(servers []*server, number int) *server {
	chosen := servers[number%len(servers)]
	switch s.Routing {
	case LeastLoaded:
		for _, server := range servers {
			if server.load() < chosen.load() {
				chosen = server
			}
		}
	case Random:
		total := 0.0
		for _, server := range servers {
			total += server.Traffic
			if s.rng.Float64()*total < server.Traffic {
				chosen = server
			}
		}
	}
	return chosen
}

// finish is called when a server has made the last token of its leg.
func (s *simulation) finish(r *request, on *server) {
	s.out.served(r, on)
	if on == r.prefiller {
		const perToken = 3e-6
		r.arrival = on.now + 2*hop
		slowdown := r.decoder.factor(SlowTransfer, on.now, s.SlowTransfer.at(r.progress, 1))
		r.ready = r.arrival + (0.001+perToken*float64(r.prompt))*s.spread(0.2)*slowdown
		r.decoder.accept(r)
	}
}

// spread returns a factor whose logarithm has that deviation.
func (s *simulation) spread(deviation float64) float64 {
	return math.Exp(deviation * s.rng.NormFloat64())
}
