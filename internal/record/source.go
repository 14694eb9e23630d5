package record

import (
	"context"
	"errors"
	"slices"
)

// Columns is a set of a block's columns.
type Columns uint8

// The columns that a Query can ask for.
const (
	IDs        Columns = 1 << iota // TraceID, SpanID and ParentID
	Times                          // Start and End
	Names                          // Name
	Attributes                     // Keys and Values
	Details                        // Detail
	Envelopes                      // Envelope

	AllColumns = IDs | Times | Names | Attributes | Details | Envelopes
)

// Query selects records.
type Query struct {
	Signal    Signal
	Processes []ProcessID
	// Columns not asked for may be empty.
	Columns Columns
	// Parts, if it is over 1, divides the records into that many disjoint shares, and Part picks one of them, from 0.
	// Goroutines can then scan the shares side by side.
	Part, Parts int
	// Traces, unless it is empty, says that only the records of these traces are
	// wanted. A source may pass over the others, so the caller must still check.
	Traces [][16]byte
	// During gives some processes an interval, outside which their records are not wanted. As with Traces, the caller must
	// still check.
	During map[ProcessID]Interval
}

// SortedProcesses returns the query's processes in the order of a scan.
func (q Query) SortedProcesses() []ProcessID {
	return slices.Compact(slices.Sorted(slices.Values(q.Processes)))
}

// Takes reports whether the n-th piece of a source falls in the query's share.
func (q Query) Takes(n uint64) bool { return q.Parts <= 1 || n%uint64(q.Parts) == uint64(q.Part) }

// IntervalOf returns the times that are wanted of a process.
func (q Query) IntervalOf(id ProcessID) Interval {
	if interval, narrowed := q.During[id]; narrowed {
		return interval
	}
	return Always
}

// Within returns the query for the same interval of all its processes.
func (q Query) Within(interval Interval) Query {
	q.During = make(map[ProcessID]Interval, len(q.Processes))
	for _, id := range q.Processes {
		q.During[id] = interval
	}
	return q
}

// Source is a fixed view of stored telemetry. It is safe for concurrent use.
type Source interface {
	// Processes lists every process, in ascending order of ID.
	Processes() []*Process

	// Scan visits the blocks that hold the query's records, one process after
	// another in ascending order of ID. Within a process, records come roughly
	// as they arrived, which is no promise of any order. A block must not be
	// changed, and is valid only during the call; strings from it stay valid.
	Scan(ctx context.Context, query Query, visit func(*Block) error) error

	// Mentions cheaply reports whether any span of the processes may have a
	// name or an attribute key that is wanted, so that a Scan can be spared.
	// False is certain; true may come from other spans stored beside them.
	// Either function may be nil.
	Mentions(ctx context.Context, processes []ProcessID, name, key func(string) bool) (bool, error)
}

// Mentions reports whether dictionaries of the Name and Keys columns have what Source.Mentions looks for.
func Mentions(names, keySets *Dictionary, name, key func(string) bool) bool {
	for i := 0; name != nil && i < len(names.Values); i++ {
		if name(names.Values[i]) {
			return true
		}
	}
	for i := 0; key != nil && i < len(keySets.Values); i++ {
		for k := range EachKey(keySets.Values[i]) {
			if key(k) {
				return true
			}
		}
	}
	return false
}

var errEnough = errors.New("enough was read")

// ScanUntil scans until visit returns true, and reports whether it did.
func ScanUntil(ctx context.Context, source Source, query Query, visit func(*Block) (enough bool)) (bool, error) {
	err := source.Scan(ctx, query, func(b *Block) error {
		if visit(b) {
			return errEnough
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		return true, nil
	}
	return false, err
}
