package otlp

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"strings"
)

// RequireToken answers 401 to requests that lack the token, and passes the
// rest to next. An empty token admits all. Browsers cannot be made to send a
// bearer token, so it is also accepted as the password of basic
// authentication, with any user name, and the refusal makes them ask for it.
func RequireToken(token string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if hasToken(r, token) {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Add("WWW-Authenticate", `Basic realm="steplens"`)
		w.Header().Add("WWW-Authenticate", "Bearer")
		http.Error(w, `this server needs its token: send "Authorization: Bearer TOKEN", or give it as the password`, http.StatusUnauthorized)
	})
}

func hasToken(r *http.Request, token string) bool {
	if token == "" {
		return true
	}
	_, given, _ := r.BasicAuth()
	if scheme, rest, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		given = strings.TrimSpace(rest)
	}
	// Comparing digests hides the token's length as well.
	want, got := sha256.Sum256([]byte(token)), sha256.Sum256([]byte(given))
	return subtle.ConstantTimeCompare(want[:], got[:]) == 1
}
