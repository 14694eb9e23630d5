package rollouts

import (
	"math/rand/v2"
	"testing"
)

func TestAnIndexFindsTheNearestAttempt(t *testing.T) {
	random, table := rand.New(rand.NewPCG(1, 1)), &Table{}
	for range 200 {
		id, start := Key(1+random.IntN(3)), random.Int64N(10_000)
		table.Attempts = append(table.Attempts, &Attempt{ID: id, Trace: uint64(min(id, 2)), Start: start, End: start + random.Int64N(300)})
	}
	index := NewIndex(table)
	for at := int64(-100); at < 11_000; at += 37 {
		far := func(a *Attempt) int64 { return max(a.Start-at, at-a.End, 0) }
		found := index.Find(1, 0, at)
		for _, a := range table.Attempts {
			if found.ID != 1 || a.ID == 1 && far(a) < far(found) {
				t.Fatalf("at %d it found %+v, though there is %+v", at, found, a)
			}
		}
		if index.Find(NoKey, 1, at) != found || index.Find(NoKey, 2, at) != nil {
			t.Fatalf("at %d only the trace of one rollout may lead to it", at)
		}
	}
}
