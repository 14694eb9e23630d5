// Package gateway is a proxy for model servers that traces what passes.
//
// It is an httputil.ReverseProxy whose transport is a [call]: that picks a
// replica, or a prefill and then a decode server, and reads the bodies as they
// pass. Spans go through the library, so the caller sets up package telemetry.
package gateway

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/steplens/steplens/internal/support/access"
)

// Config has either Upstreams, or Prefill and Decode. Each comes from [ParseURLs].
type Config struct {
	Upstreams, Prefill, Decode []*url.URL

	// IncludeUsage asks for the token counts of streams whose clients did not.
	IncludeUsage bool
	// RecordContent puts prompts and answers on the spans.
	RecordContent bool
	// RolloutHeader names one more header that may hold a rollout's id.
	RolloutHeader string

	// PassSampling tells the upstreams not to sample a trace whose caller did not, even if the gateway does.
	PassSampling bool

	// Token, if set, is what clients must give as their API key. The upstreams then get UpstreamKey, or no key.
	Token, UpstreamKey string
	// WorkerKey is the internal_request_auth_key of TensorRT-LLM's workers.
	WorkerKey string

	// Log is told when an upstream goes down or comes back, and of the kinds of POST that are not traced.
	Log *slog.Logger
}

// gateway is the handler.
type gateway struct {
	Config
	// front has the upstreams, or the prefill servers if there is a decode pool.
	front, decode *pool
	transport     *http.Transport
	// oneShot is a transport that opens a new connection for each request.
	oneShot     *http.Transport
	proxy       *httputil.ReverseProxy
	guarded     http.Handler
	site        access.Site
	removeToken tokenRemover
	sessions    *sessions
	// responses remembers which replica stores each response of the Responses API.
	responses *lru.Cache[string, *replica]
	// via marks the requests that have passed this gateway.
	via      string
	untraced untracedPaths
	// longSilence is defaultLongSilence, except in tests.
	longSilence time.Duration
}

func newGateway(config Config, site access.Site) *gateway {
	g := &gateway{Config: config, transport: newTransport(), oneShot: newTransport(), sessions: newSessions(), via: "1.1 steplens-" + rand.Text()[:8]}
	g.untraced.log = config.Log
	g.longSilence = defaultLongSilence
	g.oneShot.DisableKeepAlives = true
	g.site = site
	g.removeToken = newTokenRemover(config.Token)
	g.responses, _ = lru.New[string, *replica](maxSessions) // Only a size below one fails.
	g.front = newPool(slices.Concat(config.Upstreams, config.Prefill), config.Log)
	if len(config.Decode) > 0 {
		g.decode = newPool(config.Decode, config.Log)
	}
	g.proxy = &httputil.ReverseProxy{
		Rewrite:        g.rewrite,
		Transport:      callTransport{},
		ModifyResponse: func(reply *http.Response) error { callOf(reply.Request).receive(reply); return nil },
		ErrorHandler:   func(w http.ResponseWriter, r *http.Request, err error) { callOf(r).refuse(r.Context(), w, err) },
		BufferPool:     &buffers{},
		ErrorLog:       log.New(io.Discard, "", 0), // The span has the error.
	}
	g.guarded = access.RequireToken(config.Token, http.HandlerFunc(g.route))
	return g
}

func (g *gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/healthz" && (r.Method == http.MethodGet || r.Method == http.MethodHead) {
		_, _ = io.WriteString(w, "ok\n")
		return
	}
	g.guarded.ServeHTTP(w, withBearer(r, g.Token))
}

func (g *gateway) route(w http.ResponseWriter, r *http.Request) {
	if header := g.site.ForeignUnless(r, g.Token); header != "" {
		problemf(http.StatusForbidden, "invalid_request", "the %s may be another site's web page; "+
			"call 127.0.0.1, or start the gateway with --token and give that as the API key", header).write(w)
		return
	}
	if g.Token != "" {
		r = r.Clone(r.Context())
		g.removeToken.fromHeader(r.Header)
		r.URL.RawQuery = g.removeToken.fromQuery(r.URL.RawQuery)
	}
	if slices.Contains(r.Header["Via"], g.via) {
		problemf(http.StatusLoopDetected, "loop", "the gateway is its own upstream; give it the model server's URL").write(w)
		return
	}
	id, target, bad := readIdentity(r, g.RolloutHeader)
	switch {
	case bad != nil:
		bad.write(w)
	case target.Path == "" && id.rollout != "":
		g.sessions.serveOutcome(w, r, id)
	default:
		g.serveCall(w, r, id, target)
	}
}

func (g *gateway) rewrite(r *httputil.ProxyRequest) {
	header := r.Out.Header
	header.Add("Via", g.via)
	for _, name := range []string{rolloutHeader, stepHeader, groupHeader} {
		delete(header, name)
	}
	if g.Token != "" && g.UpstreamKey != "" {
		giveKey(header, callOf(r.In).target.Path, g.UpstreamKey)
	}
}

// watch starts to check the replicas' health, until ctx ends.
func (g *gateway) watch(ctx context.Context, watching *sync.WaitGroup) {
	for _, p := range []*pool{g.front, g.decode} {
		// With one replica there is no choice to make, so its health is not checked.
		if p != nil && len(p.replicas) > 1 {
			for _, r := range p.replicas {
				watching.Go(func() { p.watch(ctx, r, g.transport) })
			}
		}
	}
}

// ParseURLs reads the roots of servers.
func ParseURLs(texts []string) ([]*url.URL, error) {
	var urls []*url.URL
	for _, text := range texts {
		u, err := url.Parse(strings.TrimRight(text, "/"))
		switch {
		case strings.ContainsAny(text, "@?#"): // It may hold a secret, so it is not repeated.
			return nil, errors.New("a server's URL cannot have a user, a password or a query")
		case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || portOf(u) == 0:
			return nil, errors.New(text + " is not a URL such as http://127.0.0.1:8000")
		case strings.HasSuffix(u.Path, "/v1"):
			return nil, errors.New("give the server's root, without /v1: " + strings.TrimSuffix(u.String(), "/v1"))
		case slices.ContainsFunc(urls, func(other *url.URL) bool { return *other == *u }):
			return nil, errors.New(text + " is given twice")
		}
		urls = append(urls, u)
	}
	return urls, nil
}

// bufferBytes is what each open stream holds for copying. The usual 32 KiB would be half of its memory.
const bufferBytes = 16 << 10

type buffers struct{ pool sync.Pool }

func (b *buffers) Get() []byte {
	if buffer, ok := b.pool.Get().(*[bufferBytes]byte); ok {
		return buffer[:]
	}
	return make([]byte, bufferBytes)
}

func (b *buffers) Put(buffer []byte) { b.pool.Put((*[bufferBytes]byte)(buffer)) }
