// Package torchprofile turns a PyTorch profiler trace into the spans of one rank.
//
// A trace has an event for every operator and kernel, and can be gigabytes
// long. It is read as a stream, and only its steps and annotations become
// spans; the kernels give those their time on the GPU.
package torchprofile

import (
	"cmp"
	"encoding/json"
	"errors"
	"strconv"
	"strings"

	"github.com/steplens/steplens/internal/runs"
)

// interval is in nanoseconds from the trace's base time.
type interval struct{ start, end int64 }

// thread is a pid and a tid as text, since they need not be numbers.
type thread struct{ pid, tid string }

type annotation struct {
	interval
	name   string
	thread thread
}

type kernel struct {
	interval
	correlation int64
	stream      int64
	// collective is the name of what a communication kernel does, and empty for any other.
	collective string
}

// Trace is what is kept of one trace.
type Trace struct {
	// rank and worldSize are runs.Unknown if the trace does not give them.
	rank, worldSize int64
	host            string
	// writtenAs is the path that the profiler wrote to.
	writtenAs string
	isArray   bool
	base      int64
	// recorded is the time that the profiler says it was on.
	recorded []interval
	// firstEvent is the least id of an annotation, or 0.
	firstEvent  int64
	annotations []annotation
	operators   []interval
	backward    []interval
	kernels     []kernel
	// launches has the host's time of each call that may launch a kernel, by correlation id.
	launches map[int64]int64
}

type event struct {
	Ph, Cat, Name string
	Ts, Dur       number
	Pid, Tid      json.RawMessage
	Args          struct {
		Correlation, Stream number
		ID                  number `json:"External id"`
		Collective          string `json:"Collective name"`
	}
	// TraceEvents is there if what should be an event is another whole trace.
	TraceEvents json.RawMessage
}

func newTrace(isArray bool) *Trace {
	return &Trace{rank: runs.Unknown, worldSize: runs.Unknown, isArray: isArray, launches: map[int64]int64{}}
}

func (t *Trace) read(decoder *json.Decoder) error {
	if t.isArray {
		return t.readEvents(decoder)
	}
	if _, err := decoder.Token(); err != nil {
		return err
	}
	for decoder.More() {
		key, err := decoder.Token()
		if err != nil {
			return err
		}
		if err := t.readMember(key, decoder); err != nil {
			return err
		}
	}
	_, err := decoder.Token()
	return err
}

func (t *Trace) readMember(key json.Token, decoder *json.Decoder) error {
	switch key {
	case "traceEvents":
		return t.readEvents(decoder)
	case "host_name":
		return decodeLoosely(decoder, &t.host)
	case "traceName":
		return decodeLoosely(decoder, &t.writtenAs)
	case "baseTimeNanoseconds":
		var base number
		err := decoder.Decode(&base)
		return cmp.Or(err, base.readInto(&t.base, "baseTimeNanoseconds"))
	case "distributedInfo":
		var info struct {
			Rank      number
			WorldSize number `json:"world_size"`
		}
		err := decodeLoosely(decoder, &info)
		return cmp.Or(err, info.Rank.readInto(&t.rank, "the rank"), info.WorldSize.readInto(&t.worldSize, "world_size"))
	}
	return decoder.Decode(new(json.RawMessage))
}

// decodeLoosely passes over values of another type than expected, since a job may add any metadata and arguments.
func decodeLoosely(decoder *json.Decoder, into any) error {
	err := decoder.Decode(into)
	if _, otherType := errors.AsType[*json.UnmarshalTypeError](err); otherType {
		return nil
	}
	return err
}

func (t *Trace) readEvents(decoder *json.Decoder) error {
	if open, err := decoder.Token(); err != nil {
		return err
	} else if open != json.Delim('[') {
		return errors.New("traceEvents is not a list")
	}
	for decoder.More() {
		var e event
		if err := decodeLoosely(decoder, &e); err != nil {
			return err
		}
		if e.TraceEvents != nil {
			return errors.New("it is cut off, and another is joined on to it; name each file")
		}
		if e.Ph != "X" || e.Ts == "" || e.Dur == "" {
			continue
		}
		const microsecondDigits = 3
		start, startErr := e.Ts.scaled(microsecondDigits)
		length, lengthErr := e.Dur.scaled(microsecondDigits)
		switch {
		case errors.Is(startErr, strconv.ErrSyntax):
			return e.Ts.invalid("an event's ts")
		case errors.Is(lengthErr, strconv.ErrSyntax):
			return e.Dur.invalid("an event's dur")
		case startErr == nil && lengthErr == nil && start >= 0 && length >= 0: // An event that never ended has an impossible length.
			t.add(&e, interval{start, start + length})
		}
	}
	_, err := decoder.Token()
	return err
}

func (t *Trace) add(e *event, at interval) {
	category := strings.ToLower(e.Cat)
	if string(e.Pid) == `"CPU functions"` { // as in the array that the profiler's list of events exports
		category = "operator"
	}
	switch category {
	case "trace":
		if strings.HasPrefix(e.Name, "PyTorch Profiler") {
			t.recorded = append(t.recorded, at)
		}
	case "kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset":
		t.kernels = append(t.kernels, kernel{at, e.Args.Correlation.orZero(), e.Args.Stream.orZero(), collectiveOf(e)})
	case "cuda_runtime", "cuda_driver", "runtime":
		t.launches[e.Args.Correlation.orZero()] = at.start
	case "user_annotation", "cpu_op", "operator":
		// In old traces, annotations stand among the operators; PyTorch's own have a # in them.
		if category == "user_annotation" || strings.Contains(e.Name, "#") {
			on := thread{strings.Trim(string(e.Pid), `"`), strings.Trim(string(e.Tid), `"`)}
			t.annotations = append(t.annotations, annotation{at, e.Name, on})
			if id := e.Args.ID.orZero(); id > 0 && (t.firstEvent == 0 || id < t.firstEvent) {
				t.firstEvent = id
			}
			return
		}
		t.operators = append(t.operators, at)
		if strings.HasPrefix(e.Name, "autograd::engine::evaluate_function") {
			t.backward = append(t.backward, at)
		}
	}
}

var collectiveNames = [][2]string{
	{"allreduce", "all_reduce"}, {"allgather", "all_gather"}, {"reducescatter", "reduce_scatter"}, {"alltoall", "all_to_all"},
	{"broadcast", "broadcast"}, {"reduce", "reduce"}, {"send", "send_recv"}, {"recv", "send_recv"},
}

// collectiveOf names a communication kernel as the host's annotations do.
func collectiveOf(e *event) string {
	if !strings.HasPrefix(e.Name, "nccl") && !strings.HasPrefix(e.Name, "rccl") {
		return ""
	}
	described := strings.ReplaceAll(strings.ToLower(cmp.Or(e.Args.Collective, e.Name)), "_", "")
	for _, known := range collectiveNames {
		if strings.Contains(described, known[0]) {
			return "nccl:" + known[1]
		}
	}
	return "nccl:kernel"
}
