package serving_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/analysis/serving"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/receive/scrape"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/engines"
)

// Whatever a target gives in three scrapes, the report on them can be written as JSON.
func FuzzScrapes(f *testing.F) {
	const ttft = "# TYPE vllm:time_to_first_token_seconds histogram\nvllm:time_to_first_token_seconds"
	f.Add("vllm:request_success_total 1\n", "vllm:request_success_total 900\nvllm:num_requests_waiting 1e17\n", "vllm:num_requests_running NaN\n")
	f.Add(ttft+"_count 0\n", ttft+"_bucket{le=\"1\"} 70\nvllm:time_to_first_token_seconds_sum 1e9\n", ttft+"_sum 0\n")
	f.Fuzz(func(t *testing.T, first, second, third string) {
		store := &recordtest.Store{}
		for i, text := range []string{first, second, third} {
			parsed, err := scrape.Parse([]byte(text))
			if err != nil {
				return
			}
			request, err := parsed.Request(scrape.Origin{Name: "a"}, recordtest.Epoch.Add(time.Duration(i)*5*time.Second).UnixNano())
			if err == nil {
				_, err = store.Ingest(t.Context(), request)
			}
			if err != nil {
				t.Fatal(err)
			}
		}
		found, err := runs.All(t.Context(), store, dialect.Builtin())
		if err != nil {
			t.Fatal(err)
		}
		for _, run := range found {
			metered, err := engines.Reduce(t.Context(), store, run, dialect.Builtin(), runs.Filter{})
			if err != nil {
				t.Fatal(err)
			}
			report, diagnosis := serving.Analyze(nil, serving.Objectives{TTFT: time.Second}, metered...)
			if _, err := json.Marshal([]any{report, diagnosis}); err != nil {
				t.Error(err)
			}
		}
	})
}

// Limits that are accepted are written in a form that gives the same limits.
func FuzzObjectives(f *testing.F) {
	f.Add("TTFT=500ms, tpot = 0.05s")
	f.Add("e2e=1h,e2e=-1s,")
	f.Fuzz(func(t *testing.T, text string) {
		var parsed, again serving.Objectives
		if parsed.Set(text) != nil {
			return
		}
		if err := again.Set(parsed.String()); err != nil || again != parsed {
			t.Errorf("%+v came back as %+v, %v", parsed, again, err)
		}
	})
}
