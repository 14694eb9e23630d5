package rl

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/rollouts"
	"github.com/steplens/steplens/internal/summary/requests"
	table "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/words"
)

// Servers ties a run's requests to the rollouts that made them.
type Servers struct {
	rollouts *table.Table
	requests *requests.Table
	// Of has the attempt that made each request, if any did.
	Of map[*requests.Request]*table.Attempt
	// replicas has, by a worker's name, that of the replica which it is, if rollouts made most of that one's requests.
	replicas map[string]string
}

// mostly is the share of a replica's requests that must be rollouts' for their steps to be the measure of it.
const mostly = 0.8

// NewServers returns nil unless some requests are rollouts'. If all asked for one model, it names the replica of each
// as the worker of its call where the rollouts' table has none.
func NewServers(t *table.Table, r *requests.Table) *Servers {
	if t == nil || r == nil {
		return nil
	}
	s := &Servers{rollouts: t, requests: r, Of: map[*requests.Request]*table.Attempt{}, replicas: map[string]string{}}
	index, models := table.NewIndex(t), map[requests.Label]bool{}
	all := map[requests.Label]int{}
	for _, request := range r.Requests {
		all[request.Replica]++
		if attempt := index.Find(request.Rollout, request.Trace, request.Arrival); attempt != nil {
			s.Of[request], models[request.Model] = attempt, true
		}
	}
	if len(s.Of) == 0 {
		return nil
	}
	votes, added := map[int32]map[requests.Label]int{}, map[requests.Label]int32{}
	for _, request := range r.Requests {
		call, name := callOf(s.Of[request], request), r.Replicas[request.Replica].Name
		if call == nil || name == "" {
			continue
		}
		if call.Worker == 0 && len(models) == 1 {
			if added[request.Replica] == 0 {
				added[request.Replica], t.Workers = int32(len(t.Workers)), append(t.Workers, table.Worker{Name: name})
			}
			call.Worker = added[request.Replica]
		}
		if votes[call.Worker] == nil {
			votes[call.Worker] = map[requests.Label]int{}
		}
		votes[call.Worker][request.Replica]++
	}
	for worker, counts := range votes {
		for replica, count := range counts {
			if worker != 0 && len(counts) == 1 && float64(count) >= mostly*float64(all[replica]) {
				s.replicas[t.Workers[worker].Name] = r.Replicas[replica].Name
			}
		}
	}
	return s
}

// callOf returns the call that a request is: the one nearest to it in its start and its length.
func callOf(attempt *table.Attempt, request *requests.Request) (call *table.Call) {
	if attempt == nil || request.Error != 0 {
		return nil
	}
	nearest := math.Inf(1)
	for i := range attempt.Calls {
		c := &attempt.Calls[i]
		if apart := math.Abs(float64(request.Arrival-attempt.Start)/1e9-float64(c.Offset)) + math.Abs(float64(requests.OrZero(request.E2E)-c.Seconds)); apart < nearest {
			call, nearest = c, apart
		}
	}
	return call
}

// Suspects returns the workers that some findings of serving call slow. S may be nil.
func (s *Servers) Suspects(findings []finding.Finding) (suspects []rollouts.Suspect) {
	if s == nil {
		return nil
	}
	for _, worker := range slices.Sorted(maps.Keys(s.replicas)) {
		for _, f := range findings {
			if f.Kind == finding.SlowReplica && f.Replica == s.replicas[worker] {
				suspects = append(suspects, rollouts.Suspect{Worker: worker, Ratio: f.Ratio, From: f.Began.UnixNano(), To: f.Ended.UnixNano()})
			}
		}
	}
	return suspects
}

// load is some of the rollouts' requests.
type load struct {
	attempts map[*table.Attempt]bool
	count    int
	// queued is their time in queues, where the server says, and seconds all their time.
	queued, seconds float64
	// waits are their times to the first token, and waited the sum of those.
	waits  []float64
	waited float64
}

func (l *load) add(request *requests.Request) {
	l.count, l.queued, l.seconds = l.count+1, l.queued+float64(requests.OrZero(request.Queue)), l.seconds+float64(requests.OrZero(request.E2E))
}

// loadOf sums up the rollouts' requests during a finding that pass a test.
func (s *Servers) loadOf(f *finding.Finding, wanted func(replica string, attempt *table.Attempt) bool) load {
	l := load{attempts: map[*table.Attempt]bool{}}
	for _, request := range s.requests.Requests {
		attempt := s.Of[request]
		if attempt == nil || request.Arrival < f.Began.UnixNano() || request.Arrival > f.Ended.UnixNano() || !wanted(s.requests.Replicas[request.Replica].Name, attempt) {
			continue
		}
		l.attempts[attempt] = true
		l.add(request)
		if requests.Known(request.TTFT) {
			l.waits, l.waited = append(l.waits, float64(request.TTFT)), l.waited+float64(request.TTFT)
		}
	}
	return l
}

// queuedShare of some requests' time makes the queue a part of their story.
const queuedShare = 0.2

// followToServers makes one finding of a slow worker, its replica, the queue there and the tail that it made.
func (j *join) followToServers() {
	s := j.Servers
	if s == nil || j.Rollouts == nil || j.Rollouts.Independent {
		return
	}
	for i := range j.Findings {
		if f := &j.Findings[i]; f.Kind == finding.SlowWorker && s.replicas[f.Worker] != "" {
			j.describeChain(f)
		}
	}
	j.drop(func(f *finding.Finding) bool {
		for i := range j.Findings {
			cause := &j.Findings[i]
			if cause == f || cause.Kind == finding.LongTail || !holdsUpRollouts(cause) || cause.Replica == "" || !overlap(f, cause) {
				continue
			}
			switch {
			case f.Kind == finding.SlowReplica && f.Replica == cause.Replica:
				// A worker that only its requests showed to be slow has no measure of its own.
				if cause.Ratio == f.Ratio {
					cause.Evidence = slices.Insert(cause.Evidence, 0, f.Evidence[0])
				}
				return true
			case f.Kind == finding.Queueing && f.Steps == nil && f.Replica == cause.Replica:
				return true
			case f.Kind == finding.LongTail && s.ranOn(f, cause.Replica):
				cause.CostSeconds += f.CostSeconds
				cause.Evidence = append(cause.Evidence, fmt.Sprintf("Of the cost, %s is the tail of %s behind its queue.", words.Seconds(f.CostSeconds), words.Count(len(f.Rollouts), "rollout")))
				return true
			}
		}
		return f.Kind == finding.Queueing && f.Steps == nil && (j.explainTail(f) || j.priceQueue(f))
	})
}

// describeChain adds what its requests show to a slow worker. One that only kept them waiting is a queue, and is not called slow.
func (j *join) describeChain(f *finding.Finding) {
	s := j.Servers
	f.Replica = s.replicas[f.Worker]
	own := s.loadOf(f, func(replica string, _ *table.Attempt) bool { return replica == f.Replica })
	others := s.loadOf(f, func(replica string, _ *table.Attempt) bool { return replica != f.Replica })
	var waits string
	var longer float64
	switch {
	case own.count == 0 || others.count == 0:
		return
	case own.queued >= queuedShare*own.seconds:
		waits = fmt.Sprintf("Its requests spent %s of their time in its queue, and the others' %s.", words.Percent(own.queued/own.seconds), words.Percent(others.queued/others.seconds))
		longer = own.queued/float64(own.count) - others.queued/float64(others.count)
	case len(own.waits) > 0 && len(others.waits) > 0:
		waits = fmt.Sprintf("Its requests waited a median of %s for their first token, and the others' %s.", words.Seconds(stats.Median(own.waits)), words.Seconds(stats.Median(others.waits)))
		longer = own.waited/float64(len(own.waits)) - others.waited/float64(len(others.waits))
	default:
		return
	}
	isSlow := slices.ContainsFunc(j.Findings, func(other finding.Finding) bool {
		return other.Kind == finding.SlowReplica && other.Replica == f.Replica && overlap(f, &other)
	})
	if isSlow || longer <= mostly*(own.seconds/float64(own.count)-others.seconds/float64(others.count)) {
		f.Evidence = append(f.Evidence, waits)
		return
	}
	f.Kind, f.Worker, f.Stage, f.Ratio = finding.Queueing, "", "", 0
	f.Summary = fmt.Sprintf("Rollouts waited for their turn on replica %s, which cost %s.", f.Replica, words.Seconds(f.CostSeconds))
	f.Evidence = []string{waits, fmt.Sprintf("It had %s of the rollouts' requests, and is not shown to be slower once it has begun one.", words.Percent(float64(own.count)/float64(own.count+others.count)))}
	f.Advice = adviceOnRouting
}

// summarizeChains comes last, when their costs are settled.
func (j *join) summarizeChains() {
	for i := range j.Findings {
		f := &j.Findings[i]
		if f.Kind != finding.SlowWorker || f.Replica == "" || f.CostSeconds == 0 || f.Steps == nil {
			continue
		}
		own, verb := j.Servers.loadOf(f, func(replica string, _ *table.Attempt) bool { return replica == f.Replica }), "ran on"
		if own.queued >= queuedShare*own.seconds {
			verb = "queued on"
		}
		f.Summary = fmt.Sprintf("S%s waited %s for %s, whose requests %s replica %s, which took %s as long as its peers.",
			words.Steps(f.Steps[0], f.Steps[1])[1:], words.Seconds(f.CostSeconds), words.Count(len(own.attempts), "rollout"), verb, f.Replica, words.Times(f.Ratio))
	}
}

// late returns the test of whether an attempt is one of a tail's.
func (s *Servers) late(tail *finding.Finding) func(*table.Attempt) bool {
	ids := map[string]bool{}
	for _, id := range tail.Rollouts {
		ids[id] = true
	}
	return func(attempt *table.Attempt) bool { return ids[s.rollouts.Text(attempt.ID)] }
}

// ranOn reports whether a tail's rollouts spent half their time in one replica's queue.
func (s *Servers) ranOn(tail *finding.Finding, replica string) bool {
	isLate := s.late(tail)
	there := s.loadOf(tail, func(name string, attempt *table.Attempt) bool { return name == replica && isLate(attempt) })
	return there.queued > s.timeOfTail(tail)/2
}

func (s *Servers) timeOfTail(tail *finding.Finding) (seconds float64) {
	isLate := s.late(tail)
	attempts := s.loadOf(tail, func(_ string, attempt *table.Attempt) bool { return isLate(attempt) }).attempts
	for _, attempt := range slices.SortedFunc(maps.Keys(attempts), func(a, b *table.Attempt) int { return cmp.Compare(a.Seconds(), b.Seconds()) }) {
		seconds += attempt.Seconds()
	}
	return seconds
}

// explainTail makes a queue the cause of a long tail, if that is where its rollouts were.
func (j *join) explainTail(queue *finding.Finding) (charged bool) {
	tail := j.during(queue, finding.LongTail)
	if tail == nil || queue.Replica == "" || !j.Servers.ranOn(tail, queue.Replica) {
		return false
	}
	tail.Replica, tail.Advice = queue.Replica, queue.Advice
	tail.Evidence = append(tail.Evidence, fmt.Sprintf("Their requests queued on replica %s, which is not shown to be slow. %s", queue.Replica, queue.Evidence[0]))
	return true
}
