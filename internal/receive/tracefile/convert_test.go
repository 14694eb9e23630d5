package tracefile_test

import (
	"context"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/receive/tracefile"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/otlpjson"
)

func wantAll(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("missing %s\nfrom %s", want, got)
		}
	}
}

// testdata/console.log was printed by the Python SDK 1.46's three console exporters.
func TestConsoleOutputOfThePythonSDK(t *testing.T) {
	content, err := os.ReadFile("testdata/console.log")
	must(t, err)
	s, err := read(t, prefixed("[rank1]:", string(content)))
	must(t, err)
	got := s.json(t)
	wantAll(t, got, `"timeUnixNano":"1700000000123457000"`, `"spanId":"a360ea273ae6d352","traceId":"00000000000000000000000000000005"`,
		`"startTimeUnixNano":"1798204728746851000","endTimeUnixNano":"1798204728748626000"`)
	wantAll(t, regexp.MustCompile(`"\w+UnixNano":"\d+",?`).ReplaceAllString(got, ""),
		`{"resource":{"attributes":[{"key":"service.name","value":{"stringValue":"console"}},{"key":"dl.rank","value":{"intValue":"1"}}]},"scopeSpans"`,
		`"traceId":"00000000000000000000000000000005","spanId":"a360ea273ae6d352","traceState":"a=b,c=d","parentSpanId":"0000000000000006","name":"step","kind":2,`,
		`{"key":"loss","value":{"doubleValue":"NaN"}},{"key":"f","value":{"doubleValue":2}},{"key":"l","value":{"arrayValue":{"values":[{"intValue":"1"},{"intValue":"2"}]}}}`,
		`{"key":"s","value":{"stringValue":"é"}}],"events":[{"name":"ev","attributes":[{"key":"k"`,
		`"links":[{"traceId":"00000000000000000000000000000005","spanId":"0000000000000006"`,
		`"status":{"message":"boom","code":2}}]}],"schemaUrl":"https://example.com/schema"`,
		`{"scope":{"name":"meter","version":"1.2","attributes":[{"key":"a"`,
		`{"name":"tokens","description":"seen","unit":"1","sum":{"dataPoints":[{`, `"aggregationTemporality":2,"isMonotonic":true`,
		`"histogram":{"dataPoints":[{"count":"1","sum":1.5,"bucketCounts":["0","1","0"],"explicitBounds":[1,2]`,
		`"exponentialHistogram":{"dataPoints":[{"count":"1","sum":1.5,"scale":20,"positive":{"offset":613377,"bucketCounts":["1"]}`,
		`{"name":"loss","gauge":{"dataPoints":[{"asDouble":0.5}]}}`,
		`{"scope":{"name":"lg"},"logRecords":[{"severityNumber":13,"severityText":"WARN","body":{"kvlistValue":`, `"eventName":"my.event"}]}`,
		`{"scope":{"name":"lg"},"logRecords":[{"body":{"stringValue":"plain"},}]}`,
	)
}

func TestConsoleText(t *testing.T) {
	s, err := read(t, console(`\ud83d\u4f60\ud83d\ude00\u0000`+"\xff"))
	if want := "\uFFFD你😀\x00\uFFFD"; err != nil || s.spans() != want {
		t.Errorf("name %q, want %q; error %v", s.spans(), want, err)
	}
}

func TestJaeger(t *testing.T) {
	s, err := read(t, `{"errors":[{"code":500,"msg":"shard down"}],"data":[{"traceID":"a1","spans":[{
		"traceID":"00000000000000a1","spanID":"b2","operationName":"op","processID":"p1","startTime":1000.0,"duration":18446744073709551606,
		"references":[{"refType":"CHILD_OF","traceID":"ff","spanID":"1"},{"refType":"CHILD_OF","traceID":"a1","spanID":"2"},{"refType":"FOLLOWS_FROM","traceID":"a1","spanID":"3"}],
		"tags":[{"key":"span.kind","type":"string","value":"client"},{"key":"otel.scope.name","type":"string","value":"lib"},
			{"key":"otel.library.version","type":"string","value":"2"},{"key":"error","type":"bool","value":true},
			{"key":"otel.status_description","type":"string","value":"boom"},{"key":"big","type":"int64","value":"9223372036854775222"},
			{"key":"whole","type":"float64","value":3},{"key":"nan","type":"float64","value":"NaN"},{"key":"blob","type":"binary","value":"AAE="}],
		"logs":[{"timestamp":1001,"fields":[{"key":"event","type":"string","value":"retry"},{"key":"n","type":"int64","value":2}]}]}],
		"processes":{"p1":{"serviceName":"job","tags":[{"key":"dl.rank","type":"int64","value":0}]}}}]}`)
	must(t, err)
	wantAll(t, s.json(t),
		`[{"key":"service.name","value":{"stringValue":"job"}},{"key":"dl.rank","value":{"intValue":"0"}}]},"scopeSpans":[{"scope":{"name":"lib","version":"2"}`,
		`"traceId":"000000000000000000000000000000a1","spanId":"00000000000000b2","parentSpanId":"0000000000000002","name":"op","kind":3,"startTimeUnixNano":"1000000","endTimeUnixNano":"990000"`,
		`"attributes":[{"key":"big","value":{"intValue":"9223372036854775222"}},{"key":"whole","value":{"doubleValue":3}},{"key":"nan","value":{"doubleValue":"NaN"}},{"key":"blob","value":{"bytesValue":"AAE="}}]`,
		`"events":[{"timeUnixNano":"1001000","name":"retry","attributes":[{"key":"n","value":{"intValue":"2"}}]}]`,
		`"links":[{"traceId":"000000000000000000000000000000ff","spanId":"0000000000000001"`,
		`"spanId":"0000000000000003","attributes":[{"key":"opentracing.ref_type","value":{"stringValue":"follows_from"}}]`,
		`"status":{"message":"boom","code":2}`)
	if len(s.warnings) != 1 || !strings.Contains(s.warnings[0].Error(), "shard down") {
		t.Errorf("warnings %v", s.warnings)
	}
}

func TestSignalOfProtobuf(t *testing.T) {
	const resource = `"resource":{"attributes":[{"key":"k","value":{"boolValue":true}}]},`
	var framed, joined string
	var want []record.Signal
	for _, doc := range []string{
		`{"resourceLogs":[{"scopeLogs":[{"logRecords":[{"observedTimeUnixNano":"1","body":{"stringValue":"x"}}]}]}]}`,
		// As long as ids, and so a valid span too.
		`{"resourceMetrics":[{` + resource + `"scopeMetrics":[{"metrics":[{"name":"sixteen.letters.","description":"8letters","gauge":{"dataPoints":[{"asInt":"1"}]}}]}]}]}`,
		`{"resourceMetrics":[{"resource":{},"scopeMetrics":[{"metrics":[{"name":"m","histogram":{"dataPoints":[{"count":"1"}]}}]}]}]}`,
		`{"resourceLogs":[{` + resource + `"scopeLogs":[{"logRecords":[{"body":{"stringValue":"no time"}}]}]}]}`,
		`{"resourceSpans":[{` + resource + `"scopeSpans":[{"spans":[{"traceId":"0102030405060708090a0b0c0d0e0f10","spanId":"0102030405060708","name":"no time"}]}]}]}`,
		otlp("a"),
	} {
		requests, err := otlpjson.ToProto([]byte(doc))
		must(t, err)
		framed, joined = framed+frame(string(requests[0].Proto)), joined+string(requests[0].Proto)
		want = append(want, requests[0].Signal)
	}
	for _, content := range []string{framed, joined} {
		s, err := read(t, content)
		if err != nil || len(s.requests) != len(want) {
			t.Fatalf("%d requests, error %v", len(s.requests), err)
		}
		for i, r := range s.requests {
			if r.Signal != want[i] {
				t.Errorf("request %d was taken for %s, not %s", i, r.Signal, want[i])
			}
		}
	}
}

func BenchmarkRead(b *testing.B) {
	for _, name := range []string{
		"file-seeded-ids/traces.jsonl", "train-console/train.log", "file-console-in-log/train.log", "file-jaeger-download/traces.json",
	} {
		b.Run(name, func(b *testing.B) {
			content, err := os.ReadFile("../../../testdata/captures/" + name)
			must(b, err)
			repeated := strings.Repeat(string(content)+"\n", 1+(8<<20)/len(content))
			path := write(b, b.TempDir()+"/in", repeated)
			b.SetBytes(int64(len(repeated)))
			for b.Loop() {
				_, err := tracefile.Read(b.Context(), []string{path}, discard{}, tracefile.Options{})
				must(b, err)
			}
		})
	}
}

type discard struct{}

func (discard) Ingest(context.Context, record.Request) (record.Outcome, error) {
	return record.Outcome{}, nil
}
