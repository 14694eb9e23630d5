package sqlview

import (
	"bytes"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/parquet-go/parquet-go"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/ingest"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/local"
)

func TestParquetHasOneRunFromPartsAndLogsAlike(t *testing.T) {
	dir := t.TempDir()
	writer, err := local.Open(dir, store.Options{Scratch: true})
	check(t, err)
	defer writer.Close(t.Context())
	send := func(run, name string) {
		_, err := ingest.FromFiles(writer).Ingest(t.Context(), recordtest.Spans(recordtest.Attributes{"run.id": run}, recordtest.Span{Name: name, End: 2.5e9}))
		check(t, err)
	}
	send("wanted", "in a part")
	send("other", "elsewhere")
	check(t, writer.Remove(t.Context(), store.Removal{}))
	send("wanted", "in the log")

	snapshot, err := local.OpenSnapshot(dir)
	check(t, err)
	defer snapshot.Close()
	all, err := runs.All(t.Context(), snapshot, dialect.Builtin())
	check(t, err)
	db, err := Open(t.Context(), snapshot, all[1:], dialect.Builtin())
	check(t, err)
	defer db.Close()
	var file bytes.Buffer
	check(t, db.WriteParquet(t.Context(), &file, "spans"))

	type span struct {
		Run     string  `parquet:"run,optional"`
		Name    string  `parquet:"name,optional"`
		Seconds float64 `parquet:"duration_seconds,optional"`
	}
	got, err := parquet.Read[span](bytes.NewReader(file.Bytes()), int64(file.Len()))
	check(t, err)
	byName := cmpopts.SortSlices(func(a, b span) bool { return a.Name < b.Name })
	if diff := cmp.Diff([]span{{"wanted", "in a part", 2.5}, {"wanted", "in the log", 2.5}}, got, byName); diff != "" {
		t.Error(diff)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
