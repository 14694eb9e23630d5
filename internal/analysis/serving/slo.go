package serving

import (
	"fmt"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/summary/engines"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/words"
)

// explanation is a time in which a finding would make requests miss their limits, on one replica or, without a name, on any.
type explanation struct {
	period
	replica string
}

type explanations []explanation

func (all explanations) cover(p period, replica string) bool {
	return slices.ContainsFunc(all, func(e explanation) bool { return e.overlaps(p) && (e.replica == "" || e.replica == replica) })
}

// explainedBy returns the times that the findings explain. A queue explains only its own periods, and not the calm between them.
func (a *analysis) explainedBy(findings []finding.Finding) (all explanations) {
	for _, f := range findings {
		if f.Kind != finding.Errors && f.Kind != finding.Queueing {
			all = append(all, explanation{period{f.Began.UnixNano(), f.Ended.UnixNano()}, f.Replica})
		}
	}
	for _, q := range a.queues {
		for _, p := range waitingPeriods(q.episodes) {
			all = append(all, explanation{p, q.Replica})
		}
	}
	// Replicas' names are ignored where they cannot be matched. Spans and metrics may have different names for the only replica,
	// and a request with two legs names only one of its replicas.
	disaggregated := slices.ContainsFunc(a.stations, func(s station) bool { return s.role != requests.Whole })
	if disaggregated || max(len(a.stations), len(a.engines)) == 1 {
		for i := range all {
			all[i].replica = ""
		}
	}
	return all
}

// findMissedObjectives reports the stretches in which a tenth of the requests missed a limit, and no other finding covers most of those.
func (a *analysis) findMissedObjectives(d *finding.Diagnosis, objectives Objectives) {
	if objectives == (Objectives{}) {
		return
	}
	l := a.limits
	explained := a.explainedBy(d.Findings)
	if a.figuresFromMetrics {
		a.findMissesInTicks(d, objectives, explained)
		return
	}
	all := slices.DeleteFunc(a.commonIn(a.Requests, l.misses), func(e episode) bool {
		covered := 0
		eachAffected([]episode{e}, l.misses, func(row *request) {
			if explained.cover(period{row.Arrival, row.Arrival}, a.Replicas[row.Replica].Name) {
				covered++
			}
		})
		return 2*covered > e.affected
	})
	for _, slow := range faultsOf(all) {
		var counts [len(l)]float64
		var missing, meeting breakdownSums
		judged := 0
		for _, e := range slow.sightings {
			for _, row := range e.rows {
				missed, _ := l.missedBy(row)
				judged++
				if missed == [3]bool{} {
					meeting.add(row, row.E2E)
					continue
				}
				missing.add(row, row.Seconds())
				for i := range counts {
					if missed[i] {
						counts[i]++
					}
				}
			}
		}
		f := missFinding(slow.finding(finding.SLO, a.Requests), words.Number(missing.seconds.n), float64(judged), objectives, counts, slow.periods)
		f.Evidence = append(f.Evidence, describeMissedLimits(missing.breakdown(len(partNames)), meeting.breakdown(len(partNames)))...)
		d.Findings = append(d.Findings, f)
	}
}

func missFinding(f finding.Finding, missed string, of float64, objectives Objectives, counts [3]float64, periods []period) finding.Finding {
	var each []string
	for i, o := range objectives.each() {
		if counts[i] >= 0.5 {
			each = append(each, fmt.Sprintf("%s missed %s ≤ %s", words.Number(int64(counts[i]+0.5)), o.name, words.Seconds(o.limit.Seconds())))
		}
	}
	f.Summary = fmt.Sprintf("%s of %s missed the limits of --slo, %s, and no queue or fault explains it.",
		missed, words.Count(int64(of), "request"), when(periods))
	f.Evidence = append([]string{words.List(each) + "."}, longestOf(periods)...)
	f.Advice = [...]string{
		"Prompts take this long to read. Shorten them or let them share a prefix, spread the model over more GPUs, " +
			"or give long ones a limit of their own.",
		"Tokens come this slowly in these batches. Lower the limit on sequences and add replicas, or use a smaller type or speculative decoding.",
		"Answers take this long to make. Lower their token limit, make each token quicker, or limit TTFT and TPOT in place of the whole.",
	}[slices.Index(counts[:], slices.Max(counts[:]))]
	return f
}

func describeMissedLimits(missing, meeting Breakdown) (evidence []string) {
	var parts []string
	for _, name := range partNames {
		if seconds := missing.Parts[name]; seconds >= missing.Seconds/20 {
			parts = append(parts, fmt.Sprintf("%s in %s", words.Seconds(seconds), name))
		}
	}
	if len(parts) > 0 {
		evidence = append(evidence, fmt.Sprintf("On average they spent %s.", words.List(parts)))
	}
	if missing.InputTokens > 0 && meeting.InputTokens > 0 {
		evidence = append(evidence, fmt.Sprintf("They had a median of %s tokens in and %s out, and those that met the limits %s and %s.",
			Rate(missing.InputTokens), Rate(missing.OutputTokens), Rate(meeting.InputTokens), Rate(meeting.OutputTokens)))
	}
	return evidence
}

// limitedHistograms has the histogram that each of the limits applies to.
var limitedHistograms = [...]engines.Quantity{engines.TTFT, engines.TPOT, engines.E2E}

// missedIn estimates how many of a tick's requests exceeded each limit, and of how many.
func (l limits) missedIn(t *tick) (missed [3]float64, of float64) {
	of = max(t.Of(engines.Finished), t.Of(engines.TTFT))
	for i, q := range limitedHistograms {
		// Some servers observe TPOT for each token, so each histogram's share is applied to a count of requests.
		count := t.Of(engines.Finished)
		if q == engines.TTFT {
			count = t.Of(engines.TTFT)
		}
		for _, b := range t.Histogram(q).Buckets {
			if l[i] > 0 && b.High > l[i] {
				over := b.Count * min((b.High-l[i])/max(b.High-b.Low, 1e-9), 1)
				missed[i] += float64(over) / t.Of(q) * count
			}
		}
	}
	return missed, of
}

func (a *analysis) findMissesInTicks(d *finding.Diagnosis, objectives Objectives, explained explanations) {
	l := a.limits
	all := a.commonInTicks(minAffectedShare, a.answering(), func(e *engine, i int) (float64, float64) {
		missed, of := l.missedIn(&e.Ticks[i])
		return slices.Max(missed[:]), of
	})
	all = slices.DeleteFunc(all, func(s tickSighting) bool {
		var covered ratio
		for i := range s.ticks {
			t := &s.ticks[i]
			missed, _ := l.missedIn(t)
			covered.add(0, slices.Max(missed[:]))
			if explained.cover(period{t.Start, t.End}, a.nameOf(s.engine)) {
				covered.sum += slices.Max(missed[:])
			}
		}
		return covered.value() > 0.5
	})
	for _, slow := range faultsOf(all) {
		var counts [len(l)]float64
		for _, s := range slow.sightings {
			for i := range s.ticks {
				missed, _ := l.missedIn(&s.ticks[i])
				floats.Add(counts[:], missed[:])
			}
		}
		share := totalOf(slow.sightings)
		d.Findings = append(d.Findings,
			missFinding(slow.findingAt(finding.SLO, a.end), "About "+words.Number(int64(share.sum)), share.per, objectives, counts, slow.periods))
	}
}
