package serving

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/stat/distuv"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/parallel"
	"github.com/steplens/steplens/internal/support/words"
)

// A replica is compared with its peers, those of the same role and model that
// served at the same time, on two measures and in two ways: at equal prompt
// lengths, which says whether it looks slow, and at equal prompt lengths and
// load, which says whether it is. Full batches slow each token, and a slow
// replica has full batches, so only the second can tell slow from busy.
//
// The run is cut into stretches of bounded length (slots.go), and each is judged
// by itself (stretch.go). This file has the thresholds, and merges the results.

const (
	// slowRatio lies midway between healthy replicas, which differ by some 5%, and one that is 1.3 times slower.
	slowRatio = 1.16
	// A replica that got no more traffic than its peers has full batches only because it is slow. From plainlySlow at equal
	// prompt lengths, it need show less at equal load.
	plainlySlow = 1.25
	// briefSlowRatio is the ratio that a brief period must show, since a healthy replica drifts further in one.
	briefSlowRatio = 1.35
	// minSlowRatio is the ratio that both comparisons must show.
	minSlowRatio = 1.1
	// moreTraffic is beyond what dealing requests at random gives.
	moreTraffic = 1.2
	// muchMore is the ratio to its peers from which a replica's requests, prompts or cache misses set it apart.
	muchMore = 1.5
	// Of the excess that a busier replica shows at equal prompt lengths, ownShare must remain at equal load, since no fit is
	// exact.
	ownShare = 1.0 / 3
	// For any replica, minOwnShare must remain. One that is draining a queue has batches far larger than its peers'.
	minOwnShare = 1.0 / 6
	// falseAlarms is the chance that noise alone passes the test in a run, however many replicas it has.
	falseAlarms = 0.004
)

func (c *comparison) busier() bool { return c.traffic >= moreTraffic }

// slow reports whether the replica is slow by z standard errors.
func (c *comparison) slow(z float64, brief bool) bool {
	apparent, own := c.atEqualPrompts, c.atEqualLoad
	mostlyOwn := math.Log(own.ratio) >= ownShare*math.Log(apparent.ratio)
	switch {
	case apparent.ratio < minSlowRatio || own.ratio < minSlowRatio || math.Log(own.ratio) < minOwnShare*math.Log(apparent.ratio):
		return false
	case brief:
		return min(own.ratio, apparent.ratio) >= briefSlowRatio && own.z >= z && mostlyOwn
	case c.busier():
		return own.ratio >= slowRatio && own.z >= z && mostlyOwn
	}
	return own.ratio >= slowRatio && own.z >= z || apparent.ratio >= plainlySlow && apparent.z >= z && own.z >= z/2
}

// zFor returns the standard errors by which one of so many comparisons must stand out.
func zFor(comparisons int) float64 {
	return distuv.UnitNormal.Quantile(1 - falseAlarms/float64(max(comparisons, 1)))
}

// compareReplicas finds slow replicas, and returns a verdict for each station.
// Replicas with no name are neither accused nor peers, since each may be several.
func (a *analysis) compareReplicas() (finding.Diagnosis, []string) {
	t, stations := a.Table, a.stations
	named := [requests.Decode + 1]int{}
	for _, s := range stations {
		if s.name != "" {
			named[s.role]++
		}
	}
	hasPeers := func(s station) bool { return s.name != "" && named[s.role] > 1 }
	var stretches []*stretch
	for _, group := range a.peerGroups(hasPeers) {
		stretches = append(stretches, stretchesOf(group)...)
	}
	parallel.Each(len(stretches), func() func(int) { return func(i int) { stretches[i].judge() } })

	pieces := make([][]piece, len(stations))
	latest := make([][]*comparison, len(stations))
	for _, s := range stretches {
		for _, p := range s.pieces {
			pieces[p.member.station] = append(pieces[p.member.station], p)
		}
		for _, m := range s.members {
			latest[m.station] = append(latest[m.station], s.overall[m]...)
		}
	}
	var d finding.Diagnosis
	var uncompared []string
	verdicts := make([]string, len(stations))
	for i, s := range stations {
		slow, doubt := a.withoutDoubtful(i, slowPieces(t.Requests, s, pieces[i]))
		faults := faultsOf(slow)
		misses := a.describeCacheMisses(i)
		for _, fault := range faults {
			f := slowFinding(t, s, fault)
			f.Evidence = append(f.Evidence, a.limitsOfEvidence(i, pieces[i], f.Ongoing)...)
			d.Findings = append(d.Findings, f)
		}
		switch {
		case len(faults) > 0:
			verdicts[i] = "slow"
		case misses != "" || doubt != "":
			if misses != "" {
				verdicts[i] = "cache misses"
			}
			if len(d.Hints) < maxReplicaHints {
				d.Hints = append(d.Hints, cmp.Or(misses, doubt))
			}
		case len(latest[i]) > 0:
			var hint string
			verdicts[i], hint = explainLoad(s, latest[i], zFor(len(stations)*len(measures)))
			if hint != "" && len(d.Hints) < maxReplicaHints {
				d.Hints = append(d.Hints, hint)
			}
		case slices.ContainsFunc(pieces[i], func(p piece) bool { return p.judged }): // It was compared earlier in the run.
		case hasPeers(s) && slices.ContainsFunc(s.served, func(r *request) bool { return r.Error == 0 }):
			uncompared = append(uncompared, s.name)
		}
	}
	if len(uncompared) > 0 {
		d.Hints = append(d.Hints, fmt.Sprintf("The speed of %s was not compared. That takes %d requests with token counts and a time to "+
			"first token, and another replica that served the same model at the same time, with prompts of like length.",
			words.List(uncompared), minCompared))
	}
	return d, verdicts
}

// maxReplicaHints keeps a large fleet's hints short. The table of replicas has every verdict.
const maxReplicaHints = 3

// slowPieces returns those of a station's pieces in which it was slow, and sets when each cleared:
// at the first later piece, of its model and measure, in which less than half of the excess was left.
func slowPieces(run []*request, s station, pieces []piece) (slow []piece) {
	for i, p := range pieces {
		if p.slow == nil {
			continue
		}
		p.cleared = stoppedAt(run, p.member.rows)
		for _, later := range pieces[i+1:] {
			if later.member != p.member || later.measure != p.measure {
				continue
			}
			if later.first-p.last > maxSettle {
				p.cleared = min(p.cleared, stoppedAt(run, during(s.served, period{0, later.first - 1})))
			}
			// A later piece that is slow carries the fault on, and says itself when it cleared.
			if later.slow != nil || later.maxExcess < math.Log(p.slow.atEqualLoad.ratio)/2 {
				p.cleared = min(p.cleared, later.first)
				break
			}
		}
		slow = append(slow, p)
	}
	return slow
}

// A fault that lasts for wholeRunShare of the run is given no window.
const wholeRunShare = 0.9

// A pause of warmUpGap times the usual time between a replica's requests is too long to be a chance of routing.
const warmUpGap = 30

// afterWarmUp returns when a replica's traffic began in a period. A warm-up request that came long
// before the others is in one reading with them, though it cannot tell whether the replica was slow then.
func afterWarmUp(served []*request, p period) int64 {
	rows := during(served, p)
	for i := min(minInReading, len(rows)/2) - 1; i > 0; i-- {
		usual := (p.last - rows[i].Arrival) / int64(len(rows)-i)
		if (rows[i].Arrival-rows[i-1].Arrival)/warmUpGap > usual {
			return rows[i].Arrival
		}
	}
	return p.first
}

const adviceOnSlowReplica = "Check its GPUs' clocks, temperature and other tenants, and that its settings match its peers'. Send it less until then."

// slowFinding charges a replica with the time that its requests would have saved at its peers' speed.
func slowFinding(t *requests.Table, s station, slow *fault[piece]) finding.Finding {
	slow.periods[0].first = afterWarmUp(s.served, slow.periods[0])
	f := slow.finding(finding.SlowReplica, t.Requests)
	f.Replica = s.name
	// The evidence quotes the costliest piece of each model and measure.
	type charged struct {
		piece
		cost float64
	}
	var costliest []charged
	for _, p := range slow.sightings {
		cost := 0.0
		for _, row := range during(p.member.rows, period{max(p.first, slow.extent().first), p.last}) {
			if p.measure.of(row) > 0 {
				cost += float64(requests.OrZero(p.measure.spent(row))) * (1 - 1/p.slow.atEqualLoad.ratio)
			}
		}
		f.CostSeconds += cost
		i := slices.IndexFunc(costliest, func(c charged) bool { return c.member == p.member && c.measure == p.measure })
		if i < 0 {
			costliest = append(costliest, charged{p, cost})
		} else if cost > costliest[i].cost {
			costliest[i] = charged{p, cost}
		}
	}
	slices.SortStableFunc(costliest, func(a, b charged) int { return cmp.Compare(b.cost, a.cost) })
	for _, p := range costliest {
		c, of := p.slow, ""
		if len(t.Models) > 2 && p.member.model != 0 {
			of = " of " + t.Models[p.member.model]
		}
		f.Evidence = append(f.Evidence, fmt.Sprintf("It took a median of %s %s%s, against %s: %s as long at equal prompt lengths, "+
			"and %s at equal load too.",
			words.Seconds(c.seconds.own), c.measure.noun, of, words.Seconds(c.seconds.peers), words.Times(c.atEqualPrompts.ratio),
			words.Times(c.atEqualLoad.ratio)))
	}
	f.CostSeconds = tidy(f.CostSeconds)
	worst := costliest[0].slow
	roughly := ", roughly " + when([]period{slow.extent()})
	f.Ratio = worst.atEqualLoad.ratio
	if float64(slow.extent().length()) >= wholeRunShare*float64(t.Requests[len(t.Requests)-1].Arrival-t.Requests[0].Arrival) {
		f.Window, roughly = nil, ""
	}
	f.Summary = fmt.Sprintf("Replica %s took %s as long %s as its %s, for the same tokens and load%s: %s of its requests' time in all.",
		s.name, words.Times(worst.atEqualLoad.ratio), worst.measure.noun, words.Count(worst.peers, "peer"), roughly, words.Seconds(f.CostSeconds))
	if worst.busier() {
		f.Evidence = append(f.Evidence, fmt.Sprintf("It also got %s their traffic. "+
			"That is allowed for, if all of its requests were traced; with --scrape URL, that is checked.", words.Times(worst.traffic)))
	} else if s.role != requests.Prefill {
		f.Evidence = append(f.Evidence,
			fmt.Sprintf("It got no more traffic than they did, and had %.1f requests in a batch against their %.1f.",
				worst.batch.own, worst.batch.peers))
	}
	f.Advice = adviceOnSlowReplica
	if costliest[0].member.model == 0 {
		f.Advice += " No span names the model, so first make sure that they serve the same one."
	}
	return f
}

// explainLoad returns the verdict on a replica that is not accused but has more work than its peers, and a hint if that makes it
// look slow.
func explainLoad(s station, all []*comparison, z float64) (verdict, hint string) {
	c := slices.MaxFunc(all, func(a, b *comparison) int {
		return cmp.Compare(max(a.atEqualPrompts.ratio, a.seconds.own/a.seconds.peers), max(b.atEqualPrompts.ratio, b.seconds.own/b.seconds.peers))
	})
	if i := slices.IndexFunc(all, func(c *comparison) bool { return c.atEqualPrompts.ratio >= minSlowRatio && c.atEqualPrompts.z >= z }); i >= 0 {
		c = all[i]
	}
	looksSlow := c.atEqualPrompts.ratio >= minSlowRatio && c.atEqualPrompts.z >= z
	switch {
	case c.requests >= muchMore || c.requests >= moreTraffic && looksSlow:
		verdict = "busier"
		hint = fmt.Sprintf("Replica %s is busier than its peers: it got %s their traffic", s.name, words.Times(c.requests))
		if s.role != requests.Prefill {
			hint += fmt.Sprintf(", and had %.1f requests in a batch against their %.1f", c.batch.own, c.batch.peers)
		}
	case c.traffic/c.requests >= muchMore:
		verdict = "longer prompts"
		hint = fmt.Sprintf("Replica %s drew longer prompts than its peers, and so had %s their tokens to prefill", s.name, words.Times(c.traffic))
	default:
		return "", ""
	}
	if !looksSlow {
		return verdict, ""
	}
	return verdict, fmt.Sprintf("%s. It took %s as long %s, but %s at equal load, which does not show it to be slow. Spread the load more evenly.",
		hint, words.Times(c.atEqualPrompts.ratio), c.measure.noun, words.Times(c.atEqualLoad.ratio))
}
