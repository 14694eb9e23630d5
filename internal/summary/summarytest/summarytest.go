// Package summarytest has sources for tests that a table does not depend on how its records were summarised.
package summarytest

import (
	"context"
	"io/fs"
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store"
)

type stream struct {
	process record.ProcessID
	signal  record.Signal
}

// Source has the records of another source, in a new order and with cuts of its own. It implements summary.Cutter.
type Source struct {
	record.Memory
	cuts map[stream][]int64
}

// Cuts implements summary.Cutter.
func (s *Source) Cuts(p *record.Process, signal record.Signal) []int64 {
	return s.cuts[stream{p.ID, signal}]
}

// Shuffled divides each process's records among blocks at random, and cuts it after some of them.
// With no cuts a process is one stretch, and with as many as it has records, each instant is.
func Shuffled(source *record.Memory, cuts int, random *rand.Rand) *Source {
	s := &Source{cuts: map[stream][]int64{}}
	for _, p := range source.Processes() {
		for _, signal := range record.Signals {
			var times []int64
			var blocks []*record.Block
			for _, b := range source.Blocks(signal, p.ID) {
				var groups [3][]int
				for i := range b.Len() {
					group := &groups[random.IntN(len(groups))]
					times = append(times, b.Time(i))
					*group = append(*group, i)
				}
				for _, rows := range groups {
					if part, _ := record.DecodeBinary(b.AppendBinary(nil)); len(rows) > 0 { // What was just written can be read.
						part.Keep(rows)
						blocks = append(blocks, part)
					}
				}
			}
			for _, i := range random.Perm(len(blocks)) {
				s.Add(blocks[i])
			}
			random.Shuffle(len(times), func(i, j int) { times[i], times[j] = times[j], times[i] })
			s.cuts[stream{p.ID, signal}] = slices.Compact(slices.Sorted(slices.Values(times[:min(cuts, len(times))])))
		}
	}
	return s
}

// Counting is a source that counts the spans which are read from it, for tests that summaries save reading them.
type Counting struct {
	store.Snapshot
	Spans atomic.Int64
	// ReadOnly keeps its readers from saving summaries.
	ReadOnly bool
}

// SaveSummaries implements store.Summaries.
func (c *Counting) SaveSummaries(ctx context.Context, made, dropped []*store.Summary) error {
	if c.ReadOnly {
		return fs.ErrPermission
	}
	return c.Snapshot.SaveSummaries(ctx, made, dropped)
}

// Scan implements record.Source.
func (c *Counting) Scan(ctx context.Context, query record.Query, visit func(*record.Block) error) error {
	return c.Snapshot.Scan(ctx, query, func(b *record.Block) error {
		for i := 0; b.Signal == record.Traces && query.Columns&record.Attributes != 0 && i < b.Len(); i++ {
			if query.IntervalOf(b.Process).Has(b.Time(i)) {
				c.Spans.Add(1)
			}
		}
		return visit(b)
	})
}
