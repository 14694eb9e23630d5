package record

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"iter"
	"slices"

	"github.com/zeebo/xxh3"
)

// ProcessID names a resource. It is a hash of the resource's attributes, so
// receivers agree on it without talking to each other.
type ProcessID uint64

// FindProcess returns the process with an id from a list in ascending order of ID, or nil.
func FindProcess(sorted []*Process, id ProcessID) *Process {
	at, found := slices.BinarySearchFunc(sorted, id, func(p *Process, id ProcessID) int { return cmp.Compare(p.ID, id) })
	if !found {
		return nil
	}
	return sorted[at]
}

// Process is what a store knows of one resource. Producers that do not name
// their processes share one.
type Process struct {
	ID ProcessID
	// Resource is the OTLP Resource message.
	Resource []byte
	Activity [len(Signals)]Activity
}

// Attributes yields the resource's attributes.
func (p *Process) Attributes() iter.Seq2[string, Value] {
	return eachKeyValue(p.Resource, fieldAttributes)
}

// Attribute returns the value of the first of the keys that the resource has.
func (p *Process) Attribute(keys ...string) Value {
	best, found := len(keys), []byte(nil)
	for f := (fieldReader{rest: p.Resource}); best > 0 && f.next(); {
		if !f.delimited(fieldAttributes) {
			continue
		}
		key, value, short := cutShortKeyValue(f.bytes)
		if !short {
			key, value = field(f.bytes, fieldKey), field(f.bytes, fieldValue)
		}
		if i := slices.IndexFunc(keys[:best], func(wanted string) bool { return wanted == string(key) }); i >= 0 {
			best, found = i, value
		}
	}
	if best == len(keys) {
		return Value{}
	}
	return valueOf(found)
}

// Life sums up the process's records of all signals.
func (p *Process) Life() (sum Activity) {
	for _, a := range p.Activity {
		sum.Add(a)
	}
	return sum
}

// Activity sums up one process's records of one signal.
type Activity struct {
	Count int64
	// Untimed counts the records with impossible times, which First and Last leave out.
	Untimed int64
	// First and Last are Unix nanoseconds, or zero if no record is timed.
	First, Last int64
}

// Activity sums up the block.
func (b *Block) Activity() Activity {
	var sum Activity
	for i := range b.rows {
		sum.Add(b.ActivityOf(i))
	}
	return sum
}

// ActivityOf sums up record i alone.
func (b *Block) ActivityOf(i int) Activity {
	if start, end := b.interval(i); Timed(start, end) {
		return Activity{Count: 1, First: start, Last: end}
	}
	return Activity{Count: 1, Untimed: 1}
}

// Add widens a by other.
func (a *Activity) Add(other Activity) {
	a.Count += other.Count
	a.Untimed += other.Untimed
	if other.First != 0 && (a.First == 0 || other.First < a.First) {
		a.First = other.First
	}
	a.Last = max(a.Last, other.Last)
}

// identify hashes a resource's attributes in an order and encoding of our own,
// so that one process is one whichever way its telemetry came.
func identify(resource []byte) ProcessID {
	packed := make([]byte, 0, len(resource))
	attributes := make([][]byte, 0, 32)
	for f := (fieldReader{rest: resource}); f.next(); {
		if f.delimited(fieldAttributes) {
			from, value := len(packed), valueOf(field(f.bytes, fieldValue))
			if value.kind == Composite {
				value.bytes = anyValueSchema.appendCanonical(nil, value.bytes)
			}
			packed = value.pack(append(appendSized(packed, field(f.bytes, fieldKey)), byte(value.kind)))
			attributes = append(attributes, packed[from:])
		}
	}
	slices.SortFunc(attributes, bytes.Compare)
	return ProcessID(xxh3.Hash(bytes.Join(attributes, nil)))
}

// Fingerprint tells a record from the others of its process and signal. Two
// records are compared by hash only if their times are equal to the
// nanosecond, so 64 bits make a false match negligible.
type Fingerprint struct {
	Time int64
	Hash uint64
}

// FingerprintColumns are those that Block.Fingerprint reads.
func FingerprintColumns(signal Signal) Columns {
	if signal == Traces {
		return IDs | Times | Names
	}
	return AllColumns
}

// Fingerprint identifies record i: a span by its ids, name and times, since
// seeded jobs repeat ids; a point or log record by all that it holds.
func (b *Block) Fingerprint(i int) Fingerprint {
	var fixed [48]byte
	copy(fixed[:], b.TraceID[i][:])
	binary.LittleEndian.PutUint64(fixed[16:], b.SpanID[i])
	binary.LittleEndian.PutUint64(fixed[24:], b.ParentID[i])
	binary.LittleEndian.PutUint64(fixed[32:], uint64(b.Start[i]))
	binary.LittleEndian.PutUint64(fixed[40:], uint64(b.End[i]))
	hash := xxh3.HashStringSeed(b.Name.At(i), xxh3.Hash(fixed[:]))
	if b.Signal != Traces {
		hash = xxh3.HashStringSeed(b.Envelope.At(i), xxh3.HashStringSeed(b.Keys.At(i), hash))
		hash = xxh3.HashSeed(b.Detail.At(i), xxh3.HashSeed(b.Values.At(i), hash))
	}
	return Fingerprint{b.Time(i), hash}
}
