package tap_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/steplens/steplens/internal/receive/ingest"
	"github.com/steplens/steplens/internal/receive/tap"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/local"
)

func spans(names string) record.Request {
	var list []recordtest.Span
	for _, name := range names {
		list = append(list, recordtest.Span{
			Trace: 1, ID: uint64(name), Name: string(name), End: 1, Attributes: recordtest.Attributes{"of": string(name)},
		})
	}
	return recordtest.Spans(nil, list...)
}

type watcher struct {
	shown           string
	added, repeated int
}

func (w *watcher) sink(store tap.Store) record.Sink {
	return ingest.FromNetwork(&tap.Tap{
		Store: store,
		New: func(_ context.Context, b *record.Block) {
			for i := range b.Len() {
				for _, value := range b.Attributes(i) {
					w.shown += value.Text()
				}
			}
		},
		Count: func(_ record.Signal, added, repeated int) { w.added, w.repeated = w.added+added, w.repeated+repeated },
	})
}

func TestEachRecordIsShownOnceAcrossRetriesAndRestarts(t *testing.T) {
	dir, got := t.TempDir(), &watcher{}
	for _, life := range [][]string{{"ab", "ab", "acbd"}, {"abcde", ""}} {
		writer, err := local.Open(dir, store.Options{})
		if err != nil {
			t.Fatal(err)
		}
		for _, names := range life {
			if _, err := got.sink(writer).Ingest(t.Context(), spans(names)); err != nil {
				t.Fatal(err)
			}
		}
		if err := writer.Close(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	if want := (watcher{"abcde", 5, 8}); *got != want {
		t.Errorf("got %+v, want %+v", *got, want)
	}
}

type failingStore func(context.Context) error

func (f failingStore) AppendNew(ctx context.Context, _ []*record.Block, _ bool) error {
	return fmt.Errorf("%w: %w", record.ErrUnavailable, f(ctx))
}

func TestAFailedWriteIsShownOnlyIfItMayStillBeDone(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	got := &watcher{}
	_, full := got.sink(failingStore(func(context.Context) error { return fmt.Errorf("the disk is full") })).Ingest(ctx, spans("a"))
	_, abandoned := got.sink(failingStore(func(ctx context.Context) error { cancel(); return context.Cause(ctx) })).Ingest(ctx, spans("b"))
	if want := (watcher{shown: "b"}); *got != want || full == nil || abandoned == nil {
		t.Errorf("got %+v with errors %v and %v, want %+v and both errors", *got, full, abandoned, want)
	}
}
