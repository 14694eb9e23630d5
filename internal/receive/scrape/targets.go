package scrape

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	dto "github.com/prometheus/client_model/go"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/keyvalue"
	"github.com/steplens/steplens/internal/runs"
)

// Target is a server to scrape.
type Target struct {
	Name string
	url  *url.URL
	port int
}

// ParseTargets reads URLs, each of which may follow a name and "=". Errors do not repeat one, since it may hold a password.
func ParseTargets(texts []string) (targets []Target, _ error) {
	for i, text := range texts {
		var t Target
		if name, rest, named := strings.Cut(text, "="); named && !strings.ContainsAny(name, "/?:@") {
			t.Name, text = name, rest
		}
		if !strings.Contains(text, "://") {
			text = "http://" + text
		}
		var err error
		if t.url, err = url.Parse(text); err == nil {
			t.port, err = strconv.Atoi(cmp.Or(t.url.Port(), map[string]string{"http": "80", "https": "443"}[t.url.Scheme]))
		}
		if err != nil || t.url.Hostname() == "" || t.url.Scheme != "http" && t.url.Scheme != "https" {
			return nil, fmt.Errorf("target %d is not a URL such as http://127.0.0.1:8000/metrics, or NAME=URL", i+1)
		}
		if path := strings.TrimSuffix(t.url.Path, "/"); path == "" || path == "/v1" {
			t.url.Path = "/metrics"
		}
		t.Name = cmp.Or(t.Name, net.JoinHostPort(t.url.Hostname(), strconv.Itoa(t.port)))
		if slices.ContainsFunc(targets, func(other Target) bool { return *other.url == *t.url }) {
			return nil, fmt.Errorf("%s is given twice", t.Name)
		}
		if slices.ContainsFunc(targets, func(other Target) bool { return other.Name == t.Name }) {
			return nil, fmt.Errorf("two targets are called %s; give each a name of its own, as NAME=URL", t.Name)
		}
		targets = append(targets, t)
	}
	return targets, nil
}

// Scraper reads its targets again and again.
type Scraper struct {
	Targets []Target
	Period  time.Duration
	// Key, if set, is sent as a bearer token.
	Key string
	// Attributes are added to each target's resource.
	Attributes []*commonpb.KeyValue
	Sink       record.Sink
	// Log is told when a target fails, and when it is back. With Patient, one that refuses connections at first is starting.
	Log     *slog.Logger
	Patient bool
}

// lastScrapeTime is given to the scrape that follows the end, so that a short job's last requests count. A slow target gets longer.
const lastScrapeTime = time.Second

// Run scrapes until ctx ends.
func (s *Scraper) Run(ctx context.Context) {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true} // Uvicorn hangs up after 5 s, just as the next is due.
	client := &http.Client{Transport: transport, CheckRedirect: func(next *http.Request, past []*http.Request) error {
		if next.URL.Host != past[0].URL.Host || next.URL.Scheme != past[0].URL.Scheme || len(past) > 2 {
			return errors.New("it redirects elsewhere; give that URL if it is the right one")
		}
		return nil
	}}
	var running sync.WaitGroup
	for i, target := range s.Targets {
		w := &watch{Scraper: s, Target: target, client: client}
		running.Go(func() { w.run(ctx, s.Period*time.Duration(i)/time.Duration(len(s.Targets))) })
	}
	running.Wait()
}

// watch follows one target.
type watch struct {
	*Scraper
	Target
	client            *http.Client
	text              bytes.Buffer
	answered, failing bool
	// took is the longest that an answer has been awaited.
	took time.Duration
}

// run spreads the targets over the period by a delay, once each has been read.
func (w *watch) run(ctx context.Context, delay time.Duration) {
	for next := time.Now().Add(delay); ctx.Err() == nil; {
		w.scrape(ctx, false)
		if next = next.Add(w.Period); next.Before(time.Now()) {
			next = time.Now()
		}
		select {
		case <-ctx.Done():
		case <-time.After(time.Until(next)):
		}
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), min(lastScrapeTime+2*w.took, patience/2))
	defer cancel()
	w.scrape(last, true)
}

// patience is Prometheus's own. A busy server is slow to answer, and that is when its metrics matter most.
const patience = 10 * time.Second

func (w *watch) scrape(ctx context.Context, last bool) {
	began := time.Now()
	scraped, err := w.fetch(ctx)
	if err == nil {
		w.took = max(w.took, time.Since(began))
	}
	// A server that the job started has ended with it.
	if err != nil && last && !w.failing && (!w.answered || ctx.Err() != nil) {
		w.Log.Warn(fmt.Sprintf("cannot scrape %s at the end: %v", w.Name, err))
	}
	if err != nil && (last || ctx.Err() != nil) {
		return
	}
	if err != nil {
		scraped = Scrape{}
	}
	scraped[runs.UpMetric] = &dto.MetricFamily{Name: new(runs.UpMetric), Type: dto.MetricType_GAUGE.Enum(), Metric: []*dto.Metric{{Gauge: &dto.Gauge{Value: new(float64(min(len(scraped), 1)))}}}}
	attributes := append([]*commonpb.KeyValue{keyvalue.Of("server.address", w.url.Hostname()), keyvalue.Of("server.port", w.port)}, w.Attributes...)
	request, lost := scraped.Request(Origin{w.Name, attributes}, time.Now().UnixNano())
	if lost == nil {
		_, lost = w.Sink.Ingest(ctx, request)
	}
	if err == nil && lost != nil && ctx.Err() == nil {
		err = fmt.Errorf("its metrics were not stored: %w", lost)
	}
	switch starting := w.Patient && !w.answered && errors.As(err, new(*net.OpError)); {
	case starting:
		return
	case err != nil && !w.failing:
		w.Log.Warn(fmt.Sprintf("cannot scrape %s, and will keep trying: %v", w.Name, err))
	case err == nil && w.failing:
		w.Log.Info(w.Name + " is scraped again")
	}
	w.answered, w.failing = w.answered || err == nil, err != nil
}

func (w *watch) fetch(ctx context.Context) (Scrape, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	request := (&http.Request{Method: http.MethodGet, URL: w.url, Header: http.Header{"Accept": {"text/plain;version=0.0.4"}}}).WithContext(ctx)
	if w.Key != "" {
		request.Header.Set("Authorization", "Bearer "+w.Key)
	}
	reply, err := w.client.Do(request)
	if err != nil {
		return nil, errors.Unwrap(err) // The rest repeats the URL.
	}
	defer reply.Body.Close()
	switch reply.StatusCode {
	case http.StatusOK:
	case http.StatusUnauthorized, http.StatusForbidden:
		return nil, fmt.Errorf("it answers %d; set STEPLENS_SCRAPE_KEY to its API key", reply.StatusCode)
	case http.StatusNotFound, http.StatusNotImplemented:
		return nil, fmt.Errorf("it answers %d; check the path, and start SGLang with --enable-metrics, llama.cpp with --metrics, and TensorRT-LLM with return_perf_metrics: true", reply.StatusCode)
	default:
		return nil, fmt.Errorf("it answers %d", reply.StatusCode)
	}
	w.text.Reset()
	if _, err := w.text.ReadFrom(io.LimitReader(reply.Body, MaxBytes+1)); err != nil {
		return nil, err
	}
	if w.text.Len() > MaxBytes {
		w.text = bytes.Buffer{}
		return nil, fmt.Errorf("its answer is over %d MiB; give the URL of one server's metrics", MaxBytes>>20)
	}
	scraped, err := Parse(w.text.Bytes())
	if err != nil || len(scraped) == 0 {
		return nil, errors.New("its answer is not Prometheus's text; give the URL of its metrics, which in TensorRT-LLM is /prometheus/metrics")
	}
	return scraped, nil
}
