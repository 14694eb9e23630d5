package record

import (
	"encoding/binary"
	"slices"
)

// Picker reads chosen attributes from records without allocating. It is not
// safe for concurrent use.
type Picker struct {
	plans  *Memo[[]pickStep]
	values []Value
	// skipped takes the values that no field wants.
	skipped  Value
	lastPlan *pickStep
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
		names = append(names, name)
		steps = append(steps, pickStep{kind: kind})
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
// valid until the next call, and must not be changed.
func (p *Picker) Pick(b *Block, i int) []Value {
	plan := p.plans.At(&b.Keys, i)
	// A plan sets the same fields each time, so the others need clearing only when it changes.
	if len(plan) == 0 || &plan[0] != p.lastPlan {
		clear(p.values)
		p.lastPlan = nil
		if len(plan) > 0 {
			p.lastPlan = &plan[0]
		}
	}
	rest := b.Values.At(i)
	for n := range plan {
		step, v := &plan[n], &p.skipped
		if len(step.fields) > 0 {
			v = &p.values[step.fields[0]]
		}
		if step.kind == Double && len(rest) >= 8 {
			v.kind = Double
			v.bits = binary.LittleEndian.Uint64(rest)
			rest = rest[8:]
		} else {
			rest = v.unpack(step.kind, rest)
		}
		for alias := 1; alias < len(step.fields); alias++ {
			p.values[step.fields[alias]] = *v
		}
	}
	return p.values
}
