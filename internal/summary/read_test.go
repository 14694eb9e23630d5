package summary

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/summary/codec"
)

// cached is one process's records, with a cache that keeps whatever it is given.
type cached struct {
	record.Memory
	stored []*store.Summary
	times  []int64
	// scanned counts the records that were summarised.
	scanned int
}

func (c *cached) ListSummaries(context.Context, string, string, []record.ProcessID) (list []*store.Summary, err error) {
	for _, s := range c.stored {
		list = append(list, &store.Summary{Process: s.Process, Interval: s.Interval, Records: s.Records})
	}
	return list, nil
}

func isSame(a *store.Summary) func(*store.Summary) bool {
	return func(b *store.Summary) bool { return a.Interval == b.Interval && a.Records == b.Records }
}

func (c *cached) LoadSummaries(_ context.Context, summaries []*store.Summary, _ func(*store.Summary) bool) error {
	for _, s := range summaries {
		*s = *c.stored[slices.IndexFunc(c.stored, isSame(s))]
	}
	return nil
}

func (c *cached) SaveSummaries(_ context.Context, made, dropped []*store.Summary) error {
	for _, s := range dropped {
		c.stored = slices.DeleteFunc(c.stored, isSame(s))
	}
	c.stored = append(c.stored, made...)
	return nil
}

func (c *cached) add(times ...int64) {
	b := &record.Block{Start: times, End: times}
	b.SetLen(len(times))
	c.Add(b)
	c.times = append(c.times, times...)
}

// instants is a summary that lists the times of its records.
type instants struct {
	list    []int64
	scanned *int
}

func (i *instants) Add(b *record.Block, from, to int) {
	i.list = append(i.list, b.End[from:to]...)
	*i.scanned = *i.scanned + to - from
}

func (i *instants) code(c *codec.Coder) {
	codec.Length(c, &i.list)
	c.Numbers(i.list)
}

func (i *instants) Finish() (head, body []byte) { return nil, codec.Encode(i.code) }

func (c *cached) kind(hasHead bool) Kind {
	return Kind{Dialect: &dialect.Dialect{}, HasHead: hasHead, NewSummarizer: func() Summarizer {
		return func(*runs.Process) Builder { return &instants{scanned: &c.scanned} }
	}}
}

func (c *cached) processes() []*runs.Process { return []*runs.Process{{Process: c.Processes()[0]}} }

// expectEachOnce checks that a reader gets each record of a window once.
func (c *cached) expectEachOnce(t *testing.T, kind Kind, window record.Interval) {
	t.Helper()
	var got []int64
	err := Read(t.Context(), c, kind, c.processes(), func(*runs.Process) record.Interval { return window }, func() Visitor {
		return func(_ *runs.Process, pieces []Piece) error {
			for _, piece := range pieces {
				var read instants
				if piece.Body != nil {
					if err := codec.Decode(piece.Body, read.code); err != nil {
						return err
					}
				}
				got = append(got, read.list...)
			}
			return nil
		}
	})
	within := func(times []int64) []int64 {
		return slices.DeleteFunc(slices.Sorted(slices.Values(times)), func(at int64) bool { return !window.Has(at) })
	}
	if got, want := within(got), within(c.times); err != nil || !slices.Equal(got, want) {
		t.Fatalf("a reader got %d of %d records, and %v", len(got), len(want), err)
	}
}

func TestAReaderGetsEachRecordOnceWhateverHasHappened(t *testing.T) {
	for seed := range uint64(40) {
		random, c := rand.New(rand.NewPCG(seed, 3)), &cached{}
		kind, first := c.kind(seed%2 == 0), recordtest.Epoch.UnixNano()
		if seed%4 < 2 {
			first = time.Now().UnixNano() // Its latest records have not settled.
		}
		last := first
		c.add(first)
		for range 60 {
			switch random.IntN(8) {
			case 0:
				c.add(first + random.Int64N(last-first+1))
			case 1:
				c.add([]int64{0, -5, record.Always.From, record.Always.Through}[random.IntN(4)])
			case 2:
				c.stored = slices.DeleteFunc(c.stored, func(*store.Summary) bool { return random.IntN(4) == 0 })
			case 3:
				if err := Update(t.Context(), c, kind, c.processes()); err != nil {
					t.Fatal(err)
				}
			case 4:
				c.expectEachOnce(t, kind, record.Since(first+random.Int64N(last-first+1)))
			case 5:
				c.expectEachOnce(t, kind, record.Always)
			default:
				times := make([]int64, 1+random.IntN(600))
				for i := range times {
					last += random.Int64N(2) * int64(time.Second)
					times[i] = last
				}
				c.add(times...)
			}
		}
	}
}

func TestALongLifeEndsInFewSummariesAndEachRecordIsReadAFewTimes(t *testing.T) {
	const passes, recordsEach = 600, 1000
	c := &cached{}
	kind, last := c.kind(true), recordtest.Epoch.UnixNano()
	for range passes {
		times := make([]int64, recordsEach)
		for i := range times {
			last += int64(50 * time.Millisecond)
			times[i] = last
		}
		c.add(times...)
		if err := Update(t.Context(), c, kind, c.processes()); err != nil {
			t.Fatal(err)
		}
	}
	if len(c.stored) > 4+largeRecords/fullRecords+maxSmall || c.scanned > 3*len(c.times) {
		t.Errorf("%d records are in %d summaries, and were read %d times in all", len(c.times), len(c.stored), c.scanned)
	}
	c.scanned = 0
	c.expectEachOnce(t, kind, record.Always)
	if c.scanned > 0 {
		t.Errorf("a reader had to summarise %d records", c.scanned)
	}
}
