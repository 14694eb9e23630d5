package clickhouse

import (
	"context"
	"sync"
	"time"
)

// leaseTimes are the periods of a lease, which is a note that its holder keeps rewriting. No two clocks are compared. The
// holder renews it every renew, and stops work if it has failed to for stop. Another server takes over once it has seen the
// note unchanged for takeOver.
type leaseTimes struct{ renew, stop, takeOver time.Duration }

// Between stop and takeOver, the holder's work has time to save where it was.
var defaultLeaseTimes = leaseTimes{renew: 3 * time.Second, stop: 10 * time.Second, takeOver: 15 * time.Second}

// Alone implements store.Store.
func (s *Store) Alone(ctx context.Context, duty string, work func(context.Context)) {
	name := "lease " + duty
	var (
		seen  note
		since time.Time
	)
	for {
		asked := time.Now()
		brief, cancel := context.WithTimeout(ctx, s.lease.stop)
		last, err := s.readNote(brief, name)
		if err != nil || last.version != seen.version {
			seen, since = last, time.Now()
		}
		won := false
		if err == nil && (len(last.value) == 0 || time.Since(since) > s.lease.takeOver) {
			last, won, _ = s.swapNote(brief, name, last, []byte("held")) // A failure is tried again.
		}
		cancel()
		if won {
			s.hold(ctx, name, last, asked, work)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(s.lease.renew):
		}
	}
}

// hold runs work for as long as it can renew the lease, which was taken no earlier than asked.
func (s *Store) hold(ctx context.Context, name string, held note, asked time.Time, work func(context.Context)) {
	holding, stop := context.WithCancel(ctx)
	defer stop()
	expiry := time.AfterFunc(s.lease.stop-time.Since(asked), stop)
	defer expiry.Stop()
	var working sync.WaitGroup
	working.Go(func() { work(holding) })
	for holding.Err() == nil {
		select {
		case <-holding.Done():
		case <-time.After(s.lease.renew):
			asked = time.Now()
			if last, won, err := s.swapNote(holding, name, held, held.value); won {
				held = last
				expiry.Reset(s.lease.stop - time.Since(asked))
			} else if err == nil {
				stop()
			}
		}
	}
	working.Wait()
	// This spares the next server the wait. If another has taken over, it changes nothing.
	brief, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_, _, _ = s.swapNote(brief, name, held, nil)
}
