package main

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// phases are the children of a step span, with their median durations in ms.
var phases = [...]struct {
	name string
	ms   float64
}{
	{"data_load", 12}, {"h2d_copy", 3}, {"forward", 160}, {"loss", 4}, {"backward", 330},
	{"grad_all_reduce", 55}, {"grad_clip", 5}, {"optimizer", 40}, {"param_all_gather", 30},
}

const (
	service      = "pretrain"
	spansPerStep = len(phases) + 1
	// One rank takes slowness times as long in slowPhase, and all wait for it in waitPhase.
	slowPhase, waitPhase = 2, 5
	slowness             = 1.4
)

// load is a training job and the way in which it is sent. One load always has the same spans.
type load struct {
	ranks, steps int
	// batch is the spans in a request.
	batch       int
	connections int
	// inFlight, unless it is zero, is how many of the connections may have a request under way.
	inFlight int
	overGRPC bool
	// scope is the instrumentation scope of the spans.
	scope string
	// start and end are before the first span and after the last.
	start, end time.Time
	// longest, unless it is zero, is the time of sending after which no further step begins.
	longest time.Duration
}

// usualConnections keep a receiver busy while some wait for a sync.
const usualConnections = 16

// newLoad has at least so many spans, in whole steps.
func newLoad(spans, ranks int) load {
	steps, now := (spans-1)/(ranks*spansPerStep)+1, time.Now()
	return load{ranks: ranks, steps: steps, batch: 512, scope: "trainer", connections: usualConnections, start: now.Add(-time.Duration(steps+1) * time.Second), end: now}
}

func (l load) spans(steps int) int { return steps * l.ranks * spansPerStep }

func (l load) slowRank() int { return l.ranks * 2 / 3 }

// job makes a load's requests as a batching exporter on each rank would: a request holds one rank's
// spans in the order in which they ended, and a trace, which is one step of one rank, can straddle two.
// It shares the cores with the receiver, so it writes the wire form directly.
type job struct {
	load
	random *rand.Rand
	step   int
	states []rankState
	// traces has the id of one trace of each step so far.
	traces           [][16]byte
	span, attributes []byte
}

type rankState struct {
	resource []byte
	clock    int64
	lengths  [len(phases)]int64
	// pending has the span fields that are not yet sent.
	pending      []byte
	pendingSpans int
}

func newJob(l load) *job {
	j := &job{load: l, random: rand.New(rand.NewPCG(1, 0)), states: make([]rankState, l.ranks)}
	for rank := range j.states {
		j.states[rank] = rankState{resource: resource(rank, l.ranks), clock: l.start.UnixNano()}
	}
	return j
}

// runTo emits every span up to the end of so many steps, unless emit fails.
func (j *job) runTo(steps int, emit func(rank int, request []byte) error) error {
	for began := time.Now(); j.step < steps && (j.longest == 0 || time.Since(began) < j.longest); j.step++ {
		j.plan()
		for rank := range j.states {
			if err := j.takeStep(rank, emit); err != nil {
				return err
			}
		}
	}
	for rank := range j.states {
		if j.states[rank].pendingSpans > 0 {
			if err := emit(rank, j.states[rank].request(j.scope)); err != nil {
				return err
			}
		}
	}
	return nil
}

// plan draws the nanoseconds of each rank's phases, and lengthens the wait so that all leave it together.
func (j *job) plan() {
	arrivals := make([]int64, j.ranks)
	for rank := range j.states {
		r := &j.states[rank]
		arrivals[rank] = r.clock
		for i, p := range phases {
			if i == slowPhase && rank == j.slowRank() {
				p.ms *= slowness
			}
			r.lengths[i] = int64(p.ms * 1e6 * (1 + 0.01*j.random.NormFloat64()))
			if i < waitPhase {
				arrivals[rank] += r.lengths[i]
			}
		}
	}
	last := slices.Max(arrivals)
	for rank, arrival := range arrivals {
		j.states[rank].lengths[waitPhase] = last - arrival + int64(phases[waitPhase].ms*1e6) + j.random.Int64N(200_000)
	}
}

// takeStep adds one rank's spans of the step, children first.
func (j *job) takeStep(rank int, emit func(rank int, request []byte) error) error {
	var trace [16]byte
	binary.BigEndian.PutUint64(trace[:], j.random.Uint64())
	binary.BigEndian.PutUint64(trace[8:], j.random.Uint64())
	if rank == j.step*31%j.ranks {
		j.traces = append(j.traces, trace)
	}
	r, root := &j.states[rank], j.random.Uint64()|1
	at := r.clock
	for i := range spansPerStep {
		a := appendInt(j.attributes[:0], spanAttributes, "dl.iteration", j.step)
		if i < len(phases) {
			a = appendText(appendInt(a, spanAttributes, "dl.microbatch_id", j.step%8), spanAttributes, "dl.precision", "bf16")
			if i%2 == 0 {
				a = appendInt(a, spanAttributes, "dl.tokens", 7000+j.random.IntN(1192))
			}
			start := at + 20_000 + j.random.Int64N(80_000)
			at = start + r.lengths[i]
			j.span = appendSpan(j.span[:0], &trace, j.random.Uint64()|1, root, phases[i].name, start, at)
		} else {
			a = appendFloat(a, "dl.loss", 2+8/math.Sqrt(float64(j.step+1))+0.05*j.random.NormFloat64())
			a = appendFloat(a, "dl.grad_norm", 0.5+j.random.Float64())
			a = appendFloat(a, "dl.learning_rate", 3e-4*min(1, float64(j.step+1)/2000))
			a = appendInt(a, spanAttributes, "dl.batch_size", 512)
			at += j.random.Int64N(200_000)
			j.span = appendSpan(j.span[:0], &trace, root, 0, "step", r.clock, at)
		}
		j.attributes, j.span = a, append(j.span, a...)
		r.pending = appendBytes(r.pending, 2, j.span)
		r.pendingSpans++
		if r.pendingSpans == j.batch {
			if err := emit(rank, r.request(j.scope)); err != nil {
				return err
			}
		}
	}
	r.clock = at + 20_000
	return nil
}

// request takes the pending spans.
func (r *rankState) request(scopeName string) []byte {
	scope := appendBytes(nil, 1, appendBytes(nil, 1, []byte(scopeName)))
	group := protowire.AppendTag(appendBytes(nil, 1, r.resource), 2, protowire.BytesType)
	group = append(protowire.AppendVarint(group, uint64(len(scope)+len(r.pending))), scope...)
	head := protowire.AppendVarint(protowire.AppendTag(nil, 1, protowire.BytesType), uint64(len(group)+len(r.pending)))
	request := slices.Concat(head, group, r.pending)
	r.pending, r.pendingSpans = r.pending[:0], 0
	return request
}

func resource(rank, ranks int) (b []byte) {
	text := func(key, value string) { b = appendText(b, resourceAttributes, key, value) }
	number := func(key string, value int) { b = appendInt(b, resourceAttributes, key, value) }
	text("service.name", service)
	text("service.version", "1.4.2")
	text("service.instance.id", fmt.Sprint("pretrain-1-rank-", rank))
	text("nemo.run.id", "run-000000000001")
	text("host.name", fmt.Sprintf("gpu-node-%03d", rank/8))
	number("dl.rank", rank)
	number("dl.local_rank", rank%8)
	number("dl.world_size", ranks)
	number("dl.tensor_parallel.rank", rank%4)
	number("dl.data_parallel.rank", rank/4)
	number("process.pid", 40000+rank)
	text("slurm.job.id", "8812345")
	text("telemetry.sdk.name", "opentelemetry")
	text("telemetry.sdk.language", "python")
	text("telemetry.sdk.version", "1.38.0")
	return b
}

// A tag is a field's number times eight, plus its wire type. Every length here fits in one byte.
const (
	varint, fixed64, sized             = 0, 1, 2
	resourceAttributes, spanAttributes = 1<<3 | sized, 9<<3 | sized
)

func appendSpan(b []byte, trace *[16]byte, id, parent uint64, name string, start, end int64) []byte {
	b = append(append(b, 1<<3|sized, 16), trace[:]...)
	b = binary.BigEndian.AppendUint64(append(b, 2<<3|sized, 8), id)
	if parent != 0 {
		b = binary.BigEndian.AppendUint64(append(b, 4<<3|sized, 8), parent)
	}
	const internal = 1
	b = append(append(append(b, 5<<3|sized, byte(len(name))), name...), 6<<3|varint, internal)
	b = binary.LittleEndian.AppendUint64(append(b, 7<<3|fixed64), uint64(start))
	return binary.LittleEndian.AppendUint64(append(b, 8<<3|fixed64), uint64(end))
}

// appendKey begins a KeyValue, whose AnyValue of that size must follow.
func appendKey(b []byte, tag byte, key string, size int) []byte {
	b = append(b, tag, byte(len(key)+size+4), 1<<3|sized, byte(len(key)))
	return append(append(b, key...), 2<<3|sized, byte(size))
}

func appendText(b []byte, tag byte, key, value string) []byte {
	return append(append(appendKey(b, tag, key, 2+len(value)), 1<<3|sized, byte(len(value))), value...)
}

func appendInt(b []byte, tag byte, key string, value int) []byte {
	return binary.AppendUvarint(append(appendKey(b, tag, key, 1+protowire.SizeVarint(uint64(value))), 3<<3|varint), uint64(value))
}

func appendFloat(b []byte, key string, value float64) []byte {
	return binary.LittleEndian.AppendUint64(append(appendKey(b, spanAttributes, key, 9), 4<<3|fixed64), math.Float64bits(value))
}

func appendBytes(b []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(b, number, protowire.BytesType), value)
}
