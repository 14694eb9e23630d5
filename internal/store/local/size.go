package local

import (
	"fmt"
	"os"
	"slices"
	"sort"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store"
)

// Stamp cheaply returns a text that changes whenever a new Snapshot of the folder would differ.
func Stamp(dir string) string {
	f := folder(dir)
	var stamp []byte
	// OpenSnapshot reports what is wrong.
	if pending, _ := f.pendingPaths(); len(pending) > 0 {
		stamp = fmt.Appendln(stamp, len(pending), pending[len(pending)-1])
	}
	for _, info := range statAll(append(f.logPaths(), f.path(manifestName))) {
		stamp = fmt.Appendln(stamp, info.Name(), info.Size(), info.ModTime().UnixNano())
	}
	return string(stamp)
}

// Size returns the bytes of a folder's logs, parts and summaries, without those that only wait for a reader to end.
func Size(dir string) (size int64, err error) {
	f := folder(dir)
	m, err := f.readManifest()
	paths := f.summaryPaths()
	for _, path := range f.logPaths() {
		if path >= f.logPath(m.FirstLog) {
			paths = append(paths, path)
		}
	}
	for _, entry := range m.Parts {
		paths = append(paths, f.path(partsName, entry.File))
	}
	for _, info := range statAll(paths) {
		size += info.Size()
	}
	return size, err
}

func (f folder) logPaths() (paths []string) {
	logs, _ := f.list(logsName, logNamePattern) // OpenSnapshot reports what is wrong.
	for _, log := range logs {
		paths = append(paths, f.logPath(log.number))
	}
	return paths
}

// statAll passes over the files that the writer has just removed.
func statAll(paths []string) (infos []os.FileInfo) {
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			infos = append(infos, info)
		}
	}
	return infos
}

// measureSummaries returns the size of the parts and the summaries together, divided by that of the parts.
func (s *Snapshot) measureSummaries() float64 {
	var parts, summaries int64
	for _, p := range s.parts {
		parts += p.Size()
	}
	for _, info := range statAll(s.folder.summaryPaths()) {
		summaries += info.Size()
	}
	return 1 + float64(summaries)/float64(max(parts, 1))
}

// BytesOf estimates the bytes that some processes have in parts and summaries, from their share of each one's records.
func (s *Snapshot) BytesOf(processes []record.ProcessID) int64 {
	ids, size := slices.Sorted(slices.Values(processes)), 0.0
	for _, p := range s.parts {
		for _, extent := range p.ExtentsOf(ids) {
			size += p.BytesOf(extent)
		}
	}
	return int64(size * s.withSummaries())
}

// CutoffFor estimates the Removal.Before that leaves parts and summaries of the given size, or is zero if they fit as they are.
// It takes each process's records in a part to be spread evenly over their time.
func (s *Snapshot) CutoffFor(size int64, ends map[record.ProcessID]int64) int64 {
	fits := func(cutoff int) bool {
		left := 0.0
		for _, p := range s.parts {
			for i := range p.Extents {
				e := &p.Extents[i]
				first := min(max(e.First, e.MinTime), e.Last)
				left += p.BytesOf(e) * store.ShareSince(int64(cutoff), first, e.Last, ends[e.Process])
			}
		}
		return left*s.withSummaries() <= float64(size)
	}
	return int64(sort.Search(int(record.LatestUnixNano), fits))
}
