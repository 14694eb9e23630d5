// Package api has the HTTP routes of the viewer's address.
package api

import (
	"fmt"
	"net/http"

	"github.com/steplens/steplens/internal/live"
	"github.com/steplens/steplens/internal/otlp"
)

// Config says what the routes serve.
type Config struct {
	Data *live.Data
	// Token, unless empty, guards every route but /healthz, which probes call without one.
	Token string
	// Ready reports whether the server has read its paths, and is not shutting down.
	Ready func() bool
}

// Handler returns the routes.
func Handler(config Config) http.Handler {
	guarded := http.NewServeMux()
	guarded.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "steplens is receiving. Run 'steplens report' for what it has found.")
	})

	routes := http.NewServeMux()
	routes.Handle("/", otlp.RequireToken(config.Token, guarded))
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if !config.Ready() {
			http.Error(w, "not ready", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return routes
}
