package wal

import (
	"bytes"
	"testing"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
)

// threeEntries returns a log of entries of one size.
func threeEntries(t testing.TB) (log []byte, size int) {
	blocks, _, err := new(record.Splitter).Split(recordtest.Spans(nil, recordtest.Span{Name: "step"}))
	if err != nil {
		t.Fatal(err)
	}
	entry := Append(nil, blocks[0])
	return bytes.Repeat(entry, 3), len(entry)
}

func TestALogCutAnywhereLosesOnlyItsLastEntry(t *testing.T) {
	log, size := threeEntries(t)
	for cut := range len(log) + 1 {
		if entries, damaged := Parse(log[:cut]); len(entries) != cut/size || damaged != 0 {
			t.Fatalf("cut at %d: %d entries and %d damaged bytes", cut, len(entries), damaged)
		}
	}
	if entries, damaged := Parse(append(log, make([]byte, 4096)...)); len(entries) != 3 || damaged != 0 {
		t.Errorf("with zeros at the end: %d entries and %d damaged bytes", len(entries), damaged)
	}
}

func TestDamageAnywhereInAnEntryCostsThatEntryAndIsReported(t *testing.T) {
	log, size := threeEntries(t)
	for at := range len(log) {
		log[at] ^= 0x40
		if entries, damaged := Parse(log); len(entries) != 2 || damaged != size {
			t.Fatalf("byte %d: %d entries and %d damaged bytes", at, len(entries), damaged)
		}
		log[at] ^= 0x40
	}
}

func TestZerosFromAnyByteOnLeaveOnlyEntriesThatDecode(t *testing.T) {
	log, size := threeEntries(t)
	for from := size; from < 2*size; from++ {
		entries, _ := Parse(append(log[:from:from], make([]byte, 512)...))
		for _, entry := range entries {
			if !bytes.Equal(entry, log[:size]) {
				t.Fatalf("zeros from byte %d give the entry %x", from, entry)
			}
		}
	}
}
