package telemetry

import (
	"fmt"
	"io"
	"net/http"
	"sync"
)

// console prints each export as one line of OTLP JSON. It stands in for the
// network beneath the OTLP/HTTP exporters, because only they can turn the SDK's
// values into OTLP, and what the SDK's own stdout exporters print has no
// stable form for a reader to rely on.
type console struct {
	mu sync.Mutex
	w  io.Writer
}

// RoundTrip takes a request from a jsonTransport.
func (c *console) RoundTrip(r *http.Request) (*http.Response, error) {
	line, err := plainBody(r)
	if err != nil {
		return nil, fmt.Errorf("encode for the console: %w", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// One write, so that the program's own output does not land within the line.
	if err := catchPanic(func() error { _, err := c.w.Write(append(line, '\n')); return err }); err != nil {
		return nil, fmt.Errorf("write to the console: %w", err)
	}
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody, Request: r}, nil
}
