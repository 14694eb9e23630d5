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

// A link lies beneath one signal's exporter, and sees each of its attempts to
// reach the collector. An export that Shutdown cuts short while it retries says
// only that time ran out; the link knows why.
type link struct {
	destination
	transport *http.Transport // nil for gRPC

	failure atomic.Pointer[error] // of the last attempt, or nil if that went well
}

// trouble says what is wrong with the collector, as far as is known.
func (l *link) trouble() string {
	if err := l.failure.Load(); err != nil {
		return fmt.Sprintf("%s: %v", l.url, *err)
	}
	return l.url + " did not keep up"
}

func (l *link) note(ctx context.Context, err error) {
	switch {
	case err == nil:
		l.failure.Store(nil)
	case ctx.Err() == nil: // else it was we who broke off
		l.failure.Store(&err)
	}
}

func (l *link) dialOptions() []grpc.DialOption {
	// By default the pause between connections grows to 2 minutes, and all that is
	// sent in it fails, though the collector may be back.
	pauses := backoff.DefaultConfig
	pauses.BaseDelay, pauses.MaxDelay = retry.InitialInterval, 2*time.Second
	return []grpc.DialOption{
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: pauses, MinConnectTimeout: l.timeout}),
		grpc.WithUnaryInterceptor(l.attempt),
	}
}

// attempt bounds one call. The exporters' own timeout covers all their retries.
func (l *link) attempt(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	ctx, cancel := context.WithTimeout(ctx, l.timeout)
	defer cancel()
	err := invoke(ctx, method, request, reply, conn, opts...)
	l.note(ctx, err)
	return err
}

func (l *link) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := l.transport.RoundTrip(r)
	if err != nil {
		l.note(r.Context(), err)
		if op, ok := errors.AsType[*net.OpError](err); ok && op.Op != "remote error" || errors.Is(err, io.EOF) {
			err = outageError{err}
		}
		return nil, err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		err = errors.New(response.Status)
	}
	l.note(r.Context(), err)
	return response, nil
}

// outageError makes a refused or broken connection one to retry. Without it,
// the exporter of logs gives its batch up at once.
type outageError struct{ error }

func (outageError) Temporary() bool { return true }
func (e outageError) Unwrap() error { return e.error }
