package serving

import (
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/loadmodel"
	"github.com/steplens/steplens/internal/support/stats"
)

// lead is how far a replica's level lies above the median of its peers'.
type lead struct {
	ratio float64
	// logError is the standard error of the ratio's logarithm, and z that logarithm in such errors.
	logError, z float64
}

// leadsOf fits the terms that have priors to the replicas' requests, and returns each replica's lead.
func leadsOf(replicas []*loadmodel.Group, priors loadmodel.Terms) []lead {
	model := loadmodel.Fit([][]*loadmodel.Group{replicas}, priors)
	var levels []float64
	var slopes loadmodel.Terms
	total := 0
	for _, r := range replicas {
		levels = append(levels, r.Level)
		total += len(r.Calls)
		slopes.Add(1, &r.Slope)
	}
	slices.Sort(levels)
	noise := levelNoise(replicas)
	peers := float64(len(replicas) - 1)
	leads := make([]lead, len(replicas))
	for i, r := range replicas {
		var apart loadmodel.Terms
		apart.Add(1+1/peers, &r.Slope)
		apart.Add(-1/peers, &slopes)
		// The model assumes that requests are independent. Its error is therefore taken relative to its own deviation, and
		// scaled by the measured noise below.
		doubt := model.Doubt(&apart) / model.Deviation
		variance := 1/float64(len(r.Calls)) + math.Pi/2/float64(total-len(r.Calls)) + doubt*doubt
		excess := r.Level - loadmodel.MedianWithout(levels, r.Level)
		logError := max(noise*math.Sqrt(variance), 1e-9)
		leads[i] = lead{math.Exp(excess), logError, excess / logError}
	}
	return leads
}

const (
	// medianToMean is how much noisier a median is than a mean.
	medianToMean = 1.2533
	// noiseBlocks is few enough that a block outlasts a batch, whose requests are all slow together.
	noiseBlocks = 10
)

// levelNoise is the deviation that one request adds to a level, allowing for its likeness to its neighbours. That
// is measured by the changes between the medians of blocks, so that a replica which turns slow midway adds only one outlier.
func levelNoise(replicas []*loadmodel.Group) float64 {
	var sizes, changes []float64
	for _, r := range replicas {
		for _, residual := range r.Residuals {
			sizes = append(sizes, math.Abs(residual))
		}
		size := max(len(r.Residuals)/noiseBlocks, 3)
		for at := size; at+size <= len(r.Residuals); at += size {
			change := stats.Median(r.Residuals[at:at+size]) - stats.Median(r.Residuals[at-size:at])
			changes = append(changes, math.Abs(change)*math.Sqrt(float64(size)))
		}
	}
	return max(medianToMean*loadmodel.MADToDeviation*stats.Median(sizes), loadmodel.DeviationOfChanges(changes))
}
