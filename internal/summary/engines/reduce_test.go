package engines_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/keyvalue"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/engines"
	"github.com/steplens/steplens/internal/testkit/sim/enginesim"
)

// scrapes returns one every 5 s. Each text has samples apart by semicolons.
func scrapes(texts ...string) (all []record.Request) {
	for i, text := range texts {
		var lines strings.Builder
		for line := range strings.SplitSeq(text, "; ") {
			lines.WriteString(line)
			if line[0] != '#' {
				fmt.Fprint(&lines, " ", recordtest.Epoch.Add(time.Duration(i)*5*time.Second).UnixMilli())
			}
			lines.WriteString("\n")
		}
		all = append(all, enginesim.Scraped("a", lines.String()))
	}
	return all
}

func reduce(t *testing.T, filter runs.Filter, all ...record.Request) []*engines.Engine {
	t.Helper()
	source := recordtest.Load(all...)
	found, err := runs.All(t.Context(), source, dialect.Builtin())
	if err != nil || len(found) != 1 {
		t.Fatalf("%d runs, %v", len(found), err)
	}
	table, err := engines.Reduce(t.Context(), source, found[0], dialect.Builtin(), filter)
	if err != nil {
		t.Fatal(err)
	}
	return table
}

// values returns each engine's in its ticks, by its name.
func values(all []*engines.Engine, q engines.Quantity) map[string][]float64 {
	byName := map[string][]float64{}
	for _, e := range all {
		for _, tick := range e.Ticks[1:] {
			byName[e.Name] = append(byName[e.Name], tick.Of(q))
		}
	}
	return byName
}

func TestWhatEachTickHas(t *testing.T) {
	const done, tokens = "vllm:request_success_total", "vllm:generation_tokens_total"
	const e2e = "# TYPE sglang:e2e_request_latency_seconds histogram; sglang:e2e_request_latency_seconds_sum " +
		"1; sglang:e2e_request_latency_seconds_count 1; "
	for name, c := range map[string]struct {
		texts []string
		of    engines.Quantity
		want  map[string][]float64
	}{
		"what came before the first scrape is left out": {
			[]string{done + " 100", done + " 103", done + " 110"}, engines.Finished, map[string][]float64{"a": {3, 7}},
		},
		"a counter begins again": {
			[]string{done + " 100", done + " 103", done + " 2"}, engines.Finished, map[string][]float64{"a": {3, 2}},
		},
		"another counter shows the restart": {
			[]string{done + " 1; " + tokens + " 900", done + " 5; " + tokens + " 50"}, engines.Finished, map[string][]float64{"a": {5}},
		},
		"the start time shows it": {
			[]string{done + " 1; process_start_time_seconds 1700000000", done + " 5; process_start_time_seconds 1700000900"}, engines.Finished,
			map[string][]float64{"a": {5}},
		},
		"a series first shows later": {
			[]string{done + `{finished_reason="stop"} 9`, done + `{finished_reason="stop"} 10; ` + done + `{finished_reason="length"} 4`},
			engines.Finished, map[string][]float64{"a": {5}},
		},
		"one scrape has all since the start": {[]string{done + " 100"}, engines.Finished, map[string][]float64{"a": {100}}},
		"engines behind one address": {
			[]string{
				done + `{engine="0"} 1; ` + done + `{engine="1"} 1`, done + `{engine="0"} 3; ` + done + `{engine="1"} 9`,
			}, engines.Finished, map[string][]float64{"a/0": {2}, "a/1": {8}},
		},
		"an old name beside the new counts once": {
			[]string{
				"vllm:kv_cache_usage_perc 0", "vllm:kv_cache_usage_perc 0.5; vllm:gpu_cache_usage_perc 0.75",
			}, engines.KVUsage, map[string][]float64{"a": {0.5}},
		},
		"SGLang's ranks repeat, its priorities split, and its engines add up": {
			[]string{e2e + "sglang_num_queue_reqs 0",
				e2e + `sglang_num_queue_reqs{dp_rank="0",tp_rank="0",priority=""} 3; sglang_num_queue_reqs{dp_rank="0",tp_rank="1",priority=""} 3; ` +
					`sglang_num_queue_reqs{dp_rank="0",tp_rank="0",priority="1"} 2; sglang_num_queue_reqs{dp_rank="1",tp_rank="2",priority=""} 4; sglang_num_queue_reqs{dp_rank="1",tp_rank="3",priority=""} 4`},
			engines.Waiting, map[string][]float64{"a": {7}},
		},
		"TensorRT-LLM's cancellations": {
			[]string{
				`trtllm_request_success_total{finished_reason="cancelled"} 1`, `trtllm_request_success_total{finished_reason="cancelled"} 4`,
			}, engines.Aborted, map[string][]float64{"a": {3}},
		},
		"llama.cpp's prompt tokens leave out the cached": {
			[]string{
				"llamacpp:prompt_tokens_total 0; llamacpp:prompt_tokens_cached_total 0",
				"llamacpp:prompt_tokens_total 10; llamacpp:prompt_tokens_cached_total 90",
			},
			engines.InputTokens, map[string][]float64{"a": {100}},
		},
		"only responses to inference count": {
			[]string{
				done + " 0", done +
					` 0; http_requests_total{handler="/v1/completions",status="4xx"} 2; http_requests_total{handler="/v1/models",status="4xx"} 7`,
			},
			engines.ClientErrors, map[string][]float64{"a": {2}},
		},
	} {
		if diff := cmp.Diff(c.want, values(reduce(t, runs.Filter{}, scrapes(c.texts...)...), c.of)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestATargetThatWasDown(t *testing.T) {
	const up = "up 1; vllm:request_success_total "
	e := reduce(t, runs.Filter{}, scrapes("up 0", up+"1", "up 0", "up 0", up+"9", "up 0")...)[0]
	if e.DownSeconds != 15 || !e.Down || len(e.Ticks) != 2 || e.Ticks[1].Seconds() != 15 || e.Ticks[1].Of(engines.Finished) != 8 {
		t.Errorf("got %+v", e)
	}
	e = reduce(t, runs.Filter{}, scrapes("up 0", up+"1", up+"9")...)[0]
	if e.DownSeconds != 0 || e.Down {
		t.Errorf("a server that was starting gave %+v", e)
	}
}

func TestServersInTurnBehindABalancerAreLeftOut(t *testing.T) {
	var texts []string
	for i := range 12 {
		texts = append(texts, fmt.Sprint("vllm:request_success_total ", i+1000*(i%2)))
	}
	if e := reduce(t, runs.Filter{}, scrapes(texts...)...)[0]; !e.Mixed || e.Ticks != nil {
		t.Errorf("got %+v", e)
	}
}

func TestAFilterKeepsTheTicksThatEndInIt(t *testing.T) {
	const done = "vllm:request_success_total "
	filter := runs.Filter{Since: recordtest.Epoch.Add(7 * time.Second), Until: recordtest.Epoch.Add(16 * time.Second)}
	if diff := cmp.Diff(map[string][]float64{"a": {2, 4}},
		values(reduce(t, filter, scrapes(done+"0", done+"1", done+"3", done+"7", done+"15")...), engines.Finished)); diff != "" {
		t.Error(diff)
	}
}

// A Collector names the job as the service, may trim the names' endings, and may send what each interval gained.
func TestMetricsThatACollectorSent(t *testing.T) {
	const counter = "# TYPE vllm:generation_tokens_total counter; vllm:generation_tokens_total "
	all := scrapes(counter+"5", counter+"3", counter+"4")
	for i, request := range all {
		var data metricspb.MetricsData
		if err := proto.Unmarshal(request.Proto, &data); err != nil {
			t.Fatal(err)
		}
		own := data.ResourceMetrics[0]
		metric := own.ScopeMetrics[0].Metrics[0]
		own.Resource.Attributes[0] = keyvalue.Of("service.name", "prometheus-job")
		metric.Name = "vllm_generation_tokens"
		metric.GetSum().AggregationTemporality = metricspb.AggregationTemporality_AGGREGATION_TEMPORALITY_DELTA
		all[i].Proto, _ = proto.Marshal(&data)
	}
	table := reduce(t, runs.Filter{}, all...)
	if diff := cmp.Diff(map[string][]float64{"a": {3, 4}}, values(table, engines.OutputTokens)); diff != "" || table[0].Server.Name != "vLLM" {
		t.Error(diff, table[0].Server)
	}
}

func TestTheQuantitiesAreInTheDialectsOrder(t *testing.T) {
	m := &dialect.Builtin().Serving.Metrics
	lists := m.Lists()
	for q, want := range map[engines.Quantity]dialect.Keys{
		engines.Running: m.Running, engines.Preemptions: m.Preemptions, engines.OutputTokens: m.OutputTokens,
		engines.DecodeSeconds: m.DecodeSeconds, engines.Prefill: m.Prefill,
	} {
		if !cmp.Equal(lists[q], want) || len(lists) != int(engines.Prefill)+1 {
			t.Errorf("quantity %d is %v of %d, want %v", q, lists[q], len(lists), want)
		}
	}
}

// gaugeAt returns one request with a reading of a gauge at each of some times of the run.
func gaugeAt(t *testing.T, times []time.Duration) record.Request {
	t.Helper()
	request := scrapes("vllm:num_requests_waiting 0")[0]
	var data metricspb.MetricsData
	if err := proto.Unmarshal(request.Proto, &data); err != nil {
		t.Fatal(err)
	}
	gauge := data.ResourceMetrics[0].ScopeMetrics[0].Metrics[0].GetGauge()
	value := gauge.DataPoints[0].Value
	gauge.DataPoints = nil
	for _, at := range times {
		gauge.DataPoints = append(gauge.DataPoints,
			&metricspb.NumberDataPoint{TimeUnixNano: uint64(recordtest.Epoch.Add(at).UnixNano()), Value: value})
	}
	request.Proto, _ = proto.Marshal(&data)
	return request
}

func TestScrapesAreJoinedOnlyIfTheyAreTooMany(t *testing.T) {
	for count, wantJoined := range map[int]bool{100: false, 200_001: true} {
		times := []time.Duration{-60 * 24 * time.Hour}
		for i := range count - 1 {
			times = append(times, time.Duration(i)*5*time.Second)
		}
		if e := reduce(t, runs.Filter{}, gaugeAt(t, times))[0]; e.Joined != wantJoined || (len(e.Ticks) < count) != wantJoined {
			t.Errorf("%d scrapes gave %d ticks, and Joined is %v", count, len(e.Ticks), e.Joined)
		}
	}
}
