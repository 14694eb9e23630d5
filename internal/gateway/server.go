package gateway

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/steplens/steplens/internal/support/access"
)

// Server is a running gateway.
type Server struct {
	gateway *gateway
	http    *http.Server
	failed  chan error
	// cancel ends every call and every health check.
	cancel context.CancelCauseFunc
	// handling is read-locked by each handler, so that Shutdown can wait for their spans.
	handling sync.RWMutex
	running  sync.WaitGroup
}

// Serve starts a gateway on the listener. The caller must shut it down.
func Serve(listener net.Listener, config Config) *Server {
	ctx, cancel := context.WithCancelCause(context.Background())
	s := &Server{gateway: newGateway(config, access.Site{Loopback: access.OnLoopback(listener)}), failed: make(chan error, 1), cancel: cancel}
	s.http = &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			s.handling.RLock()
			defer s.handling.RUnlock()
			s.gateway.ServeHTTP(w, r)
		}),
		BaseContext: func(net.Listener) context.Context { return ctx },
		// Nothing else has a time limit: an answer takes as long as the model does.
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute,
		ErrorLog: log.New(io.Discard, "", 0),
	}
	s.running.Go(func() { s.failed <- s.http.Serve(listener) })
	s.gateway.watch(ctx, &s.running)
	return s
}

// Failed gives the error with which the listener stopped.
func (s *Server) Failed() <-chan error { return s.failed }

// Busy counts the calls that the upstreams are working on.
func (s *Server) Busy() int { return s.gateway.front.busy() + s.gateway.decode.busy() }

// errorReplyTime is how long the calls that are cut off get to send their error.
const errorReplyTime = time.Second

// Shutdown stops listening, and lets calls finish until ctx ends. It then cuts
// the rest off, and returns how many they were. All spans have ended when it returns.
func (s *Server) Shutdown(ctx context.Context) (cutOff int) {
	err := s.http.Shutdown(ctx)
	cutOff = s.Busy()
	s.cancel(shuttingDown)
	if err != nil {
		grace, cancel := context.WithTimeout(context.Background(), errorReplyTime)
		defer cancel()
		_ = s.http.Shutdown(grace) // Close deals with what is left.
	}
	s.http.Close()
	s.handling.Lock()
	defer s.handling.Unlock()
	s.running.Wait()
	s.gateway.transport.CloseIdleConnections()
	return cutOff
}
