package training

import (
	"cmp"

	"github.com/steplens/steplens/internal/summary/steps"
)

// The dialect's signals that the analysis knows.
const (
	signalTokens     = "tokens"
	signalElements   = "input_elements"
	signalSamples    = "samples"
	signalLoss       = "loss"
	signalCPUWait    = "cpu_wait_seconds"
	signalEpochStart = "epoch_start_seconds"
)

// Signals names the signals that Analyze needs from every rank.
func Signals() []string {
	names := []string{
		signalTokens, signalElements, signalSamples, signalLoss, signalCPUWait, signalEpochStart,
		signalGPUPeak, signalGPURetries, steps.SignalIdle, steps.SignalGenerated,
	}
	for _, kind := range memoryKinds {
		names = append(names, kind.used, kind.free)
	}
	return names
}

// workMeasures are the signals that count a step's work, the best first, with what a sentence calls them.
var workMeasures = []struct{ signal, noun string }{{signalTokens, "tokens"}, {signalElements, "input values"}, {signalSamples, "samples"}}

// finite reports whether a value is neither unknown nor infinite.
func finite(v float32) bool { return v-v == 0 }

// signal returns some members' values in some rows, with zero where there is none, or nil if there are none at all.
func (g *grid) signal(members []*member, name string, rows rowRange) matrix {
	m, _ := g.signalWithCover(members, name, rows)
	return m
}

// minCover is the share of steps that must have a count of their work for the counts to be used.
const minCover = 0.9

// counts is like signal, for a measure of work. It returns nil unless minCover of the steps have a count, and gives the other
// steps the mean.
func (g *grid) counts(members []*member, name string, rows rowRange) matrix {
	m, known := g.signalWithCover(members, name, rows)
	if m == nil || float64(known) < minCover*float64(len(members)*rows.count()) {
		return nil
	}
	mean := float32(sum(m.mean()) * float64(len(members)) / float64(known))
	for _, values := range m {
		for row, v := range values {
			values[row] = cmp.Or(v, mean)
		}
	}
	return m
}

// meanCount returns the mean of counts, or zero if they are not known.
func (g *grid) meanCount(members []*member, name string, rows rowRange) float64 {
	return meanOf(g.counts(members, name, rows))
}

func meanOf(m matrix) float64 {
	if m == nil {
		return 0
	}
	return sum(m.mean()) / float64(len(m[0]))
}

func (g *grid) signalWithCover(members []*member, name string, rows rowRange) (m matrix, known int) {
	for i, member := range members {
		g.eachLife(member, rows, func(l life, from, to int) {
			values := l.Signals[name]
			for at := from; values != nil && at < to; at++ {
				if row := int(l.rows[at]) - g.offset; l.rows[at] >= 0 && finite(values[at]) {
					if m == nil {
						m = newMatrix(len(members), rows.count())
					}
					m[i][row-rows.first] = values[at]
					known++
				}
			}
		})
	}
	return m, known
}

// meanSignal is a signal's mean for a step and a member, and zero if it is not known.
func (g *grid) meanSignal(members []*member, name string, rows rowRange) float64 {
	return meanOf(g.signal(members, name, rows))
}

// signalRise is how far a signal's mean in some rows is above that in a reference.
func (g *grid) signalRise(members []*member, name string, rows, reference rowRange) float64 {
	return g.meanSignal(members, name, rows) - g.meanSignal(members, name, reference)
}
