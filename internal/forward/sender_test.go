package forward

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steplens/steplens/internal/receive/ingest"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
)

type sendFunc func(context.Context, record.Request) error

func (f sendFunc) Send(ctx context.Context, request record.Request) error { return f(ctx, request) }

const smallLimit = 64 << 10

// Shrink lets a test fill the queue quickly.
func (q *Queue) Shrink() { q.change(func() { q.limit = smallLimit }) }

func spansOf(count, bytes int) record.Request {
	spans := make([]recordtest.Span, count)
	for i := range spans {
		spans[i] = recordtest.Span{Trace: 1, ID: uint64(i + 1), Attributes: recordtest.Attributes{"prompt": strings.Repeat("x", bytes)}}
	}
	return recordtest.Spans(recordtest.Attributes{"service.name": "job"}, spans...)
}

func TestPausesGrowObeyTheServerAndShortenForAFlush(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pauses []time.Duration
		last, reached := time.Now(), make(chan struct{})
		q := NewQueue(sendFunc(func(context.Context, record.Request) error {
			pauses, last = append(pauses, time.Since(last)), time.Now()
			switch len(pauses) {
			case 2:
				return &busyError{errors.New("busy"), time.Minute}
			case 3:
				return &busyError{errors.New("busy"), 24 * time.Hour}
			case 12:
				close(reached)
			case 13:
				return nil
			}
			return errors.New("away")
		}), func(error) {})
		_, _ = ingest.FromFiles(q).Ingest(t.Context(), spansOf(1, 1))
		<-reached
		q.Close(t.Context())
		if pauses[1] > 2*firstPause || pauses[2] != time.Minute || pauses[3] != maxRetryAfter ||
			pauses[11] < maxPause/2 || pauses[11] > maxPause*3/2 || pauses[12] > firstPause {
			t.Errorf("paused for %v", pauses[1:])
		}
	})
}

func TestLargeRequestsAreSplitAndSmallOnesJoined(t *testing.T) {
	for name, c := range map[string]struct{ requests, spans, bytes, minSent, maxSent int }{
		"large": {1, 300, 10_000, 3, 6}, "small": {200, 2, 10, 1, 2}, "one huge span": {1, 1, 2 * batchBytes, 1, 1},
	} {
		got, sent, open := &recordtest.Store{}, 0, make(chan struct{})
		q := NewQueue(sendFunc(func(ctx context.Context, request record.Request) error {
			<-open
			outcome, err := got.Ingest(ctx, request)
			sent++
			if len(request.Proto) > batchBytes && outcome.Added > 1 {
				t.Errorf("%s: a request has %d bytes", name, len(request.Proto))
			}
			return err
		}), func(err error) { t.Error(err) })
		for range c.requests {
			_, _ = ingest.FromFiles(q).Ingest(t.Context(), spansOf(c.spans, c.bytes))
		}
		close(open)
		q.Close(t.Context())
		want := int64(c.requests * c.spans)
		if n := got.Processes()[0].Activity[record.Traces].Count; n != want ||
			q.Counts() != (Counts{Delivered: want}) || sent < c.minSent || sent > c.maxSent {
			t.Errorf("%s: %d spans arrived in %d requests, and %+v", name, n, sent, q.Counts())
		}
	}
}

func TestAReaderOfFilesWaitsOnlyForAHealthyDestination(t *testing.T) {
	const requests = 24
	request := spansOf(4, smallLimit/64)
	for name, c := range map[string]struct {
		send    time.Duration
		dropped bool
	}{"healthy": {send: 100 * time.Millisecond}, "hung": {send: time.Hour, dropped: true}} {
		synctest.Test(t, func(t *testing.T) {
			q := NewQueue(sendFunc(func(ctx context.Context, _ record.Request) error {
				select {
				case <-time.After(c.send):
				case <-ctx.Done():
				}
				return ctx.Err()
			}), func(error) {})
			q.Shrink()
			start := time.Now()
			for range requests {
				_, _ = ingest.FromFiles(q).Ingest(t.Context(), request)
				q.pace(t.Context())
			}
			if waited, counts := time.Since(start), q.Counts(); c.dropped != (counts.Dropped > 0) || c.dropped && waited > paceWait {
				t.Errorf("%s: waited %v, with %+v", name, waited, counts)
			}
			ctx, cancel := context.WithCancel(t.Context())
			cancel()
			q.Close(ctx)
		})
	}
}

// BenchmarkQueue shows what a sender pays for the queue in an outage, beside what it pays to have its request split.
func BenchmarkQueue(b *testing.B) {
	request := spansOf(512, 20)
	q := NewQueue(sendFunc(func(context.Context, record.Request) error { return errors.New("away") }), func(error) {})
	var splitter record.Splitter
	for name, queued := range map[string]bool{"split": false, "split and queue": true} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if blocks, _, _ := splitter.Split(request); queued {
					q.add(blocks[0])
				}
			}
		})
	}
	ctx, cancel := context.WithCancel(b.Context())
	cancel()
	q.Close(ctx)
}
