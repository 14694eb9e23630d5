package local

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store"
)

// summarizedFolder has one process with records and a summary. It returns the summary's file.
func summarizedFolder(t *testing.T) (f folder, summary string) {
	t.Helper()
	f = folder(t.TempDir())
	s := openStore(t, string(f), scratchDisk, defaultLimits)
	mustAppend(t, s, spans(0, 1, 2, 3))
	closeStore(t, s)
	read := snapshot(t, string(f))
	defer read.Close()
	made := &store.Summary{Process: read.Processes()[0].ID, Kind: "steps", Recipe: "a", Interval: record.Always, Records: 3}
	if err := f.writeSummary(made); err != nil {
		t.Fatal(err)
	}
	return f, f.summaryPath(made)
}

func writeTo(t *testing.T, f folder) {
	t.Helper()
	s := openStore(t, string(f), scratchDisk, defaultLimits)
	mustAppend(t, s, spans(1, 1))
	closeStore(t, s)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func TestAWriterRemovesOnlySummariesWithoutRecords(t *testing.T) {
	f, kept := summarizedFolder(t)
	orphan := &store.Summary{Process: 7, Kind: "steps", Recipe: "a", Interval: record.Always, Records: 3}
	if err := f.writeSummary(orphan); err != nil {
		t.Fatal(err)
	}
	writeTo(t, f)
	if !exists(kept) || exists(f.summaryFolder(orphan.Process)) {
		t.Errorf("the summaries are %q", f.summaryPaths())
	}
}

func TestNewRightsRemoveSummariesAndNothingElse(t *testing.T) {
	f, summary := summarizedFolder(t)
	others := []string{f.path("summaries", "trial", "events"), f.path(summariesName, "trial", "events")}
	for _, path := range others {
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, nil, 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.Chmod(string(f), 0o770); err != nil {
		t.Fatal(err)
	}
	writeTo(t, f)
	if exists(summary) || !exists(others[0]) || !exists(others[1]) {
		t.Errorf("there are %q", files(t, string(f), "summar*/*/*"))
	}
}
