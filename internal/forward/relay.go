package forward

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"golang.org/x/net/http/httpguts"

	"github.com/steplens/steplens/internal/record"
)

const headersFix = "give its credentials in STEPLENS_FORWARD_HEADERS or --forward-header"

// Remote says how to reach another back end.
type Remote struct {
	// URL is its root: http or https for OTLP/HTTP, and grpc or grpcs for OTLP/gRPC.
	URL string
	// Headers are each NAME=VALUE. A later one replaces an earlier one of its name.
	Headers []string
	// TLS is nil for the system's defaults.
	TLS *tls.Config
}

type remoteServer interface {
	Destination
	fmt.Stringer
	io.Closer
}

// Relay passes a server's telemetry on. Each signal has its own queue, since a
// back end may take one and not another. It is safe for concurrent use.
type Relay struct {
	root   *url.URL
	server remoteServer
	queues [len(record.Signals)]*Queue
}

// NewRelay starts a Relay, which must be closed. It connects when there is
// something to send. Its errors and warnings never hold credentials.
func NewRelay(remote Remote, warn func(error)) (*Relay, error) {
	root, err := url.Parse(remote.URL)
	if err != nil || root.Hostname() == "" {
		root = &url.URL{}
	}
	header, err := parseHeaders(remote.Headers, root.User)
	if err != nil {
		return nil, err
	}
	r := &Relay{root: root}
	switch scheme := root.Scheme; {
	case remote.TLS != nil && (scheme == "http" || scheme == "grpc"):
		return nil, fmt.Errorf("certificates are given, but %s:// has no TLS; use %[1]ss://", scheme)
	case scheme == "http" || scheme == "https":
		// Back ends often give the address of their traces route.
		root.Path = strings.TrimSuffix(strings.TrimRight(root.Path, "/"), "/v1/traces")
		root.RawPath = ""
		r.server = newServer(root, header, remote.TLS, headersFix)
	case (scheme == "grpc" || scheme == "grpcs") && strings.Trim(root.Path, "/") == "":
		r.server, err = newGRPCServer(root, header, remote.TLS)
		if err != nil {
			return nil, err
		}
	default:
		return nil, errors.New("want http://HOST:4318 or https://... for OTLP/HTTP, or grpc://HOST:4317 or grpcs://HOST:4317 for OTLP/gRPC")
	}
	for signal := range r.queues {
		r.queues[signal] = NewQueue(r.server, warn)
	}
	return r, nil
}

func parseHeaders(pairs []string, user *url.Userinfo) (http.Header, error) {
	header := http.Header{}
	if user != nil {
		password, _ := user.Password()
		header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	for i, pair := range pairs {
		name, value, ok := strings.Cut(pair, "=")
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		if !ok || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, fmt.Errorf("header %d of %d is not NAME=VALUE on one line", i+1, len(pairs))
		}
		header.Set(name, value)
	}
	return header, nil
}

// String gives the URL without its credentials.
func (r *Relay) String() string { return r.server.String() }

// HostPort returns the host of the URL, and its port if it has one.
func (r *Relay) HostPort() (host, port string) { return r.root.Hostname(), r.root.Port() }

// Add queues a copy of the block, at once.
func (r *Relay) Add(b *record.Block) { r.queues[b.Signal].add(b) }

// Pace keeps a reader of files from outrunning a healthy back end by more than
// the queue holds. It does not wait for one that fails, or takes over a second for a request.
func (r *Relay) Pace(ctx context.Context, signal record.Signal) { r.queues[signal].pace(ctx) }

// Counts returns a signal's counts so far. After Close, those still Waiting are lost.
func (r *Relay) Counts(signal record.Signal) Counts { return r.queues[signal].Counts() }

// Close delivers for as long as ctx allows.
func (r *Relay) Close(ctx context.Context) {
	var closing sync.WaitGroup
	for _, q := range r.queues {
		closing.Go(func() { q.Close(ctx) })
	}
	closing.Wait()
	r.server.Close()
}
