// Package enginesim runs a model server's scheduler step by step, on a virtual clock, and writes vLLM's spans and metrics.
// It has the limits that make a queue: on sequences, on the KV cache, and on the tokens of a step.
package enginesim

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/steplens/steplens/internal/receive/scrape"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
)

// Phase is a time with one kind of traffic. Times are seconds.
type Phase struct {
	Seconds, Rate float64
	// Long is the share of prompts with 30,000 tokens, Misses that whose prefix is not cached, and Quits that whose reader leaves
	// after five tokens.
	Long, Misses, Quits float64
	// Slower multiplies the time of a step, Front is added before the engine, and clients give up after Patience.
	Slower, Front, Patience float64
	// Batch requests arrive as it begins.
	Batch int
}

// Config is one server. A limit that is zero is far away.
type Config struct {
	Seed uint64
	Name string
	// Prompts have 400 tokens on average, after a shared Prefix, and answers 60 unless Answer says.
	Prefix, Answer              int
	Sequences, KVTokens, Budget int
	Phases                      []Phase
	ScrapeEvery                 float64
	// Even arrivals keep their distance, where others come at random.
	Even bool
}

type request struct {
	arrival, queued, scheduled, first, leaves float64
	prompt, cached, answer                    int
	read, made                                int
	quits                                     bool
}

// Server is one that has run.
type Server struct {
	Config
	spans   []recordtest.Span
	scrapes []string
	// Waited is the seconds that the answered requests spent in the queue, and Left counts those whose clients did.
	Waited         float64
	Answered, Left int

	now              float64
	waiting, running []*request
	counters         map[string]float64
	histograms       map[string][]float64
}

// Run returns the server once every request has ended.
func Run(c Config) *Server {
	c.Name = cmp.Or(c.Name, "gpu-0")
	c.ScrapeEvery = cmp.Or(c.ScrapeEvery, 5)
	c.Sequences = cmp.Or(c.Sequences, 256)
	c.KVTokens = cmp.Or(c.KVTokens, 2_000_000)
	c.Budget = cmp.Or(c.Budget, 8192)
	s := &Server{Config: c, counters: map[string]float64{}, histograms: map[string][]float64{}}
	coming, end := c.traffic()
	for due := 0.0; len(coming)+len(s.waiting)+len(s.running) > 0 || s.now < end; {
		for ; len(coming) > 0 && coming[0].queued <= s.now; coming = coming[1:] {
			coming[0].queued = s.now
			s.waiting = append(s.waiting, coming[0])
		}
		s.step()
		for ; due <= s.now; due += c.ScrapeEvery {
			s.scrape(due)
		}
	}
	s.scrape(s.now + 0.1)
	return s
}

func (c Config) traffic() (all []*request, end float64) {
	rng := rand.New(rand.NewPCG(c.Seed, 20))
	about := func(mean float64) int { return 2 + int(mean*math.Exp(0.5*rng.NormFloat64()-0.125)) }
	gap := rng.ExpFloat64
	if c.Even {
		gap = func() float64 { return 1 }
	}
	for _, p := range c.Phases {
		add := func(at float64) {
			r := &request{
				arrival: at, queued: at + p.Front, leaves: at + cmp.Or(p.Patience, 1e9), prompt: c.Prefix + about(400),
				answer: about(float64(cmp.Or(c.Answer, 60))), quits: rng.Float64() < p.Quits,
			}
			if rng.Float64() < p.Long {
				r.prompt += 30_000
			}
			if rng.Float64() >= p.Misses {
				r.cached = c.Prefix
			}
			all = append(all, r)
		}
		for range p.Batch {
			add(end)
		}
		for at := end + gap()/p.Rate; at < end+p.Seconds; at += gap() / p.Rate {
			add(at)
		}
		end += p.Seconds
	}
	slices.SortStableFunc(all, func(a, b *request) int { return cmp.Compare(a.queued, b.queued) })
	return all, end
}

func (s *Server) held() (tokens int) {
	for _, r := range s.running {
		tokens += r.prompt - r.cached + r.answer
	}
	return tokens
}

func (s *Server) slower() float64 {
	at := 0.0
	for _, p := range s.Phases {
		at += p.Seconds
		if s.now < at {
			return cmp.Or(p.Slower, 1)
		}
	}
	return 1
}

func (s *Server) step() {
	hasLeft := func(r *request) bool {
		left := s.now > r.leaves || r.quits && r.made >= 5
		if left {
			s.Left++
			s.counters["responses"]++
		}
		return left
	}
	s.waiting = slices.DeleteFunc(s.waiting, hasLeft)
	s.running = slices.DeleteFunc(s.running, hasLeft)
	room, read := s.Budget, 0
	for i := 0; room > 0; i++ {
		if i == len(s.running) && !s.admit() {
			break
		}
		r := s.running[i]
		chunk := min(r.prompt-r.read, room)
		r.read += chunk
		read += chunk
		room -= chunk
	}
	if len(s.running) > 0 {
		s.counters["iteration_tokens"]++
	}
	s.now += (0.012 + 0.0001*float64(len(s.running)) + 0.00006*float64(read)) * s.slower()
	s.running = slices.DeleteFunc(s.running, func(r *request) bool {
		if r.read < r.prompt {
			return false
		}
		r.made++
		if r.made == 1 {
			r.first = s.now
			s.counters["prompt_tokens"] += float64(r.prompt)
			s.observe("time_to_first_token", s.now-r.arrival)
		}
		s.counters["generation_tokens"]++
		if r.made == r.answer {
			s.finish(r)
		}
		return r.made == r.answer
	})
}

func (s *Server) admit() bool {
	if len(s.waiting) == 0 || len(s.running) == s.Sequences {
		return false
	}
	r := s.waiting[0]
	if s.held()+r.prompt-r.cached+r.answer > s.KVTokens {
		return false
	}
	r.scheduled = s.now
	r.read = r.cached
	s.waiting = s.waiting[1:]
	s.running = append(s.running, r)
	s.counters["prefix_cache_queries"] += float64(r.prompt)
	s.counters["prefix_cache_hits"] += float64(r.cached)
	return true
}

func (s *Server) finish(r *request) {
	s.Answered++
	s.Waited = s.Waited + r.scheduled - r.queued
	s.counters["request_success"]++
	s.counters["responses"]++
	s.observe("e2e_request_latency", s.now-r.arrival)
	s.observe("request_queue_time", r.scheduled-r.queued)
	s.observe("request_prefill_time", r.first-r.scheduled)
	s.observe("request_time_per_output_token", (s.now-r.first)/float64(r.made-1))
	id := uint64(len(s.spans)+1) + s.Seed<<32
	s.spans = append(s.spans, recordtest.Span{
		Trace: id, ID: id, Name: "llm_request", Start: duration(r.arrival), End: duration(s.now),
		Attributes: recordtest.Attributes{
			"gen_ai.request.id": fmt.Sprintf("cmpl-%016x-0", id), "gen_ai.usage.prompt_tokens": r.prompt, "gen_ai.usage.completion_tokens": r.made,
			"gen_ai.latency.time_in_queue": r.scheduled - r.queued, "gen_ai.latency.time_in_model_prefill": r.first - r.scheduled,
			"gen_ai.latency.time_to_first_token": r.first - r.arrival, "gen_ai.latency.e2e": s.now - r.arrival,
		},
	})
}

func duration(seconds float64) time.Duration { return time.Duration(seconds * 1e9) }

var bounds = []float64{0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, math.Inf(1)}

// observe keeps a count for each bound, and then the sum.
func (s *Server) observe(name string, seconds float64) {
	if s.histograms[name] == nil {
		s.histograms[name] = make([]float64, len(bounds)+1)
	}
	first, _ := slices.BinarySearch(bounds, seconds)
	for i := first; i < len(bounds); i++ {
		s.histograms[name][i]++
	}
	s.histograms[name][len(bounds)] += seconds
}

func (s *Server) scrape(at float64) {
	var text strings.Builder
	sample := func(name, labels string, value float64) {
		fmt.Fprintf(&text, "%s{%s} %v %d\n", name, labels, value, recordtest.Epoch.Add(duration(at)).UnixMilli())
	}
	const labels = `engine="0",model_name="llama"`
	sample("vllm:num_requests_running", labels, float64(len(s.running)))
	sample("vllm:num_requests_waiting", labels, float64(len(s.waiting)))
	sample("vllm:kv_cache_usage_perc", labels, float64(s.held())/float64(s.KVTokens))
	for _, name := range []string{
		"prompt_tokens", "generation_tokens", "prefix_cache_queries", "prefix_cache_hits", "request_success", "iteration_tokens",
	} {
		fmt.Fprintf(&text, "# TYPE vllm:%s_total counter\n", name)
		sample("vllm:"+name+"_total", labels, s.counters[name])
	}
	sample("http_requests_total", `handler="/v1/completions",status="2xx"`, s.counters["responses"])
	for _, name := range []string{
		"time_to_first_token", "e2e_request_latency", "request_queue_time", "request_prefill_time", "request_time_per_output_token",
	} {
		counts := append(slices.Clone(s.histograms[name]), make([]float64, len(bounds)+1)...)
		fmt.Fprintf(&text, "# TYPE vllm:%s_seconds histogram\n", name)
		for i, bound := range bounds {
			sample("vllm:"+name+"_seconds_bucket", fmt.Sprintf(`%s,le="%v"`, labels, bound), counts[i])
		}
		sample("vllm:"+name+"_seconds_count", labels, counts[len(bounds)-1])
		sample("vllm:"+name+"_seconds_sum", labels, counts[len(bounds)])
	}
	s.scrapes = append(s.scrapes, text.String())
}

// Spans returns the spans of one request in every oneIn, as a sampler would.
func (s *Server) Spans(oneIn int) record.Request {
	var kept []recordtest.Span
	for i := 0; i < len(s.spans); i += oneIn {
		kept = append(kept, s.spans[i])
	}
	return recordtest.Spans(recordtest.Attributes{"service.name": "chat", "service.instance.id": s.Name}, kept...)
}

// Metrics returns its scrapes, as those of a target with some name.
func (s *Server) Metrics(name string) (all []record.Request) {
	for _, text := range s.scrapes {
		all = append(all, Scraped(name, text))
	}
	return all
}

// Scraped returns a scrape whose samples have times.
func Scraped(name, text string) record.Request {
	parsed, err := scrape.Parse([]byte(text))
	var request record.Request
	if err == nil {
		request, err = parsed.Request(scrape.Origin{Name: name}, 0)
	}
	if err != nil {
		panic(err)
	}
	return request
}
