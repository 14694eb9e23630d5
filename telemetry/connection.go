package telemetry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

// A connection carries the requests of one signal's exporter, and so sees each attempt to reach the collector. An export that
// Shutdown cuts short while it retries says only that time ran out. The connection remembers why the attempts failed.
type connection struct {
	destination
	transport *http.Transport // nil for gRPC

	failure atomic.Pointer[error] // of the last attempt, or nil if that went well
}

// describeFailure says what is wrong with the collector, as far as is known.
func (c *connection) describeFailure() string {
	if err := c.failure.Load(); err != nil {
		return fmt.Sprintf("%s: %v", c.url, *err)
	}
	return c.url + " did not keep up"
}

// note records the result of an attempt.
func (c *connection) note(ctx context.Context, err error) {
	switch {
	case err == nil:
		c.failure.Store(nil)
	case ctx.Err() == nil: // otherwise this side gave up, which says nothing of the collector
		c.failure.Store(&err)
	}
}

func (c *connection) dialOptions() []grpc.DialOption {
	// By default the pause between connections grows to 2 minutes, and all that is
	// sent in it fails, though the collector may be back.
	pauses := backoff.DefaultConfig
	pauses.BaseDelay = retry.InitialInterval
	pauses.MaxDelay = 2 * time.Second
	return []grpc.DialOption{
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: pauses, MinConnectTimeout: c.timeout}),
		grpc.WithUnaryInterceptor(c.attempt),
	}
}

// attempt bounds one call. The exporters' own timeout covers all their retries.
func (c *connection) attempt(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	err := invoke(ctx, method, request, reply, conn, opts...)
	c.note(ctx, err)
	return err
}

func (c *connection) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := c.transport.RoundTrip(r)
	if err != nil {
		c.note(r.Context(), err)
		if op, ok := errors.AsType[*net.OpError](err); ok && op.Op != "remote error" || errors.Is(err, io.EOF) {
			err = outageError{err}
		}
		return nil, err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		err = errors.New(response.Status)
	}
	c.note(r.Context(), err)
	return response, nil
}

// outageError makes a refused or broken connection one to retry. Without it,
// the exporter of logs gives its batch up at once.
type outageError struct{ error }

func (outageError) Temporary() bool { return true }
func (e outageError) Unwrap() error { return e.error }
