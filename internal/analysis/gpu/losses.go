package gpu

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/support/words"
)

// A rank's own time is its step without its waits for late ranks, and a step is as long as the largest own time. A loss costs
// what that largest time falls by when the loss is subtracted on every rank. The loss then stays subtracted, so that no second is
// charged twice.

const (
	// sharedLoss is the share of the steps from which any loss is a finding.
	sharedLoss = 0.1
	// steadyLoss is the smaller share that is enough if the same few ranks have the loss in every step, and there are minSteady
	// steps or more.
	steadyLoss, minSteady = 0.05, 3
)

// Options say what is already known of the run.
type Options struct {
	// ComparePeers asks for the ranks that compute for longer than their peers. With many steps, spans tell that better.
	ComparePeers bool
	// Unprofiled is set if the profiled steps are a few of a run that the hook watched whole. Waits for data, and code outside
	// the passes, are then left to the analysis of that run.
	Unprofiled *Unprofiled
	// Price writes a cost with its share of the run.
	Price func(seconds float64) string
}

// Unprofiled is the rest of a run's steps.
type Unprofiled struct {
	Steps       int
	StepSeconds float64
	// IdleSeconds is the idle time that samples found in a mean step, on the rank that idled most. It is infinite without
	// samples.
	IdleSeconds float64
}

type diagnosis struct {
	*Profile
	Options
	finding.Diagnosis
	// step is the mean seconds of a step as the job usually runs, and slowedBy what the profiler added to that.
	step, slowedBy float64
}

// Diagnose finds the time in the steps that could be saved. It changes the profile, so it may be called only once.
func (p *Profile) Diagnose(o Options) finding.Diagnosis {
	d := &diagnosis{Profile: p, Options: o}
	for _, r := range p.rows {
		d.step += r.length / float64(len(p.rows))
	}
	if u := o.Unprofiled; u != nil {
		d.slowedBy = max(0, d.step-u.StepSeconds)
		d.step = u.StepSeconds
	} else {
		d.findDataWaits()
	}
	d.findSlowCode()
	d.findHostBound()
	if o.ComparePeers {
		d.findSlowGPUs()
	}
	d.findSlowGroups()
	d.findCommunication()
	d.findPrecision()
	d.hintAtWaits()
	d.hintAtIdling()
	d.hintAtKernels()
	return d.Diagnosis
}

// loss is some seconds of each cell.
type loss struct {
	of func(*cell) float64
	// perStep is what it costs a step, and share that over a step's length.
	perStep, share float64
	// ranks are those that have the loss, or nil if all do. Steady says that they have it in every step.
	ranks  []int
	steady bool
	// heldUp counts the steps in which it matters, of which first and last are the outer ones.
	heldUp      int
	first, last *row
}

// measure prices a loss, given its seconds in each cell. It changes nothing.
func (d *diagnosis) measure(of func(*cell) float64) *loss {
	l := &loss{of: of}
	var byRank sums[int]
	for i := range d.rows {
		r := &d.rows[i]
		var with, without float64
		for _, c := range r.cells {
			lost := of(c)
			with, without = max(with, c.own), max(without, c.own-lost)
			byRank.add(c.rank, lost)
		}
		l.perStep += (with - without) / float64(len(d.rows))
		if with-without >= steadyLoss/2*r.length {
			l.heldUp++
			l.first = cmp.Or(l.first, r)
			l.last = r
		}
	}
	l.share = l.perStep / d.step
	l.first, l.last = cmp.Or(l.first, &d.rows[0]), cmp.Or(l.last, &d.rows[len(d.rows)-1])
	maxLoss := byRank.top().value
	l.ranks = slices.DeleteFunc(slices.Clone(d.ranks), func(rank int) bool { return byRank.of(rank) < maxLoss/2 })
	if len(l.ranks) == len(d.ranks) {
		l.ranks = nil
	}
	l.steady = l.ranks != nil && l.heldUp == len(d.rows)
	for c := range d.cells {
		l.steady = l.steady && (!l.has(c) || of(c) >= maxLoss/float64(len(d.rows))/8)
	}
	return l
}

// has reports whether a cell is of a rank that has the loss.
func (l *loss) has(c *cell) bool {
	_, found := slices.BinarySearch(l.ranks, c.rank)
	return found || l.ranks == nil
}

func (l *loss) matters() bool {
	return l.share >= sharedLoss || l.steady && l.heldUp >= minSteady && l.share >= steadyLoss
}

// charge takes a loss out of the cells, and returns its finding without the sentences.
func (d *diagnosis) charge(l *loss, kind finding.Kind) (f finding.Finding, price string) {
	for c := range d.cells {
		c.own -= l.of(c)
	}
	first, last := l.first.cells[0], l.last.cells[0]
	f = finding.Finding{
		Kind: kind, CostSeconds: l.perStep * float64(len(d.rows)), Ranks: l.ranks, Steps: &runs.Steps{l.first.number, l.last.number},
		Began: runs.Instant(first.Start), Ended: runs.Instant(max(first.Start, last.Start+last.Length)), Ongoing: l.last == &d.rows[len(d.rows)-1],
	}
	if d.Unprofiled != nil {
		f.CostSeconds = l.perStep * float64(d.Unprofiled.Steps)
	}
	if len(l.ranks) > 0 && !slices.ContainsFunc(l.ranks, func(rank int) bool { return d.hosts[rank] != d.hosts[l.ranks[0]] }) {
		f.Host = d.hosts[l.ranks[0]]
	}
	return f, d.Price(f.CostSeconds)
}

func (d *diagnosis) report(f finding.Finding, l *loss) {
	if d.Unprofiled != nil {
		f.Evidence = append(f.Evidence, fmt.Sprintf("That was seen in %s, and is taken to hold in the other %s.",
			words.Count(len(d.rows), "profiled step"), words.Number(d.Unprofiled.Steps)))
	}
	if l.perStep < d.step {
		f.Predict(d.step-l.perStep, d.step)
	}
	d.Findings = append(d.Findings, f)
}

// perCell turns a sum over the cells that have a loss into their mean.
func (d *diagnosis) perCell(l *loss, total float64) float64 {
	count := 0
	for c := range d.cells {
		if l.has(c) {
			count++
		}
	}
	return total / float64(count)
}

// on says which ranks have a loss, if not all do: " on rank 1".
func (l *loss) on() string {
	if l.ranks == nil {
		return ""
	}
	return " on " + words.Numbered("rank", l.ranks)
}

func (d *diagnosis) hint(format string, args ...any) {
	d.Hints = append(d.Hints, fmt.Sprintf(format, args...))
}
