package gateway

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/steplens/steplens"
)

func newTransport() *http.Transport {
	// Two lost handshakes fit in this time; after it, another replica is the better hope.
	const connectTime = 5 * time.Second
	return &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: connectTime}).DialContext,
		TLSHandshakeTimeout: connectTime,
		ForceAttemptHTTP2:   true,
		DisableCompression:  true,
		// A batch of rollouts comes back all at once.
		MaxIdleConnsPerHost: 1024,
		// Uvicorn and llama.cpp hang up after 5 s, and a call that meets that moment cannot be sent again.
		IdleConnTimeout: 4 * time.Second,
	}
}

// callTransport hands each request back to its call.
type callTransport struct{}

func (callTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	c := callOf(r)
	if c.api == nil {
		return c.send(r, c.front, c.frontPin(), c.upload, nil)
	}
	// A compressed answer could not be read as it passes, and the body is here already.
	r.Header["Accept-Encoding"] = []string{"identity"}
	delete(r.Header, "Expect")
	if c.disaggregated() {
		return c.sendInTwoLegs(r)
	}
	steplens.InjectHeader(r.Context(), r.Header)
	return c.send(r, c.front, c.frontPin(), c.upload, nil)
}

// send makes the request at a replica of the pool, which the call then holds.
// It tries another only if no server can have seen the request. chosen, if not
// nil, is told of each choice.
func (c *call) send(r *http.Request, p *pool, pin *pin, body *upload, chosen func(string, http.Header)) (*http.Response, error) {
	defer body.forget()
	var connected, reused atomic.Bool
	ctx := httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
		GetConn: func(string) { connected.Store(false) },
		GotConn: func(info httptrace.GotConnInfo) { connected.Store(true); reused.Store(info.Reused) },
	})
	var tried []*replica
	for {
		c.pool, c.replica = p, p.acquire(pin, tried, c.api != nil)
		c.answer.pace.restart(time.Now())
		out := r.WithContext(ctx)
		if chosen != nil {
			out.Header = r.Header.Clone()
			chosen(c.replica.name, out.Header)
		}
		c.passSampling(ctx, out.Header)
		out.URL, out.Host = c.replica.locate(c.target), ""
		body.attach(out)
		transport := c.transport
		if c.replica.hangsUp.Load() {
			transport = c.oneShot
		}
		reply, err := transport.RoundTrip(out)
		switch {
		case err == nil:
			// A call that took such a connection as it closed would be lost, and could not be sent again.
			if reply.Header.Get("Server") == "llama.cpp" && reply.ContentLength < 0 {
				c.replica.hangsUp.Store(true)
			}
			p.answered(c.replica)
			return reply, nil
		case body.failure() != nil:
			return nil, body.failure()
		case ctx.Err() != nil:
			return nil, err
		case !connected.Load():
		case !closedWhileIdle(err) || !body.whole():
			return nil, problemf(http.StatusBadGateway, "upstream_failed", "%s gave no answer: %v", c.replica.name, err)
		case reused.Load(): // That says nothing against the server.
			c.release(unproven)
			continue
		}
		err = withFix(err)
		p.mark(c.replica, err)
		if tried = append(tried, c.replica); len(tried) == len(p.replicas) {
			return nil, problemf(http.StatusBadGateway, "upstream_unreachable", "no upstream can be reached: %v", err)
		}
		c.release(failed)
		c.retries++
	}
}

// withFix says what to do about a failure to connect, where the error does not.
func withFix(err error) error {
	if errors.As(err, new(x509.UnknownAuthorityError)) {
		return fmt.Errorf("%w; start the gateway with SSL_CERT_FILE set to a PEM file of that authority", err)
	}
	return err
}

// closedWhileIdle reports that the server had hung up before the request began. net/http does not export the error.
func closedWhileIdle(err error) bool { return err.Error() == "http: server closed idle connection" }

// release gives back the replica that the call holds, if any.
func (c *call) release(how conduct) {
	if c.pool != nil {
		c.pool.release(c.replica, how)
		c.pool = nil
	}
}
