package scrape_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/receive/scrape"
	"github.com/steplens/steplens/internal/record"
)

func TestTargets(t *testing.T) {
	for given, want := range map[string]string{
		"http://a:8000 b=https://c/prometheus/metrics?x=1 d:9": "a:8000 b d:9",
		"http://a/metrics?model=x":                             "a:80",
		"http://a http://a/metrics":                            "a:80 is given twice",
		"http://a/x http://a/y":                                "two targets are called a:80",
		"http://a ftp://me:secret@b":                           "target 2 is not a URL",
	} {
		targets, err := scrape.ParseTargets(strings.Fields(given))
		var names []string
		for _, target := range targets {
			names = append(names, target.Name)
		}
		if got := strings.Join(names,
			" "); got != want && (err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "secret")) {
			t.Errorf("%s gave %q, %v", given, got, err)
		}
	}
}

// sink keeps what it is sent, and stops the scraper after some requests.
type sink struct {
	sent []string
	left int
	stop func()
}

func (s *sink) Ingest(_ context.Context, r record.Request) (record.Outcome, error) {
	s.sent = append(s.sent, string(r.Proto))
	s.left--
	if s.left == 0 {
		s.stop()
	}
	return record.Outcome{}, nil
}

// scrapeEach has a target give each of some answers, and then the last one again. It returns what was stored and logged.
func scrapeEach(t *testing.T, answers ...http.HandlerFunc) (sent []string, log string) {
	var mu sync.Mutex
	ctx, stop := context.WithCancel(t.Context())
	to := &sink{left: len(answers), stop: stop}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		answers[0](w, r)
		if len(answers) > 1 {
			answers = answers[1:]
		}
	}))
	defer server.Close()
	targets, _ := scrape.ParseTargets([]string{"gpu=" + strings.Replace(server.URL, "//", "//me:secret@", 1)})
	var text strings.Builder
	(&scrape.Scraper{Targets: targets, Period: time.Millisecond, Key: "key", Sink: to, Log: slog.New(slog.NewTextHandler(&text, nil))}).Run(ctx)
	if all := fmt.Sprint(to.sent, text.String()); strings.Contains(all, "secret") {
		t.Errorf("the password is in %q", all)
	}
	return to.sent, text.String()
}

func healthy(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != "/metrics" || r.Header.Get("Authorization") != "Bearer key" {
		w.WriteHeader(http.StatusTeapot)
	}
	_, _ = io.WriteString(w, "vllm:num_requests_running 3\n")
}

func TestAFailureIsToldOnceWithItsFix(t *testing.T) {
	if sent, log := scrapeEach(t, healthy, healthy); log != "" || len(sent) != 3 || !strings.Contains(sent[2], "num_requests_running") {
		t.Errorf("want two scrapes and a last one, got %q and %q", sent, log)
	}
	for fix, fail := range map[string]http.HandlerFunc{
		"--enable-metrics":    http.NotFound,
		"STEPLENS_SCRAPE_KEY": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) },
		"/prometheus/metrics": func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `[{"iter": 1}]`) },
		"over 32 MiB":         func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, scrape.MaxBytes+1)) },
		"redirects elsewhere": func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, "https://"+r.Host+"/metrics", http.StatusFound)
		},
	} {
		sent, log := scrapeEach(t, fail, fail, healthy)
		if strings.Count(log, fix) != 1 || !strings.Contains(log, "gpu is scraped again") || strings.Contains(sent[0], "running") ||
			!strings.Contains(sent[2], "running") {
			t.Errorf("want %q once, got %q", fix, log)
		}
	}
}
