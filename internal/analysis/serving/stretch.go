package serving

import (
	"cmp"
	"math"
	"slices"
)

// stretch is a bounded part of the time of a group of peers, which is judged without the others.
type stretch struct {
	slots []slot
	// oneOfMany means that the group has other stretches, and latest that this is its last.
	oneOfMany, latest bool

	// The rest is set by judge.
	period
	// ends has the last arrival of each slot.
	ends    []int64
	members []*member
	pieces  []piece
	// overall has the comparisons over all of the latest stretch, which explain replicas that are not slow.
	overall map[*member][]*comparison
	// samples and shared keep the work on the whole stretch, which its members have in common.
	samples []sample
	shared  map[*measure]map[*member]*comparison
}

// piece is a period in which a member kept one level against its peers, on one measure.
type piece struct {
	sighting
	member  *member
	measure *measure
	// judged is false if there were too few requests to tell.
	judged bool
	// slow is the comparison that found it slow, or nil.
	slow *comparison
	// maxExcess is the most by which it may have been slow, as the logarithm of a ratio.
	maxExcess float64
}

const (
	// worthComparing is the ratio from which readings lead to a comparison. It is below minSlowRatio by as much as readings and
	// comparisons differ.
	worthComparing = 1.06
	// briefReadings, a quarter of an hour or more, average out a healthy replica's drift.
	briefReadings = 32
	// A long run is assumed to have monthOfStretches, when allowing for the number of comparisons. The true number would change
	// old verdicts as the run grew.
	monthOfStretches = 200
	// Observations are spread evenly over each replica's requests. A few hundred
	// fix a median to a percent or two, and their number bounds the time taken.
	minObservations   = 200
	maxObservations   = 2_000
	observationsInAll = 12_000
	// maxPeers bounds a comparison that is made for one replica alone, so that a large fleet does not take quadratic time.
	maxPeers = 8
)

func (s *stretch) judge() {
	s.period = period{never, 0}
	seen := map[*member]bool{}
	for _, slot := range s.slots {
		for _, each := range slot {
			s.period = period{min(s.first, each.rows[0].Arrival), max(s.last, each.rows[len(each.rows)-1].Arrival)}
			if !seen[each.member] {
				seen[each.member] = true
				s.members = append(s.members, each.member)
			}
		}
		s.ends = append(s.ends, s.last)
	}
	slices.SortFunc(s.members, func(a, b *member) int { return cmp.Compare(a.station, b.station) })
	s.overall = map[*member][]*comparison{}
	s.shared = map[*measure]map[*member]*comparison{}
	for i := range measures {
		readings := readingsOf(s.slots, &measures[i])
		for _, m := range s.members {
			if len(readings[m]) > 0 {
				s.judgeMember(m, &measures[i], readings[m])
			}
		}
	}
	s.slots, s.ends, s.samples, s.shared = nil, nil, nil, nil
}

// judgeMember cuts a member's readings into pieces, and compares those that look slow. A piece is
// slow if its own comparison says so, or that of all the readings, which has more to go on.
func (s *stretch) judgeMember(m *member, by *measure, readings []reading) {
	comparisons := len(s.members) * len(measures)
	if s.oneOfMany {
		comparisons *= monthOfStretches
	}
	looksSlow := func(readings []reading) bool { return levelOf(readings) >= math.Log(worthComparing) }
	coversStretch := s.isCoveredBy(periodOf(readings))
	var whole *comparison
	wanted := looksSlow(readings) || s.latest && coversStretch
	if wanted {
		whole = s.compareDuring(periodOf(readings), m, by)
	}
	if whole != nil && s.latest {
		s.overall[m] = append(s.overall[m], whole)
	}
	brief := !coversStretch && s.shareOfSlots(periodOf(readings)) <= 0.5 && len(readings) < briefReadings
	wholeSlow := whole != nil && looksSlow(readings) && whole.slow(zFor(comparisons), brief)

	noise := noiseOf(readings)
	for _, run := range splitByLevel(readings, noise) {
		// Three standard errors keep a few lucky readings from clearing a fault.
		margin := 3 * noise / math.Sqrt(float64(len(run)))
		p := piece{sighting: sighting{period: periodOf(run)}, member: m, measure: by, maxExcess: levelOf(run) + margin}
		p.judged = whole != nil || !wanted && len(during(m.rows, periodOf(readings))) >= minCompared
		c := whole
		if looksSlow(run) && len(run) < len(readings) {
			c = s.compareDuring(p.period, m, by)
			// These readings were picked from about as many candidates as there are readings, which the test allows for.
			if c != nil && c.slow(zFor(comparisons*len(readings)/minReadings), len(run) < briefReadings) {
				p.slow = c
			}
		}
		if looksSlow(run) && c != nil {
			p.maxExcess = min(p.maxExcess, math.Log(c.atEqualLoad.ratio)+3*c.atEqualLoad.logError)
		}
		if p.slow == nil && wholeSlow && looksSlow(run) && p.maxExcess >= math.Log(whole.atEqualLoad.ratio)/2 {
			p.slow = whole
		}
		s.pieces = append(s.pieces, p)
	}
}

// isCoveredBy reports whether a period is all of the stretch, give or take the luck of routing.
func (s *stretch) isCoveredBy(p period) bool {
	return float64(p.length()) >= wholeRunShare*float64(s.length()) || s.shareOfSlots(p) >= wholeRunShare
}

// shareOfSlots is the share that a period reaches into. Unlike the stretch's length,
// their number hardly grows with a lone request long before or after the others.
func (s *stretch) shareOfSlots(p period) float64 {
	first, _ := slices.BinarySearch(s.ends, p.first)
	last, _ := slices.BinarySearch(s.ends, p.last)
	return float64(last-first+1) / float64(len(s.ends))
}

// compareDuring compares a member with the peers that served in a period. It returns nil if there were too few requests.
func (s *stretch) compareDuring(p period, m *member, by *measure) *comparison {
	if !s.isCoveredBy(p) {
		peers := slices.DeleteFunc(s.servingDuring(p, m), func(peer *member) bool { return peer == m })
		chosen := []*member{m}
		for i := range min(len(peers), maxPeers) {
			chosen = append(chosen, peers[i*len(peers)/min(len(peers), maxPeers)])
		}
		c := compare(samplesOf(chosen, p, 2*minObservations), by)[m]
		if c != nil && len(peers) > maxPeers {
			c.peers = len(peers)
		}
		return c
	}
	if s.samples == nil {
		members := s.servingDuring(s.period, nil)
		each := 2 * minObservations
		if s.latest {
			each = min(max(observationsInAll/max(len(members), 1), minObservations), maxObservations)
		}
		s.samples = samplesOf(members, s.period, each)
	}
	if _, done := s.shared[by]; !done {
		s.shared[by] = compare(s.samples, by)
	}
	return s.shared[by][m]
}

// servingDuring returns the members that served for half of a period, or in most slots. If that
// leaves the subject, or any one member, without a peer, it returns all that served in it.
func (s *stretch) servingDuring(p period, subject *member) []*member {
	var all, long []*member
	for _, m := range s.members {
		rows := during(m.rows, p)
		if len(rows) < minOfPeer {
			continue
		}
		all = append(all, m)
		life := period{rows[0].Arrival, rows[len(rows)-1].Arrival}
		if m == subject || life.length() >= p.length()/2 || s.shareOfSlots(life) > 0.5 {
			long = append(long, m)
		}
	}
	if len(long) < 2 {
		return all
	}
	return long
}

func samplesOf(members []*member, p period, each int) (samples []sample) {
	for _, m := range members {
		if rows := during(m.rows, p); len(rows) > 0 {
			observations := observe(m.served, rows, each)
			samples = append(samples, sample{m, observations, trafficOf(during(m.served, p), observations)})
		}
	}
	return samples
}
