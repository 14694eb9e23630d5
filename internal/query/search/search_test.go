package search

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	logspb "go.opentelemetry.io/proto/otlp/logs/v1"
	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type attributes = recordtest.Attributes

func rank(n int) attributes { return attributes{"run.id": "r", "dl.rank": n, "zone": "west"} }

func scopeOf(t *testing.T, requests ...record.Request) Scope {
	s := Scope{Source: recordtest.Load(requests...), Dialect: dialect.Builtin()}
	s.Runs = must(runs.All(t.Context(), s.Source, s.Dialect))
	return s
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// edited returns a request after a change that recordtest cannot describe.
func edited[M proto.Message](request record.Request, message M, edit func(M)) record.Request {
	must(0, proto.Unmarshal(request.Proto, message))
	edit(message)
	return record.Request{Signal: request.Signal, Proto: must(proto.Marshal(message))}
}

func searched(t *testing.T) Scope {
	return scopeOf(t,
		recordtest.Spans(rank(0),
			recordtest.Span{ID: 1, Name: "forward", End: 3 * time.Minute, Attributes: attributes{"n": 5, "id": int64(1<<60 + 1), "flag": true}},
			recordtest.Span{ID: 2, Name: "backward", End: 2 * time.Second, Attributes: attributes{"n": "10", "zone": "east"}, Error: "boom"}),
		recordtest.Spans(attributes{"run.id": "r", "dl.rank": 1, "zone": "west", "host.name": "node-b"},
			recordtest.Span{ID: 3, Name: "Forward pass", End: 100 * time.Millisecond, Attributes: attributes{
				"id": int64(1 << 60), "flag": "False", "status": "late", "loss": math.NaN(), "reasons": []string{"stop", "length"},
			}},
			recordtest.Span{ID: 4, Name: "backwards in time", End: -time.Second}))
}

func TestSearch(t *testing.T) {
	s := searched(t)
	for want, texts := range map[string][]string{
		"1": {
			"name=forward", "name='forward'", "name==forward", "NAME = “forward”", "flag=True", "flag=true", "n=5.0", "id=1152921504606846977",
			"duration>2min", "duration > 2 minutes", "duration_seconds>120", "duration=2m60s", "span_id=0000000000000001",
		},
		"2":   {"rank < 1 status=error", "status=ERROR", "status=STATUS_CODE_ERROR", "n>5", "n!=5", "n<>5", "rank=0 AND name~back", "rank=0, backward"},
		"3":   {`name="Forward pass"`, `"forward pass"`, "duration=100ms", "duration<1s", "flag=false", "attributes.status=late", "loss=nan", "reasons=stop"},
		"12":  {"n>=5", "duration>1500ms", "duration!=0.1"},
		"13":  {"name~FORWARD", "forward", "name!~back"},
		"23":  {"duration<=2"},
		"34":  {"rank=1", "host=node-b", "host!=node-a"},
		"134": {"zone=west", "status!=error"},
	} {
		for _, text := range texts {
			got := ""
			for _, hit := range must(s.Search(t.Context(), must(ParseSearch(text)))).Spans {
				got += hit.SpanID[15:]
			}
			if got != want {
				t.Errorf("%s finds the spans %q, want %q", text, got, want)
			}
		}
	}
}

func TestASearchThatCannotBeReadSaysWhatToWrite(t *testing.T) {
	for text, want := range map[string]string{
		"": "key=value", "a=": "missing", `a="open`: "not closed", "=b": "key=value", "a=>3": ">=", "name=~f.*": "no operator =~",
		"a>b": "plain number", "ttft>100ms": "own unit", "duration=long": "duration>250ms", "duration>2parsecs": "min", "rank=0-3": "rank>=0 rank<4",
		"status=failed": "status=error", "name>a": "is text", "rank=1 OR rank=2": "steplens sql", strings.Repeat("a=1 ", 17): "16 terms",
	} {
		if _, err := ParseSearch(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want an error with %q", text, err, want)
		}
	}
}

func TestASearchThatFindsNothingSaysWhy(t *testing.T) {
	s := searched(t)
	for text, want := range map[string]string{
		"hostname=node-b":     `the key "hostname". The nearest keys are "host",`,
		"Zone=west":           `The nearest keys are "zone",`,
		"name=Forward":        `The nearest values of name are "forward", "Forward pass",`,
		"name=forw*":          "no wildcards",
		"rank:1":              "write key=value",
		"status=ok":           `"error" and "unset"`,
		"duration<1ms":        "from 100 ms to 3 min",
		"rank=7":              "from 0 to 1",
		"flag=1":              `"true"`,
		"service=trainer":     "No span has a known service",
		"rank=1 name=forward": "none matches them all",
	} {
		found := must(s.Search(t.Context(), must(ParseSearch(text))))
		if found.Total != 0 || len(found.Notes) != 1 || !strings.Contains(found.Notes[0], want) {
			t.Errorf("%s finds %d spans and says %q, want none and %q", text, found.Total, found.Notes, want)
		}
	}
}

func FuzzParseSearch(f *testing.F) {
	f.Add(`name='a b', duration > 2 min AND "x y"!~“z” word`)
	f.Fuzz(func(t *testing.T, text string) {
		if terms, err := ParseSearch(text); (err == nil) == (len(terms) == 0) {
			t.Errorf("%q gives %d terms and %v", text, len(terms), err)
		}
	})
}

func TestSearchCountsAllAndListsTheLongest(t *testing.T) {
	spans := make([]recordtest.Span, 1000)
	for i := range spans {
		spans[i] = recordtest.Span{ID: uint64(i + 1), Name: "a", End: time.Duration(i*7%1000+1) * time.Second}
	}
	found := must(scopeOf(t, recordtest.Spans(rank(0), spans...)).Search(t.Context(), must(ParseSearch("name=a"))))
	if found.Total != 1000 || len(found.Spans) != maxHits || found.Spans[0].Seconds != 1000 || found.Spans[maxHits-1].Seconds != 901 {
		t.Errorf("%d spans match, and those listed are %v", found.Total, found.Spans)
	}
}

func TestLogsAreFilteredAndPagedInOrderOfTime(t *testing.T) {
	var requests []record.Request
	for n := range 2 {
		events := []recordtest.Event{{At: time.Duration(2 + n)}, {At: time.Duration(n)}, {At: time.Duration(4 + n)}}
		requests = append(requests, edited(recordtest.Logs(rank(n), events...), &logspb.LogsData{}, func(data *logspb.LogsData) {
			logs := data.ResourceLogs[0].ScopeLogs[0].LogRecords
			for i, log := range logs {
				log.Body = &commonpb.AnyValue{Value: &commonpb.AnyValue_StringValue{StringValue: fmt.Sprint("Line ", int(events[i].At))}}
			}
			logs[0].SeverityNumber = logspb.SeverityNumber_SEVERITY_NUMBER_WARN2
			logs[1].SeverityText = "CRITICAL"
		}))
	}
	s := scopeOf(t, requests...)
	for want, query := range map[string]LogQuery{
		"6: 12": {Offset: 1, Limit: 2}, "6: 543": {NewestFirst: true, Limit: 3}, "3: 135": {Rank: new(int64(1)), Limit: 9}, "6: ": {Offset: 9, Limit: 1},
		"4: 0123": {Severity: "warn", Limit: 9}, "2: 01": {Severity: "fatal", Limit: 9}, "1: 4": {Text: "lINE 4", Limit: 9},
	} {
		logs := must(s.Logs(t.Context(), query))
		got := fmt.Sprint(logs.Total, ": ")
		for _, log := range logs.Logs {
			got += log.Body[len("Line "):]
		}
		if got != want {
			t.Errorf("%+v gives %q, want %q", query, got, want)
		}
	}
}

func TestAnInstantFindsItsRequestInASharedTrace(t *testing.T) {
	request := func(id uint64, start, end time.Duration) recordtest.Span {
		return recordtest.Span{Trace: 7, ID: id, Name: "llm_request", Start: start, End: end,
			Attributes: attributes{"gen_ai.request.id": fmt.Sprint("req-", id)}}
	}
	s := scopeOf(t, recordtest.Spans(rank(0), request(1, 0, time.Second), request(2, time.Second, 3*time.Second), request(3, time.Second, 9*time.Second)))
	trace := must(s.Trace(t.Context(), TraceQuery{At: recordtest.Epoch.Add(time.Second), Seconds: 2}))
	if trace.Match.ID != "req-2" || len(trace.Spans) != 1 || *trace.Selected != 0 {
		t.Errorf("the trace is %+v of %+v", trace, trace.Match)
	}
	if _, err := s.Trace(t.Context(), TraceQuery{At: recordtest.Epoch.Add(time.Hour)}); !errors.Is(err, ErrNotFound) {
		t.Errorf("an instant with no span gives %v", err)
	}
}

func TestASpanHasItsLinksAndItsOwnLogs(t *testing.T) {
	spans := edited(recordtest.Spans(rank(3), recordtest.Span{Trace: 7, ID: 1, Name: "a", End: time.Second, Attributes: attributes{"big": int64(1<<60 + 1)}}),
		&tracepb.TracesData{}, func(data *tracepb.TracesData) {
			data.ResourceSpans[0].ScopeSpans[0].Spans[0].Links = []*tracepb.Span_Link{{
				TraceId: slices.Repeat([]byte{0xab}, 16), SpanId: slices.Repeat([]byte{0xcd}, 8), Attributes: data.ResourceSpans[0].Resource.Attributes,
			}}
		})
	s := scopeOf(t, spans, recordtest.Logs(rank(3), recordtest.Event{Name: "own", Trace: 7, Span: 1}, recordtest.Event{Name: "other", Trace: 7, Span: 2}))
	trace := must(s.Trace(t.Context(), TraceQuery{At: recordtest.Epoch}))
	span := must(s.Span(t.Context(), SpanQuery{Trace: trace.Match.ID, Span: trace.Spans[0].ID}))
	if *span.Rank != 3 || span.Attributes[0].Value != "1152921504606846977" || span.Logs.Total != 1 || span.Logs.Logs[0].Event != "own" ||
		span.Links[0].SpanID != "cdcdcdcdcdcdcdcd" || !slices.Contains(span.Links[0].Attributes, Attribute{"zone", "west"}) {
		t.Errorf("the span is %+v, with the logs %+v", span, span.Logs)
	}
}

func TestALogBelongsToItsOwnSpanWhenIDsRepeat(t *testing.T) {
	for _, rankIsOn := range []string{"resource", "record"} {
		t.Run(rankIsOn, func(t *testing.T) {
			var requests []record.Request
			// The ranks are in step to the nanosecond. Each draws its ids twice, and rank 3 dies before it exports a span.
			for n := range 20 {
				resource, own := rank(n), attributes{}
				if rankIsOn == "record" {
					resource, own = attributes{"run.id": "r"}, attributes{"dl.rank": n}
				}
				for _, start := range []time.Duration{0, 10 * time.Second} {
					name := fmt.Sprint(n, " at ", start)
					requests = append(requests, recordtest.Logs(resource,
						recordtest.Event{Name: name, At: start + time.Second, Trace: 7, Span: 1, Attributes: own}))
					if n != 3 {
						requests = append(requests, recordtest.Spans(resource,
							recordtest.Span{Trace: 7, ID: 1, Name: name, Start: start, End: start + 5*time.Second, Attributes: own},
							recordtest.Span{Trace: 7, ID: 2, Parent: 1, Name: "in " + name, Start: start, End: start + time.Second, Attributes: own}))
					}
				}
			}
			s := scopeOf(t, requests...)
			for _, log := range must(s.Logs(t.Context(), LogQuery{Limit: 100})).Logs {
				trace := must(s.Trace(t.Context(), TraceQuery{ID: log.TraceID, Span: log.SpanID, At: log.Time, LogSender: log.Sender}))
				if *log.Rank == 3 {
					if trace.Selected != nil || !strings.Contains(trace.Notes[0], "has not arrived") {
						t.Errorf("the log %q, whose span was lost, selects %v and says %q", log.Event, trace.Selected, trace.Notes)
					}
					continue
				}
				row, child := trace.Spans[*trace.Selected], trace.Spans[*trace.Selected+1]
				if trace.Texts[row.Name] != log.Event || trace.Texts[child.Name] != "in "+log.Event {
					t.Errorf("the log %q opens the span %q, above %q", log.Event, trace.Texts[row.Name], trace.Texts[child.Name])
				}
				span := must(s.Span(t.Context(), SpanQuery{log.TraceID, row.ID, trace.Texts[row.Sender], time.Unix(0, row.At)}))
				if *span.Rank != *log.Rank || span.Logs.Total != 1 || span.Logs.Logs[0].Event != log.Event {
					t.Errorf("the span %q is of rank %d and has the logs %+v", log.Event, *span.Rank, span.Logs)
				}
			}
		})
	}
}

func TestARankThatHangsKeepsItsOpenSpanWhenIDsRepeat(t *testing.T) {
	report := recordtest.Event{Name: "steplens.span.open", At: time.Minute, Trace: 7, Span: 1, Attributes: attributes{
		"steplens.span.name": "step", "steplens.span.start_unix_nano": recordtest.Epoch.UnixNano(),
	}}
	s := scopeOf(t, recordtest.Spans(rank(0), recordtest.Span{Trace: 7, ID: 1, Name: "step", End: time.Second}), recordtest.Logs(rank(1), report))
	log := must(s.Logs(t.Context(), LogQuery{Limit: 1})).Logs[0]
	trace := must(s.Trace(t.Context(), TraceQuery{ID: log.TraceID, Span: log.SpanID, At: log.Time, LogSender: log.Sender}))
	if len(trace.Spans) != 2 || trace.Selected == nil || !trace.Spans[*trace.Selected].Open {
		t.Fatalf("the trace is %+v", trace)
	}
	for _, row := range trace.Spans {
		span := must(s.Span(t.Context(), SpanQuery{log.TraceID, row.ID, trace.Texts[row.Sender], time.Unix(0, row.At)}))
		if row.Open != (span.Origin == nil) || row.Open != (span.Logs.Total == 1) {
			t.Errorf("the row %+v is the span %+v with the logs %+v", row, span, span.Logs)
		}
	}
}

func TestAChartOfManyRanksNamesTheOneThatStandsOut(t *testing.T) {
	requests := []record.Request{recordtest.Gauge(rank(0), "aaa", 0, 1), recordtest.Gauge(rank(0), "train.loss", 0, math.NaN())}
	for n := range 20 {
		for point := range 50 {
			value := 2.0
			if n == 13 && point == 31 {
				value = 90
			}
			requests = append(requests, recordtest.Gauge(rank(n), "train.loss", time.Duration(point+1)*time.Second, value))
		}
	}
	page := must(scopeOf(t, requests...).Metrics(t.Context(), MetricQuery{Limit: 1, Width: 20}))
	loss := page.Metrics[0]
	peak := slices.IndexFunc(loss.Lines[0].Values, func(v *float64) bool { return *v == 90 })
	if page.Total != 2 || loss.Name != "train.loss" || loss.Series != 20 || loss.NotFinite != 1 ||
		len(loss.Times) > 10 || peak < 0 || loss.Lines[0].Whose[peak] != "rank 13" {
		t.Errorf("of %d metrics, the first is %+v", page.Total, loss)
	}
}

func TestAGaugeWhosePointsCarryTheirStepIsACurve(t *testing.T) {
	// As an SDK does, each of two exports gives one time to all its points, and the second repeats those of the first.
	labelled := func(key string) *Metric {
		var requests []record.Request
		for n := range 2 {
			for export, steps := range []int{50, 100} {
				for step := range steps {
					gauge := recordtest.Gauge(rank(n), "loss", time.Duration(export+1)*time.Minute, float64(100-step))
					requests = append(requests, edited(gauge, &metricspb.MetricsData{}, func(data *metricspb.MetricsData) {
						value := &commonpb.AnyValue{Value: &commonpb.AnyValue_IntValue{IntValue: int64(step)}}
						point := data.ResourceMetrics[0].ScopeMetrics[0].Metrics[0].GetGauge().DataPoints[0]
						point.Attributes = []*commonpb.KeyValue{{Key: key, Value: value}}
					}))
				}
			}
		}
		return must(scopeOf(t, requests...).Metrics(t.Context(), MetricQuery{Limit: 1, Width: 600})).Metrics[0]
	}
	for _, key := range []string{"step", "dl.iteration"} {
		m := labelled(key)
		if m.Series != 2 || len(m.Steps) != 100 || len(m.Times) != 100 || m.Steps[70] != 70 || m.Lines[1].Name != "rank 1" || *m.Lines[1].Values[70] != 30 {
			t.Errorf("with %s, the chart is %+v", key, m)
		}
	}
	if m := labelled("layer"); m.Series != 200 || m.Steps != nil {
		t.Errorf("with another label, the chart has %d series and the steps %v", m.Series, m.Steps)
	}
}

func TestTotalsBecomeRatesAndMeans(t *testing.T) {
	at := func(seconds int64) int64 { return recordtest.Epoch.UnixNano() + seconds*1e9 }
	// They arrive out of order, and the last has been reset.
	totals := []point{{at(0), at(20), 50, 3}, {at(0), at(10), 10, 1}, {at(25), at(30), 20, 2}}
	for _, c := range []struct {
		shape
		want [3]float64
	}{
		{shape{shown: shownValue, cumulative: true}, [3]float64{10, 50, 20}},
		{shape{shown: shownRate, cumulative: true}, [3]float64{1, 4, 4}},
		{shape{shown: shownMean, cumulative: true}, [3]float64{10, 20, 10}},
		{shape{shown: shownRate}, [3]float64{1, 2.5, 4}},
	} {
		if got := maps.Collect(c.values(totals)); !maps.Equal(got, map[int64]float64{at(10): c.want[0], at(20): c.want[1], at(30): c.want[2]}) {
			t.Errorf("%+v gives %v", c, got)
		}
	}
}

// lossAt is a gauge's point, with its step unless that is negative.
func lossAt(at time.Duration, step int, value float64) record.Request {
	return edited(recordtest.Gauge(rank(0), "loss", at, value), &metricspb.MetricsData{}, func(data *metricspb.MetricsData) {
		if step >= 0 {
			number := &commonpb.AnyValue{Value: &commonpb.AnyValue_IntValue{IntValue: int64(step)}}
			point := data.ResourceMetrics[0].ScopeMetrics[0].Metrics[0].GetGauge().DataPoints[0]
			point.Attributes = []*commonpb.KeyValue{{Key: "step", Value: number}}
		}
	})
}

func TestAChartLosesNoValue(t *testing.T) {
	epoch := func(at time.Duration, steps int, value float64) (points []record.Request) {
		for step := range steps {
			points = append(points, lossAt(at, step, value))
		}
		return points
	}
	future := time.Since(recordtest.Epoch) + 30*24*time.Hour
	for name, c := range map[string]struct {
		points           []record.Request
		steps, notFinite int
		highest          float64
	}{
		"one export":               {epoch(time.Minute, 20, 3), 20, 0, 3},
		"a few steps":              {epoch(time.Minute, 4, 3), 4, 0, 3},
		"steps that begin again":   {slices.Concat(epoch(time.Minute, 20, 3), epoch(2*time.Minute, 20, 50), epoch(3*time.Minute, 9, math.NaN())), 20, 9, 50},
		"one point without a step": {append(epoch(time.Minute, 20, 3), lossAt(2*time.Minute, -1, 7)), 20, 0, 7},
		"a point in the future":    {[]record.Request{lossAt(time.Minute, -1, 3), lossAt(2*time.Minute, -1, 3), lossAt(future, -1, 9)}, 0, 0, 3},
	} {
		m := must(scopeOf(t, c.points...).Metrics(t.Context(), MetricQuery{Limit: 1, Width: 600})).Metrics[0]
		highest := 0.0
		for _, line := range m.Lines {
			for _, value := range line.Values {
				highest = max(highest, *cmp.Or(value, new(0.0)))
			}
		}
		if len(m.Steps) != c.steps || m.NotFinite != c.notFinite || highest != c.highest {
			t.Errorf("%s: the highest is %v in %+v", name, highest, m)
		}
	}
}
