package flightsim

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
)

// Tuple is a list that a pickle writes as a tuple.
type Tuple []any

// Pickle writes plain values as PyTorch does: in protocol 2, with each text and frame only once.
func Pickle(value any) []byte {
	p := &pickler{out: []byte{0x80, 2}, memo: map[any]int{}}
	p.write(value)
	return append(p.out, '.')
}

type pickler struct {
	out  []byte
	memo map[any]int
}

func (p *pickler) write(value any) {
	switch v := value.(type) {
	case nil:
		p.out = append(p.out, 'N')
	case bool:
		const newTrue, newFalse = 0x88, 0x89
		if v {
			p.out = append(p.out, newTrue)
		} else {
			p.out = append(p.out, newFalse)
		}
	case int:
		p.number(v)
	case string:
		p.once(v, func() { p.out = append(binary.LittleEndian.AppendUint32(append(p.out, 'X'), uint32(len(v))), v...) })
	case Frame:
		p.once(v, func() { p.write(Dump{"name": v.Name, "filename": v.Filename, "line": v.Line}) })
	case []any:
		p.within("](", v, 'e')
	case Tuple:
		p.within("(", v, 't')
	case Dump:
		pairs := make([]any, 0, 2*len(v))
		for _, key := range slices.Backward(slices.Sorted(maps.Keys(v))) {
			pairs = append(pairs, key, v[key])
		}
		p.within("}(", pairs, 'u')
	default:
		panic(fmt.Sprintf("a dump has no %T", v))
	}
}

func (p *pickler) number(n int) {
	switch {
	case n == int(uint8(n)):
		p.out = append(p.out, 'K', byte(n))
	case n == int(int32(n)):
		p.out = binary.LittleEndian.AppendUint32(append(p.out, 'J'), uint32(n))
	default:
		p.out = binary.LittleEndian.AppendUint64(append(p.out, 0x8a, 8), uint64(n))
	}
}

func (p *pickler) within(start string, values []any, end byte) {
	p.out = append(p.out, start...)
	for _, value := range values {
		p.write(value)
	}
	p.out = append(p.out, end)
}

// once writes a value and remembers it, or refers to it.
func (p *pickler) once(value any, write func()) {
	id, known := p.memo[value]
	short, long := byte('h'), byte('j')
	if !known {
		write()
		id, short, long = len(p.memo), 'q', 'r'
		p.memo[value] = id
	}
	if id < 256 {
		p.out = append(p.out, short, byte(id))
	} else {
		p.out = binary.LittleEndian.AppendUint32(append(p.out, long), uint32(id))
	}
}
