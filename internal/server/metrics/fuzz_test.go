package metrics

import (
	"fmt"
	"testing"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/otlpjson"
)

// Whatever metrics a job sends, Prometheus can still read the page.
func FuzzPoints(f *testing.F) {
	f.Add(metricOf("up", gauge, `"asInt":1,`+attributes("le", "1", "__a", "\n", "é", "")) + "," + metricOf("a", deltaCounter, `"asDouble":2`))
	f.Add(metricOf("a", deltaHistogram, `"count":3,"explicitBounds":[1,2],"bucketCounts":[1,1,1]`) + "," + metricOf("a_count", gauge, `"asInt":1`))
	f.Add(metricOf("a", deltaExponential,
		`"count":3,"scale":-1,"zeroCount":1,"positive":{"offset":2,"bucketCounts":[1]},"negative":{"offset":-900,"bucketCounts":[1]}`))
	f.Add(metricOf("a", quantile, `"count":1,"quantileValues":[{"quantile":0.5,"value":1}]`))
	f.Fuzz(func(t *testing.T, metrics string) {
		requests, err := otlpjson.ToProto(fmt.Appendf(nil, `{"resourceMetrics":[{"scopeMetrics":[{"metrics":[%s]}]}]}`, metrics))
		if err != nil || requests[0].Signal != record.Metrics {
			return
		}
		blocks, _, _ := new(record.Splitter).Split(requests[0])
		e := exporterOf()
		for _, b := range blocks {
			e.AddPoints(b, true)
			e.AddPoints(b, true)
		}
		scrape(t, e)
	})
}
