package record

import "slices"

// Picker reads chosen attributes from records without allocating. It is not
// safe for concurrent use.
type Picker struct {
	plans  *Memo[[]pickStep]
	values []Value
}

// pickStep is one packed value to pass. Fields lists where it goes, if anywhere.
type pickStep struct {
	kind   Kind
	fields []int
}

// NewPicker returns a Picker of some fields. Each field lists the attributes
// that can give it, the preferred one first.
func NewPicker(fields ...[]string) *Picker {
	return &Picker{
		plans:  NewMemo(func(keys string) []pickStep { return planPick(keys, fields) }),
		values: make([]Value, len(fields)),
	}
}

func planPick(keys string, fields [][]string) []pickStep {
	var names []string
	var steps []pickStep
	for name, kind := range EachKey(keys) {
		names, steps = append(names, name), append(steps, pickStep{kind: kind})
	}
	needed := 0
	for field, candidates := range fields {
		for _, candidate := range candidates {
			if at := slices.Index(names, candidate); at >= 0 {
				steps[at].fields = append(steps[at].fields, field)
				needed = max(needed, at+1)
				break
			}
		}
	}
	return steps[:needed]
}

// Any reports whether record i has any of the fields. It needs only the Keys column.
func (p *Picker) Any(b *Block, i int) bool { return len(p.plans.At(&b.Keys, i)) > 0 }

// Pick returns the fields of record i, Absent where it has none. The slice is
// valid until the next call.
func (p *Picker) Pick(b *Block, i int) []Value {
	for field := range p.values {
		p.values[field].kind = Absent
	}
	rest := b.Values.At(i)
	var v Value
	for _, step := range p.plans.At(&b.Keys, i) {
		rest = v.unpack(step.kind, rest)
		for _, field := range step.fields {
			p.values[field] = v
		}
	}
	return p.values
}
