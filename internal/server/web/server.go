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
	// requestTime is ample, since no route takes a body.
	requestTime = 10 * time.Second
	// sendTime keeps a client that stops reading from holding a reply in memory.
	sendTime = time.Minute
	// workTime is for making a reply too, which can mean the report on a huge run.
	workTime = 15 * time.Minute
	idleTime = 2 * time.Minute
	// headerBytes holds the cookies of a proxy's login.
	headerBytes = 64 << 10
)

// Server serves the routes, with a bound on all that a client can make it hold.
type Server struct {
	http *http.Server
	log  *slog.Logger
}

// NewServer returns a Server. Log is told when there are too many connections.
func NewServer(config Config, logger *slog.Logger) *Server {
	return &Server{log: logger, http: &http.Server{
		Handler:     Handler(config),
		ReadTimeout: requestTime, WriteTimeout: workTime, IdleTimeout: idleTime, MaxHeaderBytes: headerBytes,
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

// hurry starts the time in which a reply that is ready must be read.
func hurry(w http.ResponseWriter) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(sendTime)) // Without it, workTime holds.
}
