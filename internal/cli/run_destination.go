package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steplens/steplens/internal/forward"
	"github.com/steplens/steplens/internal/launch"
	"github.com/steplens/steplens/internal/receive/ingest"
	"github.com/steplens/steplens/internal/receive/tracefile"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/local"
	"github.com/steplens/steplens/internal/support/private"
	"github.com/steplens/steplens/internal/support/words"
)

// lastSendTimeout is how long a finished job's allocation is held for a server or a disk that does not answer.
const lastSendTimeout = 5 * time.Second

// destination takes a launched job's telemetry to where it is kept. It also has a store to report from, which is:
//
//	--data    the store itself, as also with --store; or a temporary copy, if the store cannot be written
//	--server  a temporary copy of what this node sent
//	--spool   a temporary copy of the whole spool, on the first node only: each node would read every other's
//
// No failure of a store or a disk keeps the job from running.
type destination struct {
	app *app
	// whereKept is the line under the report.
	whereKept string
	// firstNodeReports says that this is a later node with a spool, which leaves the report to the first.
	firstNodeReports bool

	// store and writer are nil if there is nothing to report from.
	store  store.Store
	writer store.Writer
	// scratch holds the store, if that is a temporary copy.
	scratch *private.Scratch
	// follower, unless nil, fills the copy from the spool.
	follower *tracefile.Follower
	// remote is the server or the spool, and outer a launcher that this one runs under. Either may be nil.
	remote, outer *delivery

	gotSpansOrLogs atomic.Bool

	mu sync.Mutex
	// processes are those of the job that have sent anything.
	processes map[record.ProcessID]bool
	// failure is why the store refused the latest write, if it did.
	failure error
}

// remote is a server or a spool.
type remote interface {
	forward.Destination
	io.Closer
}

// delivery is a queue of telemetry for a remote.
type delivery struct {
	*forward.Queue
	to remote
}

// openDestination opens what the flags name. It fails only if the command line is wrong.
func (r *jobRun) openDestination(ctx context.Context, firstNode bool, outer launch.Outer) (*destination, error) {
	d := &destination{app: r.app, processes: map[record.ProcessID]bool{}}
	switch {
	case r.server != "":
		server, err := forward.NewServer(r.server, sendingToken())
		if err != nil {
			return nil, misusef("--server: %w", err)
		}
		d.remote = d.deliverTo(server)
		d.whereKept = fmt.Sprintf("This is what this node saw. The whole run is at %s.", server)
		d.openCopy(ctx)
	case r.spool != "":
		d.openSpool(ctx, r.spool, firstNode)
	default:
		err := d.openStore(ctx, r.data)
		if errors.As(err, new(misuse)) {
			return nil, err
		}
		if err != nil {
			d.warn(fmt.Errorf("its telemetry will not be kept: %w", err))
			d.whereKept = "This run was not kept. To keep the next, give --data a folder that can be written."
			d.openCopy(ctx)
		}
	}
	if server, err := forward.NewServer(outer.Endpoint, outer.Key); err == nil {
		d.outer = d.deliverTo(server)
	}
	return d, nil
}

func (d *destination) warn(err error) { d.app.notef("steplens: warning: the job goes on, but %v", err) }

func (d *destination) deliverTo(to remote) *delivery {
	return &delivery{forward.NewQueue(to, d.warn), to}
}

func (d *destination) openStore(ctx context.Context, data *dataFlags) error {
	writer, err := d.app.openWriter(ctx, data, store.Options{Lean: true})
	if err != nil {
		return err
	}
	// A folder opens on a full disk too, so that runs can be removed.
	if folder, ok := writer.(*local.Store); ok {
		if err := folder.CheckWritable(); err != nil {
			return errors.Join(err, closeWriter(writer))
		}
	}
	d.store, d.writer = d.app.opened, writer
	d.whereKept = fmt.Sprintf("The run is kept in %s, for 'steplens report'.", d.store)
	return nil
}

func (d *destination) openSpool(ctx context.Context, dir string, firstNode bool) {
	spool := forward.NewSpool(dir)
	d.remote = d.deliverTo(spool)
	d.whereKept = fmt.Sprintf("Once every node has finished, 'steplens report %s' covers them all.", dir)
	err := spool.CheckWritable()
	if err != nil {
		d.warn(fmt.Errorf("its telemetry is kept only if --spool becomes writable: %w", err))
	}
	d.firstNodeReports = !firstNode
	if firstNode {
		d.openCopy(ctx)
	}
	if d.writer != nil && err == nil {
		d.follower = tracefile.NewFollower([]string{dir}, ingest.FromFiles(d.writer), tracefile.Options{})
	}
}

func (d *destination) openCopy(ctx context.Context) {
	scratch, err := launch.NewScratch()
	if err == nil {
		d.scratch = scratch
		d.store = local.At(scratch.Path)
		d.writer, err = d.store.OpenWriter(ctx, store.Options{Scratch: true, Lean: true})
	}
	if err != nil {
		d.warn(fmt.Errorf("no report will be printed: %w", err))
	}
}

// Append implements ingest.Store.
func (d *destination) Append(ctx context.Context, blocks []*record.Block, durable bool) (err error) {
	for _, target := range []*delivery{d.remote, d.outer} {
		if target != nil {
			_ = target.Append(ctx, blocks, durable) // A queue takes everything.
		}
	}
	if d.writer != nil && d.follower == nil {
		err = d.writer.Append(ctx, blocks, durable)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, b := range blocks {
		d.processes[b.Process] = true
		if b.Signal != record.Metrics {
			d.gotSpansOrLogs.Store(true)
		}
	}
	d.failure = err
	if d.remote != nil {
		return nil // A full disk under the copy must not make the job send it all again.
	}
	return err
}

// received returns the processes that have sent records, and the error of the latest write to the store.
func (d *destination) received() (map[record.ProcessID]bool, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return maps.Clone(d.processes), d.failure
}

// save returns once what has been taken is safe. A write to the store is safe already.
func (d *destination) save(ctx context.Context) error {
	if d.remote == nil {
		return nil
	}
	return d.remote.Flush(ctx)
}

func (d *destination) snapshot(ctx context.Context) (store.Snapshot, error) {
	if d.follower != nil {
		if _, err := d.follower.Poll(ctx); err != nil {
			return nil, err
		}
		if err := d.writer.Sync(ctx); err != nil {
			return nil, err
		}
	}
	return d.store.Snapshot(ctx)
}

// finish delivers what still waits, and warns of what was not kept.
func (d *destination) finish(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lastSendTimeout)
	defer cancel()
	var closing sync.WaitGroup
	defer closing.Wait()
	closing.Go(func() { d.outer.close(ctx) })
	const notKept = "Some or all of this run was not kept."
	if lost := d.remote.close(ctx); lost > 0 {
		d.app.notef("steplens: warning: %s of telemetry could not be delivered, and is lost", words.Bytes(int64(lost)))
		d.whereKept = notKept
	}
	switch _, failure := d.received(); {
	case failure == nil:
	case d.scratch != nil:
		d.app.notef("steplens: warning: the report lacks what its temporary copy could not take: %v", failure)
	default:
		d.app.notef("steplens: warning: some of the job's telemetry is lost: %v", failure)
		d.whereKept = notKept
	}
}

// close delivers what it can until ctx ends. The delivery may be nil.
func (d *delivery) close(ctx context.Context) (lostBytes int) {
	if d == nil {
		return 0
	}
	lostBytes = d.Close(ctx)
	// A remote that lost something may be stuck in a write.
	if lostBytes == 0 {
		d.to.Close()
	}
	return lostBytes
}

func (d *destination) close() error {
	defer d.scratch.Remove()
	if d.writer == nil {
		return nil
	}
	return closeWriter(d.writer)
}
