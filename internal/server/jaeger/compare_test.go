package jaeger

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/steplens/steplens/internal/receive/tracefile"
	"github.com/steplens/steplens/internal/record"
)

const (
	spansFile   = "testdata/spans.jsonl"
	repliesFile = "testdata/replies.jsonl"
)

// queries are asked of both servers. The spans begin at 12:00:00 on 1 March 2026, a trace each second or so.
func queries() []string {
	const (
		hour   = "&start=1772366400000000&end=1772370000000000"
		hourV3 = "&query.start_time_min=2026-03-01T12:00:00Z&query.start_time_max=2026-03-01T13:00:00Z"
	)
	list := []string{
		"/api/services", "/api/services/router/operations", "/api/services/engine%201%2Fa/operations", "/api/services/nobody/operations",
		"/api/operations?service=router", "/api/operations?service=router&spanKind=client", "/api/operations?service=nobody", "/api/operations",
		"/api/v3/services", "/api/v3/operations?service=router", "/api/v3/operations?service=router&span_kind=server", "/api/v3/operations?service=nobody",
		"/api/traces", "/api/traces?service=trainer", "/api/traces?traceID=" + strings.Repeat("e5", 16) + "&traceID=99", "/api/traces?traceID=xyz",
		"/api/traces?service=trainer&start=1772366401000000&end=1772366402000000", "/api/traces?service=trainer&start=1772366400000000&end=1772366400000000",
		"/api/traces?service=trainer&start=yesterday", "/api/traces/99?raw=perhaps", "/api/traces/99?start=x",
		"/api/dependencies?endTs=1772366405500&lookback=60000", "/api/dependencies?endTs=1772366405500&lookback=60000&service=trainer",
		"/api/dependencies?endTs=1772366402900&lookback=60000", "/api/dependencies?lookback=1h",
		"/api/v3/traces?query.service_name=trainer", "/api/v3/traces?query.start_time_min=noon&query.start_time_max=night",
		"/api/v3/traces/99?start_time=noon", "/api/metrics/calls?service=trainer",
	}
	for _, id := range []string{"a1", "b2", "c3", "e5", "f6", "07", "18"} {
		id = strings.Repeat(id, 16)
		list = append(list, "/api/traces/"+id, "/api/traces/"+id+"?raw=true", "/api/v3/traces/"+id+"?raw_traces=true", "/api/v3/traces/"+id)
	}
	for _, id := range []string{"d4d4d4d4d4d4d4", "000000000000000000D4D4D4D4D4D4D4", "99", "xyz", strings.Repeat("1", 33)} {
		list = append(list, "/api/traces/"+id, "/api/v3/traces/"+id)
	}
	for _, conditions := range []string{
		"trainer", "trainer&limit=1", "trainer&limit=many", "nobody", "engine+1%2Fa", "missing-service-name",
		"trainer&operation=backward", "router&operation=llm_request",
		"trainer&minDuration=1.5s", "trainer&maxDuration=101ms", "trainer&operation=step&minDuration=100ms&maxDuration=400ms",
		"trainer&minDuration=2s&maxDuration=1s", "trainer&minDuration=5",
		"trainer&tag=tokens:512", "trainer&tag=tokens:512&tag=dl.iteration:2", "trainer&tag=dl.rank:0&tag=fused:true", "trainer&tag=loss:2.5",
		"trainer&tag=whole:3", "trainer&tag=shape:[8,2048]", "trainer&tag=group:per_step", "trainer&tag=attempt:2",
		"trainer&tag=tokens:0512", "trainer&tag=tokens",
		"trainer&tags=" + url.QueryEscape(`{"note":"<b>é \"q\" a:b"}`), "trainer&tags=" + url.QueryEscape(`{"tokens":512}`),
	} {
		list = append(list, "/api/traces?service="+conditions+hour)
	}
	for _, conditions := range []string{
		"trainer&query.num_traces=1", "nobody&query.num_traces=5", "router&query.operation_name=flush&query.num_traces=5",
		"trainer&query.duration_min=1s&query.num_traces=5", "engine+1%2Fa&query.duration_max=300ms&query.num_traces=5",
		"trainer&query.duration_min=long", "trainer&query.num_traces=many",
	} {
		list = append(list, "/api/v3/traces?query.service_name="+conditions+hourV3)
	}
	// Jaeger's v3 routes adjust the traces in its memory for good, so they come last.
	isV3 := func(query string) int { return strings.Count(query, "/v3/") }
	slices.SortStableFunc(list, func(a, b string) int { return isV3(a) - isV3(b) })
	return list
}

type recording struct {
	Query  string `json:"query"`
	Status int    `json:"status"`
	Body   any    `json:"body"`
}

// TestRepliesMatchJaegers compares with replies recorded from Jaeger 2.12
// (module version v1.75.0) with its store in memory. If STEPLENS_TEST_JAEGER
// names a Jaeger 2 binary, they are recorded anew from that first.
func TestRepliesMatchJaegers(t *testing.T) {
	if binary := os.Getenv("STEPLENS_TEST_JAEGER"); binary != "" {
		recordReplies(t, startJaeger(t, binary))
	}
	recorded, err := os.ReadFile(repliesFile)
	if err != nil {
		t.Fatal(err)
	}
	ours := serve(t, func(sink record.Sink) error {
		_, err := tracefile.Read(t.Context(), []string{spansFile}, sink, tracefile.Options{})
		return err
	})
	var asked []string
	for line := range bytes.Lines(recorded) {
		var want recording
		if err := json.Unmarshal(line, &want); err != nil {
			t.Fatal(err)
		}
		got := recording{Query: want.Query}
		got.Status = get(t, ours+want.Query, &got.Body)
		got.Body = normalize(want.Query, "", got.Body)
		want.Body = normalize(want.Query, "", want.Body)
		if difference := cmp.Diff(want, got); difference != "" {
			t.Errorf("%s (-Jaeger +steplens):\n%s", want.Query, difference)
		}
		asked = append(asked, want.Query)
	}
	if !slices.Equal(asked, queries()) {
		t.Errorf("%s is out of date; record it again with STEPLENS_TEST_JAEGER", repliesFile)
	}
}

// normalize takes out what a client cannot count on: the order of sets, the
// names of processes, the wording of messages, and how emptiness is spelled in lists of names.
func normalize(query, key string, value any) any {
	switch v := value.(type) {
	case map[string]any:
		if processes, ok := v["processes"].(map[string]any); ok {
			for _, span := range v["spans"].([]any) {
				span.(map[string]any)["processID"] = processes[span.(map[string]any)["processID"].(string)]
			}
			delete(v, "processes")
		}
		if v["code"] != nil && v["msg"] != nil && v["msg"] != notFound {
			v["msg"] = "some"
		}
		if v["httpCode"] == float64(http.StatusBadRequest) && v["message"] != nil {
			v["message"] = "some"
		}
		if v["key"] == warningsKey {
			v["value"] = "some"
		}
		// Protobuf's JSON may leave out what is empty.
		if strings.Contains(query, "/v3/") {
			maps.DeleteFunc(v, func(key string, member any) bool {
				list, isList := member.([]any)
				return isList && len(list) == 0 || key == "spanKind" && member == ""
			})
		}
		for key, member := range v {
			v[key] = normalize(query, key, member)
		}
	case []any:
		if key == "warnings" {
			return "some"
		}
		for i := range v {
			v[i] = normalize(query, "", v[i])
		}
		if key == "data" && strings.HasPrefix(query, "/api/dependencies") {
			// Unlike those on disk, Jaeger's store in memory counts calls within a service.
			return slices.DeleteFunc(v, func(link any) bool { return link.(map[string]any)["parent"] == link.(map[string]any)["child"] })
		}
		isSearch := key == "data" && strings.HasPrefix(query, "/api/traces")
		if !isSearch && slices.Contains([]string{"data", "services", "operations", "spans", "resourceSpans", "scopeSpans", "events"}, key) {
			slices.SortFunc(v, func(a, b any) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
		}
	case nil:
		if key == "data" && strings.HasSuffix(query, "/operations") {
			return []any{}
		}
	}
	return value
}

func recordReplies(t *testing.T, jaeger string) {
	var out bytes.Buffer
	lines := json.NewEncoder(&out)
	lines.SetEscapeHTML(false)
	for _, query := range queries() {
		r := recording{Query: query}
		r.Status = get(t, jaeger+query, &r.Body)
		if err := lines.Encode(r); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.WriteFile(repliesFile, out.Bytes(), 0o666); err != nil {
		t.Fatal(err)
	}
}

// startJaeger returns the URL of a Jaeger that has the spans. Without a batch processor, they are stored when they are acknowledged.
func startJaeger(t *testing.T, binary string) string {
	var addresses [3]any
	for i := range addresses {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		addresses[i] = listener.Addr().String()
		listener.Close()
	}
	config := filepath.Join(t.TempDir(), "jaeger.yaml")
	err := os.WriteFile(config, fmt.Appendf(nil, `
receivers: {otlp: {protocols: {http: {endpoint: %q}}}}
exporters: {jaeger_storage_exporter: {trace_storage: main}}
extensions:
  jaeger_storage: {backends: {main: {memory: {max_traces: 1000}}}}
  jaeger_query: {storage: {traces: main}, http: {endpoint: %q}, grpc: {endpoint: %q}}
service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines: {traces: {receivers: [otlp], exporters: [jaeger_storage_exporter]}}
  telemetry: {metrics: {level: none}, logs: {level: error}}
`, addresses[:]...), 0o666)
	if err != nil {
		t.Fatal(err)
	}
	command := exec.CommandContext(t.Context(), binary, "--config", config)
	// Left alone, it would trace its own queries, and send them to the default port.
	command.Env = append(os.Environ(), "OTEL_TRACES_SAMPLER=always_off")
	command.Stderr = t.Output()
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = command.Wait() }) // It is killed.
	spans, err := os.ReadFile(spansFile)
	if err != nil {
		t.Fatal(err)
	}
	deadline := time.Now().Add(time.Minute)
	for line := range bytes.Lines(spans) {
		for {
			reply, err := http.Post(fmt.Sprintf("http://%s/v1/traces", addresses[0]), "application/json", bytes.NewReader(line))
			if err == nil {
				reply.Body.Close()
				if reply.StatusCode != http.StatusOK {
					t.Fatalf("Jaeger answered %s", reply.Status)
				}
				break
			}
			if time.Now().After(deadline) {
				t.Fatal(err)
			}
			time.Sleep(100 * time.Millisecond)
		}
	}
	return fmt.Sprintf("http://%s", addresses[1])
}
