package webhook

import (
	"testing"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/model"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/store/local"
	"github.com/steplens/steplens/internal/watch"
)

func TestTheLedgerOfFormat1StillKnowsWhatWasPosted(t *testing.T) {
	const dir = "../../testdata/format1/data"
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
		if got := l.see(&watch.Run{ProcessIDs: run.ProcessIDs()}, model.Finding{Kind: model.Straggler, Ranks: []int{rank}}).stage; got != want {
			t.Errorf("a finding about rank %d is at stage %d, want %d", rank, got, want)
		}
	}
}
