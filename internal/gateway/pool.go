package gateway

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// A replica is one upstream server.
type replica struct {
	url  *url.URL
	port int
	name string // host:port
	// hangsUp marks a server that closes a connection after each stream, though it has promised to keep it.
	hangsUp atomic.Bool

	// The pool's lock guards the rest.
	busy     int
	down     bool
	failures int    // in a row, since the last good health check
	turn     uint64 // when it was last picked
}

func portOf(u *url.URL) int {
	port, err := strconv.ParseUint(cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme]), 10, 16)
	if err != nil {
		return 0
	}
	return int(port)
}

// suspectFailures in a row make a replica the second choice. One that fails at
// once is never busy, and would else draw all the calls; one failure may be the client's fault.
const suspectFailures = 3

// trouble ranks a replica: the lower, the better.
func (r *replica) trouble() int {
	switch {
	case r.down:
		return 2
	case r.failures >= suspectFailures:
		return 1
	}
	return 0
}

// A pool is the replicas that can do one job.
type pool struct {
	replicas []*replica
	log      *slog.Logger

	mu    sync.Mutex
	turns uint64
}

// A pin keeps calls on one replica of a pool, whose lock guards it.
type pin struct{ replica *replica }

func newPool(urls []*url.URL, log *slog.Logger) *pool {
	p := &pool{log: log}
	for _, u := range urls {
		port := portOf(u)
		p.replicas = append(p.replicas, &replica{url: u, port: port, name: net.JoinHostPort(u.Hostname(), strconv.Itoa(port))})
	}
	return p
}

// acquire picks a replica that was not tried, or returns nil. It is the pinned
// one unless that is down, and else the least busy of the healthiest, which
// becomes the pinned one. Those that are down come last, since they may be back.
func (p *pool) acquire(pin *pin, tried []*replica) *replica {
	p.mu.Lock()
	defer p.mu.Unlock()
	best := pin.replica
	if best == nil || best.down || slices.Contains(tried, best) {
		best = nil
		for _, r := range p.replicas {
			if !slices.Contains(tried, r) && (best == nil ||
				cmp.Or(cmp.Compare(r.trouble(), best.trouble()), cmp.Compare(r.busy, best.busy), cmp.Compare(r.turn, best.turn)) < 0) {
				best = r
			}
		}
	}
	if best != nil {
		p.turns++
		best.busy, best.turn, pin.replica = best.busy+1, p.turns, best
	}
	return best
}

// release ends a call, which failed or not by the replica's fault.
func (p *pool) release(r *replica, failed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if r.busy--; failed {
		r.failures++
	} else {
		r.failures = 0
	}
}

func (p *pool) busy() (calls int) {
	if p == nil {
		return 0
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range p.replicas {
		calls += r.busy
	}
	return calls
}

// mark notes that a replica is down for a reason, or up if that is nil.
func (p *pool) mark(r *replica, reason error) {
	p.mu.Lock()
	changed := r.down != (reason != nil)
	r.down = reason != nil
	p.mu.Unlock()
	switch {
	case changed && reason != nil:
		p.log.Warn(fmt.Sprintf("%s is down: %v", r.name, reason))
	case changed:
		p.log.Info(r.name + " is up again")
	}
}

// checkPeriod is the time between health checks, and the most that one may take.
// Calls find a dead replica at once, so this only bounds how long one that is back stays idle.
const checkPeriod = 3 * time.Second

func (p *pool) watch(ctx context.Context, r *replica, transport http.RoundTripper) {
	for ctx.Err() == nil {
		p.check(ctx, r, transport)
		select {
		case <-ctx.Done():
		case <-time.After(checkPeriod):
		}
	}
}

// check asks for /health, which vLLM, SGLang, TensorRT-LLM and llama.cpp all
// have. A server that lacks the route or wants a key is alive all the same.
func (p *pool) check(ctx context.Context, r *replica, transport http.RoundTripper) {
	ctx, cancel := context.WithTimeout(ctx, checkPeriod)
	defer cancel()
	request := (&http.Request{Method: http.MethodGet, URL: r.locate(&url.URL{Path: "/health"}), Header: http.Header{}}).WithContext(ctx)
	reply, err := transport.RoundTrip(request)
	if err == nil {
		_, _ = io.CopyN(io.Discard, reply.Body, bufferBytes) // So that the connection can be used again.
		if reply.Body.Close(); isServerFault(reply.StatusCode) {
			err = fmt.Errorf("/health answers %d", reply.StatusCode)
		}
	} else if ctx.Err() != nil {
		return // A slow answer says only that the server is busy.
	}
	if p.mark(r, withFix(err)); err == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		r.failures = 0
	}
}

func isServerFault(status int) bool {
	return status >= http.StatusInternalServerError && status != http.StatusNotImplemented
}

// locate returns the URL of a path and a query at the replica.
func (r *replica) locate(target *url.URL) *url.URL {
	u := *r.url
	u.Path, u.RawQuery = u.Path+target.Path, target.RawQuery
	if u.RawPath != "" || target.RawPath != "" {
		u.RawPath = r.url.EscapedPath() + target.EscapedPath()
	}
	return &u
}

// answered notes a reply. Only a lone replica is brought back by one, since no health check does that.
func (p *pool) answered(r *replica) {
	if len(p.replicas) == 1 {
		p.mark(r, nil)
	}
}
