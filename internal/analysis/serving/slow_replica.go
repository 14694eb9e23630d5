package serving

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"gonum.org/v1/gonum/stat/distuv"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/words"
)

// A replica is compared with its peers, those of the same role and model, on
// two measures and in two ways: at equal prompt lengths, which says whether it
// looks slow, and at equal prompt lengths and load, which says whether it is.
// Full batches slow each token, and a slow replica has full batches, so only
// the second can tell slow from busy.

const (
	// slowRatio lies midway between healthy replicas, which differ by some 5%, and one that is 1.3 times slower.
	slowRatio = 1.16
	// plainlySlow needs less allowance for load if the replica got no more traffic: its batches are then its own doing.
	plainlySlow = 1.25
	// slowInPart is asked of a quarter of the run, in which a healthy replica drifts further.
	slowInPart = 1.35
	// noticeable is the least ratio that either comparison must show.
	noticeable = 1.1
	// moreTraffic is beyond what dealing requests at random gives.
	moreTraffic = 1.2
	// ownShare of how slow a busier replica looks must remain once load is allowed for, as no fit is exact.
	ownShare = 1.0 / 3
	// falseAlarms is the chance that noise alone passes the test in a run, however many replicas it has.
	falseAlarms = 0.004
)

func (c *comparison) busier() bool { return c.traffic >= moreTraffic }

func (c *comparison) slow(z float64) bool {
	switch {
	case c.looks.ratio < noticeable || c.is.ratio < noticeable:
		return false
	case c.during != nil:
		return min(c.is.ratio, c.looks.ratio) >= slowInPart && c.is.z >= z && math.Log(c.is.ratio) >= ownShare*math.Log(c.looks.ratio)
	case c.busier():
		return c.is.ratio >= slowRatio && c.is.z >= z && math.Log(c.is.ratio) >= ownShare*math.Log(c.looks.ratio)
	}
	return c.is.ratio >= slowRatio && c.is.z >= z || c.looks.ratio >= plainlySlow && c.looks.z >= z && c.is.z >= z/2
}

// compareReplicas finds slow replicas, and returns a verdict for each station.
// Replicas with no name are neither accused nor peers, since each may be several.
func compareReplicas(t *requests.Table, stations []station) (finding.Diagnosis, []string) {
	type peerGroup struct {
		role  requests.Role
		model requests.Label
	}
	groups, traffics := map[peerGroup][]observation{}, make([]traffic, len(stations))
	named := [requests.Decode + 1]int{}
	for _, s := range stations {
		if s.name != "" {
			named[s.role]++
		}
	}
	for i, s := range stations {
		if s.name == "" || named[s.role] < 2 {
			continue
		}
		observations := observe(s, i, len(stations))
		traffics[i] = trafficOf(s, observations)
		for _, o := range observations {
			groups[peerGroup{s.role, o.Model}] = append(groups[peerGroup{s.role, o.Model}], o)
		}
	}
	byStation, inPart, tests := make([][]comparison, len(stations)), make([][]comparison, len(stations)), 0
	for _, group := range slices.SortedFunc(maps.Keys(groups), func(a, b peerGroup) int { return cmp.Compare(t.Models[a.model], t.Models[b.model]) }) {
		for i := range measures {
			for _, c := range compare(groups[group], &measures[i], traffics) {
				c.model = group.model
				byStation[c.station], tests = append(byStation[c.station], c), tests+1
			}
			for _, c := range compareQuarters(groups[group], &measures[i], traffics) {
				c.model = group.model
				inPart[c.station] = append(inPart[c.station], c)
			}
		}
	}

	z := distuv.UnitNormal.Quantile(1 - falseAlarms/float64(max(tests, 1)))
	var d finding.Diagnosis
	var uncompared []string
	verdicts := make([]string, len(stations))
	for i, all := range byStation {
		s := stations[i]
		slow := slices.DeleteFunc(slices.Clone(all), func(c comparison) bool { return !c.slow(z) })
		if len(slow) == 0 {
			slow = slices.DeleteFunc(inPart[i], func(c comparison) bool { return !c.slow(z) })
		}
		switch {
		case len(slow) > 0:
			verdicts[i], d.Findings = "slow", append(d.Findings, slowFinding(t, s, slow))
		case len(all) > 0:
			var hint string
			if verdicts[i], hint = excuse(s, all, z); hint != "" && len(d.Hints) < mostExcuses {
				d.Hints = append(d.Hints, hint)
			}
		case s.name != "" && named[s.role] > 1 && slices.ContainsFunc(s.served, func(r *request) bool { return r.Error == 0 }):
			uncompared = append(uncompared, s.name)
		}
	}
	if len(uncompared) > 0 {
		d.Hints = append(d.Hints, fmt.Sprintf("The speed of %s was not compared. That takes %d requests with token counts and a time to first token, "+
			"and another replica that served the same model with prompts of like length.", words.List(uncompared), leastCompared))
	}
	return d, verdicts
}

// mostExcuses keeps a large fleet's hints short. The table of replicas has every verdict.
const mostExcuses = 3

// slowFinding charges a replica with the time that its requests would have saved at its peers' speed.
func slowFinding(t *requests.Table, s station, slow []comparison) finding.Finding {
	f := finding.Finding{Kind: finding.SlowReplica, Replica: s.name}
	var worst *comparison
	var most float64
	var periods []period
	for i := range slow {
		c, cost := &slow[i], 0.0
		for _, row := range s.served {
			if row.Model == c.model && c.measure.of(row) > 0 && (c.during == nil || c.during.first <= row.Arrival && row.Arrival <= c.during.last) {
				cost += float64(requests.OrZero(c.measure.spent(row))) * (1 - 1/c.is.ratio)
			}
		}
		if f.CostSeconds += cost; worst == nil || cost > most {
			worst, most = c, cost
		}
		of := ""
		if c.during != nil {
			periods = append(periods, *c.during)
			if slices.ContainsFunc(slow[:i], func(o comparison) bool { return o.measure == c.measure && o.model == c.model }) {
				continue
			}
		}
		if len(t.Models) > 2 && c.model != 0 {
			of = " of " + t.Models[c.model]
		}
		f.Evidence = append(f.Evidence, fmt.Sprintf("It took a median of %s %s%s, against %s: %s as long at equal prompt lengths, and %s at equal load too.",
			words.Seconds(c.seconds[0]), c.measure.noun, of, words.Seconds(c.seconds[1]), words.Times(c.looks.ratio), words.Times(c.is.ratio)))
	}
	f.CostSeconds = tidy(f.CostSeconds)
	during := ""
	if len(periods) > 0 {
		slices.SortFunc(periods, func(a, b period) int { return cmp.Compare(a.first, b.first) })
		f.Window = windowOf(periods)
		during = ", roughly " + when([]period{{periods[0].first, periods[len(periods)-1].last}})
	}
	f.Summary = fmt.Sprintf("Replica %s took %s as long %s as its %s, for the same tokens and load%s: %s of its requests' time in all.",
		s.name, words.Times(worst.is.ratio), worst.measure.noun, words.Count(worst.peers, "peer"), during, words.Seconds(f.CostSeconds))
	if worst.busier() {
		f.Evidence = append(f.Evidence, fmt.Sprintf("It also got %s their traffic. That is allowed for, if all of its requests were traced.", words.Times(worst.traffic)))
	} else if s.role != requests.Prefill && worst.during == nil {
		f.Evidence = append(f.Evidence, fmt.Sprintf("It got no more traffic than they did, and had %.1f requests in a batch against their %.1f.", worst.batch[0], worst.batch[1]))
	}
	f.Advice = "Check its GPUs' clocks, temperature and other tenants, and that its settings match its peers'. Send it less until then."
	if worst.model == 0 {
		f.Advice += " No span names the model, so first make sure that they serve the same one."
	}
	return f
}

// excuse explains a replica that looks slower than its peers and is not accused.
func excuse(s station, all []comparison, z float64) (verdict, hint string) {
	c := slices.MaxFunc(all, func(a, b comparison) int {
		return cmp.Compare(max(a.looks.ratio, a.seconds[0]/a.seconds[1]), max(b.looks.ratio, b.seconds[0]/b.seconds[1]))
	})
	if i := slices.IndexFunc(all, func(c comparison) bool { return c.looks.ratio >= noticeable && c.looks.z >= z }); i >= 0 {
		c = all[i]
	}
	const muchMore = 1.5
	looksSlow := c.looks.ratio >= noticeable && c.looks.z >= z
	switch {
	case c.requests >= muchMore || c.requests >= moreTraffic && looksSlow:
		verdict = "busier"
		hint = fmt.Sprintf("Replica %s is busier than its peers: it got %s their traffic", s.name, words.Times(c.requests))
		if s.role != requests.Prefill {
			hint += fmt.Sprintf(", and had %.1f requests in a batch against their %.1f", c.batch[0], c.batch[1])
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
		hint, words.Times(c.looks.ratio), c.measure.noun, words.Times(c.is.ratio))
}
