package otlp

import (
	"encoding/json"
	"io"
	"mime"
	"net/http"
	"path"
	"strconv"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/record"
)

const (
	protobufType = "application/x-protobuf"
	jsonType     = "application/json"
)

var (
	routes = map[string]record.Signal{"/v1/traces": record.Traces, "/v1/metrics": record.Metrics, "/v1/logs": record.Logs}

	rejectedKeys = [...]string{record.Traces: "rejectedSpans", record.Metrics: "rejectedDataPoints", record.Logs: "rejectedLogRecords"}
)

// httpProtocol is OTLP/HTTP. It replies in protobuf to protobuf, and otherwise
// in JSON, which a person with curl or a browser can read.
type httpProtocol struct {
	isProtobuf, isJSON bool
	replyType          string
	bodyRead           bool
}

func newHTTP(r *http.Request) *httpProtocol {
	mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")) // a bad one is refused as unknown
	if mediaType == protobufType || mediaType == "application/protobuf" {
		return &httpProtocol{isProtobuf: true, replyType: mediaType}
	}
	return &httpProtocol{isJSON: mediaType == jsonType, replyType: jsonType}
}

func (h *httpProtocol) read(r *http.Request, held *lease) (p payload, err error) {
	// An endpoint that ends in a slash makes some exporters double it.
	signal, ok := routes[path.Clean(r.URL.Path)]
	switch {
	case !ok:
		return p, refuse(noRoute, "%.80q is not an OTLP route: POST to /v1/traces, /v1/metrics or /v1/logs (the viewer has its own port)", r.URL.Path)
	case r.Method != http.MethodPost:
		return p, refuse(wrongMethod, "OTLP needs POST, not %.20s", r.Method)
	case !h.isProtobuf && !h.isJSON:
		return p, refuse(unsupported, "Content-Type is %.80q: send %s or %s, or gRPC over HTTP/2",
			r.Header.Get("Content-Type"), protobufType, jsonType)
	}
	p = payload{signal: signal, isJSON: h.isJSON}
	p.inflate, err = inflaterFor(r.Header.Get("Content-Encoding"))
	if err != nil {
		return p, err
	}
	if r.ContentLength > record.MaxRequestBytes {
		return p, errTooLarge
	}
	p.body, err = held.readAll(r.Body, int(r.ContentLength))
	if err == nil {
		h.bodyRead = true
	}
	return p, asInterrupted(err)
}

func (h *httpProtocol) accept(w http.ResponseWriter, signal record.Signal, outcome record.Outcome) {
	body := []byte("{}")
	if h.isProtobuf {
		body = appendResponse(nil, outcome)
	} else if outcome.Rejected > 0 || outcome.Reason != "" {
		body, _ = json.Marshal(map[string]map[string]string{"partialSuccess": { // strings always encode
			rejectedKeys[signal]: strconv.Itoa(outcome.Rejected),
			"errorMessage":       outcome.Reason,
		}})
	}
	h.reply(w, http.StatusOK, body)
}

func (h *httpProtocol) refuse(w http.ResponseWriter, request *http.Request, r *refusal) {
	switch r.refusalKind {
	case retryLater:
		w.Header().Set("Retry-After", strconv.Itoa(int(retryDelay.Seconds())))
	case wrongMethod:
		w.Header().Set("Allow", http.MethodPost)
	case unsupported:
		w.Header().Set("Accept-Encoding", encodings)
	case noToken:
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	marshal := protojson.Marshal
	if h.isProtobuf {
		marshal = proto.Marshal
	}
	body, _ := marshal(r.status()) // only invalid UTF-8 fails, and a refusal has none
	if request.ProtoMajor > 1 || h.bodyRead || request.ContentLength == 0 {
		h.reply(w, r.http, body)
		return
	}
	// Most exporters send their whole body before they read. Were the connection closed
	// on them, they would see a reset, and neither the cause nor whether to retry.
	connection := http.NewResponseController(w)
	_ = connection.EnableFullDuplex() // These fail only if the connection has gone.
	w.Header().Set("Connection", "close")
	h.reply(w, r.http, body)
	_ = connection.Flush()
	_ = connection.SetReadDeadline(time.Now().Add(drainTime))
	_, _ = io.Copy(io.Discard, request.Body)
}

// drainTime is as long as exporters wait.
const drainTime = 10 * time.Second

func (h *httpProtocol) reply(w http.ResponseWriter, status int, body []byte) {
	w.Header().Set("Content-Type", h.replyType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body) // a sender that has gone will retry
}
