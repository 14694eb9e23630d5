package web

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzhttp"

	"github.com/steplens/steplens/internal/query/search"
	"github.com/steplens/steplens/internal/report/picture"
	"github.com/steplens/steplens/internal/report/viewer"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/server/live"
)

// Receivers are the URLs at which the server takes OTLP. One that is off is empty.
type Receivers struct {
	GRPC string `json:"grpc,omitempty"`
	HTTP string `json:"http,omitempty"`
}

// viewerRoutes serves the viewer's page and its JSON.
type viewerRoutes struct {
	Config
	// slots bounds the replies that are made at once, each of which may scan a whole run.
	slots chan struct{}

	mu sync.Mutex
	// albums are those of the reports that were drawn last, the latest first.
	albums []*picture.Album
}

const (
	// maxAtOnce is about the requests of one page.
	maxAtOnce = 6
	// maxAlbums allows for the two runs of a comparison. Each keeps its report's tables in memory.
	maxAlbums = 2
)

func addViewer(mux *http.ServeMux, config Config) {
	v := &viewerRoutes{Config: config, slots: make(chan struct{}, maxAtOnce)}
	mux.Handle("GET /{$}", gzhttp.GzipHandler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		limitSendTime(w)
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		_ = viewer.WritePage(w) // Only the connection can fail.
	})))
	// This is the link that tools made for Jaeger give. A relative redirect works under any prefix.
	mux.HandleFunc("GET /trace/{id}", func(w http.ResponseWriter, r *http.Request) {
		to := url.Values{"id": {r.PathValue("id")}}
		if span := r.URL.Query().Get("uiFind"); span != "" {
			to.Set("span", span)
		}
		w.Header().Set("Location", "../#/trace?"+to.Encode())
		w.WriteHeader(http.StatusFound)
	})
	for name, answer := range map[string]func(*call) (any, error){
		"runs": v.runs, "version": v.version, "run": v.overview, "compare": v.compare, "rollouts": v.rollouts,
		"metrics": v.metrics, "logs": v.logs, "trace": v.trace, "span": v.span, "search": v.search,
	} {
		mux.Handle("GET /data/"+name, v.serve(answer))
	}
	for _, name := range picture.Names {
		mux.Handle("GET /data/"+name, v.serve(func(c *call) (any, error) { return v.draw(c, name) }))
	}
}

// call is one request for JSON.
type call struct {
	context.Context
	parameters
	view *live.View
}

func (v *viewerRoutes) serve(answer func(*call) (any, error)) http.Handler {
	return gzhttp.GzipHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status := http.StatusOK
		text, err := v.reply(r, answer)
		if err != nil {
			switch {
			case errors.As(err, new(badParameter)):
				status = http.StatusBadRequest
			case errors.Is(err, search.ErrNotFound), errors.Is(err, picture.ErrAbsent):
				status = http.StatusNotFound
			default:
				status = http.StatusInternalServerError
			}
			text, _ = json.Marshal(map[string]string{"error": err.Error()}) // A map of strings cannot fail.
		}
		limitSendTime(w)
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_, _ = w.Write(text) // The reader may have gone.
	}))
}

// reply returns the encoded answer, so that no slot or view is held while a slow client reads it.
func (v *viewerRoutes) reply(r *http.Request, answer func(*call) (any, error)) ([]byte, error) {
	select {
	case v.slots <- struct{}{}:
		defer func() { <-v.slots }()
	case <-r.Context().Done():
		return nil, r.Context().Err()
	}
	view, err := v.Data.View(r.Context())
	if err != nil {
		return nil, err
	}
	defer view.Release()
	value, err := answer(&call{r.Context(), parameters{values: r.URL.Query()}, view})
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	err = json.NewEncoder(&text).Encode(value)
	return text.Bytes(), err
}

// run returns the run that a parameter names, unless any parameter read so far was bad.
func (c *call) run(name string) (*runs.Run, error) {
	id := c.text(name)
	if id == "" {
		c.refuse(name, "its id")
	}
	if c.err != nil {
		return nil, c.err
	}
	if run := c.view.Run(id); run != nil {
		return run, nil
	}
	return nil, fmt.Errorf("%w: no stored run is named %q", search.ErrNotFound, id)
}

// scope returns the run that is named, or without one all, unless any parameter read so far was bad.
func (v *viewerRoutes) scope(c *call) (search.Scope, error) {
	scope := search.Scope{Source: c.view.Source, Runs: c.view.Runs, Dialect: v.Data.Dialect}
	if c.text("run") == "" {
		return scope, c.err
	}
	run, err := c.run("run")
	scope.Runs = []*runs.Run{run}
	return scope, err
}

// album returns the album of the run that a parameter names.
func (v *viewerRoutes) album(c *call, name string) (*picture.Album, *runs.Run, error) {
	run, err := c.run(name)
	if err != nil {
		return nil, nil, err
	}
	report, err := v.Data.Report(c, c.view, run)
	if err != nil {
		return nil, nil, err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if at := slices.IndexFunc(v.albums, func(a *picture.Album) bool { return a.Report == report }); at >= 0 {
		return v.albums[at], run, nil
	}
	others := slices.DeleteFunc(v.albums, func(a *picture.Album) bool { return a.Report.ID == report.ID })
	v.albums = append([]*picture.Album{picture.New(report)}, others[:min(len(others), maxAlbums-1)]...)
	return v.albums[0], run, nil
}
