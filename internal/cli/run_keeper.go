package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/steplens/steplens/internal/forward"
	"github.com/steplens/steplens/internal/ingest"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/local"
	"github.com/steplens/steplens/internal/tracefile"
	"github.com/steplens/steplens/internal/words"
)

// lastSendTime is how long a finished job's allocation is held for a server or a disk that does not answer.
const lastSendTime = 5 * time.Second

// keeper takes a launched job's telemetry to where it is kept, and has a store to report from:
//
//	--data    the store itself, as also with --store
//	--server  a scratch copy of what this node sent
//	--spool   a scratch copy of the whole spool, on the first node only: each node would read every other's
type keeper struct {
	app *app
	// whereKept is the line under the report.
	whereKept string
	lost      bool

	store  store.Store
	writer store.Writer
	// scratch is the store's folder, if it is to be thrown away.
	scratch string
	// direct is the store's sink, unless the follower fills it.
	direct   record.Sink
	follower *tracefile.Follower

	queue       *forward.Queue
	destination io.Closer
}

func (r *jobRun) openKeeper(ctx context.Context, firstNode bool) (_ *keeper, err error) {
	k := &keeper{app: r.app}
	var destination interface {
		forward.Destination
		io.Closer
	}
	switch {
	case r.server != "":
		server, err := forward.NewServer(r.server, sendingToken())
		if err != nil {
			return nil, misusef("--server: %w", err)
		}
		destination, k.whereKept = server, fmt.Sprintf("This is what this node saw. The whole run is at %s.", server)
	case r.spool != "":
		if destination, err = forward.NewSpool(r.spool); err != nil {
			return nil, fmt.Errorf("%w; give --spool a folder that can be written", err)
		}
		k.whereKept = fmt.Sprintf("Once every node has finished, 'steplens report %s' covers them all.", r.spool)
	default:
		if k.writer, err = r.openWriter(ctx, r.data, store.Options{}); err != nil {
			return nil, err
		}
		k.store = r.opened
		k.direct, k.whereKept = ingest.FromNetwork(k.writer), fmt.Sprintf("The run is kept in %s, for 'steplens report'.", k.store)
		return k, nil
	}

	if r.server != "" || firstNode {
		if err := k.openScratch(ctx); err != nil {
			return nil, errors.Join(err, destination.Close())
		}
		if k.direct = ingest.FromFiles(k.writer); r.spool != "" {
			k.direct, k.follower = nil, tracefile.NewFollower([]string{r.spool}, k.direct, tracefile.Options{})
		}
	}
	k.destination = destination
	k.queue = forward.NewQueue(destination, func(err error) { r.notef("steplens: warning: the job goes on, but %v", err) })
	return k, nil
}

func (k *keeper) openScratch(ctx context.Context) (err error) {
	if k.scratch, err = os.MkdirTemp("", "steplens-"); err != nil {
		return fmt.Errorf("%w; set TMPDIR to a folder with room", err)
	}
	k.store = local.At(k.scratch)
	if k.writer, err = k.store.OpenWriter(ctx, store.Options{Scratch: true}); err != nil {
		os.RemoveAll(k.scratch)
	}
	return err
}

// Ingest implements record.Sink.
func (k *keeper) Ingest(ctx context.Context, request record.Request) (record.Outcome, error) {
	if k.queue == nil {
		return k.direct.Ingest(ctx, request)
	}
	outcome, err := k.queue.Ingest(ctx, request)
	if err == nil && k.direct != nil {
		_, _ = k.direct.Ingest(ctx, request) // A full scratch disk must not keep anything from the server.
	}
	return outcome, err
}

// save returns once what has been taken is safe. In the store it is so already.
func (k *keeper) save(ctx context.Context) error {
	if k.queue == nil {
		return nil
	}
	return k.queue.Flush(ctx)
}

// snapshot returns nil if there is nothing to report from.
func (k *keeper) snapshot(ctx context.Context) (store.Snapshot, error) {
	if k.writer == nil {
		return nil, nil
	}
	if k.follower != nil {
		if _, err := k.follower.Poll(ctx); err != nil {
			return nil, err
		}
	}
	if err := k.writer.Sync(ctx); err != nil {
		return nil, err
	}
	snapshot, err := k.store.Snapshot(ctx)
	if errors.Is(err, store.ErrNoData) {
		return nil, nil
	}
	return snapshot, err
}

func (k *keeper) finishSending(ctx context.Context) {
	if k.queue == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, lastSendTime)
	defer cancel()
	if lost := k.queue.Close(ctx); lost > 0 {
		k.app.notef("steplens: warning: %s of telemetry could not be delivered, and is lost", words.Bytes(int64(lost)))
		k.whereKept, k.lost = "Some or all of this run was not kept.", true
		return
	}
	k.destination.Close()
}

func (k *keeper) close() error {
	if k.scratch != "" {
		defer os.RemoveAll(k.scratch)
	}
	if k.writer == nil {
		return nil
	}
	return closeWriter(k.writer)
}
