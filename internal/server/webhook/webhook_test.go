package webhook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/server/monitor"
	"github.com/steplens/steplens/internal/store/local"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const secretURL = "https://secret.invalid/services/secret"

// world is a server's live runs and the receiver of its messages, in a synctest bubble.
type world struct {
	t        *testing.T
	dir      string
	notifier *Notifier
	stop     func()

	mu   sync.Mutex
	runs []*monitor.Run
	// growing runs gain a span at each look. A frozen state is that of an analysis that has not ended.
	growing  bool
	frozen   time.Time
	answer   func() (*http.Response, error)
	attempts int
	messages []string
	log      strings.Builder
}

func inWorld(t *testing.T, test func(*world)) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, dir: dir, stop: func() {}}
		w.restart()
		defer func() { w.stop() }()
		test(w)
	})
}

func (w *world) restart() {
	w.stop()
	w.notifier, _ = New(Config{URL: secretURL, Store: local.At(w.dir), Log: slog.New(slog.NewTextHandler(&w.log, nil))})
	w.notifier.client.Transport = w
	ctx, cancel := context.WithCancel(w.t.Context())
	var running sync.WaitGroup
	running.Go(func() { w.notifier.Run(ctx, w.look) })
	w.stop = func() { cancel(); running.Wait() }
}

func (w *world) look(context.Context) monitor.State {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, run := range w.runs {
		if w.growing {
			run.Spans++
		}
	}
	if !w.frozen.IsZero() {
		return monitor.State{At: w.frozen, Runs: w.runs}
	}
	return monitor.State{At: time.Now(), Runs: w.runs}
}

func answer(status int, retryAfter string) (*http.Response, error) {
	return &http.Response{StatusCode: status, Header: http.Header{"Retry-After": {retryAfter}}, Body: io.NopCloser(strings.NewReader(secretURL))}, nil
}

func (w *world) RoundTrip(r *http.Request) (*http.Response, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.attempts++
	if w.answer != nil {
		return w.answer()
	}
	var message struct{ Text string }
	err := json.NewDecoder(r.Body).Decode(&message)
	w.messages = append(w.messages, message.Text)
	if err != nil || r.Header.Get("Content-Type") != "application/json" {
		w.t.Errorf("the message is not JSON: %v", err)
	}
	return answer(http.StatusOK, "")
}

func (w *world) set(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

// show has the runs live for a while, and checks how many messages that brings.
func (w *world) show(during time.Duration, want int, runs ...*monitor.Run) []string {
	w.t.Helper()
	w.set(func() { w.runs, w.messages = runs, nil })
	time.Sleep(during)
	synctest.Wait()
	if want >= 0 && len(w.messages) != want {
		w.t.Errorf("got %d messages, want %d: %q", len(w.messages), want, w.messages)
	}
	return w.messages
}

// run has the findings as ongoing, but for those that have an end.
func run(id string, process record.ProcessID, findings ...finding.Finding) *monitor.Run {
	r := &monitor.Run{ProcessIDs: []record.ProcessID{process}}
	r.ID = id
	r.Findings = findings
	r.End = present
	for i := range findings {
		findings[i].Ongoing = findings[i].Ended.IsZero()
	}
	return r
}

func straggler(lastStep int64, ranks ...int) finding.Finding {
	return finding.Finding{Kind: finding.Straggler, Ranks: ranks, Steps: &runs.Steps{lastStep / 2, lastStep},
		CostSeconds: float64(lastStep), Summary: fmt.Sprint(ranks, lastStep)}
}

func hang(step int64, ranks ...int) finding.Finding {
	return finding.Finding{Kind: finding.Hang, Ranks: ranks, Steps: &runs.Steps{step, step}}
}

const long = 5 * time.Minute

// present is the end of each run's data.
var present = time.Date(2026, 3, 20, 12, 0, 0, 0, time.UTC)

func TestAFindingIsPostedOnceWhateverChangesAboutIt(t *testing.T) {
	inWorld(t, func(w *world) {
		w.show(long, 0, run("healthy", 1))
		w.show(long, 1, run("a", 5, straggler(20, 3)))
		w.show(long, 0, run("a", 5, straggler(900, 3, 4)))
		w.show(delays.Resolve/2, 0, run("a", 5))
		w.show(period*2, 0, run("a", 5, straggler(900, 3, 4)))
		w.show(time.Hour, 0)
		w.restart()
		merged := run("earlier", 2, straggler(1000, 4))
		merged.ProcessIDs = append(merged.ProcessIDs, 5)
		w.show(long, 0, merged)

		// These are news.
		w.show(long, 1, run("a", 5, straggler(1000, 3), straggler(1000, 7)))
		w.show(long, 1, run("a", 5, straggler(1000, 3), straggler(1000, 7), finding.Finding{Kind: finding.Pauses}))
		w.show(long, 1, run("a", 9, straggler(20, 3)))
		w.show(long, 2, run("b", 6, finding.Finding{Kind: finding.SlowReplica, Replica: "x"}, finding.Finding{Kind: finding.SlowReplica, Replica: "y"}))
	})
}

func TestRunsThatMergeDoNotRepeatTheirFinding(t *testing.T) {
	inWorld(t, func(w *world) {
		w.show(delays.Urgent/2, 0, run("a", 1, hang(4)), run("b", 2, hang(4)))
		merged := run("a", 1, hang(4))
		merged.ProcessIDs = append(merged.ProcessIDs, 2)
		w.show(long, 1, merged)
	})
}

func TestEachHangIsPostedOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		w.show(delays.Urgent+2*period, 1, run("a", 1, hang(40)))
		w.show(long, 0, run("a", 1, hang(41, 2)))
		w.show(delays.Resolve/2, 0, run("a", 1))
		w.show(long, 0, run("a", 1, hang(40, 3)))
		w.show(time.Hour, 0)
		w.restart()
		w.show(long, 0, run("a", 1, hang(40, 3)))
		// The first resolves, and another opens.
		w.show(long, 2, run("a", 1, hang(90, 3)))
		// It resumes from a checkpoint, and stops at the same step.
		w.show(long, 1, run("a", 1))
		w.show(long, 1, run("a", 1, hang(90, 3)))
	})
}

func TestAHangThatEndsInACrashIsNotResolved(t *testing.T) {
	crash := finding.Finding{Kind: finding.Crash, Steps: &runs.Steps{40, 40}}
	inWorld(t, func(w *world) {
		w.show(long, 1, run("a", 1, hang(40)))
		if got := strings.Join(w.show(long, -1, run("a", 1, crash)), "|"); got != "crash in run a" {
			t.Errorf("got %q", got)
		}
		w.restart()
		if got := strings.Join(w.show(long, -1, run("a", 1)), "|"); got != "resolved: crash in run a" {
			t.Errorf("once the job has resumed, got %q", got)
		}
		w.show(long, 1, run("a", 1, hang(40)))
	})
}

func TestADigestSaysWhatIsAlreadyOver(t *testing.T) {
	var live []*monitor.Run
	for i := range 4 {
		f := finding.Finding{Kind: finding.Pauses}
		if i == 0 {
			f.Began, f.Ended = present.Add(-time.Minute), present
		}
		live = append(live, run(fmt.Sprint(i), record.ProcessID(i), f))
	}
	inWorld(t, func(w *world) {
		if got := strings.Join(w.show(long, 1, live...), "|"); !strings.Contains(got, "\nalready over: pauses in run 0\npauses in run 1\n") {
			t.Errorf("got %q", got)
		}
	})
}

func TestAFindingIsPostedWhenItOpensResolvesAndReturns(t *testing.T) {
	outage := func(began, ended time.Duration) finding.Finding {
		f := finding.Finding{Kind: finding.Errors, Replica: "x", Summary: "x failed.", Began: present.Add(-began)}
		if ended > 0 {
			f.Ended = present.Add(-ended)
		}
		return f
	}
	inWorld(t, func(w *world) {
		want := func(text string, findings ...finding.Finding) {
			t.Helper()
			if got := strings.Join(w.show(long, -1, run("a", 1, findings...)), "|"); got != text {
				t.Errorf("got %q, want %q", got, text)
			}
			w.restart()
		}
		old := outage(17*24*time.Hour, 16*24*time.Hour)
		first := outage(14*time.Minute, 12*time.Minute)
		want("", old)
		want("errors in run a: x failed.\nIt began at 2026-03-20 11:46 UTC, and holds at the end of the data.", old, outage(14*time.Minute, 0))
		want("resolved: errors in run a: x failed.\nIt lasted from 2026-03-20 11:46 to 2026-03-20 11:48 UTC, and is over.", old, first)
		want("", old, first)
		// This one came and went between two looks.
		brief := outage(8*time.Minute, 8*time.Minute)
		want("errors in run a: x failed.\nIt was at 2026-03-20 11:52 UTC, and is over.", old, first, brief)
		want("", old, first, brief)
		want("errors in run a: x failed.\nIt began at 2026-03-20 11:58 UTC, and holds at the end of the data.", old, first, brief, outage(2*time.Minute, 0))
	})
}

func TestFindingsMustSettle(t *testing.T) {
	inWorld(t, func(w *world) {
		for range 5 {
			w.show(delays.Urgent-period, 0, run("a", 1, hang(3), straggler(5, 1)))
			w.show(2*period, 0, run("a", 1))
		}
		w.set(func() { w.growing = true })
		w.show(delays.Growing-period, 0, run("a", 1, straggler(5, 1)))
		w.show(4*period, 1, run("a", 1, straggler(5, 1)))
		w.show(delays.Urgent+2*period, 1, run("a", 1, finding.Finding{Kind: finding.Crash}))

		// Only a hang or a crash is up to date in an analysis that is behind its run.
		behind := run("c", 3, hang(3), straggler(5, 1))
		behind.Behind = true
		w.show(long, 1, behind)
		w.show(2*period, 1, run("c", 3, hang(3), straggler(5, 1)))

		w.set(func() { w.frozen = time.Now().Add(1) })
		w.show(long, 0, run("b", 2, hang(3)))
	})
}

func TestAFloodBecomesDigestsThatLeadWithWhatIsUrgent(t *testing.T) {
	inWorld(t, func(w *world) {
		var runs []*monitor.Run
		for i := range 50 {
			runs = append(runs, run(fmt.Sprint(i), record.ProcessID(i), straggler(5, 1)))
		}
		runs = append(runs, run("last", 50, hang(1)))
		if digest := w.show(long, 1, runs...)[0]; !strings.HasPrefix(digest, "steplens has 51 new findings:\nhang in run last") ||
			!strings.Contains(digest, "and 41 more") {
			t.Errorf("got %s", digest)
		}
		messages := 0
		for i := range 100 {
			runs = append(runs, run(fmt.Sprint("new", i), record.ProcessID(100+i), hang(1)))
			messages += len(w.show(period, -1, runs...))
		}
		messages += len(w.show(long, -1, runs...))
		if counts := w.notifier.Counts(); messages > burst+12 || counts != (Counts{Posted: 151}) {
			t.Errorf("got %d messages, and %+v", messages, counts)
		}
	})
}

func TestFailures(t *testing.T) {
	for name, c := range map[string]struct {
		answer   func() (*http.Response, error)
		outage   time.Duration
		attempts int
		lost     int64
	}{
		"a short outage": {func() (*http.Response, error) { return answer(500, "") }, 25 * time.Second, 4, 0},
		"asked to wait":  {func() (*http.Response, error) { return answer(429, "120") }, 100 * time.Second, 1, 0},
		"a long outage":  {func() (*http.Response, error) { return nil, errors.New("lookup secret.invalid failed") }, time.Hour, maxAttempts, 1},
		"a revoked URL":  {func() (*http.Response, error) { return answer(404, "") }, time.Hour, 1, 1},
		"a redirect":     {func() (*http.Response, error) { return answer(302, "") }, time.Hour, 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.set(func() { w.answer = c.answer })
				hung := run("a", 1, hang(1))
				w.show(c.outage, 0, hung)
				want := Counts{Lost: c.lost, Waiting: 1 - c.lost, Failures: int64(c.attempts)}
				if log := w.log.String(); w.attempts != c.attempts || w.notifier.Counts() != want || log == "" || strings.Contains(log, "secret") {
					t.Errorf("got %d attempts and %+v, want %+v; and the log\n%s", w.attempts, w.notifier.Counts(), want, log)
				}
				w.set(func() { w.answer = nil })
				w.show(long, int(1-c.lost), hung)
				// What was never posted is not in the ledger.
				w.restart()
				w.show(long, int(c.lost), hung)
			})
		})
	}
}

func TestADamagedLedgerIsReportedAndReplaced(t *testing.T) {
	inWorld(t, func(w *world) {
		w.stop()
		if err := os.WriteFile(filepath.Join(w.dir, ledgerName), []byte(`[{"kind":`), 0o666); err != nil {
			t.Fatal(err)
		}
		for _, want := range []int{1, 0} {
			w.restart()
			w.show(long, want, run("a", 1, hang(1)))
		}
		if log := w.log.String(); strings.Count(log, ledgerName) != 1 {
			t.Errorf("the log is %q", log)
		}
	})
}

func TestUsersTextStaysText(t *testing.T) {
	f := finding.Finding{
		Kind: finding.Crash, Summary: "<!channel> & <https://example.com|click>\nline", Advice: "Tell @here.\x1b[2J\u202e",
		Evidence: []string{"in <module>", strings.Repeat("é", 1<<20)},
	}
	var message struct {
		Text   string
		Mrkdwn *bool
	}
	if err := json.Unmarshal(compose([]*notice{{Event: monitor.Event{Run: "<@U1>", Finding: f}}}, "https://example.com/steplens/"), &message); err != nil {
		t.Fatal(err)
	}
	const start = "crash in run &lt;@\u2060U1&gt;: &lt;!channel&gt; &amp; &lt;https://example.com|click&gt; line\nin &lt;module&gt;\néé"
	const end = "é…\nTell @\u2060here. [2J \nhttps://example.com/steplens/"
	if text := message.Text; !strings.HasPrefix(text, start) || !strings.HasSuffix(text, end) ||
		len([]rune(text)) > 4000 || message.Mrkdwn == nil || *message.Mrkdwn {
		t.Errorf("got %q", strings.ReplaceAll(text, "éééé", ""))
	}
}

func TestCredentialsAreMaskedWhereverTheyStand(t *testing.T) {
	const leak = "https://me:hunter2@example.com"
	f := finding.Finding{Kind: finding.Crash, Summary: strings.Repeat("x", maxSummaryBytes-17) + leak, Evidence: []string{leak}, Advice: leak}
	message := string(compose([]*notice{{Event: monitor.Event{Run: leak, Finding: f}}}, ""))
	if strings.Contains(message, "hunt") || strings.Count(message, "example.com") != 3 {
		t.Errorf("got %s", message)
	}
}

func TestABadURLIsRefusedWithoutBeingRepeated(t *testing.T) {
	for _, address := range []string{"secret.invalid/secret", "ftp://secret.invalid", "https://secret.invalid/%zz", "https:///secret"} {
		if _, err := New(Config{URL: address}); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: %v", address, err)
		}
	}
}
