package trainingsim

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
)

// process is what one process exported.
type process struct {
	resource    recordtest.Attributes
	skew, scale float64
	spans       []span
	// others are its metrics and logs.
	others []record.Request
}

// Seconds between an SDK's exports.
const (
	spanInterval   = 2
	metricInterval = 10
)

func (s *Simulation) processes() (all []*process) {
	random := rand.New(rand.NewPCG(s.Seed, 4))
	skews := make([]float64, s.Ranks)
	for host := 0; s.Tracing.SkewedClocks && host < len(skews); host++ {
		skews[host] = 3600 * (2*random.Float64() - 1)
	}
	attempts := s.run(true)
	for n, a := range attempts {
		for rank := 0; rank < s.Ranks; rank += max(s.Tracing.EveryRank, 1) {
			p := &process{resource: s.resource(rank, 1000*(n+1)+rank), skew: skews[rank/s.RanksPerHost], scale: s.TimeScale, spans: a.spans[rank]}
			if !math.IsInf(a.killed, 1) {
				p.reportOpenSpans(a)
				flushed := a.killed
				if n == len(attempts)-1 {
					flushed -= spanInterval * random.Float64()
				}
				p.spans = slices.DeleteFunc(p.spans, func(sp span) bool { return sp.end > flushed })
			}
			all = append(all, p)
			if s.Tracing.SaveWorkers {
				worker := &process{resource: s.resource(rank, 1_000_000*(n+1)+rank), skew: p.skew, scale: p.scale}
				for _, sp := range p.spans {
					if sp.phase == Save {
						worker.spans = append(worker.spans, span{writeSpan, sp.step, sp.end, sp.end + 8*StepSeconds})
					}
				}
				all = append(all, worker)
			}
		}
	}
	return all
}

func (s *Simulation) resource(rank, pid int) recordtest.Attributes {
	return recordtest.Attributes{
		"service.name": "megatron-lm", "nemo.run.id": "simulated", "host.name": s.Host(rank), "process.pid": pid,
		"dl.rank": rank, "dl.world_size": s.Ranks, "dl.pipeline_parallel.size": s.Stages, "dl.tensor_parallel.size": s.TensorSize,
	}
}

// reportOpenSpans sends what a process does every 10 s until it is killed.
func (p *process) reportOpenSpans(a *attempt) {
	for now := a.began + metricInterval; now < a.killed; now += metricInterval {
		var events []recordtest.Event
		open := 0
		for _, sp := range p.spans {
			if sp.start > now || sp.end <= now {
				continue
			}
			open++
			if now-sp.start >= metricInterval {
				events = append(events, recordtest.Event{Name: "steplens.span.open", At: p.clock(now), Attributes: recordtest.Attributes{
					"steplens.span.name":            names[sp.phase],
					"steplens.span.start_unix_nano": recordtest.Epoch.Add(p.clock(sp.start)).UnixNano(),
					"code.stacktrace":               fmt.Sprintf("File \"train.py\", line %d, in train\n", 10+sp.phase),
				}})
			}
		}
		if !a.Tracing.NoMetrics {
			p.others = append(p.others, recordtest.Gauge(p.resource, "otel.sdk.span.live", p.clock(now), float64(open)))
		}
		if a.Tracing.OpenSpans {
			p.others = append(p.others, recordtest.Logs(p.resource, events...))
		}
	}
}

func (p *process) clock(at float64) time.Duration {
	return time.Duration(at*p.scale*1e9) + time.Duration(p.skew*1e9)
}

func (s *Simulation) numbered(sp span) bool {
	return !s.Tracing.Unnumbered && (sp.phase == stepSpan || sp.phase == Save)
}

func numberOf(step int) recordtest.Attributes {
	return recordtest.Attributes{"megatron.iteration": step}
}

// Requests returns the job's telemetry as OTLP.
func (s *Simulation) Requests() (requests []record.Request) {
	var id uint64
	for _, p := range s.processes() {
		spans := make([]recordtest.Span, len(p.spans))
		for i, sp := range p.spans {
			id++
			spans[i] = recordtest.Span{Trace: id, ID: id, Name: names[sp.phase], Start: p.clock(sp.start), End: p.clock(sp.end)}
			if s.numbered(sp) {
				spans[i].Attributes = numberOf(sp.step)
			}
		}
		requests = append(append(requests, recordtest.Spans(p.resource, spans...)), p.others...)
	}
	return requests
}

// Source holds the spans of Requests without their ids, and is many times quicker to make.
func (s *Simulation) Source() record.Source {
	// The attributes of each step's span are packed once, and copied to every rank's.
	steps := make([]recordtest.Span, s.Steps+1)
	for step := range steps {
		steps[step] = recordtest.Span{Trace: 1, ID: 1, Attributes: numberOf(step)}
	}
	numbers := firstBlock(recordtest.Spans(nil, steps...))
	spanNames := &record.Dictionary{Values: names[:]}
	keys := &record.Dictionary{Values: []string{"", numbers.Keys.At(0)}}

	source := &record.Memory{}
	epoch := recordtest.Epoch.UnixNano()
	for _, p := range s.processes() {
		first := firstBlock(recordtest.Spans(p.resource, steps[0]))
		n := len(p.spans)
		b := &record.Block{
			Signal: record.Traces, Process: first.Process, Resource: first.Resource, Start: make([]int64, n), End: make([]int64, n),
			Name:   record.Strings{Dict: spanNames, Index: make([]int32, n)},
			Keys:   record.Strings{Dict: keys, Index: make([]int32, n)},
			Values: record.Bytes{Offsets: make([]uint32, n+1)},
			Detail: record.Bytes{Offsets: make([]uint32, n+1)},
		}
		for i, sp := range p.spans {
			b.Start[i] = epoch + int64(p.clock(sp.start))
			b.End[i] = epoch + int64(p.clock(sp.end))
			b.Name.Index[i] = int32(sp.phase)
			if s.numbered(sp) {
				b.Keys.Index[i] = 1
				b.Values.Data = append(b.Values.Data, numbers.Values.At(sp.step)...)
			}
			b.Values.Offsets[i+1] = uint32(len(b.Values.Data))
		}
		b.SetLen(n)
		source.Add(b)
	}
	return source
}

func firstBlock(request record.Request) *record.Block {
	store := recordtest.Load(request)
	return store.Blocks(record.Traces, store.Processes()[0].ID)[0]
}
