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
	// This allows for two lost handshake packets. After that, another replica is more likely to answer.
	const connectTime = 5 * time.Second
	return &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: connectTime}).DialContext,
		TLSHandshakeTimeout: connectTime,
		ForceAttemptHTTP2:   true,
		DisableCompression:  true,
		// A whole batch of rollouts may end its calls at once.
		MaxIdleConnsPerHost: 1024,
		// Uvicorn and llama.cpp close an idle connection after 5 s. A call that is sent at that moment fails, and cannot be sent
		// again.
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
	defer body.dropHead()
	var connected, reused atomic.Bool
	ctx := httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
		GetConn: func(string) { connected.Store(false) },
		GotConn: func(info httptrace.GotConnInfo) { connected.Store(true); reused.Store(info.Reused) },
	})
	var tried []*replica
	for {
		c.pool = p
		c.replica = p.acquire(pin, tried, c.api != nil)
		c.answer.pace.restart(time.Now())
		out := r.WithContext(ctx)
		if chosen != nil {
			out.Header = r.Header.Clone()
			chosen(c.replica.name, out.Header)
		}
		c.passSampling(ctx, out.Header)
		out.URL = c.replica.locate(c.target)
		out.Host = ""
		body.attach(out)
		transport := c.transport
		if c.replica.closesAfterStream.Load() {
			transport = c.oneShot
		}
		reply, err := transport.RoundTrip(out)
		switch {
		case err == nil:
			// llama.cpp closes the connection after each stream. A call that reused it at that moment would be lost.
			if reply.Header.Get("Server") == "llama.cpp" && reply.ContentLength < 0 {
				c.replica.closesAfterStream.Store(true)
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
			c.release(inconclusive)
			continue
		}
		err = withFix(err)
		p.mark(c.replica, err)
		tried = append(tried, c.replica)
		if len(tried) == len(p.replicas) {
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
func (c *call) release(result callResult) {
	if c.pool != nil {
		c.pool.release(c.replica, result)
		c.pool = nil
	}
}
