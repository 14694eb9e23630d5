package forward_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/forward"
	"github.com/steplens/steplens/internal/receive/ingest"
	"github.com/steplens/steplens/internal/receive/tracefile"
	"github.com/steplens/steplens/internal/record"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func span(name string) record.Request {
	data, _ := proto.Marshal(&tracepb.TracesData{ResourceSpans: []*tracepb.ResourceSpans{{ScopeSpans: []*tracepb.ScopeSpans{{
		Spans: []*tracepb.Span{
			{Name: name, TraceId: []byte("0123456789abcdef"), SpanId: []byte("01234567"), StartTimeUnixNano: 1e18, EndTimeUnixNano: 2e18},
		},
	}}}}})
	return record.Request{Signal: record.Traces, Proto: data}
}

// collector is a Destination and a Sink that keeps the first letter of each span's name.
type collector struct {
	failures []error
	got      string
}

func (c *collector) Send(_ context.Context, request record.Request) error {
	if len(c.failures) > 0 {
		err := c.failures[0]
		c.failures = c.failures[1:]
		if err != nil {
			return err
		}
	}
	var data tracepb.TracesData
	err := proto.Unmarshal(request.Proto, &data)
	for _, resource := range data.ResourceSpans {
		c.got += resource.ScopeSpans[0].Spans[0].Name[:1]
	}
	return err
}

func (c *collector) Ingest(ctx context.Context, request record.Request) (record.Outcome, error) {
	return record.Outcome{}, c.Send(ctx, request)
}

func TestQueue(t *testing.T) {
	away, large := errors.New("away"), strings.Repeat("x", 30<<10)
	for name, c := range map[string]struct {
		failures         []error
		names            []string
		want             string
		warnings         int
		refused, dropped int64
	}{
		"healthy":                          {names: []string{"a", "b", "c"}, want: "abc"},
		"an outage is ridden out":          {failures: []error{away, away, away}, names: []string{"a", "b", "c"}, want: "abc", warnings: 1},
		"a refused request is not retried": {failures: []error{forward.ErrRefused}, names: []string{"a", "b"}, want: "b", warnings: 1, refused: 1},
		"the oldest that wait make room": {
			failures: []error{away}, names: []string{"a", "b" + large, "c" + large, "d" + large},
			want: "acd", warnings: 2, dropped: 1,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				destination, warnings := &collector{failures: c.failures}, 0
				queue := forward.NewQueue(destination, func(error) { warnings++ })
				queue.Shrink()
				for _, name := range c.names {
					request := span(name)
					if _, err := ingest.FromFiles(queue).Ingest(t.Context(), request); err != nil {
						t.Fatal(err)
					}
					clear(request.Proto)
					synctest.Wait()
				}
				lost, counts := queue.Close(t.Context()), queue.Counts()
				want := forward.Counts{Delivered: int64(len(c.want)), Refused: c.refused, Dropped: c.dropped, Failures: int64(len(c.failures))}
				if destination.got != c.want || warnings != c.warnings || counts != want || (lost > 0) != (c.refused+c.dropped > 0) {
					t.Errorf("got %q, %d warnings, %+v and %d bytes lost; want %q, %d and %+v",
						destination.got, warnings, counts, lost, c.want, c.warnings, want)
				}
			})
		})
	}
}

func TestQueueRefusesNonsenseAndCountsWhatIsLeftAtClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		queue := forward.NewQueue(&collector{failures: slices.Repeat([]error{errors.New("away")}, 100)}, func(error) {})
		if _, err := ingest.FromFiles(queue).Ingest(t.Context(), record.Request{Proto: []byte("nonsense")}); !errors.Is(err, record.ErrMalformed) {
			t.Errorf("got %v for nonsense, which would spoil the batch that it joined", err)
		}
		_, _ = ingest.FromFiles(queue).Ingest(t.Context(), span("a"))
		ctx, cancel := context.WithTimeout(t.Context(), 5e9)
		defer cancel()
		if lost := queue.Close(ctx); lost == 0 || queue.Counts().Waiting != 1 {
			t.Errorf("%d bytes lost and %+v, want the one request", lost, queue.Counts())
		}
	})
}

func TestServerTellsWhatIsWorthRetrying(t *testing.T) {
	for status, want := range map[int]string{
		200: "sent", 503: "retry", 429: "retry", 400: "refused", 401: "refused", 404: "refused", 302: "refused",
	} {
		remote := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			if r.URL.Path != "/otlp/v1/traces" || r.Header.Get("Authorization") != "Bearer secret" || string(body) != string(span("a").Proto) {
				t.Errorf("got %s %v %q", r.URL, r.Header, body)
			}
			w.Header().Set("Location", "/login")
			w.WriteHeader(status)
		}))
		server, err := forward.NewServer(remote.URL+"/otlp/", "secret")
		if err != nil {
			t.Fatal(err)
		}
		got := "sent"
		if err := server.Send(t.Context(), span("a")); errors.Is(err, forward.ErrRefused) {
			got = "refused"
		} else if err != nil {
			got = "retry"
		}
		if got != want {
			t.Errorf("status %d: %s, want %s", status, got, want)
		}
		server.Close()
		remote.Close()
	}
	for _, root := range []string{"node:4318", "ftp://node", "http://"} {
		if _, err := forward.NewServer(root, ""); err == nil {
			t.Errorf("%q was accepted", root)
		}
	}
}

func TestServerPassesOnAWarningAndNamesARedirect(t *testing.T) {
	warning, _ := proto.Marshal(&collectorpb.ExportTraceServiceResponse{
		PartialSuccess: &collectorpb.ExportTracePartialSuccess{ErrorMessage: "quota is low"},
	})
	for status, want := range map[int]string{http.StatusOK: "quota is low", http.StatusPermanentRedirect: "redirects are not followed"} {
		remote := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.UserAgent() != "steplens" {
				t.Errorf("the user agent is %q", r.UserAgent())
			}
			w.WriteHeader(status)
			_, _ = w.Write(warning)
		}))
		server, _ := forward.NewServer(remote.URL, "")
		var warned error
		queue := forward.NewQueue(server, func(err error) { warned = err })
		_, _ = ingest.FromFiles(queue).Ingest(t.Context(), span("a"))
		queue.Close(t.Context())
		if counts := queue.Counts(); warned == nil || !strings.Contains(warned.Error(), want) ||
			(counts == forward.Counts{Delivered: 1}) != (status == http.StatusOK) {
			t.Errorf("status %d: %+v, and the warning %v", status, counts, warned)
		}
		server.Close()
		remote.Close()
	}
}

func TestSpoolsOfSeveralNodesAreReadBackFromOneFolder(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "spool")
	for _, names := range []string{"ab", "", "c"} {
		spool := forward.NewSpool(dir)
		err := spool.CheckWritable()
		for _, name := range names {
			err = errors.Join(err, spool.Send(t.Context(), span(string(name))))
		}
		if err = errors.Join(err, spool.Close()); err != nil {
			t.Fatal(err)
		}
	}
	read := &collector{}
	if _, err := tracefile.Read(t.Context(), []string{dir}, read, tracefile.Options{}); err != nil || read.got != "abc" && read.got != "cab" {
		t.Errorf("read %q: %v", read.got, err)
	}
	if files, _ := os.ReadDir(dir); len(files) != 2 {
		t.Errorf("got %v, want a file for each node that sent something", files)
	}
}
