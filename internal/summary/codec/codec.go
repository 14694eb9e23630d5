// Package codec packs summaries into bytes.
//
// One function describes a type for both directions: each call either appends a value or fills it in,
// so that writing and reading cannot drift apart. Lists of numbers are stored as their distance from the
// minimum, in as few whole bytes as the largest takes, which is as quick to read as an array. The bytes
// are read only by the build that wrote them, so the form may change freely.
package codec

import (
	"encoding/binary"
	"errors"
	"math"
	"math/bits"
	"slices"
	"sync"
)

// Coder writes or reads. It is not safe for concurrent use.
type Coder struct {
	reading, broken bool
	data            []byte
	scratch         []int64
}

// writers pools Coders, since growing their buffers would cost more than filling them.
var writers = sync.Pool{New: func() any { return &Coder{} }}

// spareBytes at the end of what is encoded let a checksum be appended without a copy.
const spareBytes = 8

// Encode returns the bytes of what describe describes.
func Encode(describe func(*Coder)) []byte {
	c := writers.Get().(*Coder)
	defer writers.Put(c)
	c.data = c.data[:0]
	describe(c)
	return append(make([]byte, 0, len(c.data)+spareBytes), c.data...)
}

var errBroken = errors.New("a summary is not what this build writes; remove the store's summaries, which are only a cache")

// Decode fills in what describe describes.
func Decode(data []byte, describe func(*Coder)) error {
	c := &Coder{reading: true, data: data}
	describe(c)
	if c.broken || len(c.data) > 0 {
		return errBroken
	}
	return nil
}

// Reading reports whether values are being filled in.
func (c *Coder) Reading() bool { return c.reading }

// Integer is any type of whole number.
type Integer interface {
	~int | ~int32 | ~int64 | ~uint8 | ~uint16 | ~uint32 | ~uint64
}

// Number codes some whole numbers.
func Number[T Integer](c *Coder, values ...*T) {
	for _, value := range values {
		if !c.reading {
			c.data = binary.AppendVarint(c.data, int64(*value))
			continue
		}
		n, size := binary.Varint(c.data)
		if size <= 0 {
			c.broken = true
			size = 0
		}
		*value = T(n)
		c.data = c.data[size:]
	}
}

// Flag codes some booleans.
func (c *Coder) Flag(flags ...*bool) {
	for _, flag := range flags {
		var n uint8
		if *flag {
			n = 1
		}
		Number(c, &n)
		if c.reading {
			*flag = n != 0
		}
	}
}

// Bytes codes a byte string. One that is read borrows from the data.
func (c *Coder) Bytes(value *[]byte) {
	size := len(*value)
	Number(c, &size)
	if c.reading {
		*value = c.take(size)
	} else {
		c.data = append(c.data, *value...)
	}
}

// Text codes some strings.
func (c *Coder) Text(texts ...*string) {
	for _, text := range texts {
		value := []byte(*text)
		c.Bytes(&value)
		if c.reading {
			*text = string(value)
		}
	}
}

func (c *Coder) take(size int) []byte {
	if size < 0 || size > len(c.data) {
		c.broken = true
		return nil
	}
	taken := c.data[:size:size]
	c.data = c.data[size:]
	return taken
}

// maxLength is far beyond any list of a summary. Equal numbers take no room, so the data sets no bound.
const maxLength = 1 << 28

// Length codes how long a list is. Reading gives it that many zero values, in its own memory if that is enough.
func Length[T any](c *Coder, list *[]T) {
	length := len(*list)
	Number(c, &length)
	if !c.reading {
		return
	}
	if length < 0 || length > maxLength {
		length, c.broken = 0, true
	}
	*list = slices.Grow((*list)[:0], length)[:length]
	clear(*list)
}

// List codes a short list, one item after another.
func List[T any](c *Coder, list *[]T, describe func(*T)) {
	Length(c, list)
	for i := 0; i < len(*list) && !c.broken; i++ {
		describe(&(*list)[i])
	}
}

// Field codes one number of each of some rows, whose Length has been coded.
func Field[Row any, T Integer](c *Coder, rows []Row, field func(*Row) *T) {
	values := c.scratchOf(len(rows))
	if c.reading {
		c.Numbers(values)
		for i, value := range values {
			*field(&rows[i]) = T(value)
		}
		return
	}
	for i := range rows {
		values[i] = int64(*field(&rows[i]))
	}
	c.Numbers(values)
}

// FloatField is Field for fractions, which come back to the bit.
func FloatField[Row any](c *Coder, rows []Row, field func(*Row) *float32) {
	values := c.scratchOf(len(rows))
	if c.reading {
		c.Numbers(values)
		for i, value := range values {
			*field(&rows[i]) = math.Float32frombits(uint32(value))
		}
		return
	}
	for i := range rows {
		values[i] = int64(math.Float32bits(*field(&rows[i])))
	}
	c.Numbers(values)
}

// TimeFields is Field for a start and an end. It stores the start and the length, which takes fewer bytes than the end.
func TimeFields[Row any](c *Coder, rows []Row, fields func(*Row) (start, end *int64)) {
	Field(c, rows, func(row *Row) *int64 {
		start, _ := fields(row)
		return start
	})
	lengths := c.scratchOf(len(rows))
	for i := 0; !c.reading && i < len(rows); i++ {
		start, end := fields(&rows[i])
		lengths[i] = *end - *start
	}
	c.Numbers(lengths)
	for i := 0; c.reading && i < len(rows); i++ {
		start, end := fields(&rows[i])
		*end = *start + lengths[i]
	}
}

func (c *Coder) scratchOf(length int) []int64 {
	c.scratch = slices.Grow(c.scratch[:0], length)
	return c.scratch[:length]
}

// Numbers codes a list whose length the reader knows.
func (c *Coder) Numbers(values []int64) {
	if len(values) == 0 {
		return
	}
	var base int64
	var width uint8
	if !c.reading {
		base = slices.Min(values)
		width = uint8(bits.Len64(uint64(slices.Max(values)-base))+7) / 8
	}
	Number(c, &base)
	Number(c, &width)
	if c.reading {
		c.unpack(values, base, int(min(width, 8)))
		return
	}
	c.data = slices.Grow(c.data, len(values)*int(width)+8)
	for i := 0; width > 0 && i < len(values); i++ {
		c.data = binary.LittleEndian.AppendUint64(c.data, uint64(values[i]-base))[:len(c.data)+int(width)]
	}
}

func (c *Coder) unpack(values []int64, base int64, width int) {
	packed := c.take(len(values) * width)
	if c.broken {
		return
	}
	if width == 0 {
		for i := range values {
			values[i] = base
		}
		return
	}
	mask, i := uint64(math.MaxUint64)>>(64-8*width), 0
	for ; len(packed) >= 8; i, packed = i+1, packed[width:] {
		values[i] = base + int64(binary.LittleEndian.Uint64(packed)&mask)
	}
	for ; i < len(values); i, packed = i+1, packed[width:] {
		var word [8]byte
		copy(word[:], packed)
		values[i] = base + int64(binary.LittleEndian.Uint64(word[:])&mask)
	}
}
