package record

import (
	"cmp"
	"context"
	"maps"
	"slices"
)

// Memory is a Source that holds its blocks in memory. The zero value is empty.
// Adding must not overlap any other use.
type Memory struct {
	processes map[ProcessID]*memoryProcess
}

type memoryProcess struct {
	Process
	blocks [len(Signals)][]*Block
}

// Add keeps a block, which the caller must not change afterwards.
func (m *Memory) Add(b *Block) {
	p := m.processes[b.Process]
	if p == nil {
		if m.processes == nil {
			m.processes = map[ProcessID]*memoryProcess{}
		}
		p = &memoryProcess{Process: Process{ID: b.Process, Resource: b.Resource}}
		m.processes[b.Process] = p
	}
	p.Activity[b.Signal].Add(b.Activity())
	p.blocks[b.Signal] = append(p.blocks[b.Signal], b)
}

// Blocks returns one process's blocks, in the order added.
func (m *Memory) Blocks(signal Signal, id ProcessID) []*Block {
	if p := m.processes[id]; p != nil {
		return p.blocks[signal]
	}
	return nil
}

// Processes implements Source.
func (m *Memory) Processes() []*Process {
	list := make([]*Process, 0, len(m.processes))
	for p := range maps.Values(m.processes) {
		list = append(list, &p.Process)
	}
	slices.SortFunc(list, func(a, b *Process) int { return cmp.Compare(a.ID, b.ID) })
	return list
}

// Scan implements Source.
func (m *Memory) Scan(ctx context.Context, query Query, visit func(*Block) error) error {
	for _, id := range query.SortedProcesses() {
		if err := ctx.Err(); err != nil {
			return err
		}
		for i, b := range m.Blocks(query.Signal, id) {
			if query.Takes(uint64(id) + uint64(i)) {
				if err := visit(b); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// Mentions implements Source.
func (m *Memory) Mentions(_ context.Context, processes []ProcessID, name, key func(string) bool) (bool, error) {
	for _, id := range processes {
		for _, b := range m.Blocks(Traces, id) {
			if Mentions(b.Name.Dict, b.Keys.Dict, name, key) {
				return true, nil
			}
		}
	}
	return false, nil
}
