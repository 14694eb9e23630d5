package otlp

import (
	"bytes"
	"context"
	"encoding/binary"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/record"
)

type checkingSink struct{ last []byte }

func (s *checkingSink) Ingest(_ context.Context, r record.Request) (record.Outcome, error) {
	s.last = bytes.Clone(r.Proto)
	return record.Outcome{}, record.Check(r)
}

// receiveOne gives a request to a receiver of its own, and returns what reached the sink.
func receiveOne(t *testing.T, r *http.Request) (*httptest.ResponseRecorder, []byte) {
	sink, reply := &checkingSink{}, httptest.NewRecorder()
	rc := newReceiver(Config{Sink: sink}, defaultLimits, slog.New(slog.DiscardHandler))
	rc.ServeHTTP(reply, r)
	if rc.budget.held.Load() != 0 {
		t.Errorf("%d bytes are still held", rc.budget.held.Load())
	}
	return reply, sink.last
}

func FuzzGRPCFraming(f *testing.F) {
	for flag, message := range [][]byte{wire("a"), compress("gzip", wire("a"))} {
		f.Add(append(binary.BigEndian.AppendUint32([]byte{byte(flag)}, uint32(len(message))), message...), "gzip")
	}
	f.Add([]byte("\x00\x00\x00"), "")
	f.Fuzz(func(t *testing.T, body []byte, encoding string) {
		r := httptest.NewRequest(http.MethodPost, "/opentelemetry.proto.collector.trace.v1.TraceService/Export", bytes.NewReader(body))
		r.ProtoMajor, r.Header = 2, http.Header{"Content-Type": {grpcType}, "Grpc-Encoding": {encoding}}
		reply, stored := receiveOne(t, r)
		taken := reply.Header().Get(http.TrailerPrefix+"Grpc-Status") == "0"
		if taken == (reply.Header().Get("Grpc-Message") != "") {
			t.Errorf("the reply is %v", reply.Header())
		}
		framed := len(body) >= prefixBytes && body[0] <= 1 && int(binary.BigEndian.Uint32(body[1:])) == len(body)-prefixBytes
		if taken && !framed || framed && body[0] == 0 && !bytes.Equal(stored, body[prefixBytes:]) {
			t.Errorf("taken %v, and the sink got %x", taken, stored)
		}
	})
}

func FuzzHTTPBodies(f *testing.F) {
	for _, encoding := range []string{"gzip", "deflate", "zstd"} {
		f.Add(compress(encoding, wire("a")), encoding, false)
		f.Add(compress(encoding, []byte(jsonBody)), encoding, true)
	}
	f.Add([]byte(jsonBody), "", true)
	f.Fuzz(func(t *testing.T, body []byte, encoding string, isJSON bool) {
		contentType, unmarshal := protobufType, proto.Unmarshal
		if isJSON {
			contentType, unmarshal = jsonType, protojson.Unmarshal
		}
		r := httptest.NewRequest(http.MethodPost, "/v1/traces", bytes.NewReader(body))
		r.Header = http.Header{"Content-Type": {contentType}, "Content-Encoding": {encoding}}
		reply, _ := receiveOne(t, r)
		var cause statuspb.Status
		if reply.Code != http.StatusOK && (reply.Code >= 500 || unmarshal(reply.Body.Bytes(), &cause) != nil || cause.Message == "") {
			t.Errorf("the refusal is %d %q", reply.Code, reply.Body)
		}
	})
}
