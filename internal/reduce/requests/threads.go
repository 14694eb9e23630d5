package requests

import (
	"cmp"
	"math"

	"github.com/steplens/steplens/internal/record"
)

// SGLang puts a span for each thread under a request's root, and the stages
// under those. Only the threads say which replica it was, and whether it failed.

// The fields of a thread's span, in the order given to its Picker.
const (
	threadLabel = iota
	threadHost
	threadPID
	threadRank
	threadAbortReason
)

type thread struct {
	self, parent   uint64
	rank           int32
	replica, cause Label
}

type stageKind uint8

const (
	noStage stageKind = iota
	queueStage
	prefillStage
	transferStage
)

type stage struct {
	parent  uint64
	seconds float32
	kind    stageKind
}

func (r *reader) stage(b *record.Block, i int, kind stageKind) {
	r.stages = append(r.stages, stage{spanKey(&b.TraceID[i], b.ParentID[i]), float32(float64(b.End[i]-b.Start[i]) / 1e9), kind})
}

func (r *reader) thread(b *record.Block, i int) {
	values := r.threadFields.Pick(b, i)
	t := thread{self: spanKey(&b.TraceID[i], b.SpanID[i]), parent: spanKey(&b.TraceID[i], b.ParentID[i])}
	if rank, ok := values[threadRank].Int(); ok {
		t.rank = int32(min(max(rank, 0), math.MaxInt32-1))
	}
	if r.fronting.of(values[threadLabel].Bytes()) != 0 && values[threadHost].Present() {
		r.scratch = appendText(append(appendText(r.scratch[:0], values[threadHost]), ':'), values[threadPID])
		t.replica = r.replicas.of(r.scratch)
	}
	if detail := record.ReadSpanDetail(b.Detail.At(i)); detail.Status == record.StatusError {
		reason := values[threadAbortReason]
		if !r.names.Threads.HarmlessAborts.Match(reason.Text()) {
			if len(detail.Message) > 0 {
				reason = record.Value{}
			}
			t.cause = r.cause(reason, &detail)
		}
	}
	r.threads = append(r.threads, t)
}

// joinThreads gives each request what its threads and stages say. Every
// tensor-parallel rank repeats the stages; the lowest rank's stand.
func (j *joiner) joinThreads(threads []thread, stages []stage) {
	bySelf, requestOf := newIndex(len(threads)), make([]int32, len(threads))
	for i, t := range threads {
		bySelf.add(t.self, int32(i))
		if requestOf[i] = j.find(t.parent, 0); requestOf[i] == none {
			j.gaps.Rootless++
			continue
		}
		row := j.row(requestOf[i])
		row.Replica, row.Error = cmp.Or(t.replica, row.Replica), cmp.Or(row.Error, t.cause)
	}
	// ranks has one more than the rank that gave each stage of each request.
	ranks := make([][transferStage]int32, j.places())
	for _, s := range stages {
		at, rank := none, int32(0)
		for i := range bySelf.candidates(s.parent) {
			if threads[i].self == s.parent {
				at, rank = requestOf[i], threads[i].rank
			}
		}
		if at == none {
			if at = j.find(s.parent, 0); at == none {
				continue
			}
		}
		if lowest := &ranks[at][s.kind-1]; *lowest == 0 || rank+1 < *lowest {
			*lowest = rank + 1
			j.row(at).setStage(s)
		}
	}
}

func (r *Request) setStage(s stage) {
	switch s.kind {
	case queueStage:
		r.Queue = s.seconds
	case transferStage:
		r.KVTransfer = s.seconds
	case prefillStage:
		r.Prefill = s.seconds
	}
	if r.kind != rootSpan && s.kind != prefillStage {
		r.Prefill = restOfFirstToken(r)
	}
}

// settleRoots works out each root's prefill, now that its queue is known. A
// prefill leg's first token also waits for the transfer, so its stage stands.
func (j *joiner) settleRoots() {
	for _, row := range j.all() {
		if row.kind == rootSpan && (row.Role != Prefill || !Known(row.Prefill)) {
			row.Prefill = restOfFirstToken(row)
		}
	}
}
