package serving

import (
	"cmp"
	"math"
	"math/bits"
	"slices"

	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/stats"
)

// This file finds when a station's requests waited for others. Two rules do: one for a queue
// that is long beside the requests' service, and one for a wait that is long beside a calm first token.

const (
	// A wait counts from manyTimes the calm TTFT, and from noticeableWait seconds.
	manyTimes, noticeableWait = 5, 0.2
	// Such waits make a queue if leastWaiters have them, for leastWaiting in all, with pauses of at most longestLull.
	leastWaiters, leastWaiting, longestLull = 5, int64(3e9), int64(2e9)
	// leastWaitingShare of the arrivals meanwhile must have waited.
	leastWaitingShare = 0.3
	// briefBatch is the time within which a batch of arrivals may clear, and be no queue.
	briefBatch = int64(1e9)
	// sampled requests are plenty for a median.
	sampled = 20_000
)

// beyondChance is how many must wait, after so many requests or ticks. In a long run a few long prompts come together now and then.
func beyondChance(before int) float64 {
	return leastWaiters + 2*max(math.Log10(float64(before)/1000), 0)
}

// waits says how long a station's requests waited for others.
type waits struct {
	station
	// calm is the median time to the first token, without the waits.
	calm float32
	// decode is added to the service of a prefill leg, which is over in a moment.
	decode float32
	// quick has a low TTFT for each class of prompts, for the requests that only a gateway saw. It may be nil.
	quick []float32
}

// Prompts are in classes by the bits of their lengths.
const classes = 33

func classOf(row *request) int { return bits.Len32(uint32(max(row.Computed(), 0))) }

// sampleOf visits some of the rows, evenly.
func sampleOf(rows []*request, visit func(*request)) {
	for i := 0; i < len(rows); i += 1 + len(rows)/sampled {
		visit(rows[i])
	}
}

func newWaits(s station, decode float32) *waits {
	w := &waits{station: s, decode: decode}
	var byClass [classes][]float32
	var all []float32
	sampleOf(s.served, func(row *request) {
		if (row.ByGateway() || requests.Known(row.Queue)) && requests.Known(row.TTFT) {
			byClass[classOf(row)], all = append(byClass[classOf(row)], row.TTFT), append(all, row.TTFT)
		}
	})
	if len(all) > 0 {
		// A prompt is read no more slowly than a longer one, which helps a class of which every request waited.
		w.quick = make([]float32, len(byClass))
		longer := float32(math.MaxFloat32)
		for class := len(byClass) - 1; class > 0; class-- {
			if len(byClass[class]) > 0 {
				longer = min(longer, stats.Quantile(byClass[class], 0.1))
			}
			w.quick[class] = longer
		}
		w.quick[0] = stats.Quantile(all, 0.1)
	}
	var own []float32
	sampleOf(s.served, func(row *request) {
		if wait, known := w.of(row); known && requests.Known(row.TTFT) {
			own = append(own, max(row.TTFT-wait, 0))
		}
	})
	w.calm = stats.Median(own)
	return w
}

func (w *waits) of(row *request) (seconds float32, known bool) {
	switch {
	case requests.Known(row.Queue):
		return row.Queue + row.Behind, true
	case w.quick != nil && row.ByGateway() && requests.Known(row.TTFT):
		return max(row.TTFT-w.quick[classOf(row)], 0), true
	}
	return 0, false
}

// service is the time that a request was served.
func (w *waits) service(row *request) float32 {
	wait, _ := w.of(row)
	if w.role == requests.Prefill {
		return row.E2E - wait + w.decode
	}
	return row.E2E - wait
}

func (w *waits) outlastsService(row *request) (shows, known bool) {
	served := w.service(row)
	return row.Queue > served, row.Queue+served >= 0
}

func (w *waits) isLong(row *request) (shows, known bool) {
	wait, known := w.of(row)
	return wait >= max(manyTimes*w.calm, noticeableWait) && w.calm > 0, known
}

func (w *waits) either(row *request) (shows, known bool) {
	long, known := w.isLong(row)
	outlasts, _ := w.outlastsService(row)
	return long || outlasts, known
}

// spell is a time in which some request was always waiting.
type spell struct {
	period
	// The rows from one index up to another arrived in it, and waiters of them waited.
	from, to, waiters int
}

// spells returns those of the rows in a range that show a symptom. It leaves out brief batches.
func (w *waits) spells(from, to int, shows test) (all []spell) {
	for i := from; i < to; i++ {
		row := w.served[i]
		if symptom, known := shows(row); !symptom || !known {
			continue
		}
		wait, _ := w.of(row)
		if n := len(all); n == 0 || row.Arrival > all[n-1].last {
			all = append(all, spell{period: period{first: row.Arrival}, from: i})
		}
		s := &all[len(all)-1]
		s.last, s.to, s.waiters = max(s.last, row.Arrival+int64(wait*1e9)), i+1, s.waiters+1
	}
	return slices.DeleteFunc(all, func(s spell) bool {
		return s.length() <= briefBatch && w.served[s.to-1].Arrival-s.first < s.length()/4
	})
}

// episodes returns the times at which the station queued.
func (w *waits) episodes(run []*request) (found []episode) {
	var ranges [][2]int
	for _, e := range (search{run: run, rows: w.served, shows: w.outlastsService, by: mostOfThirty}).episodes() {
		if s := w.spells(e.from, e.end(), w.outlastsService); len(s) > 0 && s[len(s)-1].last-s[0].first > briefBatch {
			ranges = append(ranges, [2]int{e.from, e.end()})
		}
	}
	for all := w.spells(0, len(w.served), w.isLong); len(all) > 0; {
		n, waiting, waiters := 0, int64(0), 0
		for ; n < len(all) && (n == 0 || all[n].first-all[n-1].last <= longestLull); n++ {
			waiting, waiters = waiting+all[n].length(), waiters+all[n].waiters
		}
		from, to := all[0].from, all[n-1].to
		if float64(waiters) >= beyondChance(from) && waiting >= leastWaiting && float64(waiters) >= leastWaitingShare*float64(to-from) {
			ranges = append(ranges, [2]int{from, to})
		}
		all = all[n:]
	}
	slices.SortFunc(ranges, func(a, b [2]int) int { return cmp.Compare(a[0], b[0]) })
	s := search{run: run, rows: w.served, shows: w.either, by: mostOfThirty}
	for len(ranges) > 0 {
		from, to := ranges[0][0], ranges[0][1]
		for ; len(ranges) > 0 && (ranges[0][0] <= to || isSilence(w.served[to-1:ranges[0][0]+1])); ranges = ranges[1:] {
			to = max(to, ranges[0][1])
		}
		e := episode{rows: w.served[from:to], from: from, judged: to - from}
		e.period = period{e.rows[0].Arrival, e.rows[len(e.rows)-1].Arrival}
		eachAffected([]episode{e}, w.either, func(*request) { e.affected++ })
		e.cleared = s.afterLag(e, s.clearedAt(e))
		found = append(found, e)
	}
	return found
}

// isSilence reports whether the time between two queues is mostly one without requests, which does not show that the first was over.
func isSilence(between []*request) bool {
	const least = int64(60e9)
	whole := between[len(between)-1].Arrival - between[0].Arrival
	for i := 1; i < len(between) && len(between) < tenInAHundred.of; i++ {
		if between[i].Arrival-between[i-1].Arrival > max(least, whole/2) {
			return true
		}
	}
	return false
}
