package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/testkit"
)

// keepBusy has some clients each ask for one answer after another, for a time. It returns how many were answered.
func keepBusy(t *testing.T, url string, clients int, length time.Duration) (answered int64) {
	var mu sync.Mutex
	var asking sync.WaitGroup
	end := time.Now().Add(length)
	for range clients {
		asking.Go(func() {
			for time.Now().Before(end) {
				request, _ := http.NewRequest(http.MethodPost, url+"/v1/completions",
					strings.NewReader(`{"prompt": "Hello", "max_tokens": 32, "ignore_eos": true}`))
				request.Close = true
				if got := status(http.DefaultClient, request); got != http.StatusOK {
					t.Errorf("the server answered %d", got)
					return
				}
				mu.Lock()
				answered++
				mu.Unlock()
			}
		})
	}
	asking.Wait()
	return answered
}

func TestALiveServerIsScraped(t *testing.T) {
	start := llamaServers(t)
	calm, flooded := start(t), start(t)
	server := testkit.Serve(t, "--scrape-every", "500ms", "--scrape", "calm="+calm.url, "flooded="+flooded.url)
	job := launch(t, "--scrape", calm.url, flooded.url, "--scrape-every", "500ms", "--data", t.TempDir(), "--", "sh", "-c",
		"echo begun >&2; exec sleep 600")
	job.await("begun")
	// The counters of a first scrape are the past, so both must have had theirs.
	time.Sleep(time.Second)
	answered := keepBusy(t, calm.url, 1, 2*time.Second) + keepBusy(t, flooded.url, 16, 6*time.Second)
	if err := server.Stop(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	r := server.Report(t)
	if s := r.Serving; s == nil || s.OutputTokens != 32*answered || !s.Estimated || len(s.Replicas) != 2 {
		t.Fatalf("%d answers of 32 tokens gave %+v", answered, s)
	}
	if len(r.Findings) != 1 || r.Findings[0].Kind != finding.Queueing || r.Findings[0].Replica != "flooded" ||
		r.Findings[0].Limit != finding.LimitSequences ||
		!strings.Contains(r.Findings[0].Advice, "--parallel") {
		t.Errorf("got %+v", r.Findings)
	}
	_ = job.command.Process.Signal(syscall.SIGTERM)
	job.wait()
	if want := fmt.Sprintf("Requests on %s queued", strings.TrimPrefix(flooded.url, "http://")); !strings.Contains(job.stderr, want) {
		t.Errorf("want %q from the launcher, got %s", want, job.stderr)
	}
}
