package e2e

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/receive/tracefile"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/testkit"
)

func captureFolder(name string) string { return testkit.Path("testdata", "captures", name) }

// exporterSink sends each request to a server, as a job's exporter does.
type exporterSink struct {
	t      *testing.T
	server *testkit.Server
	token  string
}

func (s exporterSink) Ingest(_ context.Context, request record.Request) (record.Outcome, error) {
	if code := post(http.DefaultClient, s.server.HTTP, request, "Authorization", "Bearer "+s.token); code != http.StatusOK {
		s.t.Errorf("the server answered %d", code)
	}
	return record.Outcome{}, nil
}

func (s exporterSink) replay(captures ...string) {
	s.t.Helper()
	for _, name := range captures {
		if _, err := tracefile.Read(s.t.Context(), []string{captureFolder(name)}, s, tracefile.Options{}); err != nil {
			s.t.Fatal(err)
		}
	}
}

// pollUntil waits for a state of another process that only asking reveals.
func pollUntil(t *testing.T, what string, reached func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !reached(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func fetchText(t *testing.T, url string) (int, string) {
	t.Helper()
	reply, err := http.Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err != nil {
		t.Fatal(err)
	}
	return reply.StatusCode, string(body)
}

// sumOfSeries adds up the samples in a server's /metrics that begin with the prefix.
func sumOfSeries(t *testing.T, server *testkit.Server, prefix string) (sum int) {
	t.Helper()
	_, text := fetchText(t, server.UI+"/metrics")
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, prefix) {
			value, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
			sum += int(value)
		}
	}
	return sum
}

// oneMoreHeartbeat is a new export of metrics from a process of a capture, which makes its run live again.
func oneMoreHeartbeat(t *testing.T, capture string) (request record.Request) {
	t.Helper()
	read := &recordtest.Store{}
	if _, err := tracefile.Read(t.Context(), []string{captureFolder(capture)}, read, tracefile.Options{}); err != nil {
		t.Fatal(err)
	}
	blocks := read.Blocks(record.Metrics, read.Processes()[0].ID)
	last := blocks[len(blocks)-1]
	for i := range last.End {
		last.End[i] += int64(time.Second)
	}
	return last.Request(0, last.Len())
}

// fakeSlack is a webhook that passes on the text of each message.
func fakeSlack(t *testing.T) (*httptest.Server, <-chan string) {
	messages := make(chan string, 100)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var message struct{ Text string }
		_ = json.NewDecoder(r.Body).Decode(&message)
		messages <- message.Text
	}))
	t.Cleanup(server.Close)
	return server, messages
}
