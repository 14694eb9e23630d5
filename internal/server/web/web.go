// Package web has the HTTP routes of the viewer's address.
package web

import (
	"fmt"
	"net/http"
	"net/url"

	"github.com/steplens/steplens/internal/server/live"
	"github.com/steplens/steplens/internal/support/access"
)

// Config says what the routes serve.
type Config struct {
	Data *live.Data
	// Token, unless empty, guards every route but /healthz, which probes call without one.
	Token string
	// Ready reports whether the server has read its paths, and is not shutting down.
	Ready func() bool
	// Loopback says that the listener is on loopback, where foreign Host and Origin headers are refused.
	Loopback bool
	// URL, if set, is where a proxy shows the server. Its host is not foreign, and its path may precede every route.
	URL *url.URL
	// Receivers are what the viewer tells producers to send to.
	Receivers Receivers
	// DataFlag is what makes another command use this server's data, as a shell takes it. It is empty for the default folder.
	DataFlag string
	// Jaeger and Metrics, if set, answer /api/ and /metrics.
	Jaeger, Metrics http.Handler
}

// Handler returns the routes.
func Handler(config Config) http.Handler {
	guarded := http.NewServeMux()
	addViewer(guarded, config)
	if config.Jaeger != nil {
		guarded.Handle("GET /api/", config.Jaeger)
	}
	if config.Metrics != nil {
		guarded.Handle("GET /metrics", config.Metrics)
	}

	routes := http.NewServeMux()
	routes.Handle("/", guard(config, access.RequireToken(config.Token, guarded)))
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if !config.Ready() {
			http.Error(w, "not ready", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return underPrefix(config.URL, routes)
}
