package local

import (
	"testing"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/store"
)

func TestRemovalReachesPartsAndLogsFromAnyProcess(t *testing.T) {
	for _, byTheWriter := range []bool{true, false} {
		dir := t.TempDir()
		storeAlone(t, dir, 1)
		s := openStore(t, dir, scratchDisk, defaultLimits)
		mustAppend(t, s, spans(0, 2))
		mustAppend(t, s, spans(1, 2, 3, 6, 7))
		remover := s
		if !byTheWriter {
			remover = openStore(t, dir, scratchDisk, defaultLimits)
		}
		blocks, _, _ := new(record.Splitter).Split(spans(0, 1))

		if err := remover.Remove(t.Context(), store.Removal{Processes: []record.ProcessID{blocks[0].Process}}); err != nil {
			t.Fatal(err)
		}
		expectStored(t, dir, labels(1, 2, 3, 6, 7))
		// Span n ends n/3 nanoseconds after the epoch.
		if err := remover.Remove(t.Context(), store.Removal{Before: recordtest.Epoch.UnixNano() + 2}); err != nil {
			t.Fatal(err)
		}
		expectStored(t, dir, labels(1, 6, 7))
		if left := files(t, dir, "[lp]*/*"); len(left) != 1 {
			t.Errorf("want one part, got %q", left)
		}

		mustAppend(t, s, spans(0, 1, 2))
		mustAppend(t, s, spans(1, 6))
		expectStored(t, dir, append(labels(0, 1, 2), labels(1, 6, 7)...))
	}
}
