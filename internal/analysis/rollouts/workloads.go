package rollouts

import (
	"cmp"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/loadmodel"
	table "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/parallel"
	"github.com/steplens/steplens/internal/support/stats"
)

// call is one generation. It counts towards its worker's load even if its tokens are unknown.
type call struct {
	table.Call
	// start is in Unix nanoseconds, by the worker's clock.
	start int64
	// load is the mean number of calls under way on the worker during this one, and held the mean sum of their lengths in tokens.
	load, held float64
	// ahead is the number of calls under way when it arrived.
	ahead float32
	// pace is its seconds per token, less what load and lengths explain.
	pace float32
}

func (c *call) end() int64 { return c.start + max(int64(float64(c.Seconds)*1e9), 1) }

func (c *call) timed() bool { return c.Output > 0 && c.Seconds > 0 }

func (c *call) perToken() float64 { return float64(c.Seconds) / float64(c.Output) }

// workload is the calls that one worker served in one batch.
type workload struct {
	batch  *batch
	worker int32
	// calls has all of them. Timed is its first part: the calls whose tokens and lengths are known.
	calls, timed []call
	// peers are all workloads of the batch that have timed calls.
	peers []*workload

	// pace is the logarithm of its calls' median pace, and excess is how far that lies above the median of its peers'.
	pace, excess float64
	// raw and rawExcess are the same figures for the plain seconds per token, with no allowance for load or lengths.
	raw, rawExcess float64
	// peerCalls counts the peers' timed calls. It is zero if the workload is not compared.
	peerCalls int
}

// listWorkloads returns the named workers' workloads, by batch and by worker.
func (a *analysis) listWorkloads() (byBatch, byWorker [][]*workload) {
	byBatch, byWorker = make([][]*workload, len(a.batches)), make([][]*workload, len(a.Workers))
	parallel.Each(len(a.batches), func() func(int) {
		var calls []call
		return func(i int) {
			calls = calls[:0]
			for _, e := range a.batches[i].entries {
				for _, c := range a.attempt(e).Calls {
					if c.Worker != 0 {
						calls = append(calls, call{Call: c, start: e.start + int64(float64(c.Offset)*1e9)})
					}
				}
			}
			byBatch[i] = splitWorkloads(a.batches[i], calls)
		}
	})
	for _, workloads := range byBatch {
		for _, w := range workloads {
			byWorker[w.worker] = append(byWorker[w.worker], w)
		}
	}
	parallel.Each(len(byWorker), func() func(int) {
		var events []event
		return func(worker int) { events = measureLoad(byWorker[worker], events[:0]) }
	})
	return byBatch, byWorker
}

// splitWorkloads copies a batch's calls into a workload for each worker.
func splitWorkloads(b *batch, calls []call) (workloads []*workload) {
	counts := map[int32]int{}
	for i := range calls {
		counts[calls[i].Worker]++
	}
	byWorker, room := make(map[int32]*workload, len(counts)), make([]call, len(calls))
	for _, timed := range [...]bool{true, false} {
		for i := range calls {
			c := &calls[i]
			if c.timed() != timed {
				continue
			}
			w := byWorker[c.Worker]
			if w == nil {
				w = &workload{batch: b, worker: c.Worker, calls: room[:0]}
				byWorker[c.Worker] = w
				workloads = append(workloads, w)
				room = room[counts[c.Worker]:]
			}
			w.calls = append(w.calls, *c)
			if timed {
				w.timed = w.calls
			}
		}
	}
	return workloads
}

// event is the start or the end of a call.
type event struct {
	at   int64
	call *call
}

// measureLoad sets the load of one worker's calls. Steps may overlap, so it sweeps them all together.
func measureLoad(workloads []*workload, events []event) []event {
	for from := 0; from < len(workloads); {
		// Sorting is quicker in pieces, and the worker is idle between most batches.
		events = events[:0]
		to, busyUntil := from, int64(math.MinInt64)
		for ; to < len(workloads) && (to == from || workloads[to].calls[0].start < busyUntil); to++ {
			for i := range workloads[to].calls {
				c := &workloads[to].calls[i]
				events = append(events, event{c.start, c}, event{c.end(), c})
				busyUntil = max(busyUntil, c.end())
			}
		}
		from = to
		slices.SortFunc(events, func(x, y event) int { return cmp.Compare(x.at, y.at) })
		sweep(events)
	}
	return events
}

// sweep integrates a worker's count of calls, and the tokens that they hold, over time. A call's
// load is the integral's growth over its length. It is taken to gain its tokens at an even rate.
func sweep(events []event) {
	var running, held, rate, runningArea, heldArea float64
	for i, e := range events {
		c := e.call
		elapsed := float64(e.at-events[max(i-1, 0)].at) / 1e9
		runningArea += running * elapsed
		heldArea += (held + rate*elapsed/2) * elapsed
		held += rate * elapsed
		input := float64(c.Input)
		output := float64(max(c.Output, 0))
		seconds := float64(c.end()-c.start) / 1e9
		if e.at == c.start {
			c.ahead = float32(running)
			// Until the call ends, these hold the integrals at its start.
			c.load = runningArea
			c.held = heldArea
			running++
			held += input
			rate += output / seconds
		} else {
			c.load = (runningArea - c.load) / seconds
			c.held = max(heldArea-c.held, 0) / seconds
			running--
			held = held - input - output
			rate -= output / seconds
		}
	}
}

// compareWorkloads sets the paces of one batch's calls and workloads, and each workload's excess over the median of the others.
func compareWorkloads(workloads []*workload, m *loadmodel.Model, scratch []float64) []float64 {
	peers := slices.DeleteFunc(slices.Clone(workloads), func(w *workload) bool { return len(w.timed) == 0 })
	total := 0
	for _, w := range peers {
		scratch = scratch[:0]
		for i := range w.timed {
			c := &w.timed[i]
			c.pace = float32(c.perToken() / m.Factor(termsOf(c)))
			scratch = append(scratch, float64(c.pace))
		}
		w.pace = math.Log(stats.Median(scratch))
		for i := range w.timed {
			scratch[i] = w.timed[i].perToken()
		}
		w.raw = math.Log(stats.Median(scratch))
		w.peers = peers
		total += len(w.timed)
	}
	if len(peers) < 2 {
		return scratch
	}
	paces, raws := make([]float64, len(peers)), make([]float64, len(peers))
	for i, w := range peers {
		paces[i], raws[i] = w.pace, w.raw
	}
	slices.Sort(paces)
	slices.Sort(raws)
	for _, w := range peers {
		w.excess = w.pace - loadmodel.MedianWithout(paces, w.pace)
		w.rawExcess = w.raw - loadmodel.MedianWithout(raws, w.raw)
		w.peerCalls = total - len(w.timed)
	}
	return scratch
}
