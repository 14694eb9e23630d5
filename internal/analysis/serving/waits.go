package serving

import (
	"cmp"
	"math"
	"math/bits"
	"slices"

	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/stats"
)

// This file finds when a station's requests waited for others. There are two rules: a queue that is long compared with the time
// in which requests are served, and a wait that is long compared with the TTFT when nothing waits.

const (
	// A wait is long if it is slowFactor times the calm TTFT, and at least minWaitSeconds.
	slowFactor     = 5
	minWaitSeconds = 0.2
	// Long waits make a queue if minWaiters requests have them, for minQueueNanos in all, with pauses of at most maxLullNanos.
	minWaiters    = 5
	minQueueNanos = int64(3e9)
	maxLullNanos  = int64(2e9)
	// minWaitingShare of the requests that arrive meanwhile must have waited.
	minWaitingShare = 0.3
	// A batch of arrivals that clears within briefBatchNanos is no queue.
	briefBatchNanos = int64(1e9)
	// maxSampled requests are plenty for a median.
	maxSampled = 20_000
)

// minWaitersAfter returns how many requests must wait for a queue that follows so many requests or ticks. It grows slowly, since
// in a long run a few long prompts now and then come together by chance.
func minWaitersAfter(before int) float64 {
	return minWaiters + 2*max(math.Log10(float64(before)/1000), 0)
}

// waits says how long a station's requests waited for others.
type waits struct {
	station
	// calm is the median time to the first token, without the waits.
	calm float32
	// decode is the typical time of a decode leg. It is added to the service of a prefill leg, which alone is too short to
	// compare a wait with.
	decode float32
	// quick has a low TTFT for each class of prompts, and may be nil. If only a gateway saw a request, its wait is what its TTFT
	// exceeds that by.
	quick []float32
}

// A prompt's class is the number of bits in its length. Class 0 is for unknown lengths.
const promptClasses = 33

func classOf(row *request) int { return bits.Len32(uint32(max(row.Computed(), 0))) }

// sampleOf visits some of the rows, evenly.
func sampleOf(rows []*request, visit func(*request)) {
	for i := 0; i < len(rows); i += 1 + len(rows)/maxSampled {
		visit(rows[i])
	}
}

func newWaits(s station, decode float32) *waits {
	w := &waits{station: s, decode: decode}
	var byClass [promptClasses][]float32
	var all []float32
	sampleOf(s.served, func(row *request) {
		if (row.ByGateway() || requests.Known(row.Queue)) && requests.Known(row.TTFT) {
			byClass[classOf(row)] = append(byClass[classOf(row)], row.TTFT)
			all = append(all, row.TTFT)
		}
	})
	if len(all) > 0 {
		// No class is slower than a longer one. That corrects a class in which every request waited.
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

// of returns how long a request waited for others.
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
	return wait >= max(slowFactor*w.calm, minWaitSeconds) && w.calm > 0, known
}

func (w *waits) queued(row *request) (shows, known bool) {
	long, known := w.isLong(row)
	outlasts, _ := w.outlastsService(row)
	return long || outlasts, known
}

// backlog is a time in which some request was always waiting.
type backlog struct {
	period
	// The rows from one index up to another arrived in it, and waiters of them waited.
	from, to, waiters int
}

// backlogs returns the backlogs of the rows in a range that show a symptom. It leaves out brief batches.
func (w *waits) backlogs(from, to int, shows test) (all []backlog) {
	for i := from; i < to; i++ {
		row := w.served[i]
		if !shows.holds(row) {
			continue
		}
		wait, _ := w.of(row)
		if n := len(all); n == 0 || row.Arrival > all[n-1].last {
			all = append(all, backlog{period: period{first: row.Arrival}, from: i})
		}
		s := &all[len(all)-1]
		s.last = max(s.last, row.Arrival+int64(wait*1e9))
		s.to = i + 1
		s.waiters++
	}
	return slices.DeleteFunc(all, func(s backlog) bool {
		return s.length() <= briefBatchNanos && w.served[s.to-1].Arrival-s.first < s.length()/4
	})
}

// episodes returns the times at which the station queued.
func (w *waits) episodes(run []*request) (found []episode) {
	var ranges [][2]int
	for _, e := range (search{run: run, rows: w.served, shows: w.outlastsService, by: majorityOfThirty}).episodes() {
		if s := w.backlogs(e.from, e.end(), w.outlastsService); len(s) > 0 && s[len(s)-1].last-s[0].first > briefBatchNanos {
			ranges = append(ranges, [2]int{e.from, e.end()})
		}
	}
	for all := w.backlogs(0, len(w.served), w.isLong); len(all) > 0; {
		n := 0
		waiting := int64(0)
		waiters := 0
		for ; n < len(all) && (n == 0 || all[n].first-all[n-1].last <= maxLullNanos); n++ {
			waiting += all[n].length()
			waiters += all[n].waiters
		}
		from, to := all[0].from, all[n-1].to
		if float64(waiters) >= minWaitersAfter(from) && waiting >= minQueueNanos && float64(waiters) >= minWaitingShare*float64(to-from) {
			ranges = append(ranges, [2]int{from, to})
		}
		all = all[n:]
	}
	slices.SortFunc(ranges, func(a, b [2]int) int { return cmp.Compare(a[0], b[0]) })
	s := search{run: run, rows: w.served, shows: w.queued, by: majorityOfThirty}
	for len(ranges) > 0 {
		from, to := ranges[0][0], ranges[0][1]
		for ; len(ranges) > 0 && (ranges[0][0] <= to || isSilence(w.served[to-1:ranges[0][0]+1])); ranges = ranges[1:] {
			to = max(to, ranges[0][1])
		}
		e := episode{rows: w.served[from:to], from: from, judged: to - from}
		e.period = period{e.rows[0].Arrival, e.rows[len(e.rows)-1].Arrival}
		eachAffected([]episode{e}, w.queued, func(*request) { e.affected++ })
		e.cleared = s.afterLag(e, s.clearedAt(e))
		found = append(found, e)
	}
	return found
}

// isSilence reports whether the time between two queues is mostly without requests. Such a time does not show that the first
// queue was over.
func isSilence(between []*request) bool {
	const minNanos = int64(60e9)
	whole := between[len(between)-1].Arrival - between[0].Arrival
	for i := 1; i < len(between) && len(between) < tenInAHundred.of; i++ {
		if between[i].Arrival-between[i-1].Arrival > max(minNanos, whole/2) {
			return true
		}
	}
	return false
}
