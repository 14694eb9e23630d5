package steplens

import "net/http"

// Handler returns a handler that serves each request with the span and the
// baggage of its headers in its context. It starts no span.
func Handler(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(w, r.WithContext(ExtractHeader(r.Context(), r.Header)))
	})
}

// Transport returns a transport that sends the span and the baggage of each
// request's context in its headers. A nil base is [http.DefaultTransport].
func Transport(base http.RoundTripper) http.RoundTripper {
	if base == nil {
		base = http.DefaultTransport
	}
	return transport{base}
}

type transport struct{ base http.RoundTripper }

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) {
	// A transport may not change the request that it is given.
	r = r.Clone(r.Context())
	if r.Header == nil {
		r.Header = http.Header{}
	}
	InjectHeader(r.Context(), r.Header)
	return t.base.RoundTrip(r)
}

// CloseIdleConnections lets the method of that name on http.Client reach base.
func (t transport) CloseIdleConnections() {
	if base, ok := t.base.(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
}
