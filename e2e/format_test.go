package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/steplens/steplens/internal/receive/tracefile"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/otlpjson"
	"github.com/steplens/steplens/internal/testkit"
)

// recordedRun is what a better analysis has no reason to change.
type recordedRun struct {
	ID, Start, End string
	Spans, Logs    int
	MetricPoints   int `json:"metric_points"`
	Findings       []struct {
		Kind, Host, Phase string
		Ranks             []int
	}
}

// recordTexts has each record with its resource and scope, however they were grouped.
type recordTexts []string

func (r *recordTexts) Ingest(_ context.Context, request record.Request) (record.Outcome, error) {
	blocks, outcome, err := new(record.Splitter).Split(request)
	for _, b := range blocks {
		for i := range b.Len() {
			text, textErr := otlpjson.FromProto(b.Request(i, i+1))
			*r, err = append(*r, string(text)), errors.Join(err, textErr)
		}
	}
	return outcome, err
}

func recordsIn(t *testing.T, path string) recordTexts {
	var texts recordTexts
	if _, err := tracefile.Read(t.Context(), []string{path}, &texts, tracefile.Options{}); err != nil {
		t.Fatal(err)
	}
	slices.Sort(texts)
	return texts
}

func TestAFolderOfFormat1StillOpens(t *testing.T) {
	t.Parallel()
	fixture, data := testkit.Path("testdata", "format1"), t.TempDir()
	recorded, err := os.ReadFile(filepath.Join(fixture, "runs.json"))
	if err = errors.Join(err, os.CopyFS(data, os.DirFS(filepath.Join(fixture, "data")))); err != nil {
		t.Fatal(err)
	}
	var want []recordedRun
	decode(t, recorded, &want)
	export := filepath.Join(fixture, "export.jsonl.gz")
	wantRecords := recordsIn(t, export)

	check := func(when string) {
		var exported []byte
		exportPath, spans := filepath.Join(t.TempDir(), "export"), 0
		for _, run := range want {
			var got struct{ Runs []recordedRun }
			decode(t, testkit.Run(t, "report", "--json", "--data", data, run.ID), &got)
			if diff := cmp.Diff([]recordedRun{run}, got.Runs); diff != "" {
				t.Errorf("%s: %s", when, diff)
			}
			exported, spans = append(exported, testkit.Run(t, "export", "--data", data, run.ID)...), spans+run.Spans
		}
		if err := os.WriteFile(exportPath, exported, 0o600); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(wantRecords, recordsIn(t, exportPath)); diff != "" {
			t.Errorf("%s, the export differs: %.2000s", when, diff)
		}
		counted := testkit.Run(t, "sql", "--data", data, "--format", "csv", "SELECT count(*) AS n FROM spans")
		if listed := storedSpans(t, data); listed != spans || string(counted) != fmt.Sprintf("n\n%d\n", spans) {
			t.Errorf("%s, runs has %d spans and sql %q, want %d", when, listed, counted, spans)
		}
		// This goes through the parts' index of traces.
		if shown := testkit.Run(t, "show", "--data", data, "c68cbc58e02aa1e017d952973472ddf8"); !bytes.Contains(shown, []byte("data.next_batch")) {
			t.Errorf("%s, a trace shows as:\n%s", when, shown)
		}
	}
	check("as it was left")
	if made, _ := filepath.Glob(filepath.Join(data, "summary-cache", "*", "steps_*")); len(made) == 0 {
		t.Error("it got no summaries")
	}

	// A writer must carry on from the log, and know every record for one that it has.
	if got := string(testkit.Run(t, "import", "--data", data, export)); !strings.HasPrefix(got, "imported 0 spans") {
		t.Errorf("importing its own export: %s", got)
	}
	check("after a writer")
}
