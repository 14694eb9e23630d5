package otlp

import (
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/steplens/steplens/internal/record"
)

// A request's size says little of the memory that storing it takes: a million
// empty spans are 2 MB, or 2 kB in gzip, and become 200 MB of columns. So each
// request is weighed first, by a walk that skips over its records.

const (
	// copies is how many times a request's bytes are held: in the columns and in the log's entry, each with room to grow.
	copies = 3
	// recordWeight is the bytes of a record's row in both of those, with its fingerprint.
	recordWeight = 300
	// groupWeight is the bytes of a resource's empty columns. It halves at each level below.
	groupWeight = 2 << 10
)

// paths has, level by level, the set of the field numbers that lead to a signal's records.
var paths = [...][]uint64{
	record.Traces:  {1 << 1, 1 << 2, 1 << 2},
	record.Metrics: {1 << 1, 1 << 2, 1 << 2, 1<<5 | 1<<7 | 1<<9 | 1<<10 | 1<<11, 1 << 1},
	record.Logs:    {1 << 1, 1 << 2, 1 << 2},
}

// retiredScopes is the field in which early versions of OTLP had the scopes.
const retiredScopes = 1000

// weigh estimates the memory that storing a request takes. Whether it is well formed is for the sink to say.
func weigh(request record.Request) int64 {
	weight, _ := weighGroup(request.Proto, paths[request.Signal], 0)
	return weight + copies*int64(len(request.Proto))
}

// weighGroup weighs a message at some level of a request. It also counts the innermost groups of records, since each of them
// stores a copy of the fields around it.
func weighGroup(message []byte, path []uint64, level int) (weight, innermost int64) {
	around := int64(0)
	for f := range record.WireFields(message) {
		switch {
		case f.Number == 0: // The sink refuses what is malformed, and copies none of it.
		case level == 1 && f.Number == 1: // The resource is kept once.
		case f.Type != protowire.BytesType || path[level]>>f.Number&1 == 0 && (level != 1 || f.Number != retiredScopes):
			around += int64(len(f.Whole))
		case level == len(path)-1:
			weight += recordWeight
		default:
			innerWeight, groups := weighGroup(f.Value, path, level+1)
			weight, innermost = weight+innerWeight+groupWeight>>level, innermost+groups
		}
	}
	innermost = max(innermost, 1)
	return weight + copies*around*(innermost-1), innermost
}
