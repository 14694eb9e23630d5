package serving

import (
	"fmt"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/summary/engines"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/words"
)

// A replica may look slow because it serves a larger model, or gets the prompts that no cache has.

// isChosen is false for the service that OpenTelemetry's SDKs name when nobody does.
func isChosen(service string) bool { return !strings.HasPrefix(service, "unknown_service") }

// meteredModel is the one that a station's metrics name, or empty.
func (a *analysis) meteredModel(station int) string {
	if own := a.enginesOf(station); len(own) > 0 {
		return own[0].Model
	}
	return ""
}

// hitsOf returns the share of a station's prompt tokens that were cached, and whether each of its spans says.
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

// describeMisses is empty unless a station's cache had much less of its prompts than the others of its role had of theirs.
func (a *analysis) describeMisses(station int) string {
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
	if s.name == "" || len(s.served) < minCompared || !(1-own.value() >= longerTexts*(1-peers.value()) && peers.value()-own.value() >= fewerHits) {
		return ""
	}
	return fmt.Sprintf("The prefix cache of replica %s had %s of its prompts' tokens, and those of its peers %s. So it has more to prefill, which does not show it to be slow. "+
		"Send prompts that begin alike to one replica, and %s.", s.name, words.Percent(own.value()), words.Percent(peers.value()), a.server.PrefixCache)
}

// beyondThrottling is more than a GPU's prefill slows by while its tokens keep their pace.
const beyondThrottling = 2.5

// withoutDoubtful leaves out the pieces in which a station may only have looked slow, and says what would tell.
func (a *analysis) withoutDoubtful(station int, slow []piece) (_ []piece, doubt string) {
	if len(slow) == 0 {
		return nil, ""
	}
	s, c := a.stations[station], slow[0].slow
	looks := fmt.Sprintf("Replica %s took %s as long %s as the others", s.name, words.Times(c.atEqualLoad.ratio), c.measure.noun)
	if slow[0].member.model == 0 && a.meteredModel(station) == "" && !isChosen(s.service) {
		return nil, looks + ", but nothing says that they serve the same model. If they do, it is slow."
	}
	hits, inSpans := a.hitsOf(station)
	onlyPrefill := !slices.ContainsFunc(slow, func(p piece) bool { return p.measure == &measures[0] })
	switch {
	case inSpans:
	case a.describeMisses(station) != "":
		return nil, ""
	case hits.per == 0 && onlyPrefill && s.role == requests.Whole && c.atEqualLoad.ratio >= beyondThrottling:
		return nil, looks + ", and no longer for each token. That is how misses of the prefix cache look, and its spans do not have the hits: add --scrape URL."
	}
	return slow, ""
}
