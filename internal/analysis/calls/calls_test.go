package calls

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

// inSteps returns a call of each length, each in a step of its own.
func inSteps(lengths ...float64) (all []Call) {
	for n, length := range lengths {
		start := int64(n) * 100e9
		all = append(all, Call{start, start, start + int64(length*1e9), n})
	}
	return all
}

func TestStalls(t *testing.T) {
	for name, c := range map[string]struct {
		lengths []float64
		lost    float64
	}{
		"steady":                       {[]float64{1, 1.1, 0.9, 1, 1.2, 1, 1, 0.8, 1, 1}, 0},
		"two stall":                    {[]float64{1, 1, 9, 1, 1, 1, 7, 1, 1, 1}, 14},
		"the first warms up":           {[]float64{9, 1, 1, 1, 1, 1, 1, 1, 1, 1}, 0},
		"a lasting change":             {[]float64{1, 1, 1, 1, 1, 1, 1, 9, 9, 9, 9, 9}, 0},
		"lengths that always vary":     {[]float64{0.1, 1, 0.3, 6, 0.2, 2, 1, 0.4, 9, 3}, 0},
		"a busy host delays a thread":  {[]float64{0.001, 0.001, 0.05, 0.001, 0.001, 0.08, 0.001, 0.001}, 0},
		"too few to say what is usual": {[]float64{1, 9, 1, 9, 1}, 0},
	} {
		_, excess := Stalls(inSteps(c.lengths...))
		if lost := sum(excess); math.Abs(lost-c.lost) > 1e-6 {
			t.Errorf("%s: %v s lost, want %v", name, lost, c.lost)
		}
	}
}

func sum(values []float64) (total float64) {
	for _, value := range values {
		total += value
	}
	return total
}

// throughPool returns batches of calls that a pool of some size serves, and the seconds that they waited for it.
// If the spans include the wait, they begin when the calls are ready.
func throughPool(rng *rand.Rand, size int, spansIncludeWait bool) (all []Call, waited float64) {
	for n := range 6 {
		free, ready := make([]int64, size), int64(n)*1000e9
		for range 32 {
			ready += rng.Int64N(100e6)
			slot := &free[slices.Index(free, slices.Min(free))]
			start := max(*slot, ready)
			*slot, waited = start+1e9+rng.Int64N(1e9), waited+seconds(start-ready)
			if spansIncludeWait {
				start = ready
			}
			all = append(all, Call{ready, start, *slot, n})
		}
	}
	slices.SortFunc(all, func(a, b Call) int { return cmp.Compare(a.Start, b.Start) })
	return all, waited
}

func TestFindQueue(t *testing.T) {
	for seed := range uint64(20) {
		rng := rand.New(rand.NewPCG(seed, 1))
		for _, want := range []Queue{{AtOnce: 1}, {AtOnce: 4}, {AtOnce: 1, Within: true}, {AtOnce: 2, Within: true}, {AtOnce: 4, Within: true}} {
			all, waited := throughPool(rng, want.AtOnce, want.Within)
			q := FindQueue(all)
			if q == nil || q.AtOnce != want.AtOnce || q.Within != want.Within || math.Abs(sum(q.Waits)-waited) > 0.02*waited {
				t.Fatalf("seed %d: got %+v, want %+v with %v s of waits", seed, q, want, waited)
			}
		}
		free, _ := throughPool(rng, 32, false)
		// Other work before a call is no wait for its like.
		for i := range free {
			free[i].Ready -= 3e9
		}
		if q := FindQueue(free); q != nil {
			t.Fatalf("seed %d: calls that ran side by side gave %+v", seed, q)
		}
	}
}

// sideBySide returns batches of calls that begin at some time in their step, and wait for nothing.
func sideBySide(rng *rand.Rand, spread float64, length func(began float64) float64) (all []Call) {
	for n := range 6 * 32 {
		began := spread * rng.Float64()
		start := int64(n/32)*1000e9 + int64(began*1e9)
		all = append(all, Call{start, start, start + int64(length(began)*1e9), n / 32})
	}
	slices.SortFunc(all, func(a, b Call) int { return cmp.Compare(a.Start, b.Start) })
	return all
}

func TestCallsOfManyLengthsAreNoQueue(t *testing.T) {
	for seed := range uint64(50) {
		rng := rand.New(rand.NewPCG(seed, 2))
		for name, all := range map[string][]Call{
			"anything up to a minute":        sideBySide(rng, 0.001, func(float64) float64 { return 2 + 60*rng.Float64() }),
			"heavy tails":                    sideBySide(rng, 2, func(float64) float64 { return math.Exp(1.5 * rng.NormFloat64()) }),
			"longer for the longer answers":  sideBySide(rng, 20, func(began float64) float64 { return 1 + began/2 }),
			"much longer for longer answers": sideBySide(rng, 10, func(began float64) float64 { return (1 + 3*began) * (1 + rng.Float64()/5) }),
		} {
			if q := FindQueue(all); q != nil {
				t.Errorf("seed %d: %s gave a queue of %d", seed, name, q.AtOnce)
			}
		}
	}
}

func TestALockThatIsNotFair(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 3))
	all := sideBySide(rng, 0.0005, func(float64) float64 { return 0 })
	for step := range slices.Chunk(all, 32) {
		for i, n := range rng.Perm(32) {
			step[i].End += int64(n+1) * 2e9
		}
	}
	if q := FindQueue(all); q == nil || q.AtOnce != 1 || math.Abs(sum(q.Waits)-6*31*32) > 1 {
		t.Errorf("got %+v", q)
	}
}
