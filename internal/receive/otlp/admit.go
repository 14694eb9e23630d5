package otlp

import (
	"net/http"
	"slices"

	"github.com/steplens/steplens/internal/support/access"
)

// loopbackKey marks the context of the requests that arrive at a listener on loopback.
type loopbackKey struct{}

// admit refuses a request that may not write, before its body is read.
func (rc *receiver) admit(r *http.Request, isGRPC bool) error {
	if len(rc.tokens) > 0 && !slices.ContainsFunc(rc.tokens, func(token string) bool { return access.HasToken(r, token) }) {
		return refuse(noToken, `the token is missing or wrong: set OTEL_EXPORTER_OTLP_HEADERS="authorization=Bearer%%20TOKEN"`)
	}
	// Browsers cannot speak gRPC, and its clients put all sorts of names in Host.
	site := access.Site{Loopback: !isGRPC && r.Context().Value(loopbackKey{}) == true, Proxy: rc.proxy}
	if header := site.ForeignUnless(r, rc.tokens...); header != "" {
		return refuse(forbidden,
			"the %s may be another site's web page: send to 127.0.0.1, or set STEPLENS_WRITE_TOKEN on the server and send that", header)
	}
	if rc.check == nil {
		return nil
	}
	if err := rc.check(r); err != nil {
		return refuse(noToken, "%v", err)
	}
	return nil
}
