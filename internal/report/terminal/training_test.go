package terminal

import (
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/analysis/training"
	"github.com/steplens/steplens/internal/support/stats"
)

func flatHeatmap(ranks, steps int, host string) *training.Heatmap {
	h := &training.Heatmap{}
	for step := range steps {
		h.Steps = append(h.Steps, int64(step+1))
	}
	for rank := range ranks {
		h.Rows = append(h.Rows, training.HeatmapRow{Rank: rank, Host: host, Leads: make([]float32, steps)})
	}
	return h
}

func TestTrainingSection(t *testing.T) {
	dist := &stats.Dist{Count: 16, Mean: 0.4, P50: 0.412, P95: 0.5, Max: 1.25}
	r := &training.Report{
		Ranks: 2, WorldSize: 8, Hosts: 1, Steps: 8, StepSeconds: dist, Waits: []string{"all_reduce"},
		Phases:  map[string]*stats.Dist{"all_reduce": {Count: 16, Mean: 0.1, P50: 0.1, P95: 0.1, Max: 0.1}, "forward": dist},
		Goodput: &training.Goodput{Total: 10, Share: 0.8, Steps: 8, Checkpoint: 2},
		Heatmap: flatHeatmap(2, 8, "node-a"),
	}
	copy(r.Heatmap.Rows[1].Leads, []float32{-0.5, 0.04, 0.06, 0.15, 0.3, 2})
	r.Heatmap.Rows[1].Accused = true
	p := &page{}
	p.training(r)
	const want = `2 of 8 ranks on 1 host, 8 steps, median step 412 ms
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

Goodput 80%
  10 s in all: steps 8 s, checkpoints 2 s
`
	if got := trainingHeadline(r) + p.String(); got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestHeatmapShowsOneSlowRankAmongThousands(t *testing.T) {
	for _, accused := range []bool{true, false} {
		h := flatHeatmap(16384, 130, "\x1b[31m一台名字很长的主机一台名字很长的主机")
		for step := 60; step < 130; step++ {
			h.Rows[12345].Leads[step] = 0.25
		}
		h.Rows[12345].Accused = accused
		p := &page{}
		p.heatmap(h)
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
	h := flatHeatmap(400, 10, "")
	for rank := range 9 {
		h.Rows[rank].Leads[0] = 1
	}
	h.Rows[399].Leads[9] = 0.5
	p := &page{}
	p.heatmap(h)
	if !strings.Contains(p.String(), "302-399 worst other ·········█\n") {
		t.Errorf("got\n%s", p)
	}
}
