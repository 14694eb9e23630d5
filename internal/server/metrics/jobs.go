package metrics

import (
	"maps"
	"sync"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/zeebo/xxh3"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
)

// Bounds on the jobs' metrics. Each bucket of a histogram counts as a series, as it does in Prometheus.
const (
	// maxSeries makes a scrape of some 10 MB.
	maxSeries = 50_000
	// maxPerMetric keeps one metric that is labelled by request from crowding out the rest.
	maxPerMetric = 10_000
	maxMetrics   = 2_000
	// Hosted Prometheus services refuse a series with many more labels.
	maxAttributes = 24
	// seriesLife is how long a series is shown after its last point. The Collector and Prometheus use the same.
	seriesLife = 5 * time.Minute
)

// Why a point is not shown.
const (
	overLimit = "limit"
	invalid   = "invalid"
)

// jobs has the current value of each series that jobs sent.
type jobs struct {
	dialect *dialect.Dialect

	mu       sync.Mutex
	series   map[seriesKey]*series
	metrics  map[metricKey]*metric
	families map[familyKey]*family
	size     int
	// familiesMade counts the families, including those that have gone.
	familiesMade int
	dropped      map[string]int64
	swept        time.Time
}

// metricKey is a hash of a metric's name, scope and description.
type metricKey uint64

type seriesKey struct {
	process    record.ProcessID
	metric     metricKey
	attributes uint64
}

type series struct {
	metric  *metric
	process record.ProcessID
	// run and labels never change, and value is replaced whole, so that a scrape can read them without the lock.
	run    string
	labels []*dto.LabelPair
	value  value
	// measured is the time of the latest point, and arrived when it came.
	measured int64
	arrived  time.Time
}

func newJobs(d *dialect.Dialect) *jobs {
	return &jobs{
		dialect: d, series: map[seriesKey]*series{}, metrics: map[metricKey]*metric{}, families: map[familyKey]*family{},
		dropped: map[string]int64{overLimit: 0, invalid: 0},
	}
}

// AddPoints takes a block of metric points that are new to the store. If they come
// from a file and so were not justSent, the old ones are left out.
func (e *Exporter) AddPoints(b *record.Block, justSent bool) {
	j, now := e.jobs, time.Now()
	oldest := now.Add(-seriesLife).UnixNano()
	source := sync.OnceValue(func() origin { return originOf(b, j.dialect) })
	for i := range b.Len() {
		if justSent || b.End[i] >= oldest {
			j.add(b, i, source, now)
		}
	}
}

func (j *jobs) add(b *record.Block, i int, source func() origin, now time.Time) {
	key := seriesKey{process: b.Process, metric: metricKey(xxh3.HashStringSeed(b.Name.At(i), xxh3.HashString(b.Envelope.At(i))))}
	attributes := 0
	// A sum of hashes does not depend on the attributes' order.
	for name, value := range b.Attributes(i) {
		key.attributes += xxh3.HashStringSeed(value.Text(), xxh3.HashString(name))
		attributes++
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if now.Sub(j.swept) > seriesLife/5 {
		j.sweep(now)
	}
	if attributes > maxAttributes {
		j.dropped[overLimit]++
	} else if cause := j.update(key, b, i, source, now); cause != "" {
		j.dropped[cause]++
	}
}

// update returns why the point was dropped, if it was.
func (j *jobs) update(key seriesKey, b *record.Block, i int, source func() origin, now time.Time) string {
	m, s := j.metrics[key.metric], j.series[key]
	if s == nil && (j.size >= maxSeries || m == nil && len(j.metrics) >= maxMetrics || m != nil && m.family.size >= maxPerMetric) {
		return overLimit
	}
	if m == nil {
		m = j.newMetric(b, i)
		if m == nil {
			return invalid
		}
		j.metrics[key.metric] = m
	}
	v, err := m.read(b.Detail.At(i))
	switch {
	case err != nil:
		return invalid
	case s == nil && v.absent, s != nil && !m.delta && b.End[i] < s.measured:
		return ""
	case v.absent:
		j.remove(key)
		return ""
	}
	growth := v.size()
	if s != nil {
		if m.delta {
			v = s.value.plus(v)
		}
		growth = v.size() - s.value.size()
	}
	if len(v.buckets) > maxBuckets || j.size+growth > maxSeries || m.family.size+growth > maxPerMetric {
		return overLimit
	}
	if s == nil {
		s = &series{metric: m, process: b.Process, run: source().run, labels: labelsOf(b, i, source())}
		j.series[key] = s
		m.series++
	}
	s.value = v
	s.measured = b.End[i]
	s.arrived = now
	j.size += growth
	m.family.size += growth
	return ""
}

func (j *jobs) remove(key seriesKey) {
	s := j.series[key]
	j.size -= s.value.size()
	s.metric.family.size -= s.value.size()
	s.metric.series--
	delete(j.series, key)
}

// sweep forgets the series that have stopped, and the metrics that then have none.
func (j *jobs) sweep(now time.Time) {
	j.swept = now
	for key, s := range j.series {
		if now.Sub(s.arrived) > seriesLife {
			j.remove(key)
		}
	}
	maps.DeleteFunc(j.metrics, func(_ metricKey, m *metric) bool { return m.series == 0 })
	maps.DeleteFunc(j.families, func(_ familyKey, f *family) bool { return f.size == 0 })
}

// snapshot is the jobs' metrics at one moment.
type snapshot struct {
	series  []series
	size    int
	dropped map[string]int64
}

func (j *jobs) snapshot() snapshot {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.sweep(time.Now())
	s := snapshot{make([]series, 0, len(j.series)), j.size, maps.Clone(j.dropped)}
	for _, one := range j.series {
		s.series = append(s.series, *one)
	}
	return s
}

func (s snapshot) describe(out samples) {
	out.gauge("job_series", "Series that show the jobs' own metrics.", float64(s.size))
	for cause, n := range s.dropped {
		out.counter("job_dropped_points_total", "Points of the jobs' metrics that are stored, but not shown here.", n, "cause", cause)
	}
}
