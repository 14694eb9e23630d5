// Package live is what a server's readers share: the current view of the
// store, and the reports made from it. However many ask, the store is read
// once for each change, and a run is analysed once.
package live

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steplens/steplens/internal/analysis/serving"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/store"
)

const (
	// maxViewAge is how long a view is kept for reuse.
	maxViewAge = time.Minute
	// checkPeriod is how soon an outdated view is dropped, since it keeps removed files on disk.
	checkPeriod = time.Second
	// The result of work that took over maxCheapWork is reused for reuseFactor times as long
	// as it took, even if more has arrived, so that readers cannot starve ingest.
	maxCheapWork = 100 * time.Millisecond
	reuseFactor  = 4
)

// reuseUntil returns how long to reuse the result of work that began at start and has just ended. It is zero for cheap work.
func reuseUntil(start time.Time) time.Time {
	if took := time.Since(start); took > maxCheapWork {
		return time.Now().Add(reuseFactor * took)
	}
	return time.Time{}
}

// Data is a store as a server's readers see it. It is safe for concurrent use.
type Data struct {
	// Dialect is the one that runs and reports are made with.
	Dialect *dialect.Dialect
	// Objectives may be set before the first report.
	Objectives serving.Objectives
	store      store.Store

	mu      sync.Mutex
	current *View

	reports reports
}

// Open returns the Data of a store. It must be closed.
func Open(s store.Store, d *dialect.Dialect) *Data {
	return &Data{Dialect: d, store: s, reports: reports{building: make(chan struct{}, 1), byRun: map[string]*cachedReport{}}}
}

// View is the store at one moment. Nothing in it may be changed.
type View struct {
	Source record.Source
	// Runs are in the order in which they were last active.
	Runs []*runs.Run
	// Warnings name the files whose records are left out.
	Warnings []error
	// Stamp is the store's stamp from before the view was read.
	Stamp string

	expiry *time.Timer
	users  atomic.Int32
	close  func()
	// reuseUnixNano is when the view may first be replaced.
	reuseUnixNano atomic.Int64

	grouping sync.Mutex
	grouped  bool
}

// View returns the current view, which the caller must release.
func (d *Data) View(ctx context.Context) (*View, error) {
	v, err := d.acquire(ctx)
	if err != nil {
		return nil, err
	}
	v.grouping.Lock()
	defer v.grouping.Unlock()
	if !v.grouped {
		start := time.Now()
		v.Runs, err = runs.All(ctx, v.Source, d.Dialect)
		if err != nil {
			v.Release()
			return nil, err
		}
		v.grouped = true
		v.extendReuse(start)
	}
	return v, nil
}

// Records returns the current view's source, which is valid until release is called.
// It spares grouping the processes into runs, which can cost more than a query.
func (d *Data) Records(ctx context.Context) (source record.Source, release func(), err error) {
	v, err := d.acquire(ctx)
	if err != nil {
		return nil, nil, err
	}
	return v.Source, v.Release, nil
}

// Borrow returns a view for background work, without its Runs. The caller must release it. If readers are using a view,
// it is that one, however outdated, since a second view of a large store would double the memory that it takes.
func (d *Data) Borrow(ctx context.Context) (*View, error) {
	stamp, err := d.store.Stamp(ctx)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.current == nil || !d.current.inUse() && d.current.outdated(stamp) {
		if err := d.replace(ctx, stamp); err != nil {
			return nil, err
		}
	}
	d.current.users.Add(1)
	return d.current, nil
}

func (d *Data) acquire(ctx context.Context) (*View, error) {
	start := time.Now()
	stamp, err := d.store.Stamp(ctx)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.current == nil || d.current.outdated(stamp) {
		if err := d.replace(ctx, stamp); err != nil {
			return nil, err
		}
		d.current.extendReuse(start)
	}
	d.current.users.Add(1)
	return d.current, nil
}

// replace reads a new current view. The caller holds the lock.
func (d *Data) replace(ctx context.Context, stamp string) error {
	d.drop()
	made := time.Now()
	v, err := d.read(ctx)
	if err != nil {
		return err
	}
	v.Stamp = stamp
	v.users.Add(1)
	v.expiry = time.AfterFunc(checkPeriod, func() { d.check(v, made) })
	d.current = v
	return nil
}

// check drops a view that is old, or outdated and idle, and otherwise schedules the next check.
func (d *Data) check(v *View, made time.Time) {
	ctx, cancel := context.WithTimeout(context.Background(), checkPeriod)
	defer cancel()
	stamp, err := d.store.Stamp(ctx)
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.current != v:
	case err == nil && v.outdated(stamp) && !v.inUse() || time.Since(made) > maxViewAge:
		d.drop()
	default:
		v.expiry.Reset(checkPeriod)
	}
}

// extendReuse notes that work on the view has taken since start.
func (v *View) extendReuse(start time.Time) {
	if until := reuseUntil(start); !until.IsZero() {
		v.reuseUnixNano.Store(max(until.UnixNano(), v.reuseUnixNano.Load()))
	}
}

// inUse reports whether the current view has a user other than its Data.
func (v *View) inUse() bool { return v.users.Load() > 1 }

func (v *View) outdated(stamp string) bool {
	return v.Stamp != stamp && time.Now().UnixNano() > v.reuseUnixNano.Load()
}

func (d *Data) read(ctx context.Context) (*View, error) {
	snapshot, err := d.store.Snapshot(ctx)
	if errors.Is(err, store.ErrNoData) {
		return &View{Source: &record.Memory{}, close: func() {}}, nil
	}
	if err != nil {
		return nil, err
	}
	return &View{Source: snapshot, Warnings: snapshot.Warnings(), close: snapshot.Close}, nil
}

func (d *Data) drop() {
	if d.current != nil {
		d.current.expiry.Stop()
		d.current.Release()
		d.current = nil
	}
}

// Close lets go of the current view.
func (d *Data) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.drop()
}

// Release ends the caller's use of the view.
func (v *View) Release() {
	if v.users.Add(-1) == 0 {
		v.close()
	}
}

// Run returns the run with that id or alias, or nil.
func (v *View) Run(id string) *runs.Run { return runs.WithID(v.Runs, id) }
