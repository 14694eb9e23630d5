package metrics

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/zeebo/xxh3"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/server/monitor"
)

// families returns the jobs' metrics. One whose name is taken, by the server or by an older metric, gets the prefix job_.
func (s snapshot) families(live []*monitor.Run, own []*dto.MetricFamily) []*dto.MetricFamily {
	// Processes that drew their own ids are known to be one run only once they have been merged.
	runOf := map[record.ProcessID]string{}
	for _, run := range live {
		for _, process := range run.ProcessIDs {
			runOf[process] = run.ID
		}
	}
	// Of series with the same labels, as when a process restarts under its old name, only the latest is shown.
	slices.SortFunc(s.series, func(a, b series) int { return b.arrived.Compare(a.arrived) })
	type identity struct {
		family *family
		labels uint64
	}
	shown, members := map[identity]bool{}, map[*family][]*dto.Metric{}
	for _, one := range s.series {
		labels := one.labels
		if run := clip(cmp.Or(runOf[one.process], one.run)); run != "" {
			at, _ := slices.BinarySearchFunc(labels, labelRun, func(l *dto.LabelPair, name string) int { return cmp.Compare(l.GetName(), name) })
			labels = slices.Concat(labels[:at], []*dto.LabelPair{{Name: new(labelRun), Value: &run}}, labels[at:])
		}
		id := identity{family: one.metric.family}
		for _, l := range labels {
			id.labels = xxh3.HashStringSeed(l.GetValue(), xxh3.HashStringSeed(l.GetName(), id.labels))
		}
		if !shown[id] {
			shown[id] = true
			members[id.family] = append(members[id.family], one.value.sample(id.family.kind, labels))
		}
	}

	names := namespace{}
	for _, f := range own {
		names.take(f.GetName(), f.GetType())
	}
	var families []*dto.MetricFamily
	for _, f := range slices.SortedFunc(maps.Keys(members), func(a, b *family) int { return cmp.Compare(a.sequence, b.sequence) }) {
		name := f.name
		for isReserved(name) || !names.take(name, f.kind) {
			name = "job_" + name
		}
		families = append(families, &dto.MetricFamily{Name: &name, Help: &f.help, Type: &f.kind, Metric: members[f]})
	}
	return families
}

// isReserved reports whether alerts depend on a name: one of Prometheus's own, or of the server's that is not always present.
func isReserved(name string) bool {
	prefixes := []string{"scrape_", "ALERTS", ownPrefix + "run_", ownPrefix + "forward_", ownPrefix + "webhook_", ownPrefix + "analysis_"}
	return name == "up" || slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// namespace has the names that families and their samples have taken.
type namespace map[string]bool

// take adds a family's names if they are all free, and reports whether they were.
func (taken namespace) take(name string, kind dto.MetricType) bool {
	names := []string{name}
	if kind == dto.MetricType_HISTOGRAM || kind == dto.MetricType_SUMMARY {
		names = append(names, name+"_sum", name+"_count", name+"_bucket")
	}
	if slices.ContainsFunc(names, func(name string) bool { return taken[name] }) {
		return false
	}
	for _, name := range names {
		taken[name] = true
	}
	return true
}

func (v value) sample(kind dto.MetricType, labels []*dto.LabelPair) *dto.Metric {
	m := &dto.Metric{Label: labels}
	switch kind {
	case dto.MetricType_COUNTER:
		m.Counter = &dto.Counter{Value: &v.number}
	case dto.MetricType_HISTOGRAM:
		m.Histogram = &dto.Histogram{SampleCount: &v.count, SampleSum: &v.number}
		below := uint64(0)
		for _, b := range v.buckets {
			below += b.count
			m.Histogram.Bucket = append(m.Histogram.Bucket, &dto.Bucket{UpperBound: &b.bound, CumulativeCount: new(below)})
		}
		m.Histogram.Bucket = append(m.Histogram.Bucket, &dto.Bucket{UpperBound: new(math.Inf(1)), CumulativeCount: &v.count})
	case dto.MetricType_SUMMARY:
		m.Summary = &dto.Summary{SampleCount: &v.count, SampleSum: &v.number}
		for _, q := range v.quantiles {
			m.Summary.Quantile = append(m.Summary.Quantile, &dto.Quantile{Quantile: &q.Quantile, Value: &q.Value})
		}
	default:
		m.Gauge = &dto.Gauge{Value: &v.number}
	}
	return m
}
