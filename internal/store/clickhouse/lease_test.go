package clickhouse

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/testkit/engine"
)

func TestOneOfManyWritersOfAVersionWins(t *testing.T) {
	t.Parallel()
	for _, url := range []string{engine.URL(t), engine.ShardedURL(t)} {
		s := at(t, url)
		openWriter(t, s)
		var seen note
		for range 3 {
			var (
				winners atomic.Int32
				writers sync.WaitGroup
				err     error
			)
			for i := range 6 {
				writers.Go(func() {
					if _, won, err := s.swapNote(t.Context(), "contested", seen, []byte{byte(i)}); err != nil {
						t.Error(err)
					} else if won {
						winners.Add(1)
					}
				})
			}
			writers.Wait()
			seen, err = s.readNote(t.Context(), "contested")
			if err != nil || winners.Load() != 1 {
				t.Fatalf("%s: %d writers won version %d (%v)", url, winners.Load(), seen.version, err)
			}
		}
	}
}

func TestADutyPassesOnOnlyAfterItsCutOffHolderHasStopped(t *testing.T) {
	t.Parallel()
	second := at(t, engine.URL(t))
	openWriter(t, second)
	listener := listen(t)
	cut := relay(t, listener, second.conn.Hosts[0])
	first := at(t, fmt.Sprintf("clickhouse://%s/%s", listener.Addr(), second.conn.Database))

	ctx, stop := context.WithCancel(t.Context())
	var (
		servers sync.WaitGroup
		working atomic.Int32
	)
	began := make(chan *Store, 100)
	serve := func(s *Store) {
		s.lease = leaseTimes{renew: 200 * time.Millisecond, stop: 3 * time.Second, takeOver: 5 * time.Second}
		servers.Go(func() {
			s.Alone(ctx, "posting", func(ctx context.Context) {
				if working.Add(1) > 1 {
					t.Error("two servers work at once")
				}
				began <- s
				<-ctx.Done()
				working.Add(-1)
			})
		})
	}
	serve(first)
	<-began
	serve(second)
	cut()
	for <-began != second {
		t.Log("the first server lost its lease, and took it again")
	}
	stop()
	servers.Wait()
}
