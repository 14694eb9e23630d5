package metrics

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/model"
	"github.com/prometheus/otlptranslator"
	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/support/unknown"
)

// metric is how one producer's description of a metric is read.
type metric struct {
	family *family
	delta  bool
	decode func(detail []byte) (value, error)
	// series counts those that use it.
	series int
}

// family is the metrics that have one name and type in Prometheus.
type family struct {
	familyKey
	help string
	// sequence orders families, so that of two that clash the older keeps its name.
	sequence int
	// size counts its series as Prometheus does.
	size int
}

type familyKey struct {
	name string
	kind dto.MetricType
}

// maxNameBytes is OpenTelemetry's limit on an instrument's name.
const maxNameBytes = 255

// newMetric names a point's metric as the Collector's Prometheus exporter would. It returns nil if that cannot be done.
func (j *jobs) newMetric(b *record.Block, i int) *metric {
	sent, err := b.Metric(i)
	if err != nil || len(sent.Name)+len(sent.Unit) > maxNameBytes {
		return nil
	}
	const delta = metricspb.AggregationTemporality_AGGREGATION_TEMPORALITY_DELTA
	m, kind := &metric{decode: readNumber}, dto.MetricType_GAUGE
	described := otlptranslator.Metric{Name: sent.Name, Unit: sent.Unit, Type: otlptranslator.MetricTypeGauge}
	switch data := sent.Data.(type) {
	case *metricspb.Metric_Sum:
		m.delta = data.Sum.AggregationTemporality == delta
		described.Type = otlptranslator.MetricTypeNonMonotonicCounter
		if data.Sum.IsMonotonic {
			kind = dto.MetricType_COUNTER
			described.Type = otlptranslator.MetricTypeMonotonicCounter
		}
	case *metricspb.Metric_Histogram:
		m.delta = data.Histogram.AggregationTemporality == delta
		m.decode = readHistogram
		kind = dto.MetricType_HISTOGRAM
		described.Type = otlptranslator.MetricTypeHistogram
	case *metricspb.Metric_ExponentialHistogram:
		m.delta = data.ExponentialHistogram.AggregationTemporality == delta
		m.decode = readExponential
		kind = dto.MetricType_HISTOGRAM
		described.Type = otlptranslator.MetricTypeExponentialHistogram
	case *metricspb.Metric_Summary:
		m.decode = readSummary
		kind = dto.MetricType_SUMMARY
		described.Type = otlptranslator.MetricTypeSummary
	}
	name, err := (&otlptranslator.MetricNamer{WithMetricSuffixes: true}).Build(described)
	if err != nil || !model.LegacyValidation.IsValidMetricName(name) {
		return nil
	}
	key := familyKey{name, kind}
	if j.families[key] == nil {
		j.familiesMade++
		j.families[key] = &family{familyKey: key, help: fmt.Sprintf("%.300s", cmp.Or(sent.Description, sent.Name)), sequence: j.familiesMade}
	}
	m.family = j.families[key]
	return m
}

// read decodes a point. It refuses a delta that is not finite, which would spoil the total for good, and a negative counter.
func (m *metric) read(detail []byte) (value, error) {
	v, err := m.decode(detail)
	if m.delta && (math.IsNaN(v.number) || math.IsInf(v.number, 0)) || m.family.kind == dto.MetricType_COUNTER && v.number < 0 {
		return v, errInvalidPoint
	}
	return v, err
}

const (
	labelRun      = "run"
	labelJob      = "job"
	labelInstance = "instance"
	labelScope    = "otel_scope_name"
)

// reservedLabels mean something here or to Prometheus. An attribute of such a name gets the prefix that Prometheus would give it.
var reservedLabels = []string{labelRun, labelJob, labelInstance, labelScope, model.BucketLabel, model.QuantileLabel}

// origin is what a process's series have in common.
type origin struct {
	run    string
	labels map[string]string
}

func originOf(b *record.Block, d *dialect.Dialect) origin {
	p, run := runs.Describe(&record.Process{ID: b.Process, Resource: b.Resource}, d)
	labels := map[string]string{labelJob: p.Service, labelInstance: p.Instance, "host": p.Host}
	if namespace := p.Attribute("service.namespace").Text(); namespace != "" {
		labels[labelJob] = namespace + "/" + p.Service
	}
	if p.Instance == "" {
		labels[labelInstance] = runs.ProcessKey(p.ID)
	}
	if p.Rank != unknown.Int {
		labels["rank"] = fmt.Sprint(p.Rank)
	}
	return origin{cmp.Or(run, p.Service), labels}
}

// labelsOf returns all of a point's labels but its run, in order.
func labelsOf(b *record.Block, i int, from origin) []*dto.LabelPair {
	values := map[string][]string{}
	for key, value := range b.Attributes(i) {
		name := labelName(key)
		values[name] = append(values[name], value.Text())
	}
	labels := maps.Clone(from.labels)
	labels[labelScope] = record.ScopeName(b.Envelope.At(i))
	for name, list := range values {
		slices.Sort(list)
		labels[name] = strings.Join(list, ";")
	}
	var pairs []*dto.LabelPair
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		// To Prometheus, an empty label is no label.
		if labels[name] != "" {
			pairs = append(pairs, &dto.LabelPair{Name: &name, Value: new(clip(labels[name]))})
		}
	}
	return pairs
}

func labelName(key string) string {
	name, err := (&otlptranslator.LabelNamer{}).Build(clip(key))
	switch {
	case err != nil || !model.LegacyValidation.IsValidLabelName(name):
		return fmt.Sprintf("key_%.32x", key) // It has no letter or digit of ASCII.
	case slices.Contains(reservedLabels, name), strings.HasPrefix(name, model.ReservedLabelPrefix):
		return model.ExportedLabelPrefix + name
	}
	return name
}
