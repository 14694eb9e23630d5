package telemetry

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"strings"

	"go.opentelemetry.io/collector/pdata/plog/plogotlp"
	"go.opentelemetry.io/collector/pdata/pmetric/pmetricotlp"
	"go.opentelemetry.io/collector/pdata/ptrace/ptraceotlp"
)

// maxReplyBytes is far more than a count and a message need.
const maxReplyBytes = 64 << 10

// jsonTransport turns an exporter's protobuf into OTLP JSON, and the reply back.
// The exporters of metrics and logs speak only protobuf.
type jsonTransport struct {
	signal string
	next   http.RoundTripper
}

type otlpMessage interface {
	MarshalProto() ([]byte, error)
	UnmarshalProto([]byte) error
	MarshalJSON() ([]byte, error)
	UnmarshalJSON([]byte) error
}

func (t jsonTransport) messages() (request, reply otlpMessage) {
	switch t.signal {
	case "traces":
		return ptraceotlp.NewExportRequest(), ptraceotlp.NewExportResponse()
	case "metrics":
		return pmetricotlp.NewExportRequest(), pmetricotlp.NewExportResponse()
	}
	return plogotlp.NewExportRequest(), plogotlp.NewExportResponse()
}

func (t jsonTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	request, reply := t.messages()
	data, err := jsonBody(r, request)
	if err != nil {
		return nil, fmt.Errorf("encode as JSON: %w", err)
	}
	r = r.Clone(r.Context())
	r.Header.Set("Content-Type", "application/json")
	r.GetBody = func() (io.ReadCloser, error) { return bodyOf(data), nil }
	r.Body = bodyOf(data)
	r.ContentLength = int64(len(data))

	response, err := t.next.RoundTrip(r)
	if err != nil || response.StatusCode != http.StatusOK || !strings.HasPrefix(response.Header.Get("Content-Type"), "application/json") {
		return response, err
	}
	defer response.Body.Close()
	// The batch has arrived, so a reply that cannot be read rejects none of it.
	var encoded []byte
	if text, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes)); err == nil && reply.UnmarshalJSON(text) == nil {
		encoded, _ = reply.MarshalProto()
	}
	response.Header.Set("Content-Type", "application/x-protobuf")
	response.Body = bodyOf(encoded)
	response.ContentLength = int64(len(encoded))
	return response, nil
}

// jsonBody returns the body of r as JSON, compressed as it was.
func jsonBody(r *http.Request, request otlpMessage) ([]byte, error) {
	data, err := plainBody(r)
	if err != nil {
		return nil, err
	}
	if err := request.UnmarshalProto(data); err != nil {
		return nil, err
	}
	data, err = request.MarshalJSON()
	if err != nil || !isCompressed(r) {
		return data, err
	}
	var compressed bytes.Buffer
	w := gzip.NewWriter(&compressed)
	_, _ = w.Write(data) // Close repeats any error
	err = w.Close()
	return compressed.Bytes(), err
}

// plainBody reads and closes the body of r.
func plainBody(r *http.Request) (_ []byte, err error) {
	defer r.Body.Close()
	var body io.Reader = r.Body
	if isCompressed(r) {
		body, err = gzip.NewReader(body)
		if err != nil {
			return nil, err
		}
	}
	return io.ReadAll(body)
}

func isCompressed(r *http.Request) bool { return r.Header.Get("Content-Encoding") == "gzip" }

func bodyOf(data []byte) io.ReadCloser { return io.NopCloser(bytes.NewReader(data)) }
