package clickhouse

import (
	"context"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/testkit/engine"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(engine.Stopping(m)) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func at(t *testing.T, url string) *Store {
	t.Helper()
	s, err := At(url, func(string) string { return "" })
	check(t, err)
	t.Cleanup(s.Close)
	return s
}

func openWriter(t *testing.T, s *Store) store.Writer {
	t.Helper()
	w, err := s.OpenWriter(t.Context(), store.Options{})
	check(t, err)
	t.Cleanup(func() { _ = w.Close(context.Background()) })
	return w
}

// spans returns a rank's spans with the numbers from first on.
func spans(rank, first, count int) []*record.Block {
	list := make([]recordtest.Span, count)
	for i := range list {
		list[i] = recordtest.Span{Trace: 1, ID: uint64(first + i + 1), Name: "step", End: time.Duration(first + i)}
	}
	blocks, _, _ := new(record.Splitter).Split(recordtest.Spans(recordtest.Attributes{"dl.rank": rank}, list...))
	return blocks
}

func wantSpans(t *testing.T, s *Store, want int64) {
	t.Helper()
	snapshot, err := s.Snapshot(t.Context())
	check(t, err)
	got := int64(0)
	for _, p := range snapshot.Processes() {
		got += p.Activity[record.Traces].Count
	}
	if got != want {
		t.Fatalf("%d spans are stored, want %d", got, want)
	}
}

func number(t *testing.T, s *Store, query string) uint64 {
	t.Helper()
	n, err := s.number(t.Context(), func(*layout) string { return query })
	check(t, err)
	return n
}

// relay passes a listener's connections on to an engine, until the test ends or it is cut.
func relay(t *testing.T, listener net.Listener, to string) (cut func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			context.AfterFunc(ctx, func() { client.Close() })
			running.Go(func() {
				defer client.Close()
				if server, err := net.Dial("tcp", to); err == nil {
					defer server.Close()
					running.Go(func() {
						_, _ = io.Copy(server, client)
						_ = server.(*net.TCPConn).CloseWrite()
					})
					_, _ = io.Copy(client, server)
					_, _ = io.Copy(io.Discard, server)
				}
			})
		}
	})
	cut = func() {
		listener.Close()
		cancel()
		running.Wait()
	}
	t.Cleanup(cut)
	return cut
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	return listener
}
