package local

import (
	"math"
	"sync"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/local/wal"
)

// stream is one process's records of one signal, within which repeats are looked for.
type stream struct {
	signal  record.Signal
	process record.ProcessID
}

// batch is blocks ready for the log. Its caller prepares it, so that the one
// goroutine that commits has little left to do. It borrows nothing, because a
// caller that gives up waiting leaves it behind.
type batch struct {
	log          []byte
	fingerprints []record.Fingerprint
	blocks       []batchBlock
	durable      bool
	// endsLog marks an empty batch that seals the log.
	endsLog bool

	added store.Counts
	// newRowsByBlock, unless it is nil, is filled in for the caller.
	newRows newRowsByBlock
	done    chan error
}

// newRowsByBlock maps the index of each block that had repeats to its rows that were new.
type newRowsByBlock map[int][]int

type batchBlock struct {
	stream
	logEnd, fingerprintsEnd int
	minTime, maxTime        int64
}

var batches = sync.Pool{New: func() any { return &batch{done: make(chan error, 1)} }}

// pooledBytes keeps a rare huge request from staying in the pool.
const pooledBytes = 4 << 20

func newBatch(blocks []*record.Block, durable bool) *batch {
	b := batches.Get().(*batch)
	*b = batch{log: b.log[:0], fingerprints: b.fingerprints[:0], blocks: b.blocks[:0], durable: durable, done: b.done}
	for _, block := range blocks {
		b.log = wal.Append(b.log, block)
		minTime, maxTime := int64(math.MaxInt64), int64(math.MinInt64)
		for i := range block.Len() {
			fingerprint := block.Fingerprint(i)
			b.fingerprints = append(b.fingerprints, fingerprint)
			minTime, maxTime = min(minTime, fingerprint.Time), max(maxTime, fingerprint.Time)
		}
		b.blocks = append(b.blocks, batchBlock{stream{block.Signal, block.Process}, len(b.log), len(b.fingerprints), minTime, maxTime})
	}
	return b
}

func (b *batch) release() {
	if cap(b.log) <= pooledBytes {
		batches.Put(b)
	}
}
