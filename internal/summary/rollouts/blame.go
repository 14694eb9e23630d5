package rollouts

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/steplens/steplens/internal/support/tree"
)

// culprit returns the span at which an attempt's error began. The assembler's sorted spans are the attempt's, in
// order of end, and some failed. Verdicts are the spans that said how it ended, and may be nil.
//
// An agent gets over most errors of its tools. So a failed attempt is blamed on the error that its verdict
// repeats, or else on the first after which it did not go on. If it got over all, the verdict's own span is at fault.
func (a *assembler) culprit(l *Labels, verdicts ...*traits) int32 {
	var origins []int32
	for _, i := range a.sorted {
		if a.traitsAt(i).failed && !a.places[i].failedBelow {
			origins = append(origins, i)
		}
	}
	if len(origins) == 0 {
		return tree.None
	}
	if l.State != Failed {
		return origins[max(slices.IndexFunc(origins, func(i int32) bool { return !a.places[i].caught }), 0)]
	}
	for _, i := range slices.Backward(origins) {
		own := a.traitsAt(i)
		repeats := func(v *traits) bool {
			return v != nil && v != own && len(own.error) >= minQuoteLength && strings.Contains(v.error, own.error)
		}
		if slices.ContainsFunc(verdicts, repeats) {
			return i
		}
	}
	wentOn := a.lastProgress()
	explains := slices.ContainsFunc(verdicts, func(v *traits) bool { return v != nil && v.error != "" })
	stopped := func(i int32) bool {
		return a.Nodes[i].End > wentOn && (!explains || a.traitsAt(i).role != Tool || !a.outlived(i))
	}
	for _, caught := range [...]bool{false, true} {
		for _, i := range origins {
			if a.places[i].caught == caught && stopped(i) {
				return i
			}
		}
	}
	for _, i := range slices.Backward(a.sorted) {
		if t := a.traitsAt(i); t.failed && (stopped(i) || slices.Contains(verdicts, t)) {
			return i
		}
	}
	return origins[len(origins)-1]
}

// minQuoteLength keeps an error that is only an exit status from being found in any message.
const minQuoteLength = 6

// outlived reports whether the attempt went on after a span for longer than passing an error up takes: half a second,
// and a tenth of its length. Spans that begin in that time may be its cleaning up.
func (a *assembler) outlived(i int32) bool {
	first := a.Nodes[i].Start
	last := a.Nodes[a.sorted[len(a.sorted)-1]].End
	next := last
	for _, other := range a.sorted {
		first = min(first, a.Nodes[other].Start)
		if other != i && a.Nodes[other].Start >= a.Nodes[i].End {
			next = min(next, a.Nodes[other].Start)
		}
	}
	return next-a.Nodes[i].End > max(int64(time.Second/2), (last-first)/10)
}

// lastProgress is when the attempt last began a turn, a judge or a tool that ended well. Errors before then did not stop it.
func (a *assembler) lastProgress() (at int64) {
	for _, i := range a.sorted {
		if t := a.traitsAt(i); t.role == Dispatch || t.role == Generation || t.role == Judging || t.role == Tool && !t.failed {
			at = max(at, a.Nodes[i].Start)
		}
	}
	return at
}

// blame labels an attempt with the span at which its error began.
func (a *assembler) blame(l *Labels, culprit int32) {
	if culprit == tree.None {
		return
	}
	if t := a.traitsAt(culprit); !t.outcome {
		l.ErrorStage = a.stages[t.stage].Name
		if t.role == Generation {
			l.ErrorWorker = cmp.Or(t.worker, a.ownWorker(culprit))
		}
	}
	for i := culprit; i != tree.None && l.Error == ""; i = a.Nodes[i].Parent {
		l.Error = a.traitsAt(i).error
	}
	l.Error = cmp.Or(l.Error, "no message")
}
