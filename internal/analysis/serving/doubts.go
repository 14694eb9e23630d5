package serving

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/summary/engines"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/words"
)

// A replica may look slow because it serves a larger model, gets the prompts that no cache has, or has load that the spans do
// not show. This file rules those out, or says what would.

// isNamedService is false for the default name that OpenTelemetry's SDKs give a service.
func isNamedService(service string) bool { return !strings.HasPrefix(service, "unknown_service") }

// meteredModel returns the model that a station's metrics name, or "".
func (a *analysis) meteredModel(station int) string {
	if own := a.enginesOf(station); len(own) > 0 {
		return own[0].Model
	}
	return ""
}

// hitsOf returns the share of a station's prompt tokens that were cached, and whether that comes from its spans, not its metrics.
func (a *analysis) hitsOf(station int) (hits ratio, inSpans bool) {
	sampleOf(a.stations[station].served, func(row *request) { hits.add(float64(row.CachedTokens), float64(row.InputTokens)) })
	if hits.per > 0 {
		return hits, true
	}
	for _, e := range a.enginesOf(station) {
		hits.add(sum(e.Ticks, engines.CacheHits), sum(e.Ticks, engines.CacheQueries))
	}
	return hits, false
}

// describeCacheMisses returns a hint if a station's cache had much less of its prompts than its peers' caches had of theirs, and
// else "".
func (a *analysis) describeCacheMisses(station int) string {
	if a.hits == nil {
		for i := range a.stations {
			hits, _ := a.hitsOf(i)
			a.hits = append(a.hits, hits)
		}
	}
	own, s := a.hits[station], a.stations[station]
	var peers ratio
	for i, other := range a.stations {
		if i != station && other.role == s.role && other.served[0].Model == s.served[0].Model {
			peers.add(a.hits[i].sum, a.hits[i].per)
		}
	}
	missesMore := 1-own.value() >= muchMore*(1-peers.value()) && peers.value()-own.value() >= minHitRateDrop
	if s.name == "" || len(s.served) < minCompared || !missesMore {
		return ""
	}
	return fmt.Sprintf("The prefix cache of replica %s had %s of its prompts' tokens, and those of its peers %s. "+
		"So it has more to prefill, which does not show it to be slow. Send prompts that begin alike to one replica, and %s.",
		s.name, words.Percent(own.value()), words.Percent(peers.value()), a.server.PrefixCache)
}

// lacksSpans reports whether the metrics show that many of a station's requests have no span.
func (a *analysis) lacksSpans(station int) bool {
	own := a.enginesOf(station)
	if len(own) == 0 {
		return a.figuresFromMetrics
	}
	return slices.ContainsFunc(own, func(e *engine) bool { return !e.traced })
}

// busierByMetrics reports whether a station's engines made more tokens in a period than the other engines of their model and role.
func (a *analysis) busierByMetrics(station int, p period) bool {
	matched := a.enginesOf(station)
	if len(matched) == 0 {
		return false
	}
	var own, peers ratio
	for _, e := range a.engines {
		if e.Model != matched[0].Model || e.Role != matched[0].Role {
			continue
		}
		rate := &peers
		if e.station == station {
			rate = &own
		}
		for i, to := e.during(p); i < to; i++ {
			rate.add(e.Ticks[i].Of(engines.OutputTokens), e.Ticks[i].Seconds())
		}
	}
	return own.value() >= moreTraffic*peers.value()
}

// limitsOfEvidence returns what a finding of a slow replica must add about what the data does not show.
func (a *analysis) limitsOfEvidence(station int, pieces []piece, ongoing bool) (evidence []string) {
	served := a.stations[station].served
	if first := served[0]; (first.ByClient() || first.ByGateway()) && len(a.enginesOf(station)) == 0 {
		evidence = append(evidence, "Its load is known only from its callers' spans. Requests of other clients would slow it in the same way: "+
			"to rule those out, add --scrape URL.")
	}
	lastCompared := slices.MaxFunc(pieces, func(x, y piece) int { return cmp.Compare(x.last, y.last) }).last
	if ongoing && served[len(served)-1].Arrival-lastCompared > maxSettle {
		evidence = append(evidence, "It has had no peer to be compared with since then, so whether it is still slow is not known.")
	}
	return evidence
}

// A throttled GPU slows its tokens too. If only prefill is slow, by maxPrefillOnlyRatio or more, cache misses are the likelier
// cause.
const maxPrefillOnlyRatio = 2.5

// withoutDoubtful returns a station's slow pieces, or none if something else may explain them. The hint then says what would
// tell.
func (a *analysis) withoutDoubtful(station int, slow []piece) (_ []piece, hint string) {
	if len(slow) == 0 {
		return nil, ""
	}
	s := a.stations[station]
	c := slow[0].slow
	observed := fmt.Sprintf("Replica %s took %s as long %s as the others", s.name, words.Times(c.atEqualLoad.ratio), c.measure.noun)
	if slow[0].member.model == 0 && a.meteredModel(station) == "" && !isNamedService(s.service) {
		return nil, observed + ", but nothing says that they serve the same model. If they do, it is slow."
	}
	if a.lacksSpans(station) && (c.busier() || a.busierByMetrics(station, period{slow[0].first, slow[len(slow)-1].last})) {
		return nil, observed + ", but it got more traffic, and by the metrics its spans lack many of its requests. So load alone may explain it. " +
			"To tell, trace every request, or spread the load evenly."
	}
	hits, inSpans := a.hitsOf(station)
	onlyPrefill := !slices.ContainsFunc(slow, func(p piece) bool { return p.measure == &measures[0] })
	switch {
	case inSpans: // The comparison has allowed for the cached tokens.
	case a.describeCacheMisses(station) != "":
		return nil, ""
	case hits.per == 0 && onlyPrefill && s.role == requests.Whole && c.atEqualLoad.ratio >= maxPrefillOnlyRatio:
		return nil, observed + ", and no longer for each token. That is how misses of the prefix cache look, " +
			"and its spans do not have the hits: add --scrape URL."
	}
	return slow, ""
}
