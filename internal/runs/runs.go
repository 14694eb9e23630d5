// Package runs groups processes into runs. Nothing of this is stored: which
// run a process is in can change as more arrives, and with the dialect.
package runs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/support/unknown"
)

// unnamedService is what OpenTelemetry calls a service that gave no name.
const unnamedService = "unknown_service"

// servicePrefix sets the run of a service apart from one that was given the same id.
const servicePrefix = "service:"

// ErrNotFound means that no run has the id that was asked for.
var ErrNotFound = errors.New("no stored run is named")

// All returns every run of the source, in the order in which they were last active.
func All(ctx context.Context, source record.Source, d *dialect.Dialect) ([]*Run, error) {
	return collect(ctx, source, d, func(*Run) bool { return true })
}

// Of returns the runs that have any of the processes, in the same order.
func Of(ctx context.Context, source record.Source, d *dialect.Dialect, processes map[record.ProcessID]bool) ([]*Run, error) {
	hasOne := func(run *Run) bool {
		return slices.ContainsFunc(run.Processes, func(p *Process) bool { return processes[p.ID] })
	}
	found, err := collect(ctx, source, d, hasOne)
	return slices.DeleteFunc(found, func(run *Run) bool { return !hasOne(run) }), err
}

// Groups returns the processes that share an id, or else a service. It is quicker than All, since it
// neither joins services that call each other nor splits an id into its jobs.
func Groups(ctx context.Context, source record.Source, d *dialect.Dialect) ([]*Run, error) {
	named, byService, err := group(ctx, source, d, time.Now())
	return append(named, byService...), err
}

// Find returns the run with that id or alias.
func Find(ctx context.Context, source record.Source, d *dialect.Dialect, id string) (*Run, error) {
	// A run that has an id is found without reading the others. A later job's name begins with the id that it was given.
	found, err := collect(ctx, source, d, func(run *Run) bool {
		hasID := func(p *Process) bool {
			_, given := Describe(p.Process, d)
			return given != ""
		}
		return (strings.HasPrefix(id, run.ID) || slices.Contains(run.Aliases, id)) && slices.ContainsFunc(run.Processes, hasID)
	})
	if err == nil && WithID(found, id) == nil {
		found, err = All(ctx, source, d)
	}
	if err != nil {
		return nil, err
	}
	if run := WithID(found, id); run != nil {
		return run, nil
	}
	return nil, fmt.Errorf("%w %q", ErrNotFound, id)
}

// collect makes runs of the groups of processes that are wanted. The spans of the other groups are not read.
func collect(ctx context.Context, source record.Source, d *dialect.Dialect, wanted func(*Run) bool) ([]*Run, error) {
	now := time.Now()
	named, byService, err := group(ctx, source, d, now)
	if err != nil {
		return nil, err
	}
	var all []*Run
	jobs := &splitter{ctx: ctx, source: source, names: &d.Training}
	for _, run := range named {
		if wanted(run) {
			all = append(all, jobs.split(run, sourceOfID(run))...)
		}
	}
	byService, err = joinLinked(ctx, source, slices.DeleteFunc(byService, func(run *Run) bool { return !wanted(run) }))
	if err != nil {
		return nil, err
	}
	distinguish(named, byService)
	for _, run := range byService {
		all = append(all, jobs.split(run, fromService)...)
	}
	if jobs.err != nil {
		return nil, jobs.err
	}

	// LastActive is now for every run whose clock is ahead, so their own times break that tie.
	order := make(map[*Run][]int64, len(all))
	for _, run := range all {
		order[run] = []int64{LastActive(run, now), run.Activity(record.Signals[:]...).Last}
	}
	slices.SortFunc(all, func(a, b *Run) int { return cmp.Or(slices.Compare(order[a], order[b]), cmp.Compare(a.ID, b.ID)) })
	return all, nil
}

// WithID returns the one of the runs that has that id or alias, or nil.
func WithID(runs []*Run, id string) *Run {
	for _, run := range runs {
		if run.ID == id || slices.Contains(run.Aliases, id) || id != "" && run.DatedID == id {
			return run
		}
	}
	return nil
}

// group returns the runs that have an id, and those named only by their service.
func group(ctx context.Context, source record.Source, d *dialect.Dialect, now time.Time) (named, byService []*Run, err error) {
	type key struct {
		id        string
		byService bool
	}
	known := map[key]*Run{}
	for _, stored := range source.Processes() {
		p, id := Describe(stored, d)
		if err := setMisdatedAside(ctx, source, p, now); err != nil {
			return nil, nil, err
		}
		k := key{id: id}
		if id == "" {
			k = key{cmp.Or(p.Service, unnamedService), true}
		}
		run := known[k]
		if run == nil {
			run = &Run{ID: k.id}
			known[k] = run
			if k.byService {
				byService = append(byService, run)
			} else {
				named = append(named, run)
			}
		}
		run.Processes = append(run.Processes, p)
	}
	for _, run := range known {
		setMisdatedProcessesAside(run, now)
	}
	named = placeDumps(joinRanks(named), byService)
	byService, err = placeMetered(ctx, source, d, named, byService)
	return named, byService, err
}

// Describe reads a process's resource. The id of its run is empty if it gave none.
func Describe(stored *record.Process, d *dialect.Dialect) (p *Process, runID string) {
	// This runs for every stored process, and a map would take most of its time.
	type attribute struct {
		key   string
		value record.Value
	}
	attributes := make([]attribute, 0, 32)
	for key, value := range stored.Attributes() {
		attributes = append(attributes, attribute{key, value})
	}
	valueOf := func(key string) record.Value {
		for i := len(attributes) - 1; i >= 0; i-- {
			if attributes[i].key == key {
				return attributes[i].value
			}
		}
		return record.Value{}
	}
	text := func(keys dialect.Keys) string {
		for _, key := range keys {
			if value := valueOf(key).Text(); value != "" {
				return value
			}
		}
		return ""
	}
	number := func(keys dialect.Keys) int {
		for _, key := range keys {
			if n, ok := wholeNumber(valueOf(key)); ok {
				return n
			}
		}
		return unknown.Int
	}
	names := &d.Process
	return &Process{
		Process: stored,
		Service: text(names.Service), Instance: text(names.Instance), Host: text(names.Host),
		Rank: number(names.Rank), LocalRank: number(names.LocalRank), WorldSize: number(names.WorldSize), PID: number(names.PID),
	}, text(names.Run)
}

// distinguish renames each service whose name is also a run's id, since the two must not merge.
func distinguish(named, byService []*Run) {
	taken := map[string]bool{}
	for _, run := range named {
		taken[run.ID] = true
	}
	for _, run := range byService {
		for taken[run.ID] {
			run.ID = servicePrefix + run.ID
		}
	}
}

// merge joins runs. The earliest gives the name, and the others remain aliases.
func merge(members []*Run) *Run {
	start := make(map[*Run]int64, len(members))
	for _, run := range members {
		start[run] = cmp.Or(run.Activity(record.Signals[:]...).First, math.MaxInt64)
	}
	slices.SortFunc(members, func(a, b *Run) int {
		return cmp.Or(cmp.Compare(start[a], start[b]), cmp.Compare(a.ID, b.ID))
	})
	merged := &Run{ID: members[0].ID}
	for i, run := range members {
		if i > 0 {
			merged.Aliases = append(merged.Aliases, run.ID)
		}
		merged.Aliases = append(merged.Aliases, run.Aliases...)
		merged.Processes = append(merged.Processes, run.Processes...)
	}
	sortByID(merged.Processes)
	return merged
}
