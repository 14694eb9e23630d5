package access

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// A Site is one listener, as browsers see it. Any web page can make a browser call it, and the Origin
// header shows that. A page can also point its own name at a loopback address. The browser then takes the
// listener for the page's own server and lets it read the replies, and only the Host header shows that.
type Site struct {
	// Loopback says that only this machine can reach the listener, so that its names are known.
	Loopback bool
	// Proxy, unless nil, is where a proxy shows the listener. Its host is not foreign.
	Proxy *url.URL
}

// OnLoopback reports whether only this machine can reach a listener. It is false for nil.
func OnLoopback(listener net.Listener) bool {
	if listener == nil {
		return false
	}
	address, ok := listener.Addr().(*net.TCPAddr)
	return ok && address.IP.IsLoopback()
}

// Foreign quotes the header that shows a request to come from another site, or returns "".
func (s Site) Foreign(r *http.Request) string {
	if s.Loopback && !s.answersTo(r.Host) {
		return fmt.Sprintf("Host %.100q", r.Host)
	}
	// A link from another site is followed with GET, and does no harm.
	if from := r.Header.Get("Sec-Fetch-Site"); from == "cross-site" && r.Method != http.MethodGet {
		return fmt.Sprintf("Sec-Fetch-Site %q", from)
	}
	text := r.Header.Get("Origin")
	if text == "" {
		return ""
	}
	origin, err := url.Parse(text)
	if err != nil || !strings.EqualFold(origin.Host, r.Host) && !s.isProxy(origin.Hostname()) {
		return fmt.Sprintf("Origin %.100q", text)
	}
	return ""
}

// ForeignUnless is Foreign for a listener that programs call, by any name and through any
// proxy, with one of some tokens. No other site's page knows a token, but a browser adds by itself
// a password that it was once given, so only a bearer token clears a request's Origin.
func (s Site) ForeignUnless(r *http.Request, tokens ...string) string {
	for _, token := range tokens {
		if !HasToken(r, token) {
			continue
		}
		if _, _, asPassword := r.BasicAuth(); !asPassword {
			return ""
		}
		s.Loopback = false
	}
	return s.Foreign(r)
}

// answersTo reports whether a Host header names this machine or the proxy. Any port will do, since a tunnel may use another.
func (s Site) answersTo(host string) bool {
	name := strings.ToLower((&url.URL{Host: host}).Hostname())
	address, _ := netip.ParseAddr(name) // A name gives the zero address, which is neither of these.
	return address.IsLoopback() || address.IsUnspecified() || name == "localhost" || strings.HasSuffix(name, ".localhost") || s.isProxy(name)
}

func (s Site) isProxy(name string) bool {
	return s.Proxy != nil && strings.EqualFold(name, s.Proxy.Hostname())
}
