package tracefile_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/receive/tracefile"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/otlpjson"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// sink keeps what it is given, and the warnings and skips of its options.
type sink struct {
	requests []record.Request
	names    []string // of distinct spans
	seen     map[string]bool
	repeats  int
	refuse   func(record.Request) (record.Outcome, error)
	warnings []error
	skipped  []string
}

func (s *sink) Ingest(_ context.Context, r record.Request) (out record.Outcome, err error) {
	if s.refuse != nil {
		out, err = s.refuse(r)
		if err != nil || out.Rejected > 0 {
			return out, err
		}
	}
	if err := record.Check(r); err != nil {
		return out, err
	}
	s.requests = append(s.requests, record.Request{Signal: r.Signal, Proto: bytes.Clone(r.Proto)})
	if r.Signal != record.Traces {
		return record.Outcome{Added: 1}, nil
	}
	var data tracepb.TracesData
	if proto.Unmarshal(r.Proto, &data) != nil { // for its invalid UTF-8, which JSON replaces
		line, _ := otlpjson.FromProto(r)
		if proto.Unmarshal([]byte(toProto(string(line))), &data) != nil {
			return out, record.ErrMalformed
		}
	}
	if s.seen == nil {
		s.seen = map[string]bool{}
	}
	for _, rs := range data.ResourceSpans {
		for _, ss := range rs.ScopeSpans {
			for _, span := range ss.Spans {
				key := fmt.Sprint(encode(rs.Resource), string(span.SpanId), span.Name, span.StartTimeUnixNano)
				if s.seen[key] {
					s.repeats++
					continue
				}
				s.seen[key], s.names = true, append(s.names, span.Name)
				out.Added++
			}
		}
	}
	return out, nil
}

func (s *sink) options() tracefile.Options {
	return tracefile.Options{
		Warn:    func(err error) { s.warnings = append(s.warnings, err) },
		Skipped: func(path, why string) { s.skipped = append(s.skipped, filepath.Base(path)+": "+why) },
	}
}

func (s *sink) spans() string { return strings.Join(s.names, " ") }

func (s *sink) json(t *testing.T) string {
	t.Helper()
	var all []byte
	for _, r := range s.requests {
		line, err := otlpjson.FromProto(r)
		must(t, err)
		all = append(append(all, line...), '\n')
	}
	return string(all)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func encode(m proto.Message) string {
	wire, _ := proto.Marshal(m)
	return string(wire)
}

func write(t testing.TB, path, content string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func read(t *testing.T, content string) (*sink, error) {
	t.Helper()
	s := new(sink)
	_, err := tracefile.Read(t.Context(), []string{write(t, filepath.Join(t.TempDir(), "in"), content)}, s, s.options())
	return s, err
}

// otlp, tempo, pb, console and jaeger each give one span of the given name.
func otlp(name string) string {
	return `{"resourceSpans":[{"resource":{"attributes":[{"key":"service.name","value":{"stringValue":"job"}}]},"scopeSpans":[{"spans":[` +
		`{"traceId":"0102030405060708090a0b0c0d0e0f10","spanId":"0102030405060708","name":"` + name +
		`","startTimeUnixNano":"1700000000000000000","endTimeUnixNano":"1700000001000000000"}]}]}]}` + "\n"
}

func tempo(name string) string { return strings.Replace(otlp(name), "resourceSpans", "batches", 1) }

func pb(name string) string { return toProto(otlp(name)) }

func toProto(doc string) string {
	requests, _ := otlpjson.ToProto([]byte(doc))
	return string(requests[0].Proto)
}

func console(name string) string {
	return `{"name": "` + name + `", "context": {"trace_id": "0x0102030405060708090a0b0c0d0e0f10", "span_id": "0x0102030405060708", "trace_state": "[]"}, ` +
		`"kind": "SpanKind.INTERNAL", "parent_id": null, "start_time": "2026-01-02T03:04:05.000006Z", "end_time": "2026-01-02T03:04:06.000000Z", ` +
		`"status": {"status_code": "UNSET"}, "attributes": {"shape": [1, -2.5e-07, true, null], "note": "a } \" {"}, "events": [], "links": [], ` +
		`"resource": {"attributes": {"service.name": "job"}, "schema_url": ""}}` + "\n"
}

func jaeger(name string) string {
	return `{"traceID":"1","spans":[{"traceID":"1","spanID":"2","operationName":"` + name +
		`","startTime":5,"duration":6,"processID":"p1"}],"processes":{"p1":{"serviceName":"job"}}}`
}

func gz(content string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write([]byte(content))
	_ = w.Close()
	return b.String()
}

var zstdEncoder, _ = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))

func zst(content string) string { return string(zstdEncoder.EncodeAll([]byte(content), nil)) }

func frame(payload string) string {
	return string(binary.BigEndian.AppendUint32(nil, uint32(len(payload)))) + payload
}
