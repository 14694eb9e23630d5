package web

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/steplens/steplens/internal/support/access"
)

// guard keeps other sites' pages out.
func guard(config Config, next http.Handler) http.Handler {
	site := access.Site{Loopback: config.Loopback, Proxy: config.URL}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The rest of the policy is in the page, where it also protects a saved file. This part works only as a header.
		w.Header().Set("Content-Security-Policy", "frame-ancestors 'none'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
		w.Header().Set("Cache-Control", "no-store")
		if header := site.Foreign(r); config.Loopback && header != "" {
			http.Error(w, fmt.Sprintf("this server listens on loopback, so it refuses the %s; "+
				"if that is your proxy, give serve its address with --ui-url", header), http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// underPrefix serves the routes below the public URL's path as well as at the
// root, since some proxies pass the path on and others take it off.
func underPrefix(public *url.URL, routes http.Handler) http.Handler {
	if public == nil || strings.Trim(public.Path, "/") == "" {
		return routes
	}
	prefix := strings.TrimRight(public.Path, "/")
	stripped := http.StripPrefix(prefix, routes)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == prefix:
			http.Redirect(w, r, strings.TrimRight(public.EscapedPath(), "/")+"/", http.StatusFound)
		case strings.HasPrefix(r.URL.Path, prefix+"/"):
			stripped.ServeHTTP(w, r)
		default:
			routes.ServeHTTP(w, r)
		}
	})
}
