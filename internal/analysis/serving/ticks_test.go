package serving_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/analysis/serving"
	"github.com/steplens/steplens/internal/testkit/sim/enginesim"
)

func TestAnEngineThatStandsStillIsNamedAndAnIdleOneIsNot(t *testing.T) {
	for pause, want := range map[phase]bool{{Seconds: 200, Rate: 1e-9}: false, {Seconds: 1, Rate: 8, Slower: 15_000}: true} {
		server := enginesim.Run(enginesim.Config{Phases: []phase{{Seconds: 60, Rate: 8}, pause, {Seconds: 1, Rate: 8}}})
		r := build(t, serving.Objectives{}, server.Metrics("a")...)
		if got := fmt.Sprint(r.Findings); strings.Contains(got, "Replica a made no token at all") != want ||
			!want && len(r.Findings)+len(r.Hints) > 0 {
			t.Errorf("%+v gave %s and %q", pause, got, r.Hints)
		}
	}
}

func TestAGapInTheScrapesIsCountedAndNotJudged(t *testing.T) {
	server := enginesim.Run(enginesim.Config{Sequences: 12, Phases: between(4, phase{Rate: 15})})
	r := build(t, serving.Objectives{}, slices.Delete(server.Metrics("a"), 15, 38)...)
	if len(r.Findings) > 0 || r.Serving.Requests != int64(server.Answered) || !strings.Contains(fmt.Sprint(r.Hints), "a was not scraped") {
		t.Errorf("%d of %d requests, %+v and %q", r.Serving.Requests, server.Answered, r.Findings, r.Hints)
	}
}

func TestQueuesExplainOnlyTheMissesOfTheirOwnTimes(t *testing.T) {
	calm, burst := phase{Seconds: 60, Rate: 2}, phase{Seconds: 8, Rate: 25}
	for slower, want := range map[float64]string{1: "queueing arrivals sequences", 2: "queueing arrivals sequences, slo"} {
		server := enginesim.Run(enginesim.Config{
			Sequences: 12, Phases: []phase{calm, burst, calm, {Seconds: 300, Rate: 2, Slower: slower}, calm, burst, calm},
		})
		for _, source := range []string{"spans", "metrics"} {
			if got := accusations(build(t, serving.Objectives{TPOT: 22 * time.Millisecond}, sources[source](server)...)); got != want {
				t.Errorf("%v times slower, from %s: got %q", slower, source, got)
			}
		}
	}
}

func TestABatchIsNoRateThatAServerTook(t *testing.T) {
	var steps []phase
	for range 4 {
		steps = append(steps, phase{Seconds: 6, Rate: 30}, phase{Seconds: 120, Rate: 1})
	}
	server := enginesim.Run(enginesim.Config{Answer: 1200, Phases: steps})
	for source, of := range sources {
		if c := build(t, serving.Objectives{}, of(server)...).Serving.Capacity; c != nil && c.HighestMet > 8 {
			t.Errorf("from %s: %+v", source, c)
		}
	}
}
