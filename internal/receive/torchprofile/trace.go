// Package torchprofile turns a PyTorch profiler trace into the spans of one rank, and an event for each step on a GPU.
//
// A trace has an event for every operator and kernel, and can be gigabytes long. It is read as a stream (parse.go)
// into a few numbers for each. Its steps and annotations become spans (spans.go), on the GPU's clock if there is one
// (device.go). The kernels are summed up by step (summarize.go), with the reason for each gap between them (gaps.go).
package torchprofile

import (
	"bytes"

	"github.com/steplens/steplens/internal/runs/gpustep"
	"github.com/steplens/steplens/internal/support/unknown"
)

// Trace is what is kept of one trace.
type Trace struct {
	// Steady says that the profiler ran before the first step and after the last, so that the GPU's idling at the edges counts too.
	Steady bool

	// rank and worldSize are unknown.Int if the trace does not give them.
	rank, worldSize int64
	host            string
	// originalPath is the path that the profiler wrote to.
	originalPath string
	isArray      bool
	base         int64
	devices      []deviceProperties
	// recorded is the time that the profiler says it was on, and overhead its own work.
	recorded, overhead []interval
	// firstEvent is the lowest "External id" of any annotation, or 0.
	firstEvent  int64
	annotations []annotation

	threads map[threadID]*thread
	// latest is the thread of the last event, as the next one usually has it too.
	latest  *thread
	kernels []kernel
	// descriptions are those that collectives' kernels carry themselves, by correlation id.
	descriptions map[int64]description
	streams      numbering[streamID]
	names        numbering[string]
	// kernelNames has the index of each name's short form.
	kernelNames map[string]int32
	hasLines    bool

	// timeline is made once the trace has been read.
	timeline *timeline
}

type deviceProperties struct {
	id           int64
	name         string
	computeMajor int64
}

// threadID is a pid and a tid as text, since they need not be numbers.
type threadID struct{ pid, tid string }

type streamID struct{ device, stream int64 }

type annotation struct {
	interval
	name   string
	thread threadID
}

// thread has the events of one thread on the host.
type thread struct {
	id threadID
	// operators are the outermost.
	operators []operator
	// backward has autograd's operators.
	backward []interval
	calls    []call
	// frames are Python's calls, and modules those of an nn.Module.
	frames  []frame
	modules []interval
	// described has the calls of collectives that say what they send.
	described []labelled[description]
}

type operator struct {
	interval
	name int32
	// sequence is the number that autograd would give its next node when the operator began, or unknown.Int.
	sequence int32
}

// call is a call to the GPU's runtime that launches work or waits for it.
type call struct {
	interval
	correlation int64
	name        int32
}

type kernel struct {
	interval
	correlation  int64
	name, stream int32
}

// description is what a trace says of one collective.
type description struct {
	operation string
	group     gpustep.Group
	bytes     int64
}

func newTrace(isArray bool) *Trace {
	return &Trace{
		rank: unknown.Int, worldSize: unknown.Int, isArray: isArray,
		threads: map[threadID]*thread{}, descriptions: map[int64]description{}, kernelNames: map[string]int32{},
	}
}

func (t *Trace) threadOf(pid, tid []byte) *thread {
	pid, tid = bytes.Trim(pid, `"`), bytes.Trim(tid, `"`)
	if t.latest == nil || t.latest.id.pid != string(pid) || t.latest.id.tid != string(tid) {
		id := threadID{string(pid), string(tid)}
		if t.threads[id] == nil {
			t.threads[id] = &thread{id: id}
		}
		t.latest = t.threads[id]
	}
	return t.latest
}

// addOperator keeps only the outermost, whether a parent comes before its children or after them.
func addOperator(list []operator, next operator) []operator {
	merged := func(outer, inner operator) operator {
		if outer.sequence == unknown.Int || inner.sequence != unknown.Int && inner.sequence < outer.sequence {
			outer.sequence = inner.sequence
		}
		return outer
	}
	if last := len(list) - 1; last >= 0 && list[last].holds(next.interval) {
		list[last] = merged(list[last], next)
		return list
	}
	for len(list) > 0 && next.holds(list[len(list)-1].interval) {
		next, list = merged(next, list[len(list)-1]), list[:len(list)-1]
	}
	return append(list, next)
}

// numbering numbers the distinct values that it is given. The zero value is ready.
type numbering[T comparable] struct {
	values  []T
	indexes map[T]int32
}

func (t *numbering[T]) index(value T) int32 {
	at, known := t.indexes[value]
	if !known {
		if t.indexes == nil {
			t.indexes = map[T]int32{}
		}
		at = int32(len(t.values))
		t.indexes[value] = at
		t.values = append(t.values, value)
	}
	return at
}
