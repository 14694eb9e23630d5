package forward

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/steplens/steplens/internal/record"
)

// sendTimeout is the default of OpenTelemetry's exporters.
const sendTimeout = 10 * time.Second

// Server is a Destination that speaks OTLP/HTTP.
type Server struct {
	root   *url.URL
	token  string
	client http.Client
}

// NewServer takes the URL of a server's root, and a bearer token that may be empty.
func NewServer(root, token string) (*Server, error) {
	u, err := url.Parse(root)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("want the URL of an OTLP/HTTP server, such as http://HOST:4318")
	}
	return &Server{root: u, token: token, client: http.Client{
		Timeout: sendTimeout, Transport: http.DefaultTransport.(*http.Transport).Clone(),
		// A redirect would turn the POST into a GET, whose success means nothing.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// String gives the URL without its password.
func (s *Server) String() string { return s.root.Redacted() }

// Send implements Destination.
func (s *Server) Send(ctx context.Context, request record.Request) error {
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, s.root.JoinPath("v1", request.Signal.String()).String(), bytes.NewReader(request.Proto))
	if err != nil {
		return err
	}
	post.Header.Set("Content-Type", "application/x-protobuf")
	if s.token != "" {
		post.Header.Set("Authorization", "Bearer "+s.token)
	}
	reply, err := s.client.Do(post)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	_, _ = io.CopyN(io.Discard, reply.Body, 64<<10) // Only so that the connection is kept.
	switch code := reply.StatusCode; {
	case code < 300:
		return nil
	case code == http.StatusTooManyRequests, code >= http.StatusBadGateway && code <= http.StatusGatewayTimeout:
		return fmt.Errorf("%s answered %s", s, reply.Status)
	case code == http.StatusUnauthorized, code == http.StatusForbidden:
		return fmt.Errorf("%s %w the token; set STEPLENS_TOKEN to the server's", s, ErrRefused)
	default:
		return fmt.Errorf("%s %w %s with %s; check that this is its OTLP port", s, ErrRefused, request.Signal, reply.Status)
	}
}

// Close drops idle connections.
func (s *Server) Close() error {
	s.client.CloseIdleConnections()
	return nil
}
