package telemetry

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"path"
	"sync"

	"go.opentelemetry.io/collector/pdata/plog/plogotlp"
	"go.opentelemetry.io/collector/pdata/pmetric/pmetricotlp"
	"go.opentelemetry.io/collector/pdata/ptrace/ptraceotlp"
)

// console prints each export as one line of OTLP JSON. It stands in for the
// network beneath the OTLP/HTTP exporters, because only they can turn the SDK's
// values into OTLP, and what the SDK's own stdout exporters print has no
// stable form for a reader to rely on.
type console struct {
	mu sync.Mutex
	w  io.Writer
}

type exportRequest interface {
	UnmarshalProto([]byte) error
	MarshalJSON() ([]byte, error)
}

func (c *console) RoundTrip(r *http.Request) (*http.Response, error) {
	defer r.Body.Close()
	line, err := jsonLine(r)
	if err != nil {
		return nil, fmt.Errorf("encode for the console: %w", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// One write, so that the program's own output does not land within the line.
	if _, err := c.w.Write(line); err != nil {
		return nil, fmt.Errorf("write to the console: %w", err)
	}
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody, Request: r}, nil
}

func jsonLine(r *http.Request) (line []byte, err error) {
	var body io.Reader = r.Body
	if r.Header.Get("Content-Encoding") == "gzip" {
		if body, err = gzip.NewReader(body); err != nil {
			return nil, err
		}
	}
	data, err := io.ReadAll(body)
	if err != nil {
		return nil, err
	}
	var request exportRequest
	switch path.Base(r.URL.Path) {
	case "traces":
		request = ptraceotlp.NewExportRequest()
	case "metrics":
		request = pmetricotlp.NewExportRequest()
	default:
		request = plogotlp.NewExportRequest()
	}
	if err := request.UnmarshalProto(data); err != nil {
		return nil, err
	}
	line, err = request.MarshalJSON()
	return append(line, '\n'), err
}
