package clickhouse

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/steplens/steplens/internal/record"
)

// Each insert makes a part that ClickHouse must sync and later merge, so it wants few and large ones.
const (
	// maxBatchBytes is some 130,000 training spans. One batch is inserted while the next fills, and no more are held.
	maxBatchBytes = 32 << 20
	// A sender waits for the previous insert and then its own, and gives up after 4 s. So batches shrink, down to
	// minBatchBytes, while inserts take longer than targetInsertTime.
	targetInsertTime = 1200 * time.Millisecond
	minBatchBytes    = 2 << 20
	// A batch that is not full is inserted once no request has joined it for lull, or it has waited for maxWait.
	quietTime = 10 * time.Millisecond
	maxWait   = 250 * time.Millisecond
	// A batch of under smallRows also waits until smallGap after the last insert began.
	smallRows = 4096
	smallGap  = 100 * time.Millisecond
	// insertTimeout ends the wait for a server that has stopped answering.
	insertTimeout = 30 * time.Second
)

var (
	errNoAnswer = errors.New("it did not answer an insert within " + insertTimeout.String())
	errBehind   = errors.New("ClickHouse is not keeping up")
)

// gatherer joins the requests that come at about the same time into one insert.
type gatherer struct {
	insert func(context.Context, *batch) error
	log    *slog.Logger
	// joined tells the inserting goroutine that the open group has grown.
	joined  chan struct{}
	closing context.Context
	stop    context.CancelCauseFunc
	stopped chan struct{}

	mu   sync.Mutex
	open *group
	// sizeLimit is the size at which the open group stops growing. took is how long the last successful insert took.
	sizeLimit      int
	lastInsertTime time.Duration
}

// group is the callers of one insert.
type group struct {
	*batch
	// taken is closed when it stops growing, and done when err is set.
	taken, done chan struct{}
	err         error
}

func newGroup(last *batch) *group {
	return &group{batch: newBatch(last), taken: make(chan struct{}), done: make(chan struct{})}
}

func newGatherer(insert func(context.Context, *batch) error, log *slog.Logger) *gatherer {
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	g := &gatherer{
		insert: insert, log: log, joined: make(chan struct{}, 1), stopped: make(chan struct{}), open: newGroup(&batch{}), sizeLimit: maxBatchBytes,
	}
	g.closing, g.stop = context.WithCancelCause(context.Background())
	go g.run()
	return g
}

// add returns once the blocks are stored. rows is batch.add's result, and stored says of each row whether the database had
// it already.
func (g *gatherer) add(ctx context.Context, blocks []*record.Block) (rows []int, stored []bool, err error) {
	for waited := false; ; waited = true {
		g.mu.Lock()
		// Refuse a request that would be stored only after its sender has given up. It would be sent again, and crowd out
		// another.
		if deadline, ok := ctx.Deadline(); ok && waited && time.Until(deadline) < 2*g.lastInsertTime {
			g.mu.Unlock()
			return nil, nil, errBehind
		}
		open := g.open
		room, awaited := open.size() < g.sizeLimit, open.taken
		if room {
			rows, awaited = open.add(blocks), open.done
		}
		g.mu.Unlock()
		select {
		case g.joined <- struct{}{}:
		default:
		}
		select {
		case <-awaited:
			if room {
				return rows, open.stored, open.err
			}
		case <-ctx.Done():
			return nil, nil, context.Cause(ctx)
		case <-g.closing.Done():
			return nil, nil, errClosed
		}
	}
}

func (g *gatherer) run() {
	defer close(g.stopped)
	var last time.Time
	for failing := false; g.await(last); {
		g.mu.Lock()
		taken := g.open
		g.open = newGroup(taken.batch)
		g.mu.Unlock()
		close(taken.taken)
		if len(taken.byProcess) == 0 {
			close(taken.done)
			continue
		}

		last = time.Now()
		ctx, cancel := context.WithTimeoutCause(g.closing, insertTimeout, errNoAnswer)
		taken.err = g.insert(ctx, taken.batch)
		cancel()
		close(taken.done)
		if taken.err == nil {
			g.resize(taken.size(), time.Since(last))
		}
		if taken.err != nil && !failing && g.closing.Err() == nil {
			g.log.Warn("cannot store telemetry; senders are told to retry", "error", taken.err)
		} else if taken.err == nil && failing {
			g.log.Info("storing telemetry again")
		}
		failing = taken.err != nil
	}
}

// resize sets the size of later batches from how long an insert took.
func (g *gatherer) resize(size int, took time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	// A small insert that was quick says nothing against a large one.
	targetBytes := float64(size) * targetInsertTime.Seconds() / max(took.Seconds(), 1e-3)
	g.lastInsertTime = took
	if took > targetInsertTime || targetBytes > float64(g.sizeLimit) {
		g.sizeLimit = int(min(max(targetBytes, minBatchBytes), maxBatchBytes))
	}
}

// await returns when the open group should go, or false if the gatherer is closed.
func (g *gatherer) await(lastInsert time.Time) bool {
	var due, overdue <-chan time.Time
	for {
		select {
		case <-g.joined:
		case <-due:
			return true
		case <-overdue:
			return true
		case <-g.closing.Done():
			return false
		}
		g.mu.Lock()
		rows, isFull := g.open.rows(), g.open.size() >= g.sizeLimit
		g.mu.Unlock()
		wait := quietTime
		if isFull {
			return true
		} else if rows < smallRows {
			wait = max(wait, smallGap-time.Since(lastInsert))
		}
		due = time.After(wait)
		if overdue == nil {
			overdue = time.After(maxWait)
		}
	}
}

// close refuses the callers that still wait.
func (g *gatherer) close() {
	g.stop(errClosed)
	<-g.stopped
}
