package terminal

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/analysis/budget"
	"github.com/steplens/steplens/internal/analysis/training"
	"github.com/steplens/steplens/internal/support/stats"
)

// noLeads returns zeros for each rank and step.
func noLeads(ranks, steps int) [][]float32 {
	leads := make([][]float32, ranks)
	for rank := range leads {
		leads[rank] = make([]float32, steps)
	}
	return leads
}

// drawLeads draws steps of a second that count from 1.
func drawLeads(leads [][]float32, host string, accused ...int) *page {
	var steps []int64
	for step := range leads[0] {
		steps = append(steps, int64(step+1))
	}
	lines := make([]heatLine, len(leads))
	for rank := range lines {
		lines[rank] = rankLine(training.Rank{Rank: rank, Host: host}, leads[rank], 1)
		lines[rank].accused = slices.Contains(accused, rank)
	}
	p := &page{}
	p.heatmap(steps, lines)
	return p
}

func TestTrainingSection(t *testing.T) {
	dist := &stats.Dist{Count: 16, Mean: 0.4, P50: 0.412, P95: 0.5, Max: 1.25}
	r := &training.Report{
		Ranks: 2, WorldSize: 8, Hosts: 1, Steps: 8, StepSeconds: dist, Waits: []string{"all_reduce"},
		Phases:          map[string]*stats.Dist{"all_reduce": {Count: 16, Mean: 0.1, P50: 0.1, P95: 0.1, Max: 0.1}, "forward": dist},
		TokensPerSecond: 31300.4,
		Layout:          &training.Layout{},
	}
	leads := noLeads(2, 8)
	copy(leads[1], []float32{-0.5, 0.04, 0.06, 0.15, 0.3, 2})
	p := drawLeads(leads, "node-a", 1)
	p.training(r, nil)
	const want = `2 of 8 ranks on 1 host, 8 steps, median step 412 ms, 31,300 tokens/s
Work beyond peers, by rank and step
  step          1      8
  rank 0 node-a ········
  rank 1 node-a ··░▒▓█·· <
  · under 5%  ░ 5%  ▒ 10%  ▓ 20%  █ 40% of a step

Phases, with the time nested in them
  span        count    mean     p50     p95     max
  step           16  400 ms  412 ms  500 ms  1.25 s
  forward        16  400 ms  412 ms  500 ms  1.25 s
  all_reduce     16  100 ms  100 ms  100 ms  100 ms  waits
`
	if got := trainingHeadline(r) + p.String(); got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestHeatmapShowsOneSlowRankAmongThousands(t *testing.T) {
	for _, accused := range [][]int{{12345}, nil} {
		leads := noLeads(16384, 130)
		for step := 60; step < 130; step++ {
			leads[12345][step] = 0.25
		}
		p := drawLeads(leads, "\x1b[31m一台名字很长的主机一台名字很长的主机", accused...)
		lines := strings.Split(p.String(), "\n")
		if len(lines) > 20 || !strings.Contains(lines[3], "rank 12345") || !strings.Contains(lines[3], "·▓▓▓") || strings.Contains(p.String(), "\x1b") {
			t.Errorf("got\n%s", p)
		}
		for _, line := range lines {
			if cells(line) > width {
				t.Errorf("too wide: %s", line)
			}
		}
	}
}

func TestHeatmapBandsShowTheirWorstRank(t *testing.T) {
	leads := noLeads(400, 10)
	for rank := range 9 {
		leads[rank][0] = 1
	}
	// A step that another rank of the band lacks must not hide it.
	leads[399][9], leads[398][9] = 0.5, float32(math.NaN())
	p := drawLeads(leads, "")
	if !strings.Contains(p.String(), "302-399 worst other ·········█\n") {
		t.Errorf("got\n%s", p)
	}
}

func TestHeatmapLeavesStepsThatNeverArrivedBlank(t *testing.T) {
	leads := noLeads(2, 6)
	if whole := drawLeads(leads, "").String(); strings.Contains(whole, "blank") {
		t.Errorf("got\n%s", whole)
	}
	leads[1][2], leads[1][3] = float32(math.NaN()), float32(math.NaN())
	got := drawLeads(leads, "").String()
	if !strings.Contains(got, "rank 0  ······\n  rank 1  ··  ··\n") || !strings.Contains(got, "blank: no data") {
		t.Errorf("got\n%s", got)
	}
}

func TestHeatmapShowsAGapThatAllRanksHave(t *testing.T) {
	for want, steps := range map[string][]int64{"··· ··\n": {1, 2, 3, 40, 41}, "·····\n": {10, 20, 30, 40, 50}} {
		p := &page{}
		p.heatmap(steps, []heatLine{rankLine(training.Rank{}, make([]float32, len(steps)), 1)})
		if !strings.Contains(p.String(), "rank 0  "+want) {
			t.Errorf("for %v got\n%s", steps, p)
		}
	}
}

func TestBudgetSection(t *testing.T) {
	p := &page{}
	p.budget(&budget.Budget{
		Seconds: 100, Parts: map[budget.Part]float64{budget.Code: 60, budget.Forward: 25, budget.Unknown: 14.99, budget.GC: 0.01}, GapSeconds: 14,
		Code: []budget.Line{
			{Function: "score\x1b[2J", Place: "train.py:17", Part: budget.Code, Seconds: 40},
			{Function: "linear", Place: "functional.py:9", Part: budget.Forward, Seconds: 25, Library: true},
		},
	}, &training.Report{Goodput: &training.Goodput{Share: 0.29}}, nil)
	const want = `
Where 100 s went, goodput 29%
  your code  60 s  60%  ████████████████████████  score\x1b[2J train.py:17 (40 s)
  forward    25 s  25%  ██████████
  unknown    15 s  15%  ██████                    steps that did not arrive
`
	if got := p.String(); got != want {
		t.Errorf("got\n%s", got)
	}
}
