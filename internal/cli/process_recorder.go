package cli

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/receive/ingest"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
)

// processRecorder passes records on to a store, and keeps a list of the processes that they came from.
type processRecorder struct {
	ingest.Store
	mu        sync.Mutex
	processes map[record.ProcessID]*record.Process
}

func newProcessRecorder(store ingest.Store) *processRecorder {
	return &processRecorder{Store: store, processes: map[record.ProcessID]*record.Process{}}
}

func (s *processRecorder) Append(ctx context.Context, blocks []*record.Block, durable bool) error {
	s.mu.Lock()
	for _, b := range blocks {
		if s.processes[b.Process] == nil {
			s.processes[b.Process] = &record.Process{ID: b.Process, Resource: slices.Clone(b.Resource)}
		}
		s.processes[b.Process].Activity[b.Signal].Add(b.Activity())
	}
	s.mu.Unlock()
	return s.Store.Append(ctx, blocks, durable)
}

func (s *processRecorder) ids() map[record.ProcessID]bool {
	ids := map[record.ProcessID]bool{}
	for id := range s.processes {
		ids[id] = true
	}
	return ids
}

// oneRun returns one of the processes, if all are of one run.
func (s *processRecorder) oneRun(ctx context.Context, d *dialect.Dialect) (record.ProcessID, bool) {
	listed := &listedProcesses{}
	for _, id := range slices.Sorted(maps.Keys(s.processes)) {
		listed.list = append(listed.list, s.processes[id])
	}
	groups, err := runs.Groups(ctx, listed, d)
	if err != nil || len(groups) != 1 {
		return 0, false
	}
	return groups[0].Processes[0].ID, true
}

// listedProcesses is a source that has processes, and none of their records.
type listedProcesses struct {
	record.Memory
	list []*record.Process
}

func (l *listedProcesses) Processes() []*record.Process { return l.list }
