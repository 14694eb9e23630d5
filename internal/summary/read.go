package summary

import (
	"cmp"
	"context"
	"encoding/binary"
	"runtime"
	"slices"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/store"
)

const (
	// maxReaders bounds memory on a machine of many cores: each holds pages of every file that it scans.
	maxReaders = 8
	// A batch is summarised in one scan, and its summaries are then in memory together. Neighbouring processes
	// share pages, so many scans would read them again and again: a large task gets larger batches.
	minBatchRecords = 256 << 10
	maxBatchRecords = 4 << 20
	usualBatches    = 32
	// storedWeight makes a batch of stored summaries that much smaller, since loading them has no such cost.
	storedWeight = 8
	// maxPlans is how many processes are planned at once, so that the plans of a million do not fill memory.
	maxPlans = 1 << 17
	// processWeight is what a process takes in memory apart from its records, counted in records.
	processWeight = 16
)

// Visitor takes a process's summaries, in order of time. Processes come in any order.
type Visitor func(p *runs.Process, pieces []Piece) error

// Read visits the summaries of each of some processes, which are in ascending order of ID. It leaves out the bodies of
// the summaries that are outside a window. Several goroutines share the work, and each has a visitor of its own.
// Only the calling goroutine calls newVisitor.
func Read(ctx context.Context, source record.Source, kind Kind, processes []*runs.Process, window Window, newVisitor func() Visitor) error {
	return (&reading{source: source, kind: kind, window: window, newVisitor: newVisitor}).do(ctx, processes)
}

// Update saves the summaries that a reader would have to make, and joins small ones. Unlike Read, it fails if it cannot save.
func Update(ctx context.Context, source record.Source, kind Kind, processes []*runs.Process) error {
	return (&reading{source: source, kind: kind}).do(ctx, processes)
}

// reading is one call of Read or Update.
type reading struct {
	source record.Source
	kind   Kind
	window Window
	// newVisitor is nil for an update.
	newVisitor func() Visitor

	// cache is nil if the source has none.
	cache  store.Summaries
	recipe string
	now    time.Time
}

func (r *reading) do(ctx context.Context, processes []*runs.Process) error {
	r.now = time.Now()
	for some := range slices.Chunk(processes, maxPlans) {
		if err := r.doSome(ctx, some); err != nil {
			return err
		}
	}
	return nil
}

func (r *reading) doSome(ctx context.Context, processes []*runs.Process) error {
	plans, err := r.plan(ctx, processes)
	if err != nil {
		return err
	}
	readers := min(runtime.GOMAXPROCS(0), maxReaders)
	if r.newVisitor == nil {
		readers = 1 // An update runs in the background, and leaves the other cores free.
	}
	batches := batch(plans, readers)
	queue := make(chan []*plan, len(batches))
	for _, b := range batches {
		queue <- b
	}
	close(queue)

	group, ctx := errgroup.WithContext(ctx)
	for range min(readers, len(batches)) {
		var visit Visitor
		if r.newVisitor != nil {
			visit = r.newVisitor()
		}
		group.Go(func() error {
			summarize := r.kind.NewSummarizer()
			for b := range queue {
				if err := r.readBatch(ctx, b, summarize, visit); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// plan finds what is stored of each process.
func (r *reading) plan(ctx context.Context, processes []*runs.Process) ([]*plan, error) {
	var ids []record.ProcessID
	for _, p := range processes {
		if p.Activity[r.kind.Signal].Count >= MinRecords {
			ids = append(ids, p.ID)
		}
	}
	stored := map[record.ProcessID][]*store.Summary{}
	r.cache, _ = r.source.(store.Summaries)
	if r.cache != nil && len(ids) > 0 {
		r.recipe = r.kind.recipe()
		list, err := r.cache.ListSummaries(ctx, r.kind.Name, r.recipe, ids)
		if err != nil && r.newVisitor == nil {
			return nil, err
		}
		if err != nil {
			r.cache, list = nil, nil // A reader can do without. If the whole store has failed, its scan says so.
		}
		for _, s := range list {
			stored[s.Process] = append(stored[s.Process], s)
		}
	}
	var plans []*plan
	for _, process := range processes {
		p := &plan{Process: process, activity: process.Activity[r.kind.Signal]}
		if r.kind.HasHead {
			p.largeBefore = p.activity.Last - int64(oldAge)
		}
		p.choose(stored[p.ID])
		updating, settled := r.newVisitor == nil, p.settled(r.now)
		if updating && p.missing() >= 0 && (p.missing() == 0 || !p.isWorthSaving(p.missing(), settled, settled)) {
			continue
		}
		p.dropSmall(updating)
		if updating {
			p.dropOld()
		}
		plans = append(plans, p)
	}
	return plans, nil
}

// batch cuts the plans into consecutive batches, of which each reader gets one or more.
func batch(plans []*plan, readers int) (batches [][]*plan) {
	weigh := func(p *plan) int64 { return processWeight + max(p.missing(), 0) + storedWeight*recordsOf(p.held) }
	var total, sum int64
	for _, p := range plans {
		total += weigh(p)
	}
	from := 0
	limit := min(total/int64(readers), max(total/usualBatches, minBatchRecords), maxBatchRecords)
	for i, p := range plans {
		sum += weigh(p)
		if sum >= limit || i == len(plans)-1 {
			batches = append(batches, plans[from:i+1])
			from = i + 1
			sum = 0
		}
	}
	return batches
}

func (r *reading) readBatch(ctx context.Context, plans []*plan, summarize Summarizer, visit Visitor) error {
	if visit != nil {
		r.load(ctx, plans)
	}
	if err := r.complete(ctx, plans, summarize); err != nil {
		return err
	}
	// A reader has no need to save, and so ignores this error.
	err := r.save(ctx, plans)
	if visit == nil {
		for _, p := range plans {
			p.held, p.made = nil, nil
		}
		return err
	}
	for _, p := range plans {
		pieces := make([]Piece, 0, len(p.held))
		for _, s := range p.held {
			// A summary that was just made is decoded like a stored one, so that the two cannot differ.
			piece := Piece{Head: withoutChecksum(s.Head)}
			if s.Overlaps(r.window(p.Process)) {
				piece.Body = withoutChecksum(s.Body)
			}
			if piece.Body != nil || r.kind.HasHead {
				pieces = append(pieces, piece)
			}
		}
		p.held, p.made = nil, nil
		if err := cmp.Or(ctx.Err(), visit(p.Process, pieces)); err != nil {
			return err
		}
	}
	return nil
}

// load loads the held summaries, and drops those that have gone or are damaged.
func (r *reading) load(ctx context.Context, plans []*plan) {
	windows := map[record.ProcessID]record.Interval{}
	withBody := func(s *store.Summary) bool { return s.Overlaps(windows[s.Process]) }
	needed := func(s *store.Summary) bool { return r.kind.HasHead || withBody(s) }
	var wanted []*store.Summary
	for _, p := range plans {
		windows[p.ID] = r.window(p.Process)
		for _, s := range p.held {
			if needed(s) {
				wanted = append(wanted, s)
			}
		}
	}
	if len(wanted) == 0 {
		return
	}
	_ = r.cache.LoadSummaries(ctx, wanted, withBody) // What did not come is made again.
	for _, p := range plans {
		p.drop(func(s *store.Summary) bool {
			return needed(s) && (!hasValidChecksum(s, s.Head) || withBody(s) && !hasValidChecksum(s, s.Body))
		})
	}
}

func (r *reading) save(ctx context.Context, plans []*plan) error {
	var made, dropped []*store.Summary
	for _, p := range plans {
		made = append(made, p.made...)
		dropped = append(dropped, p.dropped...)
	}
	if r.cache == nil || len(made)+len(dropped) == 0 {
		return nil
	}
	return r.cache.SaveSummaries(ctx, made, dropped)
}

// A head and a body each end in a checksum, which also covers the summary's kind, process, interval and count.
const checksumBytes = 8

func checksum(s *store.Summary, data []byte) uint64 {
	key := []byte(s.Kind + s.Recipe)
	for _, number := range []int64{int64(s.Process), s.From, s.Through, s.Records} {
		key = binary.LittleEndian.AppendUint64(key, uint64(number))
	}
	return xxh3.Hash(data) ^ xxh3.Hash(key)
}

func appendChecksums(s *store.Summary) {
	s.Head = binary.LittleEndian.AppendUint64(s.Head, checksum(s, s.Head))
	s.Body = binary.LittleEndian.AppendUint64(s.Body, checksum(s, s.Body))
}

func withoutChecksum(data []byte) []byte {
	if len(data) < checksumBytes {
		return nil
	}
	return data[:len(data)-checksumBytes]
}

func hasValidChecksum(s *store.Summary, data []byte) bool {
	content := withoutChecksum(data)
	return content != nil && checksum(s, content) == binary.LittleEndian.Uint64(data[len(content):])
}
