package record

import (
	"encoding/binary"

	"google.golang.org/protobuf/encoding/protowire"
)

// Sieve is a faster Picker for the hottest loops. It decodes only its first few fields, into bare numbers. The other fields
// are labels, which take few distinct values. Their bytes are copied undecoded into a signature, which a caller can use as
// the key of a cache. It is not safe for concurrent use.
type Sieve struct {
	// Bits has each decoded field's value if it is an Int or a Bool, or its bits if it is a Double, and Bytes if it is a String.
	Bits  []uint64
	Bytes [][]byte
	plans *Memo[*sievePlan]
}

type sievePlan struct {
	steps []sieveStep
	kinds []Kind
	// labels is a number for the list of labels, with their kinds, that such a record has. Each signature starts with it.
	labels uint32
}

type sieveStep struct {
	kind  Kind
	label bool
	// field is the one to decode into, or -1, and aliases are any others that list the same attribute.
	field   int
	aliases []int
}

// NewSieve takes fields as NewPicker does. The first decoded of them are decoded, and the rest are labels.
func NewSieve(decoded int, fields ...[]string) *Sieve {
	lists := map[string]uint32{}
	return &Sieve{Bits: make([]uint64, decoded), Bytes: make([][]byte, decoded), plans: NewMemo(func(keys string) *sievePlan {
		plan := &sievePlan{kinds: make([]Kind, decoded)}
		var labels []byte
		for _, pick := range planPick(keys, fields) {
			step := sieveStep{kind: pick.kind, field: -1}
			for _, field := range pick.fields {
				switch {
				case field >= decoded:
					step.label = true
					labels = append(binary.AppendUvarint(labels, uint64(field)+1), byte(pick.kind))
				case step.field < 0:
					step.field, plan.kinds[field] = field, pick.kind
				default:
					step.aliases = append(step.aliases, field)
					plan.kinds[field] = pick.kind
				}
			}
			if step.label {
				labels = append(labels, 0)
			}
			plan.steps = append(plan.steps, step)
		}
		if _, known := lists[string(labels)]; !known {
			lists[string(labels)] = uint32(len(lists))
		}
		plan.labels = lists[string(labels)]
		return plan
	})}
}

// Sift reads record i. It returns the kinds of the decoded fields, or nil if
// the record is damaged, and appends to signature bytes that are equal for two
// records only if their labels are.
func (s *Sieve) Sift(b *Block, i int, signature []byte) ([]Kind, []byte) {
	plan, data, at := s.plans.At(&b.Keys, i), b.Values.At(i), 0
	signature = binary.LittleEndian.AppendUint32(signature, plan.labels)
	for n := range plan.steps {
		step, from := &plan.steps[n], at
		var bits uint64
		switch {
		case step.kind == Double:
			at += 8
			if at > len(data) {
				return nil, signature
			}
			bits = binary.LittleEndian.Uint64(data[from:])
		case at < len(data) && data[at] < 0x80:
			bits = uint64(data[at])
			at++
		case at+1 < len(data) && data[at+1] < 0x80:
			bits = uint64(data[at]&0x7f) | uint64(data[at+1])<<7
			at += 2
		default:
			var size int
			bits, size = binary.Uvarint(data[at:])
			if size <= 0 {
				return nil, signature
			}
			at += size
		}
		switch step.kind {
		case Int, Bool:
			bits = uint64(protowire.DecodeZigZag(bits))
		case String, Composite:
			if bits > uint64(len(data)-at) {
				return nil, signature
			}
			at += int(bits)
			if step.field >= 0 {
				s.Bytes[step.field] = data[at-int(bits) : at]
			}
		}
		if step.label {
			signature = append(signature, data[from:at]...)
		}
		if step.field >= 0 {
			s.Bits[step.field] = bits
			for _, alias := range step.aliases {
				s.Bits[alias], s.Bytes[alias] = bits, s.Bytes[step.field]
			}
		}
	}
	return plan.kinds, signature
}
