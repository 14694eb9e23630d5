package summary

import (
	"cmp"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/store"
)

const (
	// fullRecords is the usual size of a summary, which may have up to twice as many. It keeps a summary's
	// fixed costs small, and a read of the last minutes short.
	fullRecords = 1 << 14
	// A reader of the last minutes still needs every head. So from oldAge on, summaries that have one are made largeRecords large.
	largeRecords = 1 << 17
	oldAge       = 30 * time.Minute
	// MinRecords is the smallest summary that is worth a file or a row. Fewer records are summarised anew for each reader.
	MinRecords = 256
	// maxSmall summaries in a row are made into one, even if that is not full.
	maxSmall = 16
	// settleTime is how long a live process's latest records stay out of stored summaries, since batches overtake each other.
	settleTime = 10 * time.Second
)

// Cutter is a source that says where its processes are cut into stretches, for tests that any cuts give the same tables.
type Cutter interface {
	// Cuts lists the last instant of each stretch but the last, in ascending order.
	Cuts(*record.Process, record.Signal) []int64
}

// plan tracks which of one process's summaries of one kind are used, made and dropped during a read.
type plan struct {
	*runs.Process
	activity record.Activity
	// largeBefore is the instant before which summaries are made large, or zero.
	largeBefore int64
	// held are the summaries in use. They do not overlap, and are in order of time once the gaps are filled.
	held []*store.Summary
	// made are those of held that are worth saving, and dropped are stored ones that are of no more use.
	made, dropped []*store.Summary
	// unsaved says that none is to be saved.
	unsaved bool
}

// choose takes from a process's stored summaries the longest that do not overlap.
func (p *plan) choose(stored []*store.Summary) {
	slices.SortFunc(stored, func(a, b *store.Summary) int {
		return cmp.Or(cmp.Compare(a.From, b.From), cmp.Compare(b.Through, a.Through), cmp.Compare(b.Records, a.Records))
	})
	for _, s := range stored {
		switch {
		case s.Through > p.activity.Last: // It was made from a later snapshot.
		case len(p.held) > 0 && s.From <= p.held[len(p.held)-1].Through:
			p.dropped = append(p.dropped, s)
		default:
			p.held = append(p.held, s)
		}
	}
}

// drop gives up some of the held summaries.
func (p *plan) drop(unwanted func(*store.Summary) bool) {
	p.held = slices.DeleteFunc(p.held, func(s *store.Summary) bool {
		if unwanted(s) {
			p.dropped = append(p.dropped, s)
			return true
		}
		return false
	})
}

// dropSmall gives up the small summaries that a live process has left behind, once they can be made into a large one.
// A reader leaves that to Update, unless so many have piled up that no update seems to be running.
func (p *plan) dropSmall(updating bool) {
	first := len(p.held)
	for first > 0 && p.held[first-1].Records < fullRecords/2 {
		first--
	}
	small := p.held[first:]
	due := len(small) >= maxSmall || len(small) > 0 && recordsOf(small)+p.missing() >= fullRecords
	if due && (updating || len(small) >= 2*maxSmall) {
		from := small[0].From
		p.drop(func(s *store.Summary) bool { return s.From >= from })
	}
}

// dropOld gives up the first consecutive old summaries that can be made into a large one.
func (p *plan) dropOld() {
	first, records := 0, int64(0)
	for i, s := range p.held {
		if s.Through >= p.largeBefore {
			return
		}
		records += s.Records
		if s.Records >= largeRecords/2 {
			first, records = i+1, 0
		} else if records >= largeRecords {
			joined := record.Interval{From: p.held[first].From, Through: s.Through}
			p.drop(func(s *store.Summary) bool { return s.Overlaps(joined) })
			return
		}
	}
}

func recordsOf(summaries []*store.Summary) (sum int64) {
	for _, s := range summaries {
		sum += s.Records
	}
	return sum
}

// missing counts the records that are in no held summary. It is negative if some that were summarised have gone.
func (p *plan) missing() int64 { return p.activity.Count - recordsOf(p.held) }

// gaps returns the intervals that are in no held summary, or none if those have every record.
func (p *plan) gaps() (gaps []record.Interval) {
	if n := len(p.held); p.missing() == 0 && (n == 0 || p.held[n-1].Through == p.activity.Last) {
		return nil
	}
	from := record.Always.From
	for _, s := range p.held {
		if s.From > from {
			gaps = append(gaps, record.Interval{From: from, Through: s.From - 1})
		}
		from = s.Through + 1
	}
	return append(gaps, record.Since(from))
}

// settled is the instant up to which no more records are expected. A process's own clock may be ahead.
func (p *plan) settled(now time.Time) int64 {
	if p.activity.Last > now.Add(-settleTime).UnixNano() {
		return p.activity.Last - int64(settleTime)
	}
	return p.activity.Last
}

// cuts returns where a gap is cut. Which records lie where is not known before they are read, so it takes them to be evenly spread.
func (p *plan) cuts(gap record.Interval, settled int64) (cuts []int64) {
	perRecord := float64(p.activity.Last-p.activity.First) / float64(p.activity.Count)
	from := max(gap.From, p.activity.First)
	cutUpTo := func(through int64, records float64) {
		count := int64(float64(through-from) / max(perRecord*records, 1))
		for i := int64(1); i < count; i++ {
			cuts = append(cuts, from+(through-from)/count*i)
		}
		if count > 0 {
			cuts = append(cuts, through)
			from = through
		}
	}
	if gap.Through < p.largeBefore {
		cutUpTo(gap.Through, largeRecords)
		return cuts
	}
	if p.largeBefore > from {
		cutUpTo(p.largeBefore, largeRecords)
	}
	if through := min(gap.Through, settled); through > from {
		cutUpTo(through, fullRecords)
	}
	return slices.Compact(append(cuts, settled))
}

// isWorthSaving reports whether a summary is settled, and either large enough or unable to grow.
func (p *plan) isWorthSaving(records, through, settled int64) bool {
	growing := through == settled && settled < p.activity.Last
	return through <= settled && p.activity.Count >= MinRecords && (records >= MinRecords || !growing)
}
