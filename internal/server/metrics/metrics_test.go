package metrics

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/common/expfmt"
	prommodel "github.com/prometheus/common/model"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/training"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/otlpjson"
	"github.com/steplens/steplens/internal/server/monitor"
	"github.com/steplens/steplens/internal/support/stats"
)

func exporterOf(runs ...*monitor.Run) *Exporter {
	return New(Config{
		Dialect: dialect.Builtin(), StoreBytes: func() (int64, error) { return 1, nil },
		Look: func(context.Context) monitor.State { return monitor.State{Runs: runs, At: time.Now()} },
	})
}

func attributes(pairs ...string) string {
	var list []string
	for i := 0; i < len(pairs); i += 2 {
		list = append(list, fmt.Sprintf(`{"key":%q,"value":{"stringValue":%q}}`, pairs[i], pairs[i+1]))
	}
	return `"attributes":[` + strings.Join(list, ",") + "]"
}

// blockOf takes metrics in OTLP JSON.
func blockOf(t testing.TB, resource string, metrics ...string) *record.Block {
	t.Helper()
	requests, err := otlpjson.ToProto(fmt.Appendf(nil, `{"resourceMetrics":[{"resource":{%s},"scopeMetrics":[{"metrics":[%s]}]}]}`,
		resource, strings.Join(metrics, ",")))
	if err != nil {
		t.Fatal(err)
	}
	blocks, _, err := new(record.Splitter).Split(requests[0])
	if err != nil {
		t.Fatal(err)
	}
	return blocks[0]
}

var process = attributes("service.name", "s", "service.instance.id", "i")

const (
	gauge            = `"gauge":{`
	counter          = `"sum":{"isMonotonic":true,"aggregationTemporality":2,`
	deltaCounter     = `"sum":{"isMonotonic":true,"aggregationTemporality":1,`
	deltaUpDown      = `"sum":{"aggregationTemporality":1,`
	histogram        = `"histogram":{"aggregationTemporality":2,`
	deltaHistogram   = `"histogram":{"aggregationTemporality":1,`
	deltaExponential = `"exponentialHistogram":{"aggregationTemporality":1,`
	quantile         = `"summary":{`
)

func metricOf(name, kind string, points ...string) string {
	return fmt.Sprintf(`{"name":%q,%s"dataPoints":[{%s}]}}`, name, kind, strings.Join(points, "},{"))
}

// scrape returns the samples, without the labels that process gives. It fails on what Prometheus would refuse.
func scrape(t testing.TB, e *Exporter) []string {
	t.Helper()
	reply := httptest.NewRecorder()
	e.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	parser := expfmt.NewTextParser(prommodel.LegacyValidation)
	if _, err := parser.TextToMetricFamilies(strings.NewReader(reply.Body.String())); err != nil || reply.Code != http.StatusOK {
		t.Fatalf("status %d: %v", reply.Code, err)
	}
	var lines []string
	seen := map[string]bool{}
	plain := strings.NewReplacer(`{instance="i",job="s",run="s"}`, "", `instance="i",job="s",run="s",`, "")
	for line := range strings.Lines(reply.Body.String()) {
		if series := line[:strings.LastIndex(line, " ")]; seen[series] {
			t.Fatalf("%s is there twice", series)
		} else if !strings.HasPrefix(line, "#") {
			seen[series] = true
			lines = append(lines, plain.Replace(strings.TrimSpace(line)))
		}
	}
	return lines
}

func starting(lines []string, prefixes ...string) string {
	return strings.Join(slices.Sorted(slices.Values(slices.DeleteFunc(slices.Clone(lines), func(line string) bool {
		return !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(line, prefix) })
	}))), "\n")
}

func TestKindsOfMetric(t *testing.T) {
	const buckets = `"count":6,"sum":9,"explicitBounds":[1,2],"bucketCounts":[1,2,3]`
	for name, c := range map[string]struct {
		metric, want string
		invalid      int
	}{
		"the latest point of a gauge":  {metricOf("m.loss", gauge, `"timeUnixNano":2,"asDouble":2.5`, `"timeUnixNano":1,"asInt":9`), "m_loss 2.5", 0},
		"a gauge that is not a number": {metricOf("m", gauge, `"asDouble":"NaN"`), "m NaN", 0},
		"a series that ends":           {metricOf("m", gauge, `"asInt":1`, `"flags":1`), "", 0},
		"a point with no value":        {metricOf("m", gauge, ``), "", 1},
		"a unit":                       {`{"unit":"ms",` + metricOf("m.wait", counter, `"asInt":3`, `"asInt":5`)[1:], "m_wait_milliseconds_total 5", 0},
		"deltas, in any order": {metricOf("m", deltaCounter, `"timeUnixNano":2,"asInt":3`, `"timeUnixNano":1,"asDouble":4`,
			`"asDouble":"NaN"`, `"asInt":-1`), "m_total 7", 2},
		"deltas up and down": {metricOf("m", deltaUpDown, `"asInt":3`, `"asInt":-5`), "m -2", 0},
		"attributes in any order": {
			metricOf("m", deltaUpDown, `"asInt":1,`+attributes("a", "1", "b", "2"), `"asInt":1,`+attributes("b", "2", "a", "1")),
			`m{a="1",b="2",instance="i",job="s",run="s"} 2`, 0,
		},
		"a histogram": {metricOf("m", histogram, buckets, buckets),
			"m_bucket{le=\"+Inf\"} 6\nm_bucket{le=\"1\"} 1\nm_bucket{le=\"2\"} 3\nm_count 6\nm_sum 9", 0},
		"delta histograms": {metricOf("m", deltaHistogram, buckets, buckets),
			"m_bucket{le=\"+Inf\"} 12\nm_bucket{le=\"1\"} 2\nm_bucket{le=\"2\"} 6\nm_count 12\nm_sum 18", 0},
		"new bounds": {metricOf("m", deltaHistogram, buckets, `"count":1,"explicitBounds":[5,"Infinity"],"bucketCounts":[1,0,0]`),
			"m_bucket{le=\"+Inf\"} 1\nm_bucket{le=\"5\"} 1\nm_count 1\nm_sum 0", 0},
		"broken histograms": {metricOf("m", histogram, `"count":1,"explicitBounds":[1]`, `"explicitBounds":[2,2],"bucketCounts":[0,0,0]`,
			`"explicitBounds":["NaN"],"bucketCounts":[0,0]`, `"count":1,"explicitBounds":[1],"bucketCounts":[2,0]`), "", 4},
		// At scale 1, buckets 1 to 3 end at 2, 2.8 and 4. At scale -1, bucket 0 ends at 4.
		"exponential histograms of two scales": {metricOf("m", deltaExponential,
			`"count":8,"sum":10,"scale":1,"zeroCount":1,"positive":{"offset":1,"bucketCounts":[1,2,3]},"negative":{"offset":3,"bucketCounts":[1]}`,
			`"count":1,"sum":3,"scale":-1,"positive":{"bucketCounts":[1]}`),
			"m_bucket{le=\"+Inf\"} 9\nm_bucket{le=\"-2\"} 1\nm_bucket{le=\"0\"} 2\nm_bucket{le=\"2\"} 3\nm_bucket{le=\"4\"} 9\nm_count 9\nm_sum 13", 0},
		"a summary": {metricOf("m", quantile, `"count":2,"sum":3,"quantileValues":[{"quantile":0.5,"value":1}]`,
			`"quantileValues":[{"quantile":1},{"quantile":1}]`), "m_count 2\nm_sum 3\nm{quantile=\"0.5\"} 1", 1},
	} {
		e := exporterOf()
		e.AddPoints(blockOf(t, process, c.metric), true)
		lines := scrape(t, e)
		if got := starting(lines, "m"); got != c.want ||
			!slices.Contains(lines, fmt.Sprint(`steplens_job_dropped_points_total{cause="invalid"} `, c.invalid)) {
			t.Errorf("%s: got\n%s\n%s\nwant\n%s", name, got, starting(lines, "steplens_job"), c.want)
		}
	}
}

func TestNamesThatClashAreKeptApart(t *testing.T) {
	e := exporterOf()
	e.AddPoints(blockOf(t, process,
		metricOf("m", histogram, `"count":1`), metricOf("m.count", gauge, `"asInt":2`), metricOf("m", gauge, `"asInt":3`),
		metricOf("up", gauge, `"asInt":4`), metricOf("go.goroutines", gauge, `"asInt":5`), metricOf("steplens.run.finding", gauge, `"asInt":6`),
		metricOf("mix", gauge, `"asInt":7,`+attributes("a.b", "1", "a_b", "2", "run", "r", "le", "3", "__name__", "n", "9", "\n\"", "empty", "")),
	), true)
	const want = `job_go_goroutines 5
job_m 3
job_m_count 2
job_steplens_run_finding 6
job_up 4
m_bucket{le="+Inf"} 1
m_count 1
m_sum 0
mix{a_b="1;2",exported___name__="n",exported_le="3",exported_run="r",instance="i",job="s",key_9="\n\"",run="s"} 7`
	if got := starting(scrape(t, e), "m", "job_", "up", "steplens_run"); got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestNoNamesBreakAScrape(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	parts := []string{"", "a", "_", "__", ".", ":", "9", "é", " ", "\"", "\\", "\n",
		"sum", "_count", "_bucket", "total", "job_", "le", "quantile", "run", strings.Repeat("長", 50)}
	word := func() string {
		return parts[random.IntN(len(parts))] + parts[random.IntN(len(parts))]
	}
	kinds := []string{gauge, counter, deltaUpDown, histogram, deltaExponential, quantile}
	e := exporterOf()
	for range 1500 {
		point := `"asInt":1,"count":1,` + attributes(word(), word(), word(), word())
		metric := fmt.Sprintf(`{"unit":%q,"description":%q,`, word(), word()) + metricOf(word(), kinds[random.IntN(len(kinds))], point)[1:]
		e.AddPoints(blockOf(t, attributes("service.name", word(), "service.instance.id", "i", "unseen", word()), metric), true)
	}
	if lines := scrape(t, e); len(lines) < 1500 {
		t.Errorf("only %d samples are left", len(lines))
	}
}

func TestSeriesAreLabelledByProcessAndMergedRun(t *testing.T) {
	rank := func(n, id string) *record.Block {
		return blockOf(t, attributes("service.name", "s", "service.namespace", "team", "dl.rank", n, "host.name", "h", "nemo.run.id", id),
			metricOf("m", gauge, `"asInt":1`))
	}
	first, second := rank("0", "aaa"), rank("1", "bbb")
	merged := &monitor.Run{ProcessIDs: []record.ProcessID{first.Process, second.Process}}
	merged.ID = "aaa"
	e := exporterOf(merged)
	e.AddPoints(first, true)
	e.AddPoints(second, true)
	want := fmt.Sprintf(`m{host="h",instance="%016x",job="team/s",rank="1",run="aaa"} 1`, uint64(second.Process))
	if lines := scrape(t, e); !slices.Contains(lines, want) {
		t.Errorf("got\n%s\nwant\n%s", starting(lines, "m"), want)
	}
}

func manySeries(t testing.TB, name string, count int) *record.Block {
	points := make([]string, count)
	for i := range points {
		points[i] = `"asInt":1,` + attributes("request", fmt.Sprint(i))
	}
	return blockOf(t, process, metricOf(name, gauge, points...))
}

func TestSeriesAreBoundedAndExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := exporterOf()
		check := func(series int, dropped int64) {
			t.Helper()
			if got := e.jobs.snapshot(); got.size != series || got.dropped[overLimit] != dropped {
				t.Fatalf("%d series and %v, want %d and %d over the limit", got.size, got.dropped, series, dropped)
			}
		}
		e.AddPoints(manySeries(t, "a", maxPerMetric+7), true)
		check(maxPerMetric, 7)

		// Each point of these is 100 series.
		wide := fmt.Sprintf(`"positive":{"bucketCounts":[0%s]},`, strings.Repeat(",0", 96))
		points := make([]string, maxPerMetric/100)
		for i := range points {
			points[i] = wide + attributes("n", fmt.Sprint(i))
		}
		for _, name := range strings.Fields("b c d e f") {
			e.AddPoints(blockOf(t, process, metricOf(name, deltaExponential, points...)), true)
		}
		check(maxSeries, 107)

		time.Sleep(seriesLife - time.Second)
		e.AddPoints(manySeries(t, "a", 2), true)
		time.Sleep(2 * time.Second)
		check(2, 107)

		var names, labels []string
		for i := range maxMetrics {
			names = append(names, metricOf(fmt.Sprint("n", i), gauge, `"asInt":1`))
			labels = append(labels, fmt.Sprint("k", i))
		}
		e.AddPoints(blockOf(t, process, metricOf("a", gauge, `"asInt":1,`+attributes(labels[:2*maxAttributes+2]...))), true)
		e.AddPoints(blockOf(t, process, names...), true)
		check(1+maxMetrics, 109)
	})
}

func TestOldPointsFromFilesAreNotShownAsCurrent(t *testing.T) {
	e := exporterOf()
	at := func(ago time.Duration) string {
		return fmt.Sprintf(`"asInt":1,"timeUnixNano":"%d"`, time.Now().Add(-ago).UnixNano())
	}
	e.AddPoints(blockOf(t, process, metricOf("m.old", gauge, at(time.Hour)), metricOf("m.new", gauge, at(0))), false)
	if got := starting(scrape(t, e), "m"); got != "m_new 1" {
		t.Errorf("got %s", got)
	}
}

func TestRuns(t *testing.T) {
	run, long := &monitor.Run{}, &monitor.Run{}
	run.ID, long.ID = "r", strings.Repeat("é", 1000)
	run.Findings = []finding.Finding{
		{Kind: finding.Straggler, Ranks: []int{4, 5}, Host: "b", CostSeconds: 4, Ongoing: true},
		{Kind: finding.Errors, Ongoing: true}, {Kind: finding.Errors, Ongoing: true},
		{Kind: finding.Queueing, CostSeconds: 9},
	}
	run.Training = &training.Report{StepSeconds: &stats.Dist{Count: 4, Mean: 2, P50: 1, P90: 3, P99: math.Pi}, Phases: map[string]*stats.Dist{}}
	for i := range 100 {
		run.Training.Phases[fmt.Sprint(i)] = &stats.Dist{Count: 1, Mean: float64(i)}
	}
	run.Recent.Training = &training.Report{StepSeconds: &stats.Dist{Count: 1, Mean: 7, P50: 7}}
	lines := scrape(t, exporterOf(run, long))
	if got := starting(lines, `steplens_run_step_seconds{`); !strings.Contains(got, `quantile="0.5"} 7`) {
		t.Errorf("want the recent median, got\n%s", got)
	}
	const want = `steplens_run_finding_cost_seconds{kind="straggler",run="r",subject="ranks 4-5 on b"} 4
steplens_run_findings{run="r"} 3
steplens_run_finding{kind="errors",run="r",subject=""} 1
steplens_run_finding{kind="straggler",run="r",subject="ranks 4-5 on b"} 1
steplens_run_step_seconds_count{run="r"} 4
steplens_run_step_seconds_sum{run="r"} 8`
	if got := starting(lines, "steplens_run_finding{", "steplens_run_finding_", `steplens_run_findings{run="r`,
		"steplens_run_step_seconds_", "steplens_run_goodput"); got != want {
		t.Errorf("got\n%s", got)
	}
	if phases := starting(lines, "steplens_run_phase_seconds_sum"); strings.Count(phases, "phase=") != maxNames || !strings.Contains(phases, `"99"`) {
		t.Errorf("got\n%s", phases)
	}
	if clipped := starting(lines, `steplens_run_spans_total{run="é`); clipped == "" || len(clipped) > 2*maxLabelBytes {
		t.Errorf("got %s", clipped)
	}
}

func TestOnlyARunThatWasJudgedHasZeroFindings(t *testing.T) {
	healthy, unjudged := &monitor.Run{}, &monitor.Run{}
	healthy.ID, unjudged.ID = "healthy", "too short"
	healthy.Judged = true
	if got := starting(scrape(t, exporterOf(healthy, unjudged)), "steplens_run_findings"); got != `steplens_run_findings{run="healthy"} 0` {
		t.Errorf("got %s", got)
	}
}

func TestAScrapeDoesNotWaitForASlowAnalysis(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, start := exporterOf(), time.Now()
		e.config.Look = func(ctx context.Context) monitor.State {
			<-ctx.Done()
			return monitor.State{}
		}
		// What is not known yet is left out, not zero.
		if got := starting(scrape(t, e), "steplens_store", "steplens_live"); got != "steplens_store_bytes 1" || time.Since(start) > time.Second {
			t.Errorf("got %q after %v", got, time.Since(start))
		}
	})
}

func BenchmarkJobs(b *testing.B) {
	e := exporterOf()
	var block *record.Block
	for i := range maxSeries / maxPerMetric {
		block = manySeries(b, fmt.Sprint("m", i), maxPerMetric)
		e.AddPoints(block, true)
	}
	b.Run("add 10,000 points", func(b *testing.B) {
		for b.Loop() {
			e.AddPoints(block, true)
		}
	})
	b.Run("full scrape", func(b *testing.B) {
		for b.Loop() {
			e.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/metrics", nil))
		}
	})
}
