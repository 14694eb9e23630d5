package wal

import (
	"bytes"
	"slices"
	"testing"
)

// Whatever is written over a log, the entries that it misses are all found, and no other is made up.
func FuzzDamageCostsOnlyWhatItTouches(f *testing.F) {
	log, size := threeEntries(f)
	f.Add(uint16(size+4), make([]byte, 8))
	f.Add(uint16(size-1), []byte(marker+"\xff\xff\xff\xff"))
	f.Add(uint16(2*size+5), []byte{1})
	f.Fuzz(func(t *testing.T, at uint16, damage []byte) {
		damaged := bytes.Clone(log)
		copy(damaged[int(at)%len(log):], damage)
		intact := 0
		for entry := range slices.Chunk(damaged, size) {
			if bytes.Equal(entry, log[:size]) {
				intact++
			}
		}
		entries, damagedBytes := Parse(damaged)
		for _, entry := range entries {
			if _, err := entry.Block(); err != nil {
				t.Errorf("the entry %x: %v", entry, err)
			}
		}
		if len(entries) < intact || intact == 3 && damagedBytes > 0 || len(entries)*size+damagedBytes > len(log) {
			t.Errorf("%d entries and %d damaged bytes, where %d are intact", len(entries), damagedBytes, intact)
		}
	})
}
