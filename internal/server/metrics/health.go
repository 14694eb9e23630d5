package metrics

import (
	"cmp"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/server/monitor"
)

// health has the counts of what the server received.
type health struct{ requests, refusals, records *prometheus.CounterVec }

const otherCause = "internal"

var refusalCauses = map[int]string{
	http.StatusBadRequest:            "malformed",
	http.StatusUnauthorized:          "token",
	http.StatusForbidden:             "foreign",
	http.StatusNotFound:              "route",
	http.StatusMethodNotAllowed:      "route",
	http.StatusRequestEntityTooLarge: "too_large",
	http.StatusUnsupportedMediaType:  "encoding",
	http.StatusServiceUnavailable:    "unavailable",
	http.StatusInternalServerError:   otherCause,
}

// What can become of a record.
const (
	stored   = "stored"
	repeated = "repeated"
	rejected = "rejected"
)

func newHealth() *health {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: ownPrefix + name, Help: help}, labels)
	}
	h := &health{
		counter("otlp_requests_total", "OTLP requests that were accepted.", "signal"),
		counter("otlp_refused_requests_total", "OTLP requests that were refused. Senders retry only those refused as unavailable.", "cause"),
		counter("records_total",
			"Spans, metric points and log records: stored, repeated (already stored), or rejected for ids of the wrong length.",
			"signal", "outcome"),
	}
	// A counter that is there from the start lets increase() see its first step.
	for _, cause := range refusalCauses {
		h.refusals.WithLabelValues(cause)
	}
	for _, signal := range record.Signals {
		h.requests.WithLabelValues(signal.String())
		for _, outcome := range []string{stored, repeated, rejected} {
			h.records.WithLabelValues(signal.String(), outcome)
		}
	}
	return h
}

// CountRequest counts an OTLP request. It fits otlp.Config.Observe.
func (e *Exporter) CountRequest(status int, signal record.Signal, outcome record.Outcome) {
	if status != http.StatusOK {
		e.health.refusals.WithLabelValues(cmp.Or(refusalCauses[status], otherCause)).Inc()
		return
	}
	e.health.requests.WithLabelValues(signal.String()).Inc()
	e.health.records.WithLabelValues(signal.String(), rejected).Add(float64(outcome.Rejected))
}

// CountRecords counts the records that reached the store. It fits tap.Tap.Count.
func (e *Exporter) CountRecords(signal record.Signal, added, repeats int) {
	e.health.records.WithLabelValues(signal.String(), stored).Add(float64(added))
	e.health.records.WithLabelValues(signal.String(), repeated).Add(float64(repeats))
}

func (e *Exporter) describeServer(out samples, state monitor.State) {
	out.gauge("build_info", "The server's version.", 1, "version", e.config.Version)
	if size, err := e.config.StoreBytes(); err == nil {
		out.gauge("store_bytes", "Size of the stored telemetry.", float64(size))
	}
	out.counter("analysis_failures_total", "Times that the store could not be read, or a live run not analysed.", int64(state.Failures))
	if !state.At.IsZero() {
		out.gauge("analysis_timestamp_seconds", "When the figures of live runs were last brought up to date.", float64(state.At.UnixMilli())/1000)
		out.gauge("stored_runs", "Runs in the store.", float64(state.Stored))
		out.gauge("live_runs", "Runs that were heard from lately.", float64(len(state.Runs)+state.Unwatched))
		out.gauge("unwatched_runs", "Live runs beyond the limit, which have no figures and no findings here.", float64(state.Unwatched))
	}
	if e.config.Forward != nil {
		for _, signal := range record.Signals {
			counts := e.config.Forward(signal)
			for outcome, n := range map[string]int64{"delivered": counts.Delivered, "refused": counts.Refused, "dropped": counts.Dropped} {
				out.counter("forward_records_total", "Records that the other back end took, that it refused, or that were dropped from a full queue.",
					n, "signal", signal.String(), "outcome", outcome)
			}
			out.gauge("forward_waiting_records", "Records that are yet to be forwarded.", float64(counts.Waiting), "signal", signal.String())
			out.counter("forward_failures_total", "Attempts to forward that failed.", counts.Failures, "signal", signal.String())
		}
	}
	if e.config.Webhook != nil {
		counts := e.config.Webhook()
		for outcome, n := range map[string]int64{"posted": counts.Posted, "lost": counts.Lost} {
			out.counter("webhook_findings_total", "Findings that were posted, or given up on.", n, "outcome", outcome)
		}
		out.gauge("webhook_waiting_findings", "Findings that are yet to be posted.", float64(counts.Waiting))
		out.counter("webhook_failures_total", "Attempts to post that failed.", counts.Failures)
	}
}
