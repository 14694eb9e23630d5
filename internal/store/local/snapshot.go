package local

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"reflect"
	"slices"
	"sync"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store/local/part"
	"github.com/steplens/steplens/internal/support/parallel"
)

// Snapshot is a folder's records at one moment, all that was acknowledged
// included. It needs no writer, and no right to write. It implements store.Snapshot.
type Snapshot struct {
	folder    folder
	warnings  []error
	parts     []*part.Part
	recent    record.Memory // what is still in the logs
	processes []*record.Process
	// lastRemoval is the folder's removal mark from before the snapshot was made; see summaries_remove.go.
	lastRemoval string
	// withSummaries caches measureSummaries.
	withSummaries func() float64
}

// snapshotTries is generous: a try is lost only if a part is published within it.
const snapshotTries = 50

// OpenSnapshot reads the folder. The parts that it sees are not deleted until it is closed.
func OpenSnapshot(dir string) (*Snapshot, error) {
	f := folder(dir)
	lastRemoval := f.lastRemoval()
	pending, pendingErr := f.readPending()
	for range snapshotTries {
		m, err := f.readManifest()
		if err = cmp.Or(err, pendingErr); err != nil {
			return nil, err
		}
		s := &Snapshot{folder: f, lastRemoval: lastRemoval}
		s.withSummaries = sync.OnceValue(s.measureSummaries)
		parts, logs, err := s.openFiles(m)
		// If the manifest still stands, the writer has removed none of its files yet.
		again, againErr := f.readManifest()
		settled := againErr != nil || reflect.DeepEqual(m, again)
		if err = cmp.Or(againErr, err); settled && err == nil {
			s.readParts(m, parts)
			err = cmp.Or(s.readLogs(logs), s.listProcesses(), s.applyPending(pending))
		} else {
			closeAll(parts)
		}
		closeAll(logs)
		if settled && err == nil {
			return s, nil
		}
		s.Close()
		if settled {
			return nil, err
		}
	}
	return nil, fmt.Errorf("%s changes faster than it can be read; try again", dir)
}

func closeAll(files []*os.File) {
	for _, file := range files {
		if file != nil {
			file.Close()
		}
	}
}

// openFiles opens a manifest's parts, with nil for those that are missing, and its logs.
func (s *Snapshot) openFiles(m manifest) (parts, logs []*os.File, err error) {
	f := s.folder
	s.warnings = f.losses(m)
	for _, entry := range m.Parts {
		file, err := f.openPartFile(entry)
		if errors.Is(err, fs.ErrNotExist) {
			s.warnings = append(s.warnings, err)
		} else if err != nil {
			return parts, nil, err
		}
		parts = append(parts, file)
	}
	names, err := f.list(logsName, logNamePattern)
	for i := 0; err == nil && i < len(names); i++ {
		if names[i].number >= m.FirstLog {
			var file *os.File
			file, err = os.Open(f.logPath(names[i].number))
			logs = append(logs, file)
		}
	}
	return parts, logs, err
}

func (f folder) openPartFile(entry partEntry) (*os.File, error) {
	path := f.path(partsName, entry.File)
	file, err := openShared(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w, so its %d records are left out; restore it from a backup", path, fs.ErrNotExist, entry.Records)
	}
	return file, err
}

func (f folder) openPart(entry partEntry) (*part.Part, error) {
	file, err := f.openPartFile(entry)
	if err != nil {
		return nil, err
	}
	return readPart(file, entry)
}

func readPart(file *os.File, entry partEntry) (*part.Part, error) {
	p, err := part.Open(file, entry.signal(), entry.Checksums)
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("%d records are left out: %w", entry.Records, err)
	}
	return p, nil
}

func (s *Snapshot) readParts(m manifest, files []*os.File) {
	parts, failures := make([]*part.Part, len(files)), make([]error, len(files))
	parallel.Each(len(files), func() func(int) {
		return func(i int) {
			if files[i] != nil {
				parts[i], failures[i] = readPart(files[i], m.Parts[i])
			}
		}
	})
	for i, p := range parts {
		if failures[i] != nil {
			s.warnings = append(s.warnings, failures[i])
		} else if p != nil {
			s.parts = append(s.parts, p)
		}
	}
}

func (s *Snapshot) readLogs(files []*os.File) error {
	for _, file := range files {
		entries, damagedBytes, err := readLog(file)
		if err != nil {
			return err
		}
		if damagedBytes > 0 {
			s.warnings = append(s.warnings, fmt.Errorf("%d bytes of %s are damaged, so their records are left out", damagedBytes, file.Name()))
		}
		blocks, failures := make([]*record.Block, len(entries)), make([]error, len(entries))
		parallel.Each(len(entries), func() func(int) {
			return func(i int) { blocks[i], failures[i] = entries[i].Block() }
		})
		if err := cmp.Or(failures...); err != nil {
			return fmt.Errorf("%s: %w", file.Name(), err)
		}
		for _, b := range blocks {
			s.recent.Add(b)
		}
	}
	return nil
}

func (s *Snapshot) listProcesses() error {
	byID := map[record.ProcessID]*record.Process{}
	for _, p := range s.parts {
		var resources [][]byte
		for i := range p.Extents {
			extent := &p.Extents[i]
			process := byID[extent.Process]
			if process == nil {
				if resources == nil {
					var err error
					resources, err = p.Resources()
					if err != nil {
						return err
					}
				}
				process = &record.Process{ID: extent.Process, Resource: bytes.Clone(resources[i])}
				byID[extent.Process] = process
			}
			process.Activity[p.Signal].Add(extent.Activity)
		}
	}
	for _, recent := range s.recent.Processes() {
		if byID[recent.ID] == nil {
			byID[recent.ID] = &record.Process{ID: recent.ID, Resource: recent.Resource}
		}
		for signal, activity := range recent.Activity {
			byID[recent.ID].Activity[signal].Add(activity)
		}
	}
	s.processes = slices.SortedFunc(maps.Values(byID), func(a, b *record.Process) int { return cmp.Compare(a.ID, b.ID) })
	return nil
}

// Warnings name the files that are missing or damaged, whose records are left out.
func (s *Snapshot) Warnings() []error { return s.warnings }

// Close lets go of the files.
func (s *Snapshot) Close() {
	for _, p := range s.parts {
		p.Close()
	}
}

// Processes implements record.Source.
func (s *Snapshot) Processes() []*record.Process { return s.processes }

func (s *Snapshot) processIDs() []record.ProcessID {
	ids := make([]record.ProcessID, len(s.processes))
	for i, p := range s.processes {
		ids[i] = p.ID
	}
	return ids
}

// Mentions implements record.Source.
func (s *Snapshot) Mentions(ctx context.Context, processes []record.ProcessID, name, key func(string) bool) (bool, error) {
	ids := slices.Sorted(slices.Values(processes))
	for _, p := range s.parts {
		if p.Signal == record.Traces && p.Holds(ids) {
			if found, err := p.Mentions(name, key); found || err != nil {
				return found, err
			}
		}
	}
	return s.recent.Mentions(ctx, processes, name, key)
}

// ParquetFiles returns files that together hold all the records of a signal.
// Those still in the logs are written to a new file in dir. There is always at least one.
func (s *Snapshot) ParquetFiles(ctx context.Context, signal record.Signal, dir string) ([]string, error) {
	recent := folder(dir).path(partName(0, signal))
	err := scratchDisk.writeFile(recent, func(file *os.File) error {
		out := part.NewWriter(file)
		query := record.Query{Signal: signal, Processes: s.processIDs(), Columns: record.AllColumns}
		return cmp.Or(s.recent.Scan(ctx, query, out.Add), out.Close())
	})
	paths := []string{recent}
	for _, p := range s.parts {
		if p.Signal == signal {
			paths = append(paths, p.Path())
			err = cmp.Or(err, p.Verify())
		}
	}
	return paths, err
}
