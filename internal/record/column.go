package record

// Strings is a column of few distinct values.
type Strings struct {
	Index []int32
	Dict  *Dictionary
}

// Dictionary holds the values of one or more Strings columns. It never changes
// once a reader has seen it, so its address identifies its content.
type Dictionary struct{ Values []string }

// At returns row i.
func (s *Strings) At(i int) string { return s.Dict.Values[s.Index[i]] }

// Bytes is a column of byte strings.
type Bytes struct {
	// Offsets has one more entry than there are rows.
	Offsets []uint32
	Data    []byte
}

// At returns row i, which is valid as long as the column is.
func (c *Bytes) At(i int) []byte { return c.Data[c.Offsets[i]:c.Offsets[i+1]] }

func (c *Bytes) size() int { return int(c.Offsets[len(c.Offsets)-1] - c.Offsets[0]) }

func (c *Bytes) reset() {
	c.Offsets = append(c.Offsets[:0], 0)
	c.Data = c.Data[:0]
}

// endRow makes a row of what was appended to Data since the last one.
func (c *Bytes) endRow() { c.Offsets = append(c.Offsets, uint32(len(c.Data))) }

// dropOpenRow discards what was appended to Data since the last row.
func (c *Bytes) dropOpenRow() { c.Data = c.Data[:c.Offsets[len(c.Offsets)-1]] }

func (c *Bytes) keep(rows []int) {
	var size uint32
	for to, from := range rows {
		row := c.At(from)
		c.Offsets[to] = size
		size += uint32(copy(c.Data[size:], row))
	}
	c.Offsets[len(rows)] = size
	c.Offsets = c.Offsets[:len(rows)+1]
	c.Data = c.Data[:size]
}

// maxMemoValues bounds a Memo where values do not repeat, as when span names hold request ids.
const maxMemoValues = 1 << 14

// Memo caches a function of a Strings column's values, so that looking up a
// row costs an array access. It is not safe for concurrent use.
type Memo[T any] struct {
	compute func(string) T
	byValue map[string]T

	dict       *Dictionary
	generation uint32
	slots      []memoSlot[T]
}

type memoSlot[T any] struct {
	generation uint32
	value      T
}

// NewMemo returns a Memo of compute, which may be called more than once for a value.
func NewMemo[T any](compute func(string) T) *Memo[T] {
	return &Memo[T]{compute: compute, byValue: map[string]T{}}
}

// At returns the function's result for row i of the column.
func (m *Memo[T]) At(column *Strings, i int) T {
	if column.Dict != m.dict {
		m.dict = column.Dict
		m.generation++
		if n := len(m.dict.Values); n > len(m.slots) {
			m.slots = make([]memoSlot[T], n)
		}
	}
	slot := &m.slots[column.Index[i]]
	if slot.generation != m.generation {
		*slot = memoSlot[T]{m.generation, m.lookUp(column.At(i))}
	}
	return slot.value
}

func (m *Memo[T]) lookUp(value string) T {
	result, ok := m.byValue[value]
	if !ok {
		result = m.compute(value)
		if len(m.byValue) < maxMemoValues {
			m.byValue[value] = result
		}
	}
	return result
}

// interner builds a Strings column.
type interner struct {
	column *Strings
	index  map[string]int32
	// follows has, for each value, the value that last came after it. Spans come in cycles, so that usually predicts the
	// next row without hashing.
	follows []int32
}

func (t *interner) start(column *Strings) {
	column.Index, column.Dict = column.Index[:0], &Dictionary{}
	t.column, t.follows = column, t.follows[:0]
	// Clearing a map costs as much as its largest size ever did.
	if t.index == nil || len(t.index) > 64 {
		t.index = map[string]int32{}
	}
	clear(t.index)
}

func (t *interner) intern(value []byte) int32 {
	i, ok := t.index[string(value)]
	if !ok {
		dict := t.column.Dict
		i = int32(len(dict.Values))
		dict.Values = append(dict.Values, string(value))
		t.index[dict.Values[i]] = i
		t.follows = append(t.follows, i)
	}
	return i
}

// add appends a row, and reports whether it is the first with its value.
func (t *interner) add(value []byte) (first bool) {
	c := t.column
	known := len(c.Dict.Values)
	if len(c.Index) == 0 {
		c.Index = append(c.Index, t.intern(value))
		return true
	}
	last := c.Index[len(c.Index)-1]
	if c.Dict.Values[t.follows[last]] != string(value) {
		next := t.intern(value) // This may move t.follows.
		t.follows[last] = next
	}
	c.Index = append(c.Index, t.follows[last])
	return len(c.Dict.Values) > known
}
