package web

import (
	"crypto/tls"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/steplens/steplens/internal/support/connlimit"
)

const (
	// readTimeout is ample, since no route takes a body.
	readTimeout = 10 * time.Second
	// sendTimeout keeps a client that stops reading from holding a reply in memory.
	sendTimeout = time.Minute
	// workTimeout includes making the reply, which may take the analysis of a huge run.
	workTimeout = 15 * time.Minute
	idleTimeout = 2 * time.Minute
	// maxHeaderBytes holds the cookies of a proxy's login.
	maxHeaderBytes = 64 << 10
)

// Server serves the routes. It bounds the time and the memory that a client can take.
type Server struct {
	http *http.Server
	log  *slog.Logger
}

// NewServer returns a Server. Log is told when there are too many connections.
func NewServer(config Config, logger *slog.Logger) *Server {
	return &Server{log: logger, http: &http.Server{
		Handler:     Handler(config),
		ReadTimeout: readTimeout, WriteTimeout: workTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog: log.New(io.Discard, "", 0),
	}}
}

// Serve runs until Close, or until the listener fails. Security is nil without TLS.
func (s *Server) Serve(listener net.Listener, security *tls.Config) error {
	listener = connlimit.ForReaders(s.log).Listener(listener)
	if security != nil {
		listener = tls.NewListener(listener, security)
	}
	return s.http.Serve(listener)
}

// Close drops the listener and all connections.
func (s *Server) Close() { s.http.Close() }

// limitSendTime gives the client sendTimeout to read a reply that is ready.
func limitSendTime(w http.ResponseWriter) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(sendTimeout)) // Without it, workTimeout holds.
}
