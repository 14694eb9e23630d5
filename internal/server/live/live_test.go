package live

import (
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/receive/ingest"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/local"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestAReportIsMadeAgainOnlyWhenItsRunHasChanged(t *testing.T) {
	dir := t.TempDir()
	writer, err := local.Open(dir, store.Options{Scratch: true})
	if err != nil {
		t.Fatal(err)
	}
	defer writer.Close(t.Context())
	data := Open(local.At(dir), dialect.Builtin())
	defer data.Close()

	// sendAndReport adds a span to one run, and reports on the run "a".
	sendAndReport := func(run string, id uint64) *report.Run {
		request := recordtest.Spans(recordtest.Attributes{"run.id": run}, recordtest.Span{ID: id})
		if _, err := ingest.FromNetwork(writer).Ingest(t.Context(), request); err != nil {
			t.Fatal(err)
		}
		view, err := data.View(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		defer view.Release()
		built, err := data.Report(t.Context(), view, view.Run("a"))
		if err != nil {
			t.Fatal(err)
		}
		// On a slow machine this work takes long enough for its results to be reused.
		data.mu.Lock()
		defer data.mu.Unlock()
		view.reuseUnixNano.Store(0)
		data.reports.byRun["a"].reuseUntil = time.Time{}
		return built
	}
	first := sendAndReport("a", 1)
	if sendAndReport("b", 2) != first {
		t.Error("another run's span made the report anew")
	}
	if got := sendAndReport("a", 3).Spans; got != 2 {
		t.Errorf("the report has %d spans, want 2", got)
	}
}
