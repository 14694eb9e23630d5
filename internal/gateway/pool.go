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
	// closesAfterStream marks a server that closes a connection after each stream, though it has promised to keep it.
	closesAfterStream atomic.Bool

	// The pool's lock guards the rest.
	busy     int
	down     bool
	failures int // in a row, since the last good health check
	// stalls counts the stalled calls since the last one served. No health check clears it.
	stalls    int
	lastAbort time.Time
	// nextTrial is when a replica that is set aside may have a call again.
	nextTrial time.Time
	lastPick  uint64 // when it was last picked
}

func portOf(u *url.URL) int {
	port, err := strconv.ParseUint(cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme]), 10, 16)
	if err != nil {
		return 0
	}
	return int(port)
}

// A pool is the replicas that can do one job.
type pool struct {
	replicas []*replica
	log      *slog.Logger

	mu    sync.Mutex
	picks uint64
}

// A pin keeps calls on one replica of a pool, whose lock guards it.
type pin struct {
	replica *replica
	// required means that no other replica could answer, so this one is tried unless it is down.
	required bool
}

func newPool(urls []*url.URL, log *slog.Logger) *pool {
	p := &pool{log: log}
	for _, u := range urls {
		port := portOf(u)
		p.replicas = append(p.replicas, &replica{url: u, port: port, name: net.JoinHostPort(u.Hostname(), strconv.Itoa(port))})
	}
	return p
}

// acquire picks a replica that was not tried, or returns nil. It keeps the pinned replica if that is fit. Otherwise it picks the
// least busy of those in the best condition, and pins that. Even a replica that is down can be picked, since the others may be
// no better. traced says that the call will show whether the replica works.
func (p *pool) acquire(pin *pin, tried []*replica, traced bool) *replica {
	p.mu.Lock()
	defer p.mu.Unlock()
	best := pin.replica
	if best != nil && (best.down || slices.Contains(tried, best)) {
		best = nil
	}
	if best == nil || !pin.required && best.condition(traced) == setAside {
		// A rollout keeps its replica, and so its prompt cache, if the others are set aside too.
		if other := p.choose(tried, traced); best == nil || other.condition(traced) < setAside {
			best = other
		}
	}
	if best == nil {
		return nil
	}
	if traced && best.stalls >= maxStalls {
		best.nextTrial = time.Now().Add(trialPeriod)
	}
	p.picks++
	best.busy++
	best.lastPick = p.picks
	pin.replica = best
	return best
}

func (p *pool) choose(tried []*replica, traced bool) (best *replica) {
	for _, r := range p.replicas {
		if !slices.Contains(tried, r) && (best == nil || r.compare(best, traced) < 0) {
			best = r
		}
	}
	return best
}

// compare puts the better replica for a call first: the healthier, the less busy, and then the one picked longer ago.
func (r *replica) compare(other *replica, traced bool) int {
	return cmp.Or(cmp.Compare(r.condition(traced), other.condition(traced)),
		cmp.Compare(r.busy, other.busy), cmp.Compare(r.lastPick, other.lastPick))
}

// release ends a call.
func (p *pool) release(r *replica, result callResult) {
	p.mu.Lock()
	wasAside := r.stalls >= maxStalls
	r.busy--
	r.note(result)
	isAside := r.stalls >= maxStalls
	p.mu.Unlock()
	switch {
	case isAside == wasAside || len(p.replicas) == 1:
	case isAside:
		p.log.Warn(fmt.Sprintf("%s is set aside: it aborted %d calls in a row, or was silent until their clients left", r.name, maxStalls))
	default:
		p.log.Info(r.name + " answers again")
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
		reply.Body.Close()
		if isServerFault(reply.StatusCode) {
			err = fmt.Errorf("/health answers %d", reply.StatusCode)
		}
	} else if ctx.Err() != nil {
		return // A slow answer says only that the server is busy.
	}
	p.mark(r, withFix(err))
	if err == nil {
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
	u.Path += target.Path
	u.RawQuery = target.RawQuery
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
