package requests

import (
	"cmp"
	"math"

	"github.com/steplens/steplens/internal/dialect"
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

func threadFieldsOf(n *dialect.ServingThreads) [][]string {
	return [][]string{threadLabel: n.Label, threadHost: n.Host, threadPID: n.PID, threadRank: n.Rank, threadAbortReason: n.AbortReason}
}

type thread struct {
	self, parent   uint64
	start, end     int64
	rank           int32
	replica, cause Label
}

type stageKind uint8

const (
	noStage stageKind = iota
	queueStage
	prefillStage
	transferStage
	decodeQueueStage
)

type stage struct {
	parent  uint64
	start   int64
	seconds float32
	kind    stageKind
}

func (r *builder) stage(b *record.Block, i int, kind stageKind) {
	r.stages = append(r.stages, stage{record.SpanKey(&b.TraceID[i], b.ParentID[i]), b.Start[i], secondsBetween(b.Start[i], b.End[i]), kind})
}

func (r *builder) thread(b *record.Block, i int) {
	values := r.threadFields.Pick(b, i)
	t := thread{start: b.Start[i], end: b.End[i]}
	t.self, t.parent = spanKeys(b, i)
	if rank, ok := values[threadRank].Int(); ok {
		t.rank = int32(min(max(rank, 0), math.MaxInt32))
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

// joinThreads gives each request what its threads and stages say. Where threads disagree, the first to end gives the cause of a
// failure, and the last to end gives the replica.
func (j *joiner) joinThreads(threads []thread, stages []stage) {
	bySelf := newIndex(len(threads))
	requestOf := make([]int32, len(threads))
	// For each request, these have the index of the thread that gave its cause and its replica, plus one, so that zero means
	// none.
	causeFrom, replicaFrom := make([]int32, j.places()), make([]int32, j.places())
	earlier := func(a, b *thread) bool { return a.end < b.end || a.end == b.end && a.self < b.self }
	for i := range threads {
		t := &threads[i]
		at := j.find(t.parent, 0)
		bySelf.add(t.self, int32(i))
		requestOf[i] = at
		if at == none {
			if j.filter.KeepsStart(t.start) {
				j.gaps.Rootless++
			}
			continue
		}
		row := j.row(at)
		if t.replica != 0 && (replicaFrom[at] == 0 || earlier(&threads[replicaFrom[at]-1], t)) {
			row.Replica = t.replica
			replicaFrom[at] = int32(i + 1)
		}
		if t.cause != 0 && (row.Error == 0 || causeFrom[at] != 0 && earlier(t, &threads[causeFrom[at]-1])) {
			row.Error = t.cause
			causeFrom[at] = int32(i + 1)
		}
	}
	j.joinStages(stages, func(parent uint64) (at, rank int32) {
		for i := range bySelf.candidates(parent) {
			if threads[i].self == parent && requestOf[i] != none {
				return requestOf[i], threads[i].rank
			}
		}
		return j.find(parent, 0), 0
	})
}

// joinStages gives each request one stage of each kind. Every tensor-parallel rank repeats the stages, and so does a request
// that was preempted. The first stage of the lowest rank is used.
func (j *joiner) joinStages(stages []stage, locate func(parent uint64) (at, rank int32)) {
	type choice struct{ rank, after int32 } // after is one more than an index of stages
	chosen := make([][decodeQueueStage]choice, j.places())
	for i, s := range stages {
		at, rank := locate(s.parent)
		if at == none {
			continue
		}
		c := &chosen[at][s.kind-1]
		if c.after == 0 || cmp.Or(cmp.Compare(rank, c.rank), cmp.Compare(s.start, stages[c.after-1].start),
			cmp.Compare(s.seconds, stages[c.after-1].seconds)) < 0 {
			*c = choice{rank, int32(i + 1)}
		}
	}
	for at, row := range j.all() {
		for _, c := range chosen[at] {
			if c.after != 0 {
				row.setStage(stages[c.after-1])
			}
		}
	}
}

func (r *Request) setStage(s stage) {
	switch s.kind {
	case queueStage:
		r.Queue = s.seconds
	case decodeQueueStage:
		if r.Role == Decode {
			r.Queue = s.seconds
		}
	case transferStage:
		r.KVTransfer = s.seconds
	case prefillStage:
		r.Prefill = s.seconds
	}
	if r.kind != rootSpan && s.kind != prefillStage {
		r.Prefill = restOfFirstToken(r)
	}
}

// setRootPrefills works out each root's prefill from its TTFT and its queue. A prefill leg keeps the length of its prefill stage,
// since its first token also waits for the transfer.
func (j *joiner) setRootPrefills() {
	for _, row := range j.all() {
		if row.kind == rootSpan && (row.Role != Prefill || !Known(row.Prefill)) {
			row.Prefill = restOfFirstToken(row)
		}
	}
}
