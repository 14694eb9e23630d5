package forward

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/support/post"
)

// sendTimeout is the default of OpenTelemetry's exporters.
const sendTimeout = 10 * time.Second

// userAgent names the exporter, as the specification asks.
const userAgent = "steplens"

// Server is a Destination that speaks OTLP/HTTP. It is safe for concurrent use.
type Server struct {
	root   *url.URL
	header http.Header
	client *http.Client
	// credentialsFix is the advice given when the server refuses the credentials.
	credentialsFix string
}

// NewServer takes the URL of a server's root, and a bearer token that may be empty.
func NewServer(root, token string) (*Server, error) {
	u, err := url.Parse(root)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("want the URL of an OTLP/HTTP server, such as http://HOST:4318")
	}
	header := http.Header{}
	if token != "" {
		header.Set("Authorization", "Bearer "+token)
	}
	return newServer(u, header, nil, "set STEPLENS_WRITE_TOKEN to the server's"), nil
}

func newServer(root *url.URL, header http.Header, tlsConfig *tls.Config, credentialsFix string) *Server {
	header.Set("Content-Type", "application/x-protobuf")
	header.Set("User-Agent", cmp.Or(header.Get("User-Agent"), userAgent))
	return &Server{root, header, post.NewClient(sendTimeout, tlsConfig), credentialsFix}
}

// String gives the URL without its credentials.
func (s *Server) String() string { return publicURL(s.root) }

func publicURL(u *url.URL) string {
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}

// Send implements Destination.
func (s *Server) Send(ctx context.Context, request record.Request) error {
	route := s.root.JoinPath("v1", request.Signal.String())
	export, err := http.NewRequestWithContext(ctx, http.MethodPost, route.String(), bytes.NewReader(request.Proto))
	if err != nil {
		return post.WithoutURL(err)
	}
	export.Header = s.header.Clone()
	reply, err := s.client.Do(export)
	if err != nil {
		if s.root.Port() == grpcPort {
			return fmt.Errorf("%s cannot be reached by OTLP/HTTP, whose usual port is 4318: %w", s, post.WithoutURL(err))
		}
		return fmt.Errorf("%s cannot be reached: %w", s, post.WithoutURL(err))
	}
	defer reply.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(reply.Body, 64<<10)) // The status stands without it.
	switch code := reply.StatusCode; {
	case code < 300:
		return readSuccess(s, request.Signal, body)
	case code == http.StatusTooManyRequests, code >= http.StatusBadGateway && code <= http.StatusGatewayTimeout:
		return &busyError{fmt.Errorf("%s answered %s", s, reply.Status), post.RetryAfter(reply)}
	case code < http.StatusBadRequest:
		return fmt.Errorf("%s %w %s with %s, and redirects are not followed; give the URL that it leads to",
			s, ErrRefused, request.Signal, reply.Status)
	case code == http.StatusUnauthorized, code == http.StatusForbidden:
		return fmt.Errorf("%s %w the token; %s", s, ErrRefused, s.credentialsFix)
	}
	var cause status.Status
	if proto.Unmarshal(body, &cause) == nil && cause.Message != "" {
		return fmt.Errorf("%s %w %s with %s: %.200q", s, ErrRefused, request.Signal, reply.Status, cause.Message)
	}
	return fmt.Errorf("%s %w %s with %s; check that this is its OTLP port, and that it takes %[3]s", s, ErrRefused, request.Signal, reply.Status)
}

// Close drops idle connections.
func (s *Server) Close() error {
	s.client.CloseIdleConnections()
	return nil
}
