package webhook

import (
	"testing"
	"time"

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
	live := &monitor.Run{ProcessIDs: run.ProcessIDs()}
	for _, rank := range []int{4, 5} {
		live.Findings = append(live.Findings, finding.Finding{Kind: finding.Straggler, Ranks: []int{rank}, Ongoing: true})
	}
	var events []monitor.Event
	for minutes := range time.Duration(3) {
		at := time.Date(2026, 12, 26, 0, 0, 0, 0, time.UTC).Add(minutes * time.Minute)
		events = append(events, l.Observe(monitor.State{At: at, Runs: []*monitor.Run{live}})...)
	}
	if len(events) != 1 || events[0].Finding.Ranks[0] != 5 {
		t.Errorf("want news of rank 5 alone, got %+v", events)
	}
}
