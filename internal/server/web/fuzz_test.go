package web

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/receive/ingest"
	"github.com/steplens/steplens/internal/receive/tracefile"
	"github.com/steplens/steplens/internal/report/picture"
	"github.com/steplens/steplens/internal/server/jaeger"
	"github.com/steplens/steplens/internal/server/live"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/local"
)

// No query string makes a route fail: it is answered, or refused as the asker's fault.
func FuzzParameters(f *testing.F) {
	dir := f.TempDir()
	writer, err := local.Open(dir, store.Options{})
	if err != nil {
		f.Fatal(err)
	}
	const captures = "../../../testdata/captures/"
	paths := []string{captures + "train-no-run-id", captures + "rl-unfinished", captures + "serve-trtllm-healthy"}
	_, err = tracefile.Read(f.Context(), paths, ingest.FromFiles(writer), tracefile.Options{})
	if closeErr := writer.Close(f.Context()); err != nil || closeErr != nil {
		f.Fatal(err, closeErr)
	}
	data := live.Open(local.At(dir), dialect.Builtin())
	f.Cleanup(data.Close)
	handler := Handler(Config{Data: data, Jaeger: jaeger.Handler(data.Records)})
	view, err := data.View(f.Context())
	if err != nil {
		f.Fatal(err)
	}
	defer view.Release()
	runs := view.Runs

	routes := []string{"/api/operations", "/api/traces", "/api/traces/1", "/api/dependencies", "/api/v3/operations", "/api/v3/traces"}
	for _, name := range append([]string{"runs", "run", "compare", "rollouts", "metrics", "logs", "trace", "span", "search"}, picture.Names...) {
		routes = append(routes, "/data/"+name)
	}
	const lowest, highest = "-9223372036854775808", "9223372036854775807"
	for route := range routes {
		for i, query := range []string{
			"width=16&height=4096&steps=3..9&ranks=0..1&window=0..5&step=4&round=1&limit=2&text=rank%3D1+duration>1ms&id=1&tags={}&minDuration=1s",
			"steps=" + lowest + ".." + highest + "&ranks=" + lowest + ".." + highest + "&window=" + lowest + ".." + highest +
				"&end=" + highest + "&lookback=" + highest,
			"step=" + highest + "&round=1073741823&offset=1073741823&at=" + highest + "&seconds=1e308&rank=-1&start=" + lowest +
				"&finding=stuck-r1.2-s3-n4-t" + highest + "&query.startTimeMin=0001-01-01T00:00:00Z",
		} {
			for run := range runs {
				if i > 0 || run == route%len(runs) {
					f.Add(uint8(route), uint8(run), query)
				}
			}
		}
	}
	f.Fuzz(func(t *testing.T, route, number uint8, query string) {
		run := runs[int(number)%len(runs)]
		request, reply := httptest.NewRequest(http.MethodGet, routes[int(route)%len(routes)], nil), httptest.NewRecorder()
		request.URL.RawQuery = query + "&run=" + run.ID + "&before=" + run.ID + "&after=" + runs[0].ID + "&service=" + run.Processes[0].Service
		handler.ServeHTTP(reply, request)
		if reply.Code >= http.StatusInternalServerError || !json.Valid(reply.Body.Bytes()) {
			t.Errorf("%s gives %d %.300s", request.URL, reply.Code, reply.Body)
		}
	})
}
