package rl

import (
	"fmt"
	"maps"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/requests"
	table "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/unknown"
	"github.com/steplens/steplens/internal/support/words"
)

const adviceOnRouting = "Send each request to the replica that has the fewest under way, and see that all have the same limit on sequences."

// priceQueue prices a queue of rollouts' requests by what their steps lost, and not by the sum of their waits. A loop sends a
// whole batch at once, so a queue on every replica is no fault. That becomes a hint, and the result says to drop the finding.
func (j *join) priceQueue(f *finding.Finding) (drop bool) {
	s := j.Servers
	all := 0
	queued := map[*table.Attempt]float64{}
	replicas := map[requests.Label]load{}
	var whole load
	for _, request := range s.requests.Requests {
		if !arrivedDuring(request, f) {
			continue
		}
		all++
		if s.Of[request] != nil {
			replica := replicas[request.Replica]
			replica.add(request)
			whole.add(request)
			replicas[request.Replica] = replica
			queued[s.Of[request]] += float64(requests.OrZero(request.Queue))
		}
	}
	saved, steps := s.withoutQueues(queued)
	if float64(whole.count) < mostly*float64(all) || steps == nil {
		return false
	}
	hasRoom := func(l load) bool { return l.queued < queuedShare*l.seconds }
	if !slices.ContainsFunc(slices.Collect(maps.Values(replicas)), hasRoom) {
		j.hint("The rollouts' requests spent %s of their time in the servers' queues, as when a batch is sent at once. "+
			"With room for all, from more replicas or a higher limit on sequences, the batches would have ended up to %s sooner.",
			words.Percent(whole.queued/whole.seconds), words.Seconds(saved))
		return true
	}
	f.Evidence = slices.Insert(f.Evidence, 0, f.Summary)
	f.CostSeconds = saved
	f.Steps = steps
	f.Summary = fmt.Sprintf("Rollouts queued on some replicas while others had room, which cost up to %s.", words.Seconds(saved))
	if f.Replica != "" {
		f.Summary = fmt.Sprintf("Rollouts queued on replica %s while others had room, which cost up to %s.", f.Replica, words.Seconds(saved))
	}
	f.Advice = adviceOnRouting
	return false
}

// withoutQueues takes the seconds that attempts spent in queues. It returns how much sooner their steps would have ended
// without those, and the range of the steps that would have, or nil.
func (s *Servers) withoutQueues(queued map[*table.Attempt]float64) (saved float64, steps *runs.Steps) {
	ends, sooner := map[int32]int64{}, map[int32]int64{}
	for _, attempt := range s.rollouts.Attempts {
		if attempt.Step != unknown.Int {
			ends[attempt.Step] = max(ends[attempt.Step], attempt.End)
			sooner[attempt.Step] = max(sooner[attempt.Step], attempt.Start, attempt.End-int64(queued[attempt]*1e9))
		}
	}
	for _, step := range slices.Sorted(maps.Keys(ends)) {
		if ends[step] > sooner[step] {
			if steps == nil {
				steps = &runs.Steps{int64(step)}
			}
			saved += float64(ends[step]-sooner[step]) / 1e9
			steps[1] = int64(step)
		}
	}
	return saved, steps
}
