package clickhouse

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/testkit/engine"
)

func TestSmallRequestsShareInserts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sizes []int
		g := newGatherer(func(_ context.Context, b *batch) error {
			sizes = append(sizes, b.rows())
			time.Sleep(30 * time.Millisecond)
			return nil
		}, nil)
		// For a second, 4,000 ranks each send five spans.
		var senders sync.WaitGroup
		for rank := range 4000 {
			senders.Go(func() {
				began := time.Now()
				if _, _, err := g.add(t.Context(), spans(rank, 0, 5)); err != nil || time.Since(began) > maxWait+time.Second/10 {
					t.Errorf("got %v after %v", err, time.Since(began))
				}
			})
			time.Sleep(time.Second / 4000)
		}
		senders.Wait()
		g.close()
		total := 0
		for _, size := range sizes {
			total += size
		}
		if len(sizes) > 5 || total != 20_000 {
			t.Errorf("the inserts have %v rows, want 20,000 in five at most", sizes)
		}
	})
}

func TestASilentServerHoldsTwoBatchesAtMost(t *testing.T) {
	large, _, _ := new(record.Splitter).Split(recordtest.Spans(nil,
		recordtest.Span{Attributes: recordtest.Attributes{"text": strings.Repeat("x", maxBatchBytes/4)}}))
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		answer := make(chan struct{})
		g := newGatherer(func(ctx context.Context, _ *batch) error {
			select {
			case <-answer:
				return nil
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}, slog.New(slog.NewTextHandler(&log, nil)))
		for range 20 {
			large[0].End[0]++
			ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
			_, _, err := g.add(ctx, large)
			cancel()
			g.mu.Lock()
			held := g.open.rows()
			g.mu.Unlock()
			if err == nil || held > 4 {
				t.Fatalf("got %v, with %d requests held", err, held)
			}
		}
		close(answer)
		_, _, err := g.add(t.Context(), large)
		check(t, err)
		g.close()
		if strings.Count(log.String(), "did not answer") != 1 || strings.Count(log.String(), "again") != 1 {
			t.Errorf("want one warning and one all-clear, got:\n%s", &log)
		}
	})
}

func TestASlowServerStoresLittleInVain(t *testing.T) {
	const requestBytes, bytesASecond = 256 << 10, 4 << 20
	request := recordtest.Spans(nil, recordtest.Span{Attributes: recordtest.Attributes{"text": strings.Repeat("x", requestBytes)}})
	synctest.Test(t, func(t *testing.T) {
		var sent, acknowledged atomic.Int64
		g := newGatherer(func(_ context.Context, b *batch) error {
			time.Sleep(time.Duration(b.size()) * time.Second / bytesASecond)
			return nil
		}, nil)
		const length = 40 * time.Second
		var senders sync.WaitGroup
		for i := range 150 {
			senders.Go(func() {
				blocks, _, _ := new(record.Splitter).Split(request)
				for began := time.Now(); time.Since(began) < length; time.Sleep(time.Duration(i) * 7 * time.Millisecond) {
					blocks[0].End[0] = sent.Add(1)
					ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
					if _, _, err := g.add(ctx, blocks); err == nil {
						acknowledged.Add(1)
					}
					cancel()
				}
			})
		}
		senders.Wait()
		g.close()
		if capacity := int64(length.Seconds()) * bytesASecond / requestBytes; acknowledged.Load() < capacity/2 {
			t.Errorf("%d requests were acknowledged, of the %d that the server can store", acknowledged.Load(), capacity)
		}
	})
}

func TestAnOutageIsARefusalAndTheServerMayComeBackEmpty(t *testing.T) {
	t.Parallel()
	e := engine.Own(t)
	check(t, e.Start())
	s := at(t, e.URL("runs"))
	w := openWriter(t, s)
	check(t, w.Append(t.Context(), spans(0, 0, 10), true))
	check(t, w.Append(t.Context(), spans(1, 0, 5), false))
	e.Kill()
	if err := w.Append(t.Context(), spans(0, 10, 10), true); !errors.Is(err, record.ErrUnavailable) ||
		!strings.Contains(err.Error(), "ClickHouse is running") {
		t.Fatalf("got %v, want a refusal that names the cause", err)
	}
	check(t, e.Start())
	check(t, w.Append(t.Context(), spans(0, 10, 10), true))
	wantSpans(t, s, 25)

	check(t, s.conn.Exec(t.Context(), "DROP DATABASE runs"))
	if err := w.Append(t.Context(), spans(0, 20, 1), true); !errors.Is(err, record.ErrUnavailable) {
		t.Fatalf("got %v, want a refusal", err)
	}
	check(t, w.Append(t.Context(), spans(0, 20, 1), true))
	wantSpans(t, s, 1)
}

func TestAnInsertThatFailsHalfwayIsMendedByItsRetry(t *testing.T) {
	t.Parallel()
	s := at(t, engine.URL(t))
	w := openWriter(t, s)
	check(t, w.Append(t.Context(), spans(0, 0, 10), true))
	wantSpans(t, s, 10)
	check(t, s.conn.Exec(t.Context(), "ALTER TABLE periods ADD CONSTRAINT broken CHECK stamp = 0"))
	wantError(t, w.Append(t.Context(), spans(0, 10, 10), true), "broken")
	check(t, s.conn.Exec(t.Context(), "ALTER TABLE periods DROP CONSTRAINT broken"))
	retry := spans(0, 10, 10)
	check(t, w.AppendNew(t.Context(), retry, true))
	wantSpans(t, s, 20)
	if retry[0].Len() != 10 {
		t.Errorf("%d of the spans that were refused are new, want all", retry[0].Len())
	}
}

func TestAMissingShardIsARefusalNotALoss(t *testing.T) {
	t.Parallel()
	first, second := engine.Own(t), engine.Own(t)
	for _, e := range []*engine.Engine{first, second} {
		check(t, errors.Join(e.Configure(engine.Cluster("two", first, second)), e.Start()))
	}
	s := at(t, first.URL("runs")+"?cluster=two")
	w := openWriter(t, s)
	var blocks []*record.Block
	for rank := range 16 {
		blocks = append(blocks, spans(rank, 0, 1)...)
	}
	second.Kill()
	_, err := s.Snapshot(t.Context())
	if !errors.Is(w.Append(t.Context(), blocks, true), record.ErrUnavailable) || err == nil {
		t.Fatal("half a store was taken for the whole")
	}
	check(t, second.Start())
	check(t, w.Append(t.Context(), blocks, true))
	wantSpans(t, at(t, second.URL("runs")), 16)
}

func TestTheNextHostTakesOverByTLS(t *testing.T) {
	t.Parallel()
	direct := at(t, engine.URL(t))
	// It is only the source of a certificate for 127.0.0.1.
	donor := httptest.NewTLSServer(nil)
	donor.Close()
	authority := filepath.Join(t.TempDir(), "ca.pem")
	check(t, os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: donor.Certificate().Raw}), 0o666))
	first, second := tls.NewListener(listen(t), donor.TLS), tls.NewListener(listen(t), donor.TLS)
	cutFirst := relay(t, first, direct.conn.Hosts[0])
	relay(t, second, direct.conn.Hosts[0])
	url := fmt.Sprintf("clickhouse://%s,%s/%s", first.Addr(), second.Addr(), direct.conn.Database)

	w := openWriter(t, at(t, url+"?ca="+authority))
	check(t, w.Append(t.Context(), spans(0, 0, 1), true))
	_, err := at(t, url+"?secure").OpenWriter(t.Context(), store.Options{})
	wantError(t, err, "?ca=FILE")
	cutFirst()
	check(t, w.Append(t.Context(), spans(0, 1, 1), true))
	wantSpans(t, direct, 2)
}
