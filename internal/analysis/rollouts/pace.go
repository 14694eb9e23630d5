package rollouts

import "github.com/steplens/steplens/internal/analysis/loadmodel"

// termsOf returns what may add to a call's seconds per token. A token takes longer in a fuller batch, and
// with longer sequences to read; a short answer spreads its fixed cost and its prefill over fewer tokens;
// and a call that finds many ahead of it may wait, the more so the more there are.
func termsOf(c *call) *loadmodel.Terms {
	input, output, ahead := float64(c.Input), float64(c.Output), float64(c.ahead)
	return &loadmodel.Terms{max(c.load-1, 0), c.held, input + output/2, 1 / output, input / output, ahead * ahead * ahead / output}
}

// priors are the expected sizes of the terms' weights: load and queues can multiply the time, and the rest add a little.
var priors = loadmodel.Terms{3, 3, 0.5, 0.05, 0.1, 1}

// fittedCalls is the size of the sample. It is enough to fit six weights, and keeps the fit's cost fixed.
const fittedCalls = 20_000

// fitPace fits the model of load to an even sample of the batches.
func fitPace(byBatch [][]*workload) *loadmodel.Model {
	total, taken, passed := 0, 0, 0
	for _, workloads := range byBatch {
		for _, w := range workloads {
			total += len(w.timed)
		}
	}
	var rounds [][]*loadmodel.Group
	for _, workloads := range byBatch {
		var round []*loadmodel.Group
		wanted := taken*total <= passed*fittedCalls
		for _, w := range workloads {
			passed += len(w.timed)
			if !wanted || len(w.timed) == 0 {
				continue
			}
			calls := make([]loadmodel.Call, min(len(w.timed), 2+fittedCalls/2/len(workloads)))
			for i := range calls {
				calls[i] = loadmodel.Call{Seconds: w.timed[i].perToken(), Terms: *termsOf(&w.timed[i])}
			}
			round = append(round, &loadmodel.Group{Server: int(w.worker), Calls: calls})
			taken += len(calls)
		}
		if round != nil {
			rounds = append(rounds, round)
		}
	}
	return loadmodel.Fit(rounds, priors)
}

// modelError returns the standard error that the model's uncertain weights add to the difference in pace between two sets of
// calls.
func modelError(m *loadmodel.Model, own, others []*call) float64 {
	var apart loadmodel.Terms
	for _, c := range own {
		apart.Add(1/float64(len(own)), new(m.Slope(termsOf(c))))
	}
	for _, c := range others {
		apart.Add(-1/float64(len(others)), new(m.Slope(termsOf(c))))
	}
	return m.Doubt(&apart)
}
