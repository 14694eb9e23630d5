package part

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
)

func FuzzExtents(f *testing.F) {
	f.Add(encodeExtents([]Extent{
		{Process: 1, Activity: record.Activity{Count: 2, First: 5, Last: 9}}, {Process: 1 << 63, Activity: record.Activity{Count: 1}},
	}), int64(3))
	f.Fuzz(func(t *testing.T, encoded []byte, rows int64) {
		extents, err := decodeExtents(encoded, rows)
		if err != nil {
			return
		}
		for _, e := range extents {
			if e.FirstRow < 0 || e.Count < 0 || e.Count > rows-e.FirstRow {
				t.Errorf("%+v is outside %d rows", e, rows)
			}
		}
		if again, err := decodeExtents(encodeExtents(extents), rows); err != nil || !slices.Equal(again, extents) {
			t.Errorf("%+v come back as %+v (%v)", extents, again, err)
		}
	})
}

// The appendix is ours to parse, so it is damaged here behind the checksums' back. Parquet's own structures rest on those alone.
func FuzzAppendix(f *testing.F) {
	for section := range sectionCount {
		f.Add(uint8(section), uint16(0), []byte{0xff, 0xff, 0xff, 0x7f})
		f.Add(uint8(section), uint16(5), []byte{1})
	}
	f.Fuzz(func(t *testing.T, section uint8, at uint16, damage []byte) {
		content, ids := written(t,
			recordtest.Spans(recordtest.Attributes{"rank": 0}, recordtest.Span{Trace: 1, Name: "a"}, recordtest.Span{Trace: 2, Name: "b"}),
			recordtest.Spans(recordtest.Attributes{"rank": 1}, recordtest.Span{Trace: 1, Name: "c"}))
		sound, err := opened(t, content)
		if err != nil {
			t.Fatal(err)
		}
		_, start, size := sound.appendix[section%sectionCount].Outer()
		content = bytes.Clone(content)
		copy(content[start+int64(at)%size:start+size], damage)

		p, err := opened(t, content)
		if err == nil {
			_, err = p.Resources()
			for _, traces := range [][][16]byte{nil, {traceID(1)}} {
				err = errors.Join(err, eachRow(p, ids, traces, func(b *record.Block, row int) { b.Request(row, row+1) }))
			}
		}
		if err != nil && !errors.Is(err, ErrDamaged) {
			t.Errorf("an error that does not name the damage: %v", err)
		}
	})
}
