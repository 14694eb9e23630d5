package gateway

import (
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/support/access"
)

// apiKeyHeader is where clients of Anthropic's API put their key.
const apiKeyHeader = "X-Api-Key" //nolint:gosec // It is a header's name.

// withBearer makes a token in x-api-key into a bearer token, which is what package access looks for.
func withBearer(r *http.Request, token string) *http.Request {
	if key := r.Header.Get(apiKeyHeader); key != "" && access.Matches(key, token) {
		r = r.Clone(r.Context())
		r.Header.Set("Authorization", "Bearer "+token)
	}
	return r
}

// giveKey adds the upstream's key to a request. Anthropic's API has it in
// x-api-key, but vLLM serves that API and reads only the bearer token, so it gets both.
func giveKey(header http.Header, path, key string) {
	header.Set("Authorization", "Bearer "+key)
	if strings.HasPrefix(apiPath(path)+"/", "/messages/") || header.Get("Anthropic-Version") != "" {
		header.Set(apiKeyHeader, key)
	}
}

// tokenRemover keeps the gateway's token from its upstreams. Clients put their key wherever some
// server wants it: Authorization, x-api-key, api-key, a cookie, a WebSocket's protocols or the query.
type tokenRemover struct {
	// asWord finds the token as a whole word, so that a short one does not take unrelated headers with it.
	asWord *regexp.Regexp
}

func newTokenRemover(token string) tokenRemover {
	const boundary = `[\s,;=:."']`
	quoted := regexp.QuoteMeta(strings.ToValidUTF8(token, "\uFFFD"))
	return tokenRemover{regexp.MustCompile(`(^|` + boundary + `)` + quoted + `($|` + boundary + `)`)}
}

// isIn looks at a text as it is written, and as it reads unescaped.
func (t tokenRemover) isIn(text string) bool {
	unescaped, _ := url.PathUnescape(text) // It is empty if the escapes are bad.
	return t.asWord.MatchString(text) || t.asWord.MatchString(unescaped)
}

func (t tokenRemover) fromHeader(header http.Header) {
	header.Del("Authorization")
	for name, values := range header {
		if slices.ContainsFunc(values, t.isIn) {
			delete(header, name)
		}
	}
}

// fromQuery leaves the other parameters as they were written.
func (t tokenRemover) fromQuery(query string) string {
	return strings.Join(slices.DeleteFunc(strings.Split(query, "&"), t.isIn), "&")
}
