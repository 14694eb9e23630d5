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

// lastSendTime is how long a finished job's allocation is held for a server or a disk that does not answer.
const lastSendTime = 5 * time.Second

// keeper takes a launched job's telemetry to where it is kept, and has a store to report from:
//
//	--data    the store itself, as also with --store; or a temporary copy, if the store cannot be written
//	--server  a temporary copy of what this node sent
//	--spool   a temporary copy of the whole spool, on the first node only: each node would read every other's
//
// No failure of a store or a disk keeps the job from running.
type keeper struct {
	app *app
	// whereKept is the line under the report.
	whereKept string

	// store and writer are nil if there is nothing to report from.
	store  store.Store
	writer store.Writer
	// scratch holds the store, if that is a temporary copy.
	scratch *private.Scratch
	// follower, unless nil, fills the copy from the spool.
	follower *tracefile.Follower
	// remote is the server or the spool, and outer a launcher that this one runs under. Either may be nil.
	remote, outer *delivery

	heardSpansOrLogs atomic.Bool

	mu sync.Mutex
	// processes are those of the job that have sent anything.
	processes map[record.ProcessID]bool
	// failure is why the store refused the latest write, if it did.
	failure error
}

// delivery is a queue with its destination.
type delivery struct {
	*forward.Queue
	destination io.Closer
}

// openKeeper fails only if the command line is wrong.
func (r *jobRun) openKeeper(ctx context.Context, firstNode bool, outer launch.Outer) (*keeper, error) {
	k := &keeper{app: r.app, processes: map[record.ProcessID]bool{}}
	switch {
	case r.server != "":
		server, err := forward.NewServer(r.server, sendingToken())
		if err != nil {
			return nil, misusef("--server: %w", err)
		}
		k.remote, k.whereKept = k.deliverTo(server), fmt.Sprintf("This is what this node saw. The whole run is at %s.", server)
		k.openCopy(ctx)
	case r.spool != "":
		k.openSpool(ctx, r.spool, firstNode)
	default:
		err := k.openStore(ctx, r.data)
		if errors.As(err, new(misuse)) {
			return nil, err
		}
		if err != nil {
			k.warn(fmt.Errorf("its telemetry will not be kept: %w", err))
			k.whereKept = "This run was not kept. To keep the next, give --data a folder that can be written."
			k.openCopy(ctx)
		}
	}
	if server, err := forward.NewServer(outer.Endpoint, outer.Key); err == nil {
		k.outer = k.deliverTo(server)
	}
	return k, nil
}

func (k *keeper) warn(err error) { k.app.notef("steplens: warning: the job goes on, but %v", err) }

func (k *keeper) deliverTo(destination interface {
	forward.Destination
	io.Closer
}) *delivery {
	return &delivery{forward.NewQueue(destination, k.warn), destination}
}

func (k *keeper) openStore(ctx context.Context, data *dataFlags) error {
	writer, err := k.app.openWriter(ctx, data, store.Options{Lean: true})
	if err != nil {
		return err
	}
	// A folder opens on a full disk too, so that runs can be removed.
	if folder, ok := writer.(*local.Store); ok {
		if err := folder.CheckWritable(); err != nil {
			return errors.Join(err, closeWriter(writer))
		}
	}
	k.store, k.writer = k.app.opened, writer
	k.whereKept = fmt.Sprintf("The run is kept in %s, for 'steplens report'.", k.store)
	return nil
}

func (k *keeper) openSpool(ctx context.Context, dir string, firstNode bool) {
	spool := forward.NewSpool(dir)
	k.remote, k.whereKept = k.deliverTo(spool), fmt.Sprintf("Once every node has finished, 'steplens report %s' covers them all.", dir)
	err := spool.CheckWritable()
	if err != nil {
		k.warn(fmt.Errorf("its telemetry is kept only if --spool becomes writable: %w", err))
	}
	if firstNode {
		k.openCopy(ctx)
	}
	if k.writer != nil && err == nil {
		k.follower = tracefile.NewFollower([]string{dir}, ingest.FromFiles(k.writer), tracefile.Options{})
	}
}

func (k *keeper) openCopy(ctx context.Context) {
	scratch, err := launch.NewScratch()
	if err == nil {
		k.scratch, k.store = scratch, local.At(scratch.Path)
		k.writer, err = k.store.OpenWriter(ctx, store.Options{Scratch: true, Lean: true})
	}
	if err != nil {
		k.warn(fmt.Errorf("no report will be printed: %w", err))
	}
}

// Append implements ingest.Store.
func (k *keeper) Append(ctx context.Context, blocks []*record.Block, durable bool) (err error) {
	for _, d := range []*delivery{k.remote, k.outer} {
		if d != nil {
			_ = d.Append(ctx, blocks, durable) // A queue takes everything.
		}
	}
	if k.writer != nil && k.follower == nil {
		err = k.writer.Append(ctx, blocks, durable)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, b := range blocks {
		k.processes[b.Process] = true
		if b.Signal != record.Metrics {
			k.heardSpansOrLogs.Store(true)
		}
	}
	k.failure = err
	if k.remote != nil {
		return nil // A full disk under the copy must not make the job send it all again.
	}
	return err
}

// heard returns the job's processes, and why the latest of their records are not in the store, if they are not.
func (k *keeper) heard() (map[record.ProcessID]bool, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return maps.Clone(k.processes), k.failure
}

// save returns once what has been taken is safe. In the store it is so already.
func (k *keeper) save(ctx context.Context) error {
	if k.remote == nil {
		return nil
	}
	return k.remote.Flush(ctx)
}

func (k *keeper) snapshot(ctx context.Context) (store.Snapshot, error) {
	if k.follower != nil {
		if _, err := k.follower.Poll(ctx); err != nil {
			return nil, err
		}
		if err := k.writer.Sync(ctx); err != nil {
			return nil, err
		}
	}
	return k.store.Snapshot(ctx)
}

// finish delivers what still waits, and tells of what was not kept.
func (k *keeper) finish(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lastSendTime)
	defer cancel()
	var closing sync.WaitGroup
	defer closing.Wait()
	closing.Go(func() { k.outer.close(ctx) })
	const notKept = "Some or all of this run was not kept."
	if lost := k.remote.close(ctx); lost > 0 {
		k.app.notef("steplens: warning: %s of telemetry could not be delivered, and is lost", words.Bytes(int64(lost)))
		k.whereKept = notKept
	}
	switch _, failure := k.heard(); {
	case failure == nil:
	case k.scratch != nil:
		k.app.notef("steplens: warning: the report lacks what its temporary copy could not take: %v", failure)
	default:
		k.app.notef("steplens: warning: some of the job's telemetry is lost: %v", failure)
		k.whereKept = notKept
	}
}

// close does nothing for nil.
func (d *delivery) close(ctx context.Context) (lostBytes int) {
	if d == nil {
		return 0
	}
	// A destination that lost something may be stuck in a write.
	if lostBytes = d.Close(ctx); lostBytes == 0 {
		d.destination.Close()
	}
	return lostBytes
}

func (k *keeper) close() error {
	defer k.scratch.Remove()
	if k.writer == nil {
		return nil
	}
	return closeWriter(k.writer)
}
