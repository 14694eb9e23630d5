package scrape_test

import (
	"testing"

	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/receive/scrape"
	"github.com/steplens/steplens/internal/record/recordtest"
)

// Any text that parses becomes valid OTLP, in which a histogram's buckets add up to its count.
func FuzzParse(f *testing.F) {
	f.Add("# HELP a \xff\n# TYPE a counter\na{instance=\"x\",b=\"\\n\"} 1 1770000000\na_created 1.7e9\n")
	f.Add("# TYPE h histogram\nh_bucket{le=\"1\"} 3\nh_bucket{le=\"0.5\"} 4\nh_bucket{le=\"+Inf\"} 2.5\nh_sum NaN\nh_count 1\n")
	f.Add("# TYPE s summary\ns{quantile=\"0.5\"} -Inf -1\ns_count 2\n{\"a.b\"} 1 9223372036854775807\n")
	f.Add(`[{"iter": 1}]`)
	f.Fuzz(func(t *testing.T, text string) {
		parsed, err := scrape.Parse([]byte(text))
		if err != nil {
			return
		}
		request, err := parsed.Request(scrape.Origin{Name: "a"}, recordtest.Epoch.UnixNano())
		if err != nil {
			t.Fatal(err)
		}
		var data metricspb.MetricsData
		if err := proto.Unmarshal(request.Proto, &data); err != nil {
			t.Fatal(err)
		}
		for _, resource := range data.ResourceMetrics {
			for _, metric := range resource.ScopeMetrics[0].Metrics {
				for _, point := range metric.GetHistogram().GetDataPoints() {
					var total uint64
					for _, count := range point.BucketCounts {
						total += count
					}
					if total != point.Count || len(point.BucketCounts) != len(point.ExplicitBounds)+1 {
						t.Errorf("%s has the point %v", metric.Name, point)
					}
				}
			}
		}
	})
}

// A target is refused, or has a name.
func FuzzParseTargets(f *testing.F) {
	for _, text := range []string{"gpu=https://me:secret@[::1]:8000/v1/", "a:99999999999999999999", "=", "ftp://a"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if targets, err := scrape.ParseTargets([]string{text}); err == nil && (len(targets) != 1 || targets[0].Name == "") {
			t.Errorf("got %+v", targets)
		}
	})
}
