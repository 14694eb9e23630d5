package gpu

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/runs/gpustep"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/words"
)

// slowerGroup is how many times as long as comparable groups a slow group is on the wire. Links of one kind differ by a few
// percent.
const slowerGroup = 1.5

// isComparable reports whether another flow sends the same data, for the same purpose, among other ranks.
func (f *flow) isComparable(other *flow) bool {
	return !f.unsure && !other.unsure && f.operation == other.operation && f.group.Size == other.group.Size &&
		f.group.Description == other.group.Description && f.calls == other.calls && f.bytes > 0 && math.Abs(other.bytes/f.bytes-1) <= 0.05 &&
		!slices.ContainsFunc(f.ranks, func(rank int) bool { return slices.Contains(other.ranks, rank) })
}

// slowness returns how many times as long as comparable flows a flow is on the wire, in the median step, and the number of those
// flows.
func (p *Profile) slowness(f *flow) (ratio float64, compared int) {
	others := slices.DeleteFunc(slices.Clone(p.flows), func(other *flow) bool { return !f.isComparable(other) })
	var ratios []float64
	for _, r := range p.rows {
		var theirs []float64
		for _, other := range others {
			if wire := other.wireByRow[r.number]; wire > 0 {
				theirs = append(theirs, wire)
			}
		}
		if len(theirs) > 0 {
			ratios = append(ratios, f.wireByRow[r.number]/stats.Median(theirs))
		}
	}
	if len(ratios) == 0 {
		return 0, 0
	}
	// The lower median, so that one bad step of two accuses nobody.
	slices.Sort(ratios)
	return ratios[(len(ratios)-1)/2], len(others)
}

// findSlowGroups names the process groups that move the same data more slowly than comparable ones. They are priced together,
// since each may hide the other.
func (d *diagnosis) findSlowGroups() {
	ratios := map[*flow]float64{}
	var worst *flow
	var comparedWith int
	for _, f := range d.flows {
		if ratio, compared := d.slowness(f); ratio >= slowerGroup {
			ratios[f] = ratio
			if worst == nil || f.exposed*(1-1/ratio) > worst.exposed*(1-1/ratios[worst]) {
				worst, comparedWith = f, compared
			}
		}
	}
	excesses := map[*cell]float64{}
	for c := range d.cells {
		for _, wire := range c.wire.entries {
			excesses[c] += wire.value * (1 - 1/cmp.Or(ratios[wire.key], 1))
		}
	}
	l := d.measure(func(c *cell) float64 { return excesses[c] })
	if worst == nil || !l.matters() {
		return
	}
	f, price := d.charge(l, finding.Communication)
	f.Phase = d.communicatingPhase(l)
	f.Summary = fmt.Sprintf("%s, of %s, moves data more slowly than its like, which cost %s.",
		worst.groupTitle("Process group"), words.Numbered("rank", worst.ranks), price)
	f.Evidence = []string{
		fmt.Sprintf("Its %s is %s as long on the wire as that of %s with the same sizes. Waits for late ranks are not in that.",
			worst.operation, words.Times(ratios[worst]), words.Count(comparedWith, "other group")),
		d.describeFlow(worst),
	}
	others := map[gpustep.Group]bool{}
	for slow := range ratios {
		if slow.group != worst.group {
			others[slow.group] = true
		}
	}
	if len(others) > 0 {
		f.Evidence = append(f.Evidence, fmt.Sprintf("The cost includes %s as slow.", words.Count(len(others), "more group")))
	}
	f.Advice = "Check the links among those ranks: whether the group spans hosts where the others do not, " +
		"`nvidia-smi topo -m`, and the transports in NCCL_DEBUG=INFO."
	d.report(f, l)
	for c := range d.cells {
		left := sums[*flow]{}
		for _, wire := range c.wire.entries {
			left.add(wire.key, wire.value/cmp.Or(ratios[wire.key], 1))
		}
		c.wire = left
	}
}

func (d *diagnosis) findCommunication() {
	l := d.measure(func(c *cell) float64 { return c.wire.total })
	if l.share < sharedLoss {
		return
	}
	l.ranks = nil
	f, price := d.charge(l, finding.Communication)
	f.Phase = d.communicatingPhase(l)
	f.Summary = fmt.Sprintf("Collectives ran with no compute beside them, which cost %s.", price)
	var flows sums[*flow]
	var late, unsure float64
	for c := range d.cells {
		late += c.late
		for _, wire := range c.wire.entries {
			flows.add(wire.key, wire.value)
			if wire.key.unsure {
				unsure += wire.value
			}
		}
	}
	f.Evidence = []string{
		fmt.Sprintf("Compute waited for them for %s of a step, mostly in %s.", words.Seconds(d.perCell(l, flows.total)), phaseTitle(f.Phase)),
	}
	if 2*l.heldUp <= len(d.rows) {
		f.Evidence = append(f.Evidence, fmt.Sprintf("Those are means, and most of it was in %d of the %s.",
			l.heldUp, words.Count(len(d.rows), "step")))
	}
	for i, main := range flows.descending() {
		if i == 0 || i < 3 && main.value >= flows.total/10 {
			f.Evidence = append(f.Evidence, d.describeFlow(main.key))
		}
	}
	f.Advice = adviseOn(flows.top().key.operation)
	switch waited := d.perCell(l, late); {
	case unsure >= flows.total/10:
		f.Summary = fmt.Sprintf("Collectives ran with no compute beside them, which cost up to %s.", price)
		f.Evidence = append(f.Evidence, "That may include waiting for a late rank, which only the traces of all ranks can tell.")
		f.Advice = "Give the traces of all ranks first. If it is the wire: " + words.LowerFirst(f.Advice)
	case waited >= steadyLoss/2*d.step:
		f.Evidence = append(f.Evidence, fmt.Sprintf("That is time on the wire. "+
			"The mean rank also waited %s a step for a late one, which is not in the cost.", words.Seconds(waited)))
	default:
		f.Evidence = append(f.Evidence, "That is time on the wire: no rank is late.")
	}
	d.report(f, l)
}

func adviseOn(operation string) string {
	switch operation {
	case "all_reduce":
		return "Send less or overlap more: accumulate gradients under no_sync(), " +
			"use larger batches, or reduce in 16 bits; and check the bandwidth against the links'."
	case "all_gather", "reduce_scatter":
		return "Start them earlier, as FSDP's prefetching does, use larger batches, " +
			"or shard within a host only; and check the bandwidth against the links'."
	}
	return "Overlap them with compute, or keep their groups within a host; and check the bandwidth against the links'."
}

func (d *diagnosis) communicatingPhase(l *loss) string {
	var phases sums[string]
	for c := range d.cells {
		for _, s := range c.Shares {
			if l.has(c) {
				phases.add(s.Name, seconds(s.Communication))
			}
		}
	}
	return phases.top().key
}

// groupTitle is as in "group 3 (mesh_tp)".
func (f *flow) groupTitle(noun string) string {
	if f.group.Description == "" || f.group.Description == "undefined" {
		return noun + " " + f.group.Name
	}
	return fmt.Sprintf("%s %s (%s)", noun, f.group.Name, f.group.Description)
}

func (d *diagnosis) describeFlow(f *flow) string {
	cells := float64(len(f.ranks) * len(f.wireByRow))
	text := f.operation
	if f.group.Name != "" {
		text += " in " + f.groupTitle("group")
	}
	text += fmt.Sprintf(": %s a step", words.Count(int64(math.Ceil(f.calls/cells)), "call"))
	if f.bytes > 0 {
		text += fmt.Sprintf(", of %s together", words.Bytes(int64(min(f.bytes/cells, 1<<62))))
	}
	text += ", in " + words.Seconds(f.onWire/cells)
	if bandwidth := f.busBandwidth(); bandwidth > 0 && f.unsure {
		text += ", at a bus bandwidth of at least " + words.Bandwidth(bandwidth)
	} else if bandwidth > 0 {
		text += ", at a bus bandwidth of " + words.Bandwidth(bandwidth)
	}
	return text + "."
}

// hintAtWaits mentions waiting that no finding explains.
func (d *diagnosis) hintAtWaits() {
	var late sums[int]
	var undecided, paused, all float64
	for c := range d.cells {
		late.add(c.rank, c.late)
		undecided += c.undecided
		all += seconds(c.Length)
		for _, gap := range c.Gaps {
			if gap.Role.Interrupts() {
				paused += seconds(gap.Lost)
			}
		}
	}
	if undecided >= sharedLoss*all {
		d.hint("For %s of the profiled steps compute waited for sends and receives, or for calls that do not match from rank to rank. "+
			"A trace cannot tell those from a pipeline's bubble. `steplens run` compares the stages.", words.Percent(min(1, undecided/all)))
		return
	}
	// A save or an evaluation on one rank has a finding of its own.
	maxLate, each := late.top().value, all/float64(len(d.ranks))
	if !d.ComparePeers || maxLate-paused < sharedLoss*each ||
		slices.ContainsFunc(d.Findings, func(f finding.Finding) bool { return len(f.Ranks) > 0 }) {
		return
	}
	whom := "one in turn"
	if ranks := slices.DeleteFunc(slices.Clone(d.ranks), func(rank int) bool { return late.of(rank) >= maxLate/4 }); len(ranks) > 0 {
		whom = "one: mostly " + words.Numbered("rank", ranks)
	}
	d.hint("For up to %s of the profiled steps ranks waited for a late %s. These steps do not show why; profile a dozen or more.",
		words.Percent(min(1, maxLate/each)), whom)
}
