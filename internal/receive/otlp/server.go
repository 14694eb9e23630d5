// Package otlp receives telemetry over OTLP/gRPC and OTLP/HTTP and hands it to
// a record.Sink, undecoded.
//
// Both protocols are served by one net/http server: a unary gRPC call is an
// HTTP/2 POST with a five-byte prefix and a status in its trailers. grpc-go
// would read and inflate each whole message before a handler could weigh it,
// so memory could not be bounded. Here the two share one budget, one set of
// limits and one token check, and either port accepts either protocol.
package otlp

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/support/access"
	"github.com/steplens/steplens/internal/support/connlimit"
)

// Config says where a Server listens and what it feeds.
type Config struct {
	Sink record.Sink
	// GRPC and HTTP are plain TCP listeners, which the Server then owns.
	// Either may be nil.
	GRPC, HTTP net.Listener
	// Tokens, unless there are none, are the bearer tokens of which every request must carry one.
	Tokens []string
	// Proxy, unless nil, is where a proxy shows this server. Its host is not taken for another site's.
	Proxy *url.URL
	// Check, unless nil, may refuse a request by its headers and its sender. Its error is the reply.
	Check func(*http.Request) error
	// TLS, unless nil, covers both listeners.
	TLS *tls.Config
	// Log is told of refusals, a few times a minute at most. It may be nil.
	Log *slog.Logger
	// Observe, unless nil, is told of each request before it is answered: with
	// 200, or the HTTP status of its refusal, whichever protocol it came by.
	Observe func(status int, signal record.Signal, outcome record.Outcome)
}

// limits are fixed in the product; tests shrink them.
type limits struct {
	heldBytes, storingBytes  int64
	header, body, idle, send time.Duration
	stall, queueWait         time.Duration
}

var defaultLimits = limits{
	// Room for the largest request as sent, inflated and translated at once,
	// and a quarter of the server's gibibyte.
	heldBytes: 4 * record.MaxRequestBytes,
	// Some 400 of the SDKs' batches can share one sync.
	storingBytes: 256 << 20,
	// A usual batch arrives in milliseconds.
	stall: 3 * time.Second,
	// Leaves the sender time to retry.
	queueWait: 3 * time.Second,
	// Exporters give up after 10 s, so none is cut off while it still waits.
	header: 15 * time.Second,
	// Admits the largest request at about 1 MB/s.
	body: time.Minute,
	// Longer than the minute between a quiet process's metric exports.
	idle: 5 * time.Minute,
	// Counts from the request's start, so it covers body and the store too.
	send: 2 * time.Minute,
}

// Server is a running receiver.
type Server struct {
	http     *http.Server
	receiver *receiver
	failed   chan error
	serving  sync.WaitGroup
}

// Serve starts receiving, and returns at once.
func Serve(cfg Config) *Server { return serve(cfg, defaultLimits) }

func serve(cfg Config, lim limits) *Server {
	if cfg.Log == nil {
		cfg.Log = slog.New(slog.DiscardHandler)
	}
	log := slog.New(&throttle{Handler: cfg.Log.Handler()})
	s := &Server{receiver: newReceiver(cfg, lim, log), failed: make(chan error, 2)}
	s.http = &http.Server{
		Handler:           s.receiver,
		TLSConfig:         cfg.TLS.Clone(),
		Protocols:         new(http.Protocols),
		ReadHeaderTimeout: lim.header,
		ReadTimeout:       lim.body,
		WriteTimeout:      lim.send,
		IdleTimeout:       lim.idle,
		MaxHeaderBytes:    32 << 10, // ample for a token and a proxy's additions
		ErrorLog:          slog.NewLogLogger(connectionFaults{log.Handler()}, slog.LevelWarn),
		BaseContext: func(listener net.Listener) context.Context {
			return context.WithValue(context.Background(), loopbackKey{}, access.OnLoopback(listener))
		},
		HTTP2: &http.HTTP2Config{
			// Each connection keeps a buffer of this size, the least allowed.
			MaxReadFrameSize: 16 << 10,
			WriteByteTimeout: lim.body,
		},
	}
	s.http.Protocols.SetHTTP1(true)
	s.http.Protocols.SetHTTP2(true)
	s.http.Protocols.SetUnencryptedHTTP2(true)
	connections := connlimit.ForSenders(cfg.Log)
	for _, listener := range []net.Listener{cfg.GRPC, cfg.HTTP} {
		if listener == nil {
			continue
		}
		s.serving.Go(func() {
			var err error
			if cfg.TLS != nil {
				err = s.http.ServeTLS(connections.Listener(listener), "", "")
			} else {
				err = s.http.Serve(connections.Listener(plainListener{listener, log}))
			}
			if !errors.Is(err, http.ErrServerClosed) {
				_ = listener.Close() // ServeTLS leaves it open if it has no certificate
				s.failed <- fmt.Errorf("receive OTLP on %s: %w", listener.Addr(), err)
			}
		})
	}
	return s
}

// Failed delivers the error of a listener that stops before Shutdown.
func (s *Server) Failed() <-chan error { return s.failed }

// Shutdown stops listening and lets requests in flight finish. Once ctx ends
// it cuts off the rest, whose senders will retry, and returns ctx's error.
// Either way, no call to the Sink is running when it returns, or starts later.
func (s *Server) Shutdown(ctx context.Context) error {
	// net/http also waits on connections that merely have not been closed yet,
	// for seconds. Only requests matter, and a moment for their replies to leave.
	const replyGrace = 250 * time.Millisecond
	drained := s.receiver.gate.close()
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	s.serving.Go(func() {
		<-drained
		select {
		case <-waiting.Done():
		case <-time.After(replyGrace):
			stop()
		}
	})
	_ = s.http.Shutdown(waiting) // fails only by running out of time
	var err error
	select {
	case <-drained:
	default:
		err = ctx.Err()
	}
	_ = s.http.Close() // the listeners, its only source of errors, are closed
	stop()
	s.serving.Wait()
	return err
}

// gate counts the requests in flight, and admits none once it is closed.
type gate struct {
	mu      sync.Mutex
	inside  int
	closed  bool
	drained chan struct{}
}

func (g *gate) enter() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.closed {
		g.inside++
	}
	return !g.closed
}

func (g *gate) leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.inside--
	if g.closed && g.inside == 0 {
		close(g.drained)
	}
}

// close returns a channel that is closed when the last request has left.
func (g *gate) close() <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.closed && g.inside == 0 {
		close(g.drained)
	}
	g.closed = true
	return g.drained
}
