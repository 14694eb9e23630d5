package gateway

import (
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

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
