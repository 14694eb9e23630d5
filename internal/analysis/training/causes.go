package training

import (
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/samples"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/words"
)

// A finding names a cause only if it was measured and accounts for half of the loss: a wait for the host's CPUs,
// larger batches, or a line of the job's code. Otherwise its advice says what would tell.

// accusedAndPeers returns some of the members that have the given ranks, and some others of their stage.
func (g *grid) accusedAndPeers(ranks []int) (accused, peers []*member) {
	isAccused := func(m *member) bool { return slices.Contains(ranks, m.rank) }
	accused = slices.DeleteFunc(g.members(), func(m *member) bool { return !isAccused(m) })
	if len(accused) == 0 {
		return nil, nil
	}
	return someOf(accused), someOf(slices.DeleteFunc(slices.Clone(accused[0].stage.members), isAccused))
}

// showsLines reports whether the host's stack says where a phase's time went. It does not if that is the GPU's own work.
func showsLines(p *phase, members []*member) bool {
	onHost := p.holdsCode() || p.Role == dialect.RoleData || p.Role == dialect.RoleReward || p.Role == dialect.RoleTool
	return len(members) > 0 && (onHost || !members[0].lives[0].DeviceTimed)
}

// blameContention names the host's CPUs as the cause if the wait for them explains half of a loss, and reports whether it does.
// Both are in seconds a step.
func blameContention(f *finding.Finding, waited, loss float64) bool {
	if !(waited > 0 && waited >= loss/2) {
		return false
	}
	f.Cause = finding.CauseCPUContention
	f.Evidence = append(f.Evidence, fmt.Sprintf("The training thread was ready to run but had no CPU, for %s more of each step.",
		words.Seconds(waited)))
	f.Advice = adviceOnContention
	return true
}

const adviceOnContention = "Give the job more cores, " +
	"or lower OMP_NUM_THREADS and the loader's workers, and look for other busy processes on the host."

func nameLine(f *finding.Finding, line samples.Frame, what string) {
	f.SetLine(line.Function, line.Place())
	f.Evidence = append(f.Evidence, fmt.Sprintf("Most of %s is at %s.", what, line))
}

// explainStraggler looks for why the finding's ranks were slower than their peers in a phase. They were slow in slowRows of the
// rows. In each of those the phase took them own seconds, and their peers others seconds.
func (g *grid) explainStraggler(f *finding.Finding, p *phase, rows rowRange, slowRows int, own, others float64) {
	accused, peers := g.accusedAndPeers(f.Ranks)
	if len(accused) == 0 || len(peers) == 0 {
		return
	}
	lost := (own - others) * float64(slowRows)
	if blameContention(f, g.meanSignal(accused, signalCPUWait, rows)-g.meanSignal(peers, signalCPUWait, rows), lost/float64(rows.count())) {
		return
	}
	for _, measure := range workMeasures {
		given, usual := g.meanCount(accused, measure.signal, rows), g.meanCount(peers, measure.signal, rows)
		if !(usual > 0) || !p.Role.IsPass() && p.Role != dialect.RolePasses {
			continue
		}
		if (given/usual-1)*others*float64(rows.count()) < lost/2 {
			break
		}
		f.Kind, f.Advice = finding.UnevenWork, adviceOnBatches
		f.Evidence = append(f.Evidence, fmt.Sprintf("A step there had %s %s, and on a peer %s.",
			words.Number(int64(given)), measure.noun, words.Number(int64(usual))))
		return
	}
	if !showsLines(p, accused) {
		return
	}
	if line, ok := g.profileIn(accused, rows).lineBehind(lost*float64(len(accused)), g.profileIn(peers, rows), p.sampledAs()); ok {
		nameLine(f, line, "the difference")
		if p.holdsCode() {
			f.Advice = adviceOnOneRanksCode
		} else if p.Role != dialect.RoleData {
			f.Advice = "See whether that line has more to do there. " + f.Advice
		}
	}
}

const adviceOnOneRanksCode = "All ranks wait while it runs. Move it to another thread or process, or run it less often."

// explainSlowdown looks for why all ranks were slower in some rows than in others.
func (g *grid) explainSlowdown(f *finding.Finding, measured slowerSteps, rows, reference rowRange) {
	members := someOf(g.busiestStage().members)
	loss := measured.cost / float64(rows.count())
	if blameContention(f, g.signalRise(members, signalCPUWait, rows, reference), loss) {
		return
	}
	idled := g.signalRise(members, steps.SignalIdle, rows, reference)
	if idled >= loss/2 && f.Cause == "" && measured.phase != nil && !showsLines(measured.phase, members) {
		f.Evidence = append(f.Evidence, fmt.Sprintf("The GPU was without work for %s more of each step.", words.Seconds(idled)))
		f.Advice = "The host fell behind the GPU. Look for what gave it more to do then, or fewer CPUs."
	}
	if measured.phase == nil || measured.waits || measured.phaseRise < loss/2 || !showsLines(measured.phase, members) {
		return
	}
	slowest := rows
	if measured.gradual {
		// A steady rise is clearest between its second half and its first quarter.
		slowest.first, reference.last = rows.first+rows.count()/2, rows.first+rows.count()/4
	}
	slow, usual := g.profilesAround(members, slowest, reference)
	if slow.steps == 0 || usual.steps == 0 {
		return
	}
	// A window of samples may hold both slow and usual steps, so only the difference between the two profiles' shares of slow
	// steps can show.
	lost := measured.phaseRise * (float64(slow.marked) - float64(usual.marked*slow.steps)/float64(usual.steps))
	if line, ok := slow.lineBehind(lost, usual, measured.phase.sampledAs()); ok && lost > 0 {
		nameLine(f, line, "that rise")
		f.Advice = "Look for what made that line slower then: more to do there, or something slower that it waits for."
	}
}

// profilesAround sums the windows of samples that cover some rows, and those that cover a reference. A window that covers both
// goes with the reference, unless most of its steps are in the rows. Each profile's marked counts its steps that are in the rows.
func (g *grid) profilesAround(members []*member, rows, reference rowRange) (inRows, inReference *profile) {
	inRows, inReference = &profile{}, &profile{}
	for _, m := range members {
		g.eachLife(m, rowRange{min(rows.first, reference.first), max(rows.last, reference.last)}, func(l life, from, to int) {
			for _, w := range l.windows(from, to) {
				own, ok := g.rowsBetween(l, l.StepsBefore(w.Start), l.StepsBefore(w.End))
				marked := own.shared(rows)
				into := inReference
				if !ok || marked+own.shared(reference) == 0 {
					continue
				}
				if 2*marked > own.count() {
					into = inRows
				}
				into.add(l.Worker, []samples.Window{w})
				into.marked += marked
			}
		})
	}
	return inRows, inReference
}

// explainStalls returns the line at which ranks stalled in a phase, and their mean wait for a CPU in those steps.
func (g *grid) explainStalls(stalls []stall, offsets []int, p *phase) (line samples.Frame, ok bool, waited float64) {
	type window struct {
		rank  int
		start int64
	}
	stalled := &profile{}
	taken := map[window]bool{}
	rest := &profile{}
	var lost float64
	extent := rowRange{len(g.numbers), -1}
	for i, st := range stalls {
		row := rowRange{st.row, st.row}.moved(offsets[i])
		extent = rowRange{min(extent.first, row.first), max(extent.last, row.last)}
		waited += g.meanSignal([]*member{st.member}, signalCPUWait, row) / float64(len(stalls))
		if st.phase.Name == p.Name {
			lost += st.seconds
		}
		g.eachLife(st.member, row, func(l life, from, _ int) {
			for _, w := range l.windows(from, from+1) {
				if key := (window{l.Rank, w.Start}); !taken[key] {
					taken[key] = true
					stalled.add(l.Worker, []samples.Window{w})
				}
			}
		})
	}
	members := someOf(g.members())
	for _, m := range members {
		g.eachLife(m, extent, func(l life, from, to int) {
			for _, w := range l.windows(from, to) {
				if !taken[window{l.Rank, w.Start}] {
					rest.add(l.Worker, []samples.Window{w})
				}
			}
		})
	}
	waited -= g.meanSignal(members, signalCPUWait, extent)
	// With nothing to compare with, a pass's usual line would be named.
	if showsLines(p, members) && (rest.steps > 0 || p.holdsCode()) {
		line, ok = stalled.lineBehind(lost, rest, p.sampledAs())
	}
	return line, ok, waited
}
