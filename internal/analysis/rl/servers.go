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
	// Of maps each request that a rollout made to the attempt that made it.
	Of map[*requests.Request]*table.Attempt
	// replicas maps a worker's name to its replica's, if rollouts made most of that replica's requests.
	replicas map[string]string
}

// mostly is the share from which one source is taken to account for a whole: rollouts for a replica's requests,
// or waiting for the extra time that those took.
const mostly = 0.8

// NewServers returns nil unless rollouts made some of the requests. It changes the rollouts' table: if all requests asked for
// one model, a call that names no worker gets its request's replica as its worker.
func NewServers(t *table.Table, r *requests.Table) *Servers {
	if t == nil || r == nil {
		return nil
	}
	s := &Servers{rollouts: t, requests: r, Of: map[*requests.Request]*table.Attempt{}, replicas: map[string]string{}}
	index := table.NewIndex(t)
	models := map[requests.Label]bool{}
	all := map[requests.Label]int{}
	for _, request := range r.Requests {
		all[request.Replica]++
		if attempt := index.Find(request.Rollout, request.Trace, request.Arrival); attempt != nil {
			s.Of[request] = attempt
			models[request.Model] = true
		}
	}
	if len(s.Of) == 0 {
		return nil
	}
	votes := map[int32]map[requests.Label]int{}
	added := map[requests.Label]int32{}
	for _, request := range r.Requests {
		call := callOf(s.Of[request], request)
		name := r.Replicas[request.Replica].Name
		if call == nil || name == "" {
			continue
		}
		if call.Worker == 0 && len(models) == 1 {
			if added[request.Replica] == 0 {
				added[request.Replica] = int32(len(t.Workers))
				t.Workers = append(t.Workers, table.Worker{Name: name})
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
		inStart := float64(request.Arrival-attempt.Start)/1e9 - float64(c.Offset)
		inLength := float64(requests.OrZero(request.E2E) - c.Seconds)
		if apart := math.Abs(inStart) + math.Abs(inLength); apart < nearest {
			call, nearest = c, apart
		}
	}
	return call
}

// Suspects returns the workers whose replicas the findings of serving call slow. The receiver may be nil.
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

// load sums up some of the rollouts' requests.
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
	l.count++
	l.queued += float64(requests.OrZero(request.Queue))
	l.seconds += float64(requests.OrZero(request.E2E))
}

// loadOf sums up the wanted requests among those that rollouts made during a finding.
func (s *Servers) loadOf(f *finding.Finding, wanted func(replica string, attempt *table.Attempt) bool) load {
	l := load{attempts: map[*table.Attempt]bool{}}
	for _, request := range s.requests.Requests {
		attempt := s.Of[request]
		if attempt == nil || !arrivedDuring(request, f) || !wanted(s.requests.Replicas[request.Replica].Name, attempt) {
			continue
		}
		l.attempts[attempt] = true
		l.add(request)
		if requests.Known(request.TTFT) {
			l.waits = append(l.waits, float64(request.TTFT))
			l.waited += float64(request.TTFT)
		}
	}
	return l
}

func arrivedDuring(request *requests.Request, f *finding.Finding) bool {
	return request.Arrival >= f.Began.UnixNano() && request.Arrival <= f.Ended.UnixNano()
}

// queuedShare is the share of their time that requests must spend in a queue for a finding to mention it.
const queuedShare = 0.2

// followToServers merges the findings that one slow replica causes: the slow worker, the slow replica, its queue and the long
// tail.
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
				// Equal ratios mean that the worker was only a suspect, whose evidence is the replica's.
				if cause.Ratio == f.Ratio {
					cause.Evidence = slices.Insert(cause.Evidence, 0, f.Evidence[0])
				}
				return true
			case f.Kind == finding.Queueing && f.Steps == nil && f.Replica == cause.Replica:
				return true
			case f.Kind == finding.LongTail && s.queuedOn(f, cause.Replica):
				cause.CostSeconds += f.CostSeconds
				cause.Evidence = append(cause.Evidence, fmt.Sprintf("Of the cost, %s is the tail of %s behind its queue.",
					words.Seconds(f.CostSeconds), words.Count(len(f.Rollouts), "rollout")))
				return true
			}
		}
		return f.Kind == finding.Queueing && f.Steps == nil && (j.explainTail(f) || j.priceQueue(f))
	})
}

// describeChain adds the evidence of its requests to a slow worker's finding. If the requests only waited longer, and were
// served as fast as others, the finding becomes one of queueing.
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
		waits = fmt.Sprintf("Its requests spent %s of their time in its queue, and the others' %s.",
			words.Percent(own.queued/own.seconds), words.Percent(others.queued/others.seconds))
		longer = own.queued/float64(own.count) - others.queued/float64(others.count)
	case len(own.waits) > 0 && len(others.waits) > 0:
		waits = fmt.Sprintf("Its requests waited a median of %s for their first token, and the others' %s.",
			words.Seconds(stats.Median(own.waits)), words.Seconds(stats.Median(others.waits)))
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
	f.Kind = finding.Queueing
	f.Worker = ""
	f.Stage = ""
	f.Ratio = 0
	f.Summary = fmt.Sprintf("Rollouts waited for their turn on replica %s, which cost %s.", f.Replica, words.Seconds(f.CostSeconds))
	f.Evidence = []string{waits, fmt.Sprintf("It had %s of the rollouts' requests, and is not shown to be slower once it has begun one.",
		words.Percent(float64(own.count)/float64(own.count+others.count)))}
	f.Advice = adviceOnRouting
}

// summarizeChains writes the summary of each slow worker that is a replica. It must run last, when the costs are settled.
func (j *join) summarizeChains() {
	for i := range j.Findings {
		f := &j.Findings[i]
		if f.Kind != finding.SlowWorker || f.Replica == "" || f.CostSeconds == 0 || f.Steps == nil {
			continue
		}
		own := j.Servers.loadOf(f, func(replica string, _ *table.Attempt) bool { return replica == f.Replica })
		verb := "ran on"
		if own.queued >= queuedShare*own.seconds {
			verb = "queued on"
		}
		f.Summary = fmt.Sprintf("S%s waited %s for %s, whose requests %s replica %s, which took %s as long as its peers.",
			words.Steps(f.Steps[0], f.Steps[1])[1:], words.Seconds(f.CostSeconds), words.Count(len(own.attempts), "rollout"), verb,
			f.Replica, words.Times(f.Ratio))
	}
}

// late returns a function that reports whether an attempt is one of a long tail's.
func (s *Servers) late(tail *finding.Finding) func(*table.Attempt) bool {
	ids := map[string]bool{}
	for _, id := range tail.Rollouts {
		ids[id] = true
	}
	return func(attempt *table.Attempt) bool { return ids[s.rollouts.Text(attempt.ID)] }
}

// queuedOn reports whether a tail's rollouts spent half their time in one replica's queue.
func (s *Servers) queuedOn(tail *finding.Finding, replica string) bool {
	isLate := s.late(tail)
	there := s.loadOf(tail, func(name string, attempt *table.Attempt) bool { return name == replica && isLate(attempt) })
	return there.queued > s.timeOfTail(tail)/2
}

// timeOfTail sums the lengths of a long tail's attempts. It sorts them, so that rounding does not depend on a map's order.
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
	if tail == nil || queue.Replica == "" || !j.Servers.queuedOn(tail, queue.Replica) {
		return false
	}
	tail.Replica = queue.Replica
	tail.Advice = queue.Advice
	tail.Evidence = append(tail.Evidence, fmt.Sprintf("Their requests queued on replica %s, which is not shown to be slow. %s",
		queue.Replica, queue.Evidence[0]))
	return true
}
