// Package metrics serves /metrics for Prometheus: the server's health, the
// figures and findings of live runs, and the metrics that jobs sent.
// docs/reference/monitoring.md lists the series and their bounds.
package metrics

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"
	"github.com/zeebo/xxh3"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/forward"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/server/monitor"
	"github.com/steplens/steplens/internal/server/webhook"
)

const (
	// maxAnalysisWait is how long a scrape waits for fresh figures before it takes the last ones.
	maxAnalysisWait = 500 * time.Millisecond
	// maxScrapes at once allows a pair of Prometheus servers and a person, and bounds memory.
	maxScrapes = 4
	// maxScrapeTime keeps a client that stops reading from holding one of those places.
	maxScrapeTime = time.Minute
)

// Config says what there is to show.
type Config struct {
	Version string
	Dialect *dialect.Dialect
	// Look returns the live runs. It must return soon after its context ends.
	Look func(context.Context) monitor.State
	// StoreBytes returns the size of the store.
	StoreBytes func() (int64, error)
	// Forward and Webhook are nil if they are off.
	Forward func(record.Signal) forward.Counts
	Webhook func() webhook.Counts
}

// Exporter is the handler of /metrics. It is safe for concurrent use.
type Exporter struct {
	config  Config
	health  *health
	jobs    *jobs
	handler http.Handler
	fixed   *prometheus.Registry
}

// New returns an Exporter.
func New(config Config) *Exporter {
	e := &Exporter{config: config, health: newHealth(), jobs: newJobs(config.Dialect), fixed: prometheus.NewRegistry()}
	e.fixed.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		e.health.requests, e.health.refusals, e.health.records)
	e.handler = promhttp.HandlerFor(prometheus.GathererFunc(e.gather), promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: maxScrapes,
	})
	return e
}

func (e *Exporter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if deadlines := http.NewResponseController(w); deadlines.SetWriteDeadline(time.Now().Add(maxScrapeTime)) == nil {
		defer func() { _ = deadlines.SetWriteDeadline(time.Time{}) }() // The connection may serve more.
	}
	e.handler.ServeHTTP(w, r)
}

func (e *Exporter) gather() ([]*dto.MetricFamily, error) {
	ctx, cancel := context.WithTimeout(context.Background(), maxAnalysisWait)
	defer cancel()
	state := e.config.Look(ctx)
	points := e.jobs.snapshot()

	current := prometheus.NewRegistry()
	current.MustRegister(collector(func(out samples) {
		e.describeServer(out, state)
		points.describe(out)
		for _, run := range state.Runs {
			describeRun(out, run)
		}
	}))
	own, err := prometheus.Gatherers{e.fixed, current}.Gather()
	return append(own, points.families(state.Runs, own)...), err
}

// collector makes its samples anew for each scrape, since which ones exist varies.
type collector func(samples)

func (collector) Describe(chan<- *prometheus.Desc)       {}
func (c collector) Collect(out chan<- prometheus.Metric) { c(out) }

type samples chan<- prometheus.Metric

// gauge and counter take labels as a name, its value, the next name, and so on.
func (out samples) gauge(name, help string, value float64, labels ...string) {
	out <- prometheus.MustNewConstMetric(describe(name, help, labels), prometheus.GaugeValue, value)
}

func (out samples) counter(name, help string, value int64, labels ...string) {
	out <- prometheus.MustNewConstMetric(describe(name, help, labels), prometheus.CounterValue, float64(value))
}

func describe(name, help string, labels []string) *prometheus.Desc {
	values := prometheus.Labels{}
	for i := 0; i < len(labels); i += 2 {
		values[labels[i]] = clip(labels[i+1])
	}
	return prometheus.NewDesc(ownPrefix+name, help, nil, values)
}

const ownPrefix = "steplens_"

// maxLabelBytes holds a model's path or a host's full name, but not a prompt.
const maxLabelBytes = 128

// clip shortens a label's value. A hash of the whole keeps it apart from others.
func clip(value string) string {
	if len(value) > maxLabelBytes {
		suffix := fmt.Sprintf("~%016x", xxh3.HashString(value))
		value = value[:maxLabelBytes-len(suffix)] + suffix
	}
	return strings.ToValidUTF8(value, "")
}
