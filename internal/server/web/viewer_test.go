package web

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/server/live"
	"github.com/steplens/steplens/internal/store/local"
)

func get(t *testing.T, config Config, target, origin string) *httptest.ResponseRecorder {
	config.Data = live.Open(local.At(t.TempDir()), dialect.Builtin())
	config.Ready = func() bool { return true }
	defer config.Data.Close()
	request, reply := httptest.NewRequest(http.MethodGet, target, nil), httptest.NewRecorder()
	if origin != "" {
		request.Header.Set("Origin", origin)
	}
	Handler(config).ServeHTTP(reply, request)
	return reply
}

func TestWhoIsLetIn(t *testing.T) {
	local := Config{Loopback: true}
	proxied := Config{Loopback: true, URL: &url.URL{Scheme: "https", Host: "hub.example.com", Path: "/lens/"}}
	for _, c := range []struct {
		config         Config
		target, origin string
		want           int
	}{
		{local, "http://127.0.0.1:16686/data/runs", "", 200},
		{local, "http://[::1]:16686/data/runs", "", 200},
		{local, "http://LocalHost:9999/data/runs", "http://localhost:9999", 200},
		{local, "http://other.example/", "", 403},
		{local, "http://localhost.other.example/data/runs", "", 403},
		{local, "http://127.0.0.1.other.example/api/services", "", 403},
		{local, "http://localhost:16686/data/runs", "https://other.example", 403},
		{local, "http://localhost:16686/data/runs", "http://localhost:3000", 403},
		{local, "http://localhost:16686/data/runs", "null", 403},
		{local, "http://other.example/healthz", "", 200},
		{Config{}, "http://node-7:16686/data/runs", "", 200},
		{proxied, "http://hub.example.com/lens/data/runs", "https://hub.example.com", 200},
		{proxied, "http://hub.example.com/data/runs", "", 200},
		{proxied, "http://hub.example.com/lens", "", 302},
		{proxied, "http://other.example/lens/", "", 403},
		{Config{Token: "secret"}, "http://localhost/", "", 401},
		{Config{Token: "secret"}, "http://localhost/data/runs", "", 401},
		{Config{Token: "secret"}, "http://localhost/trace/abcd", "", 401},
	} {
		if got := get(t, c.config, c.target, c.origin).Code; got != c.want {
			t.Errorf("%s from %q gives %d, want %d", c.target, c.origin, got, c.want)
		}
	}
}

func TestThePageHasAPolicy(t *testing.T) {
	reply := get(t, Config{}, "/", "")
	page := reply.Body.String()
	if !strings.Contains(page, "default-src &#39;none&#39;; script-src &#39;sha256-") || reply.Header().Get("Content-Security-Policy") == "" {
		t.Errorf("the headers are %v, and the page begins:\n%.500s", reply.Header(), page)
	}
}

func TestBadParametersAreNamed(t *testing.T) {
	for target, want := range map[string]string{
		"run":                           "the run is missing",
		"heatmap?run=r&width=100000":    "from 16 to 4096",
		"heatmap?run=r&steps=9..2":      "such as 20-59",
		"timeline?run=r&step=x":         `the step cannot be \"x\"`,
		"rollouts?run=r&min_reward=NaN": "the lowest reward",
		"rollouts?run=r&sort=colour":    "one of seconds",
		"logs?limit=0":                  "the number of rows",
		"runs?offset=-1":                "the first row",
		"trace":                         "the id is missing",
		"trace?at=noon":                 "RFC 3339",
		"search?text=a%3D":              "key=value",
	} {
		if reply := get(t, Config{}, "/data/"+target, ""); reply.Code != http.StatusBadRequest || !strings.Contains(reply.Body.String(), want) {
			t.Errorf("%s gives %d %s, want 400 and %q", target, reply.Code, reply.Body, want)
		}
	}
	if reply := get(t, Config{}, "/data/run?run=r", ""); reply.Code != http.StatusNotFound {
		t.Errorf("an unknown run gives %d %s", reply.Code, reply.Body)
	}
}
