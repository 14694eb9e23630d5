// Package access decides which HTTP requests steplens's listeners take: those
// that carry a token if there is one, and never those of another site's web page.
package access

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"strings"
)

// RequireToken answers 401 to requests that lack the token, and passes the
// rest to next. An empty token admits all. The refusal makes a browser ask for a password.
func RequireToken(token string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if token == "" || HasToken(r, token) {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Add("WWW-Authenticate", `Basic realm="steplens"`)
		w.Header().Add("WWW-Authenticate", "Bearer")
		http.Error(w, `this server needs its token: send "Authorization: Bearer TOKEN", or give it as the password`, http.StatusUnauthorized)
	})
}

// HasToken reports whether a request carries the token. Browsers cannot be made to send
// a bearer token, so it also counts as the password of basic authentication, with any user name.
func HasToken(r *http.Request, token string) bool {
	_, given, _ := r.BasicAuth()
	if scheme, rest, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		given = strings.TrimSpace(rest)
	}
	return Matches(given, token)
}

// Matches compares a text with a secret in constant time. Nothing matches an empty secret.
func Matches(given, secret string) bool {
	// Comparing digests hides the secret's length as well.
	want, got := sha256.Sum256([]byte(secret)), sha256.Sum256([]byte(given))
	return subtle.ConstantTimeCompare(want[:], got[:]) == 1 && secret != ""
}
