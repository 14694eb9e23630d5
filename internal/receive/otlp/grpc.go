package otlp

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/record"
)

const (
	grpcType = "application/grpc"
	// prefixBytes precede each message: a flag for compression, then the length.
	prefixBytes = 5
)

var methods = map[string]record.Signal{
	"/opentelemetry.proto.collector.trace.v1.TraceService/Export":     record.Traces,
	"/opentelemetry.proto.collector.metrics.v1.MetricsService/Export": record.Metrics,
	"/opentelemetry.proto.collector.logs.v1.LogsService/Export":       record.Logs,
}

// grpcProtocol is a unary call, as gRPC's PROTOCOL-HTTP2.md defines it.
type grpcProtocol struct{}

func (grpcProtocol) read(r *http.Request, held *lease) (p payload, err error) {
	var ok bool
	p.signal, ok = methods[r.URL.Path]
	if !ok || r.Method != http.MethodPost {
		return p, refuse(noRoute, "%.120q is not the Export method of OTLP's trace, metrics or logs service", r.URL.Path)
	}
	if t, _, _ := strings.Cut(r.Header.Get("Content-Type"), ";"); t != grpcType && t != grpcType+"+proto" {
		return p, refuse(unsupported, "Content-Type is %.80q: send %s", t, grpcType)
	}
	var prefix [prefixBytes]byte
	if _, err := io.ReadFull(r.Body, prefix[:]); errors.Is(err, io.EOF) {
		return p, refuse(badData, "the call has no message")
	} else if err != nil {
		return p, asInterrupted(err)
	}
	if prefix[0] > 1 {
		return p, refuse(badFrame, "the message's compressed flag is %d, not 0 or 1", prefix[0])
	}
	if prefix[0] == 1 {
		p.inflate, err = inflaterFor(r.Header.Get("Grpc-Encoding"))
		if err != nil {
			return p, err
		}
		if p.inflate == nil {
			return p, refuse(badFrame, "the message is marked as compressed, but grpc-encoding does not say how")
		}
	}
	size := binary.BigEndian.Uint32(prefix[1:])
	if size > record.MaxRequestBytes {
		return p, errTooLarge
	}
	p.body, err = held.readAll(r.Body, int(size))
	if err != nil {
		return p, asInterrupted(err)
	}
	if len(p.body) != int(size) {
		return p, refuse(badData, "the call announces one message of %d bytes, but holds %d", size, len(p.body))
	}
	return p, nil
}

func (grpcProtocol) accept(w http.ResponseWriter, _ record.Signal, outcome record.Outcome) {
	message := appendResponse(make([]byte, prefixBytes), outcome)
	binary.BigEndian.PutUint32(message[1:], uint32(len(message)-prefixBytes))
	grpcHeader(w).Set(http.TrailerPrefix+"Grpc-Status", "0")
	_, _ = w.Write(message) // a sender that has gone will retry
}

// refuse sends a reply of headers only, which then stand for the trailers.
func (grpcProtocol) refuse(w http.ResponseWriter, _ *http.Request, r *refusal) {
	h := grpcHeader(w)
	h.Set("Grpc-Status", strconv.Itoa(int(r.grpc)))
	h.Set("Grpc-Message", url.PathEscape(r.message))
	status := r.status()
	if details, err := proto.Marshal(status); err == nil && len(status.Details) > 0 {
		h.Set("Grpc-Status-Details-Bin", base64.RawStdEncoding.EncodeToString(details))
	}
}

func grpcHeader(w http.ResponseWriter) http.Header {
	h := w.Header()
	h.Set("Content-Type", grpcType)
	h.Set("Grpc-Accept-Encoding", encodings)
	// Clients that see a length take the reply to end there, before its trailers.
	h["Content-Length"] = nil
	return h
}
