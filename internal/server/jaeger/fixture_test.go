package jaeger

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"go.uber.org/goleak"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/receive/ingest"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/server/live"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/local"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// serve returns the URL of the routes over a store that fill has filled, and that has been compacted.
func serve(t testing.TB, fill func(record.Sink) error) string {
	t.Helper()
	dir := t.TempDir()
	writer, err := local.Open(dir, store.Options{})
	if err != nil {
		t.Fatal(err)
	}
	if err := fill(ingest.FromFiles(writer)); err != nil {
		t.Fatal(err)
	}
	if err := writer.Close(t.Context()); err != nil {
		t.Fatal(err)
	}
	data := live.Open(local.At(dir), dialect.Builtin())
	t.Cleanup(data.Close)
	server := httptest.NewServer(Handler(data.Records))
	t.Cleanup(server.Close)
	return server.URL
}

func serveRequests(t testing.TB, requests ...record.Request) string {
	t.Helper()
	return serve(t, func(sink record.Sink) error {
		for _, request := range requests {
			if _, err := sink.Ingest(t.Context(), request); err != nil {
				return err
			}
		}
		return nil
	})
}

// get decodes a reply, which must be JSON, and returns its status.
func get(t testing.TB, url string, into any) int {
	t.Helper()
	reply, err := http.Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err == nil {
		err = json.Unmarshal(body, into)
	}
	if err != nil {
		t.Fatalf("GET %s: %v\n%.2000s", url, err, body)
	}
	return reply.StatusCode
}

type tracesReply struct {
	Data   []classicForm
	Errors []classicFault
}

func getTraces(t testing.TB, url string) (reply tracesReply) {
	t.Helper()
	if status := get(t, url, &reply); status != http.StatusOK {
		t.Fatalf("GET %s: %d %v", url, status, reply.Errors)
	}
	return reply
}
