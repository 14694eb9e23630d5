package jaeger

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steplens/steplens/internal/receive/tracefile"
	"github.com/steplens/steplens/internal/record"
	. "github.com/steplens/steplens/internal/record/recordtest" //nolint:revive,staticcheck // Its types make up every line.
)

func service(name string, rank int) Attributes {
	return Attributes{"service.name": name, "dl.rank": rank}
}

func between(from, to time.Duration) string {
	return fmt.Sprintf("&start=%d&end=%d", Epoch.Add(from).UnixMicro(), Epoch.Add(to).UnixMicro())
}

func idsOf(traces []classicForm) string {
	var ids []string
	for _, trace := range traces {
		ids = append(ids, strings.TrimLeft(trace.TraceID, "0"))
	}
	return strings.Join(ids, " ")
}

// Jaeger's store in memory finds none of these, but those on disk do.
func TestTagsThatTheClassicFormMakesCanBeSearched(t *testing.T) {
	server := serveRequests(t, Spans(service("job", 0),
		Span{Trace: 1, ID: 1, End: 1, Kind: record.KindServer, Error: "boom"},
		Span{Trace: 2, ID: 1, Start: 1, End: 2, Events: []Event{{Name: "retry"}}},
		Span{Trace: 3, ID: 1, Start: 2, End: 3, Attributes: Attributes{"error": true, "loss": math.NaN()}},
	))
	for tag, want := range map[string]string{
		"error:true": "3 1", "span.kind:server": "1", "otel.status_code:ERROR": "1", "otel.status_description:boom": "1",
		"event:retry": "2", "loss:NaN": "3", "span.kind:client": "", "loss:1": "",
	} {
		if got := idsOf(getTraces(t, server+"/api/traces?service=job&tag="+tag+between(0, time.Hour)).Data); got != want {
			t.Errorf("%s finds %q, want %q", tag, got, want)
		}
	}
}

func TestV3TakesEachSpellingAndItsRepliesCanBeImported(t *testing.T) {
	server := serveRequests(t, Spans(service("job", 0),
		Span{Trace: 1, ID: 1, Name: "a", End: time.Second, Attributes: Attributes{"k": "v"}},
		Span{Trace: 2, ID: 1, Name: "a", Start: time.Second, End: 3 * time.Second}))
	for query, want := range map[string]int64{
		"query.serviceName=job&query.startTimeMin=2026-03-01T12:00:00Z&query.startTimeMax=9999-01-01T00:00:00Z":                      2,
		"query.searchDepth=1&query.startTimeMin=0001-01-01T00:00:00Z&query.startTimeMax=2027-01-01T00:00:00Z":                        1,
		"query.durationMin=2s&query.operationName=a&query.startTimeMin=2026-03-01T12:00:00Z&query.startTimeMax=2027-01-01T00:00:00Z": 1,
		// As Grafana sends it.
		"query.attributes=" + url.QueryEscape(`{"k":"v"}`) + "&query.start_time_min=2026-03-01T13:00:00+01:00&query.start_time_max=2026-03-01T14:00:00+01:00": 1,
	} {
		var reply json.RawMessage
		status := get(t, server+"/api/v3/traces?"+query, &reply)
		file, read := filepath.Join(t.TempDir(), "saved.json"), &Store{}
		err := os.WriteFile(file, reply, 0o666)
		if err == nil {
			_, err = tracefile.Read(t.Context(), []string{file}, read, tracefile.Options{})
		}
		if err != nil || read.Processes()[0].Activity[record.Traces].Count != want {
			t.Errorf("%s: want %d spans, got %d %s (%v)", query, want, status, reply, err)
		}
	}
}

func TestValuesThatJSONLacksAndImpossibleTimes(t *testing.T) {
	server := serveRequests(t, Spans(Attributes{"service.name": "job", "scale": math.Inf(-1)},
		Span{Trace: 1, ID: 1, Start: time.Second, End: 0, Attributes: Attributes{"loss": math.NaN(), "norm": math.Inf(1)}},
		Span{Name: "no ids", End: 1}))
	trace := getTraces(t, server+"/api/traces/1").Data[0]
	got := fmt.Sprint(trace.Spans[0].Duration, trace.Spans[0].Tags, trace.Processes["p1"].Tags)
	if got != "0 [{loss string NaN} {norm string Infinity}] [{scale string -Infinity}]" {
		t.Errorf("got %s", got)
	}
	var v3 json.RawMessage
	get(t, server+"/api/v3/traces/1", &v3)
	if !strings.Contains(string(v3), `{"doubleValue":"NaN"}`) {
		t.Errorf("got %s", v3)
	}
	if got := idsOf(getTraces(t, server+"/api/traces?service=job&start=0&end=9223372036854775807").Data); got != "1" {
		t.Errorf("all of time finds %q, want the one trace that has an id", got)
	}
	if status := get(t, server+"/api/traces/0", &v3); status != http.StatusNotFound {
		t.Errorf("the id 0 gives %d", status)
	}
}

func TestAnEmptyServerAnswersWithEmptyLists(t *testing.T) {
	server := serveRequests(t, Gauge(service("metrics only", 0), "g", 0, 1))
	for route, want := range map[string]string{"/api/services": `"data":[]`, "/api/v3/services": `"services":[]`, "/api/dependencies": `"data":[]`} {
		var reply json.RawMessage
		if status := get(t, server+route, &reply); status != http.StatusOK || !strings.Contains(string(reply), want) {
			t.Errorf("%s: %d %s", route, status, reply)
		}
	}
}

func TestSeededJobsAreDrawnAsSeparateTrees(t *testing.T) {
	var requests []record.Request
	for _, began := range []time.Duration{0, 5 * time.Hour} {
		for rank := range 2 {
			at := began + time.Duration(rank)*time.Millisecond
			requests = append(requests, Spans(service("job", rank),
				Span{Trace: 1, ID: 8, Parent: 7, Name: "forward", Start: at + time.Second, End: at + 2*time.Second},
				Span{Trace: 1, ID: 7, Name: "step", Start: at, End: at + 3*time.Second}))
		}
	}
	server := serveRequests(t, requests...)
	for query, spans := range map[string]int{
		"/1": 8, "/1?" + between(4*time.Hour, 6*time.Hour): 4, "/1?" + between(time.Hour, 2*time.Hour): 8, "?service=job" + between(0, time.Second): 4,
	} {
		trace := getTraces(t, server+"/api/traces"+query).Data[0]
		byID := map[string]classicSpan{}
		for _, s := range trace.Spans {
			byID[s.SpanID] = s
		}
		if len(trace.Spans) != spans || len(byID) != spans || len(trace.Warnings) == 0 {
			t.Errorf("%s: %d spans with %d ids and warnings %q, want %d of each", query, len(trace.Spans), len(byID), trace.Warnings, spans)
		}
		for _, s := range trace.Spans {
			if s.Operation != "forward" {
				continue
			}
			if parent := byID[s.References[0].SpanID]; parent.ProcessID != s.ProcessID || s.Start-parent.Start != 1e6 {
				t.Errorf("%s: %+v has the parent %+v", query, s, parent)
			}
		}
	}
	if raw := getTraces(t, server+"/api/traces/1?raw=true").Data[0]; raw.Spans[0].SpanID != raw.Spans[1].SpanID || raw.Warnings != nil {
		t.Errorf("a raw trace was changed: %+v", raw)
	}
}

func TestALateSpanOfAnOrdinaryTraceIsKept(t *testing.T) {
	server := serveRequests(t, Spans(service("job", 0),
		Span{Trace: 1, ID: 7, End: time.Second}, Span{Trace: 1, ID: 8, Parent: 7, Start: time.Hour, End: time.Hour}))
	if trace := getTraces(t, server+"/api/traces?service=job"+between(0, time.Second)).Data[0]; len(trace.Spans) != 2 || trace.Warnings != nil {
		t.Errorf("got %+v", trace)
	}
}

func TestSearchFindsTheLatestTracesInAnyOrderOfArrival(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 50 {
		store, last := &Store{}, map[uint64]int{}
		starts := random.Perm(300)
		for batch := range slices.Chunk(starts, 30) {
			var spans []Span
			for _, start := range batch {
				trace := 1 + random.Uint64N(80)
				spans = append(spans, Span{Trace: trace, ID: 1, Start: time.Duration(start), End: 300})
				last[trace] = max(last[trace], start)
			}
			_, _ = store.Ingest(t.Context(), Spans(service("job", random.IntN(4)), spans...))
		}
		var want []int
		for _, start := range last {
			want = append(want, start)
		}
		slices.Sort(want)
		slices.Reverse(want)
		limit := 1 + random.IntN(20)
		ids, err := search{began: always, limit: limit}.run(t.Context(), store)
		var got []int
		for _, id := range ids {
			got = append(got, last[uint64(id[15])])
		}
		if err != nil || !slices.Equal(got, want[:limit]) {
			t.Fatalf("got traces last begun at %v (%v), want %v", got, err, want[:limit])
		}
	}
}

func TestAFullReplyKeepsSmallTracesWholeAndTheLongestSpansOfTheRest(t *testing.T) {
	const budget = 100 * spanBytes
	spans := []Span{
		{Trace: 1, ID: 1, End: 1}, {Trace: 1, ID: 2, End: 2},
		{Trace: 3, ID: 1, End: time.Hour, Attributes: Attributes{"prompt": strings.Repeat("x", 2*budget)}},
	}
	for _, n := range rand.New(rand.NewPCG(3, 4)).Perm(1000) {
		spans = append(spans, Span{Trace: 2, ID: uint64(n + 1), End: time.Duration(n + 1)})
	}
	spans = append(spans, Span{Trace: 2, ID: 2000, End: time.Hour, Attributes: spans[2].Attributes})
	traces, err := gather(t.Context(), Load(Spans(nil, spans...)), []traceID{{15: 1}, {15: 2}, {15: 3}, {15: 2}}, budget)
	if err != nil || len(traces) != 3 {
		t.Fatal(len(traces), err)
	}
	small, large := traces[0], traces[1]
	kept := len(large.spans)
	shortest := slices.MinFunc(large.spans, func(a, b storedSpan) int { return int(a.length - b.length) }).length
	if len(small.spans) != 2 || kept < 40 || kept+large.leftOut != 1001 || shortest != int64(1001-kept) || small.weight+large.weight > budget {
		t.Errorf("kept %d of the small trace, and %d of the large one down to a length of %d, with %d left out",
			len(small.spans), kept, shortest, large.leftOut)
	}
	var text strings.Builder
	var reply tracesReply
	if err := classicTraces(traces, replyOptions{asked: always}, nil).writeTo(&text); err != nil || json.Unmarshal([]byte(text.String()), &reply) != nil {
		t.Fatal(err, text.String())
	}
	if idsOf(reply.Data) != "1 2" || reply.Data[0].Warnings != nil || len(reply.Data[1].Warnings) != 1 || len(reply.Errors) != 1 {
		t.Errorf("the reply does not say what it left out: %.1000s", fmt.Sprintf("%+v", reply))
	}
}

func TestOperationsAreBounded(t *testing.T) {
	spans := make([]Span, maxOperations+5)
	for i := range spans {
		spans[i].Name = fmt.Sprint("request ", i)
	}
	if list, err := operations(t.Context(), Load(Spans(service("job", 0), spans...)), "job", ""); len(list) != maxOperations || err != nil {
		t.Errorf("got %d: %v", len(list), err)
	}
}

func TestDependenciesDoNotDependOnTheBudgetOrComeFromSeededIds(t *testing.T) {
	store := &Store{}
	for trace := uint64(1); trace <= 200; trace++ {
		for _, request := range []record.Request{
			Spans(service("router", 0), Span{Trace: trace, ID: 1, End: 9}),
			Spans(service("engine", 0), Span{Trace: trace, ID: 3, Parent: 2, End: 7}, Span{Trace: trace, ID: 2, Parent: 1, End: 8}),
			// Two jobs with one seed, whose parents arrive apart from their children.
			Spans(service("first", 0), Span{Trace: 1000 + trace, ID: 2, Parent: 1, End: 1}),
			Spans(service("first", 0), Span{Trace: 1000 + trace, ID: 1, End: 2}),
			Spans(service("second", 0), Span{Trace: 1000 + trace, ID: 2, Parent: 1, End: 1}),
			Spans(service("second", 0), Span{Trace: 1000 + trace, ID: 1, End: 2}),
		} {
			_, _ = store.Ingest(t.Context(), request)
		}
	}
	for _, budget := range []int64{maxLinkedSpans, 300} {
		if links, err := dependencies(t.Context(), store, always, budget); fmt.Sprint(links) != "[{router engine 200}]" || err != nil {
			t.Errorf("a budget of %d gives %v: %v", budget, links, err)
		}
	}
}

func TestAQueryThatCannotStartInTimeIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		full, reply := &server{slots: make(chan struct{})}, httptest.NewRecorder()
		full.handle(v3Error, v3Search).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/", nil))
		if reply.Code != http.StatusServiceUnavailable || !strings.Contains(reply.Body.String(), `"httpCode":503`) {
			t.Errorf("got %d %s", reply.Code, reply.Body)
		}
	})
}

// BenchmarkQueries asks a store of 10 million spans: 64 ranks in two services, with a trace of five spans for each step.
func BenchmarkQueries(b *testing.B) {
	const ranks, steps, batch = 64, 31_250, 250
	server := serve(b, func(sink record.Sink) error {
		random := rand.New(rand.NewPCG(5, 6))
		for first := 0; first < steps; first += batch {
			for rank := range ranks {
				var spans []Span
				for step := first; step < first+batch; step++ {
					trace := uint64(1+step*ranks+rank) * 0x9e3779b97f4a7c15
					root := random.Uint64()
					at := time.Duration(step) * time.Second
					for i, name := range []string{"data_load", "forward", "backward", "optimizer"} {
						from := at + time.Duration(i)*200*time.Millisecond
						spans = append(spans, Span{Trace: trace, ID: random.Uint64(), Parent: root, Name: name,
							Start: from, End: from + time.Duration(random.IntN(2e8))})
					}
					spans = append(spans, Span{Trace: trace, ID: root, Name: "step", Start: at, End: at + time.Second,
						Attributes: Attributes{"dl.iteration": step}})
				}
				if _, err := sink.Ingest(context.Background(), Spans(service(fmt.Sprint("job", min(rank, 1)), rank), spans...)); err != nil {
					return err
				}
			}
		}
		return nil
	})
	all := between(0, 24*time.Hour)
	for _, c := range [][2]string{
		{"trace", "traces/9e3779b97f4a7c15"}, {"operations", "operations?service=job1"},
		{"search", "traces?service=job1" + all}, {"search by tag", "traces?service=job1&tag=dl.iteration:77" + all},
		{"largest search", "traces?service=job1&limit=10000" + all}, {"dependencies", "dependencies?lookback=99999999999999"},
	} {
		b.Run(c[0], func(b *testing.B) {
			for b.Loop() {
				reply, err := http.Get(server + "/api/" + c[1])
				if err != nil || reply.StatusCode != http.StatusOK {
					b.Fatal(reply, err)
				}
				size, _ := io.Copy(io.Discard, reply.Body)
				reply.Body.Close()
				b.ReportMetric(float64(size), "reply-bytes")
			}
		})
	}
}
