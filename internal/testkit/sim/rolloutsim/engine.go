package rolloutsim

import (
	"cmp"
	"math"
	"slices"
)

// sequence is one turn of a rollout at its worker.
type sequence struct {
	*rollout
	turn int
	// due is the key by which a queue sorts. For a waiting sequence it is the second at which it is ready. For a running one
	// it is the worker's count of decoded tokens at which it ends.
	due float64
	// offset plus the worker's count of decoded tokens is a running sequence's length.
	offset float64
}

// queue holds sequences in descending order of due, so that the next is the last.
type queue []sequence

func (q *queue) push(s sequence) {
	at, _ := slices.BinarySearchFunc(*q, s.due, func(other sequence, due float64) int { return cmp.Compare(due, other.due) })
	*q = slices.Insert(*q, at, s)
}

func (q *queue) pop() (s sequence) {
	s = (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return s
}

func (q queue) next() float64 {
	if len(q) == 0 {
		return math.Inf(1)
	}
	return q[len(q)-1].due
}

// cacheShare of a full batch's cost comes from reading the sequences' caches, and the rest from their number.
const cacheShare = 0.4

// serve times the turns of one worker's rollouts. Between two events, every running sequence gains the same tokens.
func (s *simulation) serve(rollouts []*rollout, slowdown float64) {
	var waiting, running queue
	arrive := func(r *rollout, turn int, at float64) {
		r.turns[turn].arrival = at
		waiting.push(sequence{rollout: r, turn: turn, due: at + slowdown*(callOverhead+float64(r.turns[turn].prompt)/prefillRate)})
	}
	for _, r := range rollouts {
		arrive(r, 0, r.start+2*hop)
	}
	fairShare := max(float64(s.Rollouts)/float64(len(s.Workers)), 1)
	now, decoded, offsets := 0.0, 0.0, 0.0
	for len(waiting)+len(running) > 0 {
		n := float64(len(running))
		ready := max(waiting.next(), now)
		ends := math.Inf(1)
		perToken := 1.0
		if s.MaxBatch > 0 && len(running) >= s.MaxBatch {
			ready = math.Inf(1)
		}
		if n > 0 {
			cached := (offsets + n*decoded) / (medianPrompt + medianAnswer/2)
			perToken = slowdown * tokenSeconds * (1 + s.BatchCost*((1-cacheShare)*(n-1)+cacheShare*cached)/fairShare)
			ends = now + (running.next()-decoded)*perToken
		}
		if ready < ends {
			if n > 0 {
				decoded += (ready - now) / perToken
			}
			q := waiting.pop()
			t := q.turns[q.turn]
			q.due = decoded + s.logNormal(float64(t.answer), callNoise)
			q.offset = float64(t.prompt) - decoded
			now = ready
			offsets += q.offset
			running.push(q)
			continue
		}
		q := running.pop()
		now = ends
		decoded = q.due
		offsets -= q.offset
		q.turns[q.turn].end = now
		if q.turn+1 < len(q.turns) {
			arrive(q.rollout, q.turn+1, now+q.turns[q.turn].pause)
		}
	}
}
