package local

import (
	"cmp"
	"log/slog"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store/local/part"
)

// Repeats are found on the way in, so that no query has to. A process exports
// its spans as they end, so most are later than all that it sent before, and
// plainly new. Only the rest are looked up: in the fingerprints of the logs,
// which are in memory, and of the parts whose times they fall in, read on demand.

// logIndex has the fingerprints of one log.
type logIndex map[stream]*streamIndex

type streamIndex struct {
	minTime, maxTime int64
	list             []record.Fingerprint
	// set replaces list once something has to be looked up.
	set map[record.Fingerprint]struct{}
}

func (index logIndex) of(s stream) *streamIndex {
	if index[s] == nil {
		index[s] = &streamIndex{minTime: math.MaxInt64, maxTime: math.MinInt64}
	}
	return index[s]
}

func (s *streamIndex) has(f record.Fingerprint) bool {
	if f.Time > s.maxTime || f.Time < s.minTime {
		return false
	}
	if s.set == nil {
		s.set = make(map[record.Fingerprint]struct{}, len(s.list))
		for _, known := range s.list {
			s.set[known] = struct{}{}
		}
		s.list = nil
	}
	_, found := s.set[f]
	return found
}

func (s *streamIndex) add(f record.Fingerprint) {
	s.minTime, s.maxTime = min(s.minTime, f.Time), max(s.maxTime, f.Time)
	if s.set != nil {
		s.set[f] = struct{}{}
	} else {
		s.list = append(s.list, f)
	}
}

// forget takes back the fingerprints that were added last.
func (s *streamIndex) forget(last []record.Fingerprint) {
	if s.set == nil {
		s.list = s.list[:len(s.list)-len(last)]
	}
	for _, f := range last {
		delete(s.set, f)
	}
}

// cachedFingerprints is 64 MiB of them: several parts' worth, which is what a
// second import of a file works through at a time.
const cachedFingerprints = 4 << 20

// partIndex caches the fingerprints of extents, and drops those read longest ago.
type partIndex struct {
	log    *slog.Logger
	sorted map[*part.Extent][]record.Fingerprint
	order  []*part.Extent
	size   int
}

func compareFingerprints(a, b record.Fingerprint) int {
	if a.Time != b.Time {
		return cmp.Compare(a.Time, b.Time)
	}
	return cmp.Compare(a.Hash, b.Hash)
}

// lookUp returns a test of whether an extent has a fingerprint.
func (x *partIndex) lookUp(p *part.Part, extent *part.Extent) func(record.Fingerprint) bool {
	var sorted []record.Fingerprint
	return func(f record.Fingerprint) bool {
		if f.Time < extent.MinTime || f.Time > extent.MaxTime {
			return false
		}
		if sorted == nil {
			sorted = x.load(p, extent)
		}
		_, found := slices.BinarySearchFunc(sorted, f, compareFingerprints)
		return found
	}
}

func (x *partIndex) load(p *part.Part, extent *part.Extent) []record.Fingerprint {
	if sorted, ok := x.sorted[extent]; ok {
		return sorted
	}
	sorted := make([]record.Fingerprint, 0, extent.Count)
	cursor := p.Cursor(record.FingerprintColumns(p.Signal))
	defer cursor.Close()
	err := cursor.Read(extent, nil, func(b *record.Block) error {
		for i := range b.Len() {
			sorted = append(sorted, b.Fingerprint(i))
		}
		return nil
	})
	if err != nil {
		// What cannot be read is better stored again than refused.
		x.log.Warn("cannot check for repeated records", "error", err)
	}
	slices.SortFunc(sorted, compareFingerprints)

	for x.size += len(sorted); x.size > cachedFingerprints && len(x.order) > 0; x.order = x.order[1:] {
		x.size -= len(x.sorted[x.order[0]])
		delete(x.sorted, x.order[0])
	}
	x.sorted[extent] = sorted
	x.order = append(x.order, extent)
	return sorted
}

// earlierLookups returns tests for the sealed logs and the parts that could hold some of a block. The caller holds w.mu.
func (w *writer) earlierLookups(b *batchBlock) (tests []func(record.Fingerprint) bool) {
	for _, sealed := range w.sealed {
		if s := sealed.index[b.stream]; s != nil && s.minTime <= b.maxTime && b.minTime <= s.maxTime {
			tests = append(tests, s.has)
		}
	}
	for _, p := range w.parts {
		if p.Part == nil || p.Signal != b.signal || p.MaxTime < b.minTime || b.maxTime < p.MinTime {
			continue
		}
		if extent := p.Extent(b.process); extent != nil && extent.MinTime <= b.maxTime && b.minTime <= extent.MaxTime {
			tests = append(tests, w.partIndex.lookUp(p.Part, extent))
		}
	}
	return tests
}
