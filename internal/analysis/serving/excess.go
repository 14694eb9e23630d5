package serving

import (
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/loadmodel"
	"github.com/steplens/steplens/internal/support/stats"
)

// Allowing for load is costly, so it is done only where a replica looks slow.
// This file finds where: it follows how far each replica lies above the peers
// that served beside it, and cuts that series wherever its level changes.

// reading is how far a member lay above its peers in one slot, or in a few slots if it got little traffic.
type reading struct {
	period
	// excess is the logarithm of the ratio, at equal prompt lengths.
	excess float64
	// requests counts those that it was read from.
	requests int
}

// minInReading requests keep one odd request from making a reading.
const minInReading = 8

// readingsOf returns each member's readings on a measure.
func readingsOf(slots []slot, m *measure) map[*member][]reading {
	values := logTimes(slots, m)
	readings, pending := map[*member][]reading{}, map[*member][]float64{}
	var levels []float64
	for _, slot := range slots {
		own := values[:len(slot)]
		values, levels = values[len(slot):], levels[:0]
		for _, v := range own {
			if len(v) > 0 {
				levels = append(levels, stats.Median(v))
			}
		}
		if len(levels) < 2 {
			continue
		}
		sorted := slices.Sorted(slices.Values(levels))
		next := levels
		for i, s := range slot {
			if len(own[i]) == 0 {
				continue
			}
			peers := loadmodel.MedianWithout(sorted, next[0])
			next = next[1:]
			series, excesses := readings[s.member], pending[s.member]
			if len(excesses) == 0 {
				series = append(series, reading{period: period{first: s.rows[0].Arrival}})
			}
			for _, v := range own[i] {
				excesses = append(excesses, v-peers)
			}
			r := &series[len(series)-1]
			r.last = s.rows[len(s.rows)-1].Arrival
			r.excess = stats.Median(excesses)
			r.requests = len(excesses)
			if len(excesses) >= minInReading {
				excesses = excesses[:0]
			}
			readings[s.member] = series
			pending[s.member] = excesses
		}
	}
	// The last few requests go with the reading before them.
	for member, series := range readings {
		if n := len(series); n > 1 && series[n-1].requests < minInReading {
			series[n-2].last = series[n-1].last
			readings[member] = series[:n-1]
		}
	}
	return readings
}

// logTimes returns a sample of each allotment of each slot: the logarithms of the measure, less what the prompts' lengths
// explain. The effect of length is fitted within the allotments, where the time and the replica are the same.
func logTimes(slots []slot, m *measure) (byShare [][]float64) {
	total := 0
	for _, slot := range slots {
		for _, s := range slot {
			total += min(len(s.rows), slotRequests)
		}
	}
	times, prompts := make([]float64, 0, total), make([]float64, 0, total)
	var products, squares float64
	for _, slot := range slots {
		for _, s := range slot {
			from := len(times)
			n := min(len(s.rows), slotRequests)
			sum := 0.0
			for i := range n {
				row := s.rows[i*len(s.rows)/n]
				if value := m.of(row); value > 0 && row.InputTokens > 0 {
					prompt := math.Log(float64(m.prompt(row)))
					times = append(times, math.Log(float64(value)))
					prompts = append(prompts, prompt)
					sum += prompt
				}
			}
			for i := from; i < len(times); i++ {
				centred := prompts[i] - sum/float64(len(times)-from)
				products += centred * times[i]
				squares += centred * centred
			}
			byShare = append(byShare, times[from:])
		}
	}
	// The added one makes the slope zero where all prompts are alike.
	slope := products / (squares + 1)
	for i := range times {
		times[i] -= slope * prompts[i]
	}
	return byShare
}

const (
	// minReadings at one level, 90 s or more in all but a short run, are more than a stall or a burst.
	minReadings = 3
	// A change of level must stand out by changeSigmas, since it is looked for at every reading of a month.
	changeSigmas = 5
	// minNoise is the least by which a healthy replica's readings are taken to differ.
	minNoise = 0.05
)

// noiseOf estimates the deviation of a reading. It compares each with the next but one, since neighbours share batches and so
// are alike.
func noiseOf(readings []reading) float64 {
	var changes []float64
	for i := 2; i < len(readings); i++ {
		changes = append(changes, math.Abs(readings[i].excess-readings[i-2].excess))
	}
	return max(loadmodel.DeviationOfChanges(changes), minNoise)
}

// splitByLevel cuts readings into runs of one level. It finds the cuts with the least squared error
// plus a price for each, by dynamic programming (optimal partitioning).
func splitByLevel(readings []reading, noise float64) (runs [][]reading) {
	n := len(readings)
	price := changeSigmas * changeSigmas * noise * noise
	sums := make([]float64, n+1)
	for i, r := range readings {
		sums[i+1] = sums[i] + r.excess
	}
	// gains has the best fall in squared error for each prefix, and starts where its last run begins.
	gains, starts := make([]float64, n+1), make([]int, n+1)
	for to := minReadings; to <= n; to++ {
		gains[to] = sums[to] * sums[to] / float64(to)
		for from := minReadings; from <= to-minReadings; from++ {
			sum := sums[to] - sums[from]
			if gain := gains[from] + sum*sum/float64(to-from) - price; gain > gains[to] {
				gains[to], starts[to] = gain, from
			}
		}
	}
	for to := n; to > 0; to = starts[to] {
		runs = append(runs, readings[starts[to]:to])
	}
	slices.Reverse(runs)
	return runs
}

func levelOf(readings []reading) float64 {
	excesses := make([]float64, len(readings))
	for i, r := range readings {
		excesses[i] = r.excess
	}
	return stats.Median(excesses)
}

func periodOf(readings []reading) period {
	return period{readings[0].first, readings[len(readings)-1].last}
}
