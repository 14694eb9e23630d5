package webhook

import (
	"testing"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/server/monitor"
	"github.com/steplens/steplens/internal/store/local"
)

func TestTheLedgerOfFormat1StillKnowsWhatWasPosted(t *testing.T) {
	const dir = "../../../testdata/format1/data"
	snapshot, err := local.OpenSnapshot(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer snapshot.Close()
	run, err := runs.Find(t.Context(), snapshot, dialect.Builtin(), "nccl-like")
	if err != nil {
		t.Fatal(err)
	}
	l, err := readLedger(t.Context(), local.At(dir))
	if err != nil {
		t.Fatal(err)
	}
	for rank, want := range map[int]stage{4: posted, 5: settling} {
		if got := l.see(&monitor.Run{ProcessIDs: run.ProcessIDs()}, finding.Finding{Kind: finding.Straggler, Ranks: []int{rank}}).stage; got != want {
			t.Errorf("a finding about rank %d is at stage %d, want %d", rank, got, want)
		}
	}
}
