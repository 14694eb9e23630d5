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

// ParseTargets reads URLs, each of which may follow a name and "=". Errors do not quote a URL, since it may hold a password.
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
		t.url, err = url.Parse(text)
		if err == nil {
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

// Scraper reads each of its targets once in every Period, and gives the metrics to its Sink.
type Scraper struct {
	Targets []Target
	Period  time.Duration
	// Key, if set, is sent as a bearer token.
	Key string
	// Attributes are added to each target's resource.
	Attributes []*commonpb.KeyValue
	Sink       record.Sink
	// Log is told when a target fails, and when it is back.
	Log *slog.Logger
	// Patient means that a target which cannot be reached before its first answer is still starting, and is not logged.
	Patient bool
}

// lastScrapeTimeout limits the one scrape that follows the end, which lets a short job's last requests count. A slow target gets
// longer.
const lastScrapeTimeout = time.Second

// Run scrapes until ctx ends.
func (s *Scraper) Run(ctx context.Context) {
	// Uvicorn closes an idle connection after 5 s, just as the next scrape is due.
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}
	client := &http.Client{Transport: transport, CheckRedirect: func(next *http.Request, past []*http.Request) error {
		if next.URL.Host != past[0].URL.Host || next.URL.Scheme != past[0].URL.Scheme || len(past) > 2 {
			return errors.New("it redirects elsewhere; give that URL if it is the right one")
		}
		return nil
	}}
	var running sync.WaitGroup
	for i, target := range s.Targets {
		p := &poller{Scraper: s, Target: target, client: client}
		running.Go(func() { p.run(ctx, s.Period*time.Duration(i)/time.Duration(len(s.Targets))) })
	}
	running.Wait()
}

// poller scrapes one target.
type poller struct {
	*Scraper
	Target
	client            *http.Client
	text              bytes.Buffer
	answered, failing bool
	// slowest is the longest that a successful scrape has taken.
	slowest time.Duration
}

// run scrapes at once, and then in every period. The delay shifts the later scrapes, so that the targets are spread over the
// period.
func (p *poller) run(ctx context.Context, delay time.Duration) {
	for next := time.Now().Add(delay); ctx.Err() == nil; {
		p.scrape(ctx, false)
		next = next.Add(p.Period)
		if next.Before(time.Now()) {
			next = time.Now()
		}
		select {
		case <-ctx.Done():
		case <-time.After(time.Until(next)):
		}
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), min(lastScrapeTimeout+2*p.slowest, scrapeTimeout/2))
	defer cancel()
	p.scrape(last, true)
}

// scrapeTimeout is Prometheus's default. A busy server is slow to answer, and that is when its metrics matter most.
const scrapeTimeout = 10 * time.Second

func (p *poller) scrape(ctx context.Context, last bool) {
	began := time.Now()
	scraped, err := p.fetch(ctx)
	if err == nil {
		p.slowest = max(p.slowest, time.Since(began))
	}
	// The last scrape fails quietly if the server had answered before, since a server that the job started has ended with it.
	if err != nil && last && !p.failing && (!p.answered || ctx.Err() != nil) {
		p.Log.Warn(fmt.Sprintf("cannot scrape %s at the end: %v", p.Name, err))
	}
	if err != nil && (last || ctx.Err() != nil) {
		return
	}
	if err != nil {
		scraped = Scrape{}
	}
	storeErr := p.store(ctx, scraped)
	if err == nil && storeErr != nil && ctx.Err() == nil {
		err = fmt.Errorf("its metrics were not stored: %w", storeErr)
	}
	switch starting := p.Patient && !p.answered && errors.As(err, new(*net.OpError)); {
	case starting:
		return
	case err != nil && !p.failing:
		p.Log.Warn(fmt.Sprintf("cannot scrape %s, and will keep trying: %v", p.Name, err))
	case err == nil && p.failing:
		p.Log.Info(p.Name + " is scraped again")
	}
	p.answered = p.answered || err == nil
	p.failing = err != nil
}

// store gives the sink a scrape, which is empty if it failed, with a gauge that says whether the target was up.
func (p *poller) store(ctx context.Context, scraped Scrape) error {
	up := &dto.Gauge{Value: new(float64(min(len(scraped), 1)))}
	scraped[runs.UpMetric] = &dto.MetricFamily{Name: new(runs.UpMetric), Type: dto.MetricType_GAUGE.Enum(), Metric: []*dto.Metric{{Gauge: up}}}
	address := []*commonpb.KeyValue{keyvalue.Of("server.address", p.url.Hostname()), keyvalue.Of("server.port", p.port)}
	request, err := scraped.Request(Origin{p.Name, append(address, p.Attributes...)}, time.Now().UnixNano())
	if err == nil {
		_, err = p.Sink.Ingest(ctx, request)
	}
	return err
}

func (p *poller) fetch(ctx context.Context) (Scrape, error) {
	ctx, cancel := context.WithTimeout(ctx, scrapeTimeout)
	defer cancel()
	request := (&http.Request{Method: http.MethodGet, URL: p.url, Header: http.Header{"Accept": {"text/plain;version=0.0.4"}}}).WithContext(ctx)
	if p.Key != "" {
		request.Header.Set("Authorization", "Bearer "+p.Key)
	}
	reply, err := p.client.Do(request)
	if err != nil {
		return nil, errors.Unwrap(err) // The rest repeats the URL.
	}
	defer reply.Body.Close()
	switch reply.StatusCode {
	case http.StatusOK:
	case http.StatusUnauthorized, http.StatusForbidden:
		return nil, fmt.Errorf("it answers %d; set STEPLENS_SCRAPE_KEY to its API key", reply.StatusCode)
	case http.StatusNotFound, http.StatusNotImplemented:
		return nil, fmt.Errorf("it answers %d; check the path, and start SGLang with --enable-metrics, llama.cpp with --metrics, "+
			"and TensorRT-LLM with return_perf_metrics: true", reply.StatusCode)
	default:
		return nil, fmt.Errorf("it answers %d", reply.StatusCode)
	}
	p.text.Reset()
	if _, err := p.text.ReadFrom(io.LimitReader(reply.Body, MaxBytes+1)); err != nil {
		return nil, err
	}
	if p.text.Len() > MaxBytes {
		p.text = bytes.Buffer{}
		return nil, fmt.Errorf("its answer is over %d MiB; give the URL of one server's metrics", MaxBytes>>20)
	}
	scraped, err := Parse(p.text.Bytes())
	if err != nil || len(scraped) == 0 {
		return nil, errors.New("its answer is not Prometheus's text; give the URL of its metrics, which in TensorRT-LLM is /prometheus/metrics")
	}
	return scraped, nil
}
