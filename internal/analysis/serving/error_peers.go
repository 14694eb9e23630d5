package serving

import (
	"math"
	"slices"
	"sort"

	"github.com/steplens/steplens/internal/analysis/incident"
	"github.com/steplens/steplens/internal/summary/requests"
)

// Of several replicas that fail alike, one is always the unluckiest. This file sets
// a replica's failures against those of its peers: the other named replicas of its role.

// failureCount has the number of requests, and of those among them that failed with one cause.
type failureCount struct{ failed, served float64 }

func (c failureCount) plus(other failureCount) failureCount {
	return failureCount{c.failed + other.failed, c.served + other.served}
}

// logLikelihood is that of the counts at their own rate.
func (c failureCount) logLikelihood() (sum float64) {
	for _, n := range []float64{c.failed, c.served - c.failed} {
		if n > 0 {
			sum += n * math.Log(n/c.served)
		}
	}
	return sum
}

// exceeds reports whether the rate is above another's, beyond chance in so many tries.
// It compares the likelihoods of two rates and of one, since the other rate is uncertain too.
func (c failureCount) exceeds(other failureCount, tries float64) bool {
	odds := c.logLikelihood() + other.logLikelihood() - c.plus(other).logLikelihood()
	return c.failed*other.served > other.failed*c.served && incident.OddsBeyondChance(odds, tries)
}

// stationFailures is a named station with the indexes of its rows that failed, by cause.
type stationFailures struct {
	station
	places map[requests.Label][]int
}

func (s stationFailures) count(cause requests.Label, periods []period) (sum failureCount) {
	for _, p := range periods {
		from := sort.Search(len(s.served), func(i int) bool { return s.served[i].Arrival >= p.first })
		served := len(during(s.served, p))
		failed := sort.SearchInts(s.places[cause], from+served) - sort.SearchInts(s.places[cause], from)
		sum = sum.plus(failureCount{float64(failed), float64(served)})
	}
	return sum
}

// fleetFailures has every named station.
type fleetFailures []stationFailures

// compare counts a replica's requests in some periods, and its peers'.
func (f fleetFailures) compare(name string, cause requests.Label, periods ...period) (own, peers failureCount) {
	var roles []requests.Role
	for _, s := range f {
		if s.name == name {
			own = own.plus(s.count(cause, periods))
			roles = append(roles, s.role)
		}
	}
	for _, s := range f {
		if s.name != name && slices.Contains(roles, s.role) {
			peers = peers.plus(s.count(cause, periods))
		}
	}
	return own, peers
}

// sharesTrickle reports whether a replica's episode is only bad luck. That is so if its peers had a low rate of the same
// failure, which would give such an episode by chance in so many tries.
func (f fleetFailures) sharesTrickle(name string, cause requests.Label, e episode, tries float64) bool {
	_, peers := f.compare(name, cause, e.period)
	return peers.failed > 0 && peers.failed < minSteadyFailures*peers.served &&
		!incident.BeyondChance(float64(e.affected), peers.failed/peers.served*float64(e.judged), tries)
}

// standsOut reports whether a replica failed more than its peers beyond chance in so many tries, or had no peers.
func (f fleetFailures) standsOut(name string, cause requests.Label, periods []period, tries float64) bool {
	own, peers := f.compare(name, cause, periods...)
	return peers.served == 0 || own.exceeds(peers, tries)
}
