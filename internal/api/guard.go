package api

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// guard keeps other sites' pages out. Any of them can make a browser call a
// loopback address, and by pointing its own name there, read the reply too.
func guard(config Config, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The page's own policy stands in it, where it also protects a saved file; this part works only as a header.
		w.Header().Set("Content-Security-Policy", "frame-ancestors 'none'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
		w.Header().Set("Cache-Control", "no-store")
		if header, value := config.foreign(r); header != "" {
			http.Error(w, fmt.Sprintf("this server listens on loopback, so it refuses the %s %q; "+
				"if that is your proxy, give serve its address with --ui-url", header, value), http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// foreign returns the header that shows a request to come from elsewhere, if any does.
func (c Config) foreign(r *http.Request) (header, value string) {
	if !c.Loopback {
		return "", ""
	}
	public := func(u *url.URL) bool { return c.URL != nil && strings.EqualFold(u.Hostname(), c.URL.Hostname()) }
	// Any port will do, since a tunnel may end at another.
	host := &url.URL{Host: r.Host}
	address, _ := netip.ParseAddr(host.Hostname()) // A name gives the zero address, which is not loopback.
	if name := strings.ToLower(host.Hostname()); !address.IsLoopback() && name != "localhost" && !strings.HasSuffix(name, ".localhost") && !public(host) {
		return "Host", r.Host
	}
	if text := r.Header.Get("Origin"); text != "" {
		if origin, err := url.Parse(text); err != nil || !strings.EqualFold(origin.Host, r.Host) && !public(origin) {
			return "Origin", text
		}
	}
	return "", ""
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
