package rolloutsim

import (
	"math"
	"math/rand/v2"
	"testing"
)

// secondsPerToken serves n equal answers at once on a worker whose fair share is 16.
func secondsPerToken(c Config, n int) (mean float64) {
	c.Rollouts, c.Workers = 16, make([]Worker, 1)
	s := &simulation{Config: c, random: rand.New(rand.NewPCG(1, 1))}
	rollouts := make([]*rollout, n)
	for i := range rollouts {
		rollouts[i] = &rollout{turns: []turn{{prompt: medianPrompt, answer: medianAnswer}}}
	}
	s.serve(rollouts, 1)
	for _, r := range rollouts {
		mean += (r.turns[0].end - r.turns[0].arrival) / medianAnswer / float64(n)
	}
	return mean
}

func TestFullBatchesSlowEachToken(t *testing.T) {
	for name, c := range map[string]struct {
		config Config
		want   float64
	}{
		"free batches":    {Config{}, 1},
		"costly batches":  {Config{BatchCost: 1}, 1.7},
		"half must queue": {Config{MaxBatch: 8}, 1.5},
	} {
		if got := secondsPerToken(c.config, 16) / tokenSeconds; math.Abs(got-c.want) > 0.06*c.want {
			t.Errorf("%s: a token takes %.2f times a lone one's time, want %v", name, got, c.want)
		}
	}
}
