package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/testkit"
)

func TestASavedPageMasksTheCredentialsOfAnyProducer(t *testing.T) {
	t.Parallel()
	// A report keeps only the start of a long error, so some of these are cut within the password.
	leak := func(padding int) string {
		return strings.Repeat("x", padding) + " https://me:hunter2hunter2@example.com Bearer hunter3"
	}
	run := recordtest.Attributes{"steplens.run.id": "leaky"}
	rank := recordtest.Attributes{"steplens.run.id": "leaky", "dl.rank": 0}
	requests := []record.Request{
		recordtest.Spans(rank, recordtest.Span{Name: "step", End: time.Second}, recordtest.Span{Name: "GET /x?token=hunter4", End: time.Second / 2}),
		recordtest.Logs(rank, recordtest.Event{Name: "steplens.process.exit", At: time.Second, Attributes: recordtest.Attributes{
			"exception.type": "OSError", "exception.message": leak(0), "exception.stacktrace": "OSError: " + leak(0),
		}}),
	}
	for i := range uint64(300) {
		failed := recordtest.Span{Trace: i + 1, ID: 1, Name: "llm_request", End: time.Second, Error: leak(2 * int(i))}
		rollout := recordtest.Span{
			Trace: i + 1000, ID: 1, Name: "rollout", End: time.Second, Error: leak(179 * int(i%2)),
			Attributes: recordtest.Attributes{"steplens.rollout.id": int(i), "steplens.rollout.status": "failed"},
		}
		requests = append(requests, recordtest.Spans(run, failed, rollout))
	}
	server, path := testkit.Serve(t), filepath.Join(t.TempDir(), "report.html")
	sendTo(t, server, requests...)
	built := server.Report(t, "--html", path)
	if built.Training == nil || built.Rollouts == nil || built.Serving == nil {
		t.Fatalf("a section is missing from %+v", built)
	}
	page, err := os.ReadFile(path)
	if before, _, leaked := strings.Cut(string(page), "hunter"); err != nil || leaked || !strings.Contains(string(page), "[REDACTED]@example.com") {
		t.Errorf("%v, after %q", err, before[max(0, len(before)-200):])
	}
	if exported := testkit.Run(t, "export", "--data", server.Data, "leaky"); !strings.Contains(string(exported), "hunter3") {
		t.Error("the store no longer has what was sent")
	}
}

func TestASpanDatedInTheFutureIsInNoFigure(t *testing.T) {
	t.Parallel()
	server, future := testkit.Serve(t), time.Since(recordtest.Epoch)+10*365*24*time.Hour
	var spans []recordtest.Span
	for step := range time.Duration(10) {
		spans = append(spans, recordtest.Span{Name: "step", Start: step * time.Second, End: (step + 1) * time.Second})
	}
	spans = append(spans, recordtest.Span{Name: "evaluate", Start: future, End: future + time.Second})
	sendTo(t, server, recordtest.Spans(recordtest.Attributes{"dl.rank": 0}, spans...))
	run := server.Report(t)
	if run.Spans != 11 || run.End.Sub(run.Start) != 10*time.Second || run.Training.Goodput.Total != 10 ||
		!strings.Contains(strings.Join(run.Hints, ""), "a date in the future") {
		t.Errorf("got %+v, with %+v", run, run.Training.Goodput)
	}
}
