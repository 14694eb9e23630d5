package storetest

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/store"
)

func nothingWasEverStored(p fixture) {
	s := p.store()
	if _, err := s.Snapshot(p.Context()); !errors.Is(err, store.ErrNoData) {
		p.Fatalf("got %v, want ErrNoData", err)
	}
	_, err := s.Stamp(p.Context())
	p.check(err)
	p.writer()
	p.expect(p.snapshot())
}

func acknowledgedIsSeenAtOnceAndStays(p fixture) {
	w, reader := p.writer(), p.store()
	stamp := func() string {
		text, err := reader.Stamp(p.Context())
		p.check(err)
		return text
	}
	before := stamp()
	p.check(w.Append(p.Context(), p.split(spans(0, 1, 2)), false))
	p.check(w.Append(p.Context(), p.split(spans(1, 1)), true))
	after := stamp()
	p.expect(p.snapshot(), labels(0, 1, 2), labels(1, 1))
	if after == before || stamp() != after {
		p.Errorf("the stamp was %q, then %q after a write, then %q after a read", before, after, stamp())
	}
	p.check(w.Append(p.Context(), p.split(spans(0, 3)), false))
	p.check(w.Close(p.Context()))
	p.expect(p.snapshot(), labels(0, 1, 2, 3), labels(1, 1))
	p.add(p.writer(), spans(0, 2, 4))
	p.expect(p.snapshot(), labels(0, 1, 2, 3, 4), labels(1, 1))
}

func aClosedWriterRefuses(p fixture) {
	w := p.writer()
	p.check(w.Close(p.Context()))
	if err := w.Append(p.Context(), p.split(spans(0, 1)), true); !errors.Is(err, record.ErrUnavailable) {
		p.Fatalf("got %v, want ErrUnavailable", err)
	}
	p.expect(p.snapshot())
}

func repeatsCountOnceInAnyOrder(p fixture) {
	rng, w := rand.New(rand.NewPCG(9, 9)), p.writer()
	sent := map[string]bool{}
	var want []string
	for round := range 6 {
		for range 8 {
			rank, numbers := rng.IntN(3), make([]int, 1+rng.IntN(6))
			for i := range numbers {
				numbers[i] = rng.IntN(60)
			}
			p.check(w.Append(p.Context(), p.split(spans(rank, numbers...)), false))
			for _, label := range labels(rank, numbers...) {
				if !sent[label] {
					sent[label] = true
					want = append(want, label)
				}
			}
		}
		p.check(w.Sync(p.Context()))
		if round%2 == 1 {
			p.check(w.Close(p.Context()))
			w = p.writer()
		}
		p.expect(p.snapshot(), want)
	}

	// Seeded jobs repeat ids, so only a span that matches in its name and times too is a repeat. The first one stays.
	span := func(name string, end time.Duration, label string) record.Request {
		return recordtest.Spans(nil, recordtest.Span{Trace: 1, ID: 1, Name: name, End: end, Attributes: recordtest.Attributes{"label": label}})
	}
	p.add(w, span("a", 1, "first"), span("a", 1, "repeat"), span("b", 1, "other name"), span("a", 2, "other time"))
	p.add(w, span("a", 1, "late repeat"))
	p.expect(p.snapshot(), want, []string{"first", "other name", "other time"})
}

func twoWritersAtOnceCountASpanOnce(p fixture) {
	var (
		group errgroup.Group
		want  [][]string
	)
	writers := []store.Writer{p.writer(), p.writer()}
	for rank := range 8 {
		want = append(want, labels(rank, 1, 2, 3, 4, 5, 6))
		for _, w := range writers {
			first, second := p.split(spans(rank, 1, 2, 3, 4)), p.split(spans(rank, 4, 5, 6))
			group.Go(func() error {
				return errors.Join(w.Append(p.Context(), first, true), w.Append(p.Context(), second, true))
			})
		}
	}
	p.snapshot() // It may count while they write.
	p.check(group.Wait())
	p.expect(p.snapshot(), want...)
}

func onlyNewRecordsAreCalledNew(p fixture) {
	w := p.writer()
	offer := func(durable bool, numbers []int, want ...int) {
		p.Helper()
		blocks := slices.Concat(p.split(spans(0, numbers...)), p.split(spans(1, numbers...)))
		p.check(w.AppendNew(p.Context(), blocks, durable))
		p.same("new spans", slices.Concat(labels(0, want...), labels(1, want...)), labelsOf(blocks...))
	}
	offer(true, []int{10, 11, 10}, 10, 11)
	offer(true, []int{9, 11, 12}, 9, 12)
	offer(false, []int{1, 12, 13}, 1, 13)
	offer(false, []int{13, 14}, 14)
	offer(true, []int{1, 14})
	for range 2 {
		p.add(w, recordtest.Gauge(nil, "loss", 0, 1), recordtest.Logs(nil, recordtest.Event{Name: "twice"}, recordtest.Event{Name: "twice"}))
	}
	if got, want := w.Added(), (store.Counts{record.Traces: 14, record.Metrics: 1, record.Logs: 2}); got != want {
		p.Errorf("added %v, want %v", got, want)
	}
	p.check(w.Close(p.Context()))
	w = p.writer()
	offer(false, []int{9, 15}, 15)
}

func notesOutlastTheirWriter(p fixture) {
	const name = "note.json"
	read := func() string {
		value, err := p.store().ReadNote(p.Context(), name)
		p.check(err)
		return string(value)
	}
	got := []string{read()}
	p.writer()
	for _, value := range []string{"one", "it's \x00 two", "one"} {
		p.check(p.store().WriteNote(p.Context(), name, []byte(value)))
		got = append(got, read())
	}
	if want := []string{"", "one", "it's \x00 two", "one"}; !slices.Equal(got, want) {
		p.Errorf("read %q, want %q", got, want)
	}
}

func aLoneServerDoesItsDuty(p fixture) {
	p.writer()
	// The second finds that the first has left, and so does not wait.
	for range 2 {
		ctx, cancel := context.WithTimeout(p.Context(), 14*time.Second)
		worked := false
		p.store().Alone(ctx, "sweeping", func(ctx context.Context) {
			worked = ctx.Err() == nil
			cancel()
			<-ctx.Done()
		})
		cancel()
		if !worked {
			p.Fatal("the duty was not done")
		}
	}
}
