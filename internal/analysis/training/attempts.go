package training

import (
	"cmp"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/unknown"
)

// chooseWorkers returns each rank's workers in order of time, one for each start of the job. It leaves out other processes that
// have the same rank at the same time, such as one that writes checkpoints, or a second instrumentation of the same steps.
func (j *job) chooseWorkers() (ranks [][]*steps.Worker) {
	workers := j.table.Workers
	if slices.ContainsFunc(workers, func(w *steps.Worker) bool { return w.Rank != unknown.Int && trains(w) }) {
		workers = slices.DeleteFunc(slices.Clone(workers), func(w *steps.Worker) bool { return w.Rank == unknown.Int })
	}
	for len(workers) > 0 {
		n := 1
		for n < len(workers) && workers[n].Rank == workers[0].Rank {
			n++
		}
		if lives := j.chooseLives(workers[:n]); len(lives) > 0 {
			ranks = append(ranks, lives)
		}
		workers = workers[n:]
	}
	return ranks
}

// chooseLives chooses among the workers of one rank. Of those that ran at the same time, it keeps the most detailed.
func (j *job) chooseLives(workers []*steps.Worker) (lives []*steps.Worker) {
	anyTrains := slices.ContainsFunc(workers, trains)
	together := 0
	for _, w := range workers {
		startsUp := slices.ContainsFunc(w.Interruptions, func(i steps.Interruption) bool { return i.Role == dialect.RoleStartup })
		if !trains(w) && (w.First == 0 || anyTrains && !startsUp) {
			continue
		}
		last := len(lives) - 1
		if last < 0 || !concurrent(lives[last], w) {
			lives = append(lives, w)
			together = 1
			continue
		}
		if compareDetail(w, lives[last]) > 0 {
			lives[last] = w
		}
		together++
		if w.Rank == unknown.Int {
			j.unranked = max(j.unranked, together)
		}
	}
	return lives
}

func hasSteps(w *steps.Worker) bool { return len(w.Steps) > 0 }

// hasCountedSteps reports whether a worker has steps, and their spans gave no usable numbers.
func hasCountedSteps(w *steps.Worker) bool { return w.Counted && hasSteps(w) }

// trains reports whether a worker has finished a step, is in one, or waits for the other ranks to start.
func trains(w *steps.Worker) bool {
	return hasSteps(w) || slices.ContainsFunc(w.Tail.Open, func(o steps.Open) bool { return o.Role == dialect.RoleStep }) ||
		w.Tail.Fate.WaitsToStart()
}

// concurrent reports whether b, which began no earlier than a, ran mostly at the same time. A rank that moved to another host has
// another clock, so it is taken to have run later.
func concurrent(a, b *steps.Worker) bool {
	if a.Rank != unknown.Int && a.Host != b.Host && a.Host != "" && b.Host != "" {
		return false
	}
	if a.First == 0 {
		return b.Tail.Heard != 0 && a.Tail.Heard > b.First && a.Tail.Open[0].Start < b.Tail.Heard
	}
	return min(a.Last, b.Last)-b.First >= min(a.Last-a.First, b.Last-b.First)/2
}

// compareDetail orders two workers of one rank by how much they recorded. Ties go by the step span's name, so that every rank
// chooses the same instrumentation.
func compareDetail(a, b *steps.Worker) int {
	key := func(w *steps.Worker) (detail int, stepName string) {
		waits := false
		for _, c := range w.Columns {
			waits = waits || c.Role.Waits()
			if c.Role == dialect.RoleStep {
				stepName = c.Name
			}
		}
		for _, has := range []bool{len(w.Steps) > 0, w.DeviceTimed, waits} {
			detail *= 2
			if has {
				detail++
			}
		}
		return detail, stepName
	}
	aDetail, aName := key(a)
	bDetail, bName := key(b)
	return cmp.Or(cmp.Compare(aDetail, bDetail), cmp.Compare(aName, bName))
}

// groupAttempts groups the workers by attempt, which is one start of the job. If all ranks have the same number of workers, their
// order is enough and no clocks are compared.
func groupAttempts(ranks [][]*steps.Worker) (attempts [][]*steps.Worker) {
	if len(ranks) == 0 {
		return nil
	}
	if !slices.ContainsFunc(ranks, func(lives []*steps.Worker) bool { return len(lives) != len(ranks[0]) }) {
		attempts = make([][]*steps.Worker, len(ranks[0]))
		for _, lives := range ranks {
			for i, w := range lives {
				attempts[i] = append(attempts[i], w)
			}
		}
		return attempts
	}
	// Otherwise the rank with most workers defines the attempts, and each other worker joins the one that began nearest in time.
	starts := slices.MaxFunc(ranks, func(a, b []*steps.Worker) int { return cmp.Compare(len(a), len(b)) })
	attempts = make([][]*steps.Worker, len(starts))
	distance := func(i int, w *steps.Worker) int64 { return max(starts[i].First-w.First, w.First-starts[i].First) }
	for _, lives := range ranks {
		next := 0
		for n, w := range lives {
			i, _ := slices.BinarySearchFunc(starts, w.First, func(m *steps.Worker, at int64) int { return cmp.Compare(m.First, at) })
			if i == len(starts) || i > 0 && distance(i-1, w) < distance(i, w) {
				i--
			}
			i = min(max(i, next), len(starts)-len(lives)+n)
			attempts[i] = append(attempts[i], w)
			next = i + 1
		}
	}
	return attempts
}

// keptAttempt is an attempt with the steps that it gives to a grid.
type keptAttempt struct {
	workers []*steps.Worker
	// inStep groups the workers that ran the same steps, and offset is added to their step numbers.
	inStep [][]*steps.Worker
	offset int64
	// numbers are in ascending order, with the offset.
	numbers []int64
}

// keepSteps gives each attempt the steps that most of its ranks finished, without warm-up and those that a later one ran again.
func keepSteps(attempts [][]*steps.Worker) []keptAttempt {
	kept := make([]keptAttempt, len(attempts))
	taken := map[int64]bool{}
	for a, offset := range slices.Backward(numberOffsets(attempts)) {
		k := keptAttempt{workers: attempts[a], inStep: groupBySteps(attempts[a]), offset: offset}
		tallies := tallySteps([]keptAttempt{k}, func(step steps.Step) bool { return !step.WarmUp })
		maxWorkers := 0
		for _, t := range tallies {
			maxWorkers = max(maxWorkers, t.workers)
		}
		tallies = slices.DeleteFunc(tallies, func(t stepTally) bool { return 2*t.workers <= maxWorkers })
		k.numbers = make([]int64, 0, countSteps(tallies))
		for _, t := range tallies {
			for number := t.from; number < t.to; number++ {
				if taken[number] {
					continue
				}
				k.numbers = append(k.numbers, number)
				// Only earlier attempts look in taken. Most runs have one attempt, and need not fill it.
				if a > 0 {
					taken[number] = true
				}
			}
		}
		kept[a] = k
	}
	return kept
}

// upToPresent leaves out the steps beyond the one that the job has reached since it last resumed.
// They are lost work, which is charged to the restart, and would otherwise pass for the job's latest.
// It also leaves out the attempts that then have no steps.
func upToPresent(attempts []keptAttempt) (rest []keptAttempt, cut bool) {
	var present int64
	for _, k := range attempts {
		if n := len(k.numbers); n > 0 {
			present = k.numbers[n-1]
		}
	}
	for _, k := range attempts {
		end, _ := slices.BinarySearch(k.numbers, present+1)
		cut = cut || end < len(k.numbers)
		k.numbers = k.numbers[:end]
		if end > 0 {
			rest = append(rest, k)
		}
	}
	return rest, cut
}

// eachShape visits a grid for each series of attempts in which the job had one size and one number of stages.
// Across such a change a rank has other peers and other work, so nothing before it is compared with anything after.
func (j *job) eachShape(visit func(*grid)) {
	attempts, cut := upToPresent(j.kept)
	shape := func(a int) [2]int {
		return [2]int{attempts[a].workers[0].WorldSize, attempts[a].workers[0].Place.Stages}
	}
	from := 0
	for to := 1; to <= len(attempts); to++ {
		if to < len(attempts) && shape(to) == shape(from) {
			continue
		}
		if to-from == len(attempts) && !cut {
			visit(j.grid)
		} else if g := newGrid(attempts[from:to]); g != nil {
			g.floor, g.superseded = j.grid.floor, to < len(attempts)
			visit(g)
		}
		from = to
	}
}

// numberOffsets says what to add to each attempt's step numbers, so that steps
// that were only counted go on from one attempt to the next.
func numberOffsets(attempts [][]*steps.Worker) []int64 {
	offsets := make([]int64, len(attempts))
	var next int64
	for a, attempt := range attempts {
		if slices.ContainsFunc(attempt, hasCountedSteps) {
			offsets[a] = next
		}
		for _, w := range attempt {
			if n := len(w.Steps); n > 0 {
				next = max(next, offsets[a]+w.Steps[n-1].Number+1)
			}
		}
	}
	return offsets
}
