package serving_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/serving"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/summary/requests"
)

type attrs = recordtest.Attributes

// throughGateway returns 200 calls to two replicas in turn, each with a first token after 0.1 s and 100 in 2 s.
// Change may give any of them other attributes, of which nil removes one, and another length.
func throughGateway(change func(n int) (attrs, float64)) record.Request {
	var spans []recordtest.Span
	for n := range 200 {
		all := attrs{
			"gen_ai.request.model": "llama",
			"server.address":       fmt.Sprint("gpu-", n%2), "gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 100,
			"gen_ai.latency.time_to_first_token": 0.1, "gen_ai.latency.e2e": 2.0, "gen_ai.response.finish_reasons": []string{"stop"},
		}
		changes, seconds := change(n)
		for key, value := range changes {
			all[key] = value
			if value == nil {
				delete(all, key)
			}
		}
		start := time.Duration(n) * time.Second
		spans = append(spans, recordtest.Span{
			Trace: uint64(n + 1), ID: 1, Name: "llm_request", Start: start, End: start + time.Duration(seconds*1e9), Attributes: all,
		})
	}
	return recordtest.Spans(attrs{"service.name": "steplens-gateway"}, spans...)
}

func TestWhoLeavesAnOutageAndWhoHasReadEnough(t *testing.T) {
	ended := func(reason string, ttft any, lastOutput float64) attrs {
		return attrs{
			"gen_ai.response.finish_reasons": []string{reason}, "gen_ai.latency.time_to_first_token": ttft, "gen_ai.latency.e2e": lastOutput,
			"gen_ai.usage.output_tokens": nil,
		}
	}
	for name, c := range map[string]struct {
		attrs
		seconds float64
		// every so many calls end so. With 2 they are one replica's.
		every         int
		want, replica string
	}{
		"a reader stops":                {ended("cancelled", 0.1, 1.5), 1.5, 3, "", ""},
		"a typist goes on":              {ended("cancelled", nil, 0.05), 0.05, 3, "", ""},
		"no token comes":                {ended("cancelled", nil, 30), 30, 3, "abandoned", ""},
		"the first token comes late":    {ended("cancelled", 4.0, 5), 5, 3, "abandoned", ""},
		"the stream freezes":            {ended("cancelled", 0.1, 0.3), 3, 3, "abandoned", ""},
		"the server aborts":             {ended("abort", 0.1, 1), 1, 3, "abandoned", ""},
		"one replica has hung":          {ended("cancelled", nil, 30), 30, 2, "abandoned", "gpu-0"},
		"one in thirty gives up":        {ended("cancelled", nil, 30), 30, 30, "", ""},
		"a client's requests are wrong": {attrs{"error.type": "400"}, 0.01, 2, "errors client", ""},
		"a replica fails":               {attrs{"error.type": "500"}, 0.01, 2, "errors server", "gpu-0"},
	} {
		r := build(t, serving.Objectives{}, throughGateway(func(n int) (attrs, float64) {
			if n%c.every == 0 {
				return c.attrs, c.seconds
			}
			return nil, 2
		}))
		if got := accusations(r); got != c.want || got != "" && r.Findings[0].Replica != c.replica {
			t.Errorf("%s: got %+v", name, r.Findings)
		}
		if s, cut := r.Serving, int64((199+c.every)/c.every); s.Cancelled+s.Errors != cut || s.E2E.Count != 200-cut || s.E2E.Max != 2 {
			t.Errorf("%s: %d were cut off or failed, but the figures are %+v with %+v", name, cut, s.Figures, s.E2E)
		}
	}
}

func TestAReaderOfALongPromptHasNotGivenUp(t *testing.T) {
	for ttft, want := range map[float64]string{2: "", 9: "abandoned"} {
		r := build(t, serving.Objectives{}, throughGateway(func(n int) (attrs, float64) {
			switch n % 4 {
			case 0:
				return attrs{"gen_ai.usage.input_tokens": 25_000, "gen_ai.latency.time_to_first_token": 2.0, "gen_ai.latency.e2e": 6.0}, 6
			case 1:
				return attrs{
					"gen_ai.response.finish_reasons": []string{"cancelled"}, "gen_ai.usage.input_tokens": nil, "gen_ai.usage.output_tokens": nil,
					"gen_ai.latency.time_to_first_token": ttft, "gen_ai.latency.e2e": ttft + 1,
				}, ttft + 1
			}
			return nil, 2
		}))
		if got := accusations(r); strings.Contains(got, "abandoned") != (want != "") {
			t.Errorf("with a first token after %v s: %+v", ttft, r.Findings)
		}
	}
}

func TestAStreamThatFrozeAndWentOn(t *testing.T) {
	for gap, hinted := range map[float64]bool{0.05: false, 12.5: true} {
		r := build(t, serving.Objectives{}, throughGateway(func(n int) (attrs, float64) {
			return attrs{"steplens.gateway.longest_gap_seconds": map[bool]float64{true: gap, false: 0.04}[n == 7]}, 2
		}))
		wantNear(t, "the longest gap", r.Serving.LongestGap.Max, gap, 0.001)
		if strings.Contains(fmt.Sprint(r.Hints), "1 stream froze") != hinted {
			t.Errorf("a gap of %v s gave %q", gap, r.Hints)
		}
	}
}

func TestReasoningCountsInTPOTOnlyIfItWasStreamed(t *testing.T) {
	// Each token takes 20 ms, and 900 of 1,000 are reasoning.
	for _, ttft := range []float64{0.1, 18.1} {
		r := build(t, serving.Objectives{}, throughGateway(func(int) (attrs, float64) {
			return attrs{
				"gen_ai.usage.output_tokens": 1000, "gen_ai.usage.reasoning.output_tokens": 900, "gen_ai.latency.time_to_first_token": ttft,
				"gen_ai.latency.e2e": 20.08,
			}, 20.08
		}))
		wantNear(t, fmt.Sprint("TPOT with a first token after ", ttft), r.Serving.TPOT.P50, 0.02, 0.001)
	}
}

func TestTheMedianRequestHasMedianTokens(t *testing.T) {
	r := build(t, serving.Objectives{}, throughGateway(func(n int) (attrs, float64) {
		return attrs{"gen_ai.usage.input_tokens": map[bool]int{true: 7000, false: 67}[n%5 == 0]}, 2
	}))
	if got := r.Serving.SlowestE2E.Median.InputTokens; got != 67 {
		t.Errorf("it has %v", got)
	}
}

// Calls are given up at a rate just over a tenth from the 500th on, either for 250 calls or to the end of the run.
func TestGivingUpIsOngoingOnlyWhileItLasts(t *testing.T) {
	const calls = 1000
	for until, wantOngoing := range map[int]bool{750: false, calls: true} {
		rows := slices.Repeat([]requests.Request{row(0, 0.01)}, calls)
		for i := 500; i < until; i += 9 {
			rows[i] = untimed(0)
			rows[i].Ending = requests.ClientLeft
			rows[i].CutOff = 5
		}
		got := findingsOf(tableOf(rows...))
		if len(got) != 1 || got[0].Kind != finding.Abandoned || got[0].Ongoing != wantOngoing {
			t.Errorf("until call %d: got %+v", until, got)
		}
	}
}

func TestASteadyRateOfGivingUpIsOneFindingFromATenth(t *testing.T) {
	for share, want := range map[float64]int{0.04: 0, 0.07: 0, 0.13: 1} {
		for seed := range uint64(10) {
			table := failingAt(seed, 1, share, share)
			for _, r := range table.Requests {
				if r.Error != 0 {
					r.Error = 0
					r.Ending, r.CutOff = requests.ClientLeft, 5
				}
			}
			if got := findingsOf(table); len(got) != want || want == 1 && !got[0].Ongoing {
				t.Errorf("a share of %v, seed %d: got %+v", share, seed, got)
			}
		}
	}
}
