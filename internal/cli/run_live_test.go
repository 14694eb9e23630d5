package cli

import (
	"testing"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/server/monitor"
)

func TestALiveWindowStaysBoundedAndSeldomMoves(t *testing.T) {
	const spansEachSecond, seconds = 1000, 10 * maxLiveSpans / 1000
	windows, moves, last := liveWindows{}, 0, time.Time{}
	for second := 1; second <= seconds; second++ {
		end, p := recordtest.Epoch.Add(time.Duration(second)*time.Second), &record.Process{}
		p.Activity[record.Traces] = record.Activity{Count: int64(second * spansEachSecond), First: recordtest.Epoch.UnixNano(), Last: end.UnixNano()}
		since := windows.filter(&runs.Run{ID: "r", Processes: []*runs.Process{{Process: p}}}, end).Since
		if since.IsZero() != (second*spansEachSecond <= maxLiveSpans) {
			t.Fatalf("after %d s the window begins at %v", second, since)
		}
		if spans := end.Sub(since).Seconds() * spansEachSecond; !since.IsZero() && (spans < 0.49*maxLiveSpans || spans > 1.01*maxLiveSpans) {
			t.Fatalf("after %d s the window has %.0f spans", second, spans)
		}
		if !since.Equal(last) {
			moves, last = moves+1, since
		}
	}
	if moves != 18 {
		t.Errorf("it moved %d times", moves)
	}
}

func TestAFindingThatCeasesAsTheWindowMovesIsNotSaidToResolve(t *testing.T) {
	at := func(minutes time.Duration) time.Time { return recordtest.Epoch.Add(minutes * time.Minute) }
	w := liveWindow{since: at(10), moved: at(20)}
	resolved := func(began, ceased time.Duration) monitor.Event {
		return monitor.Event{Change: monitor.Resolved, Finding: finding.Finding{Began: at(began)}, Ceased: at(ceased)}
	}
	if !w.hides(resolved(9, 25)) || !w.hides(resolved(11, 20)) || w.hides(resolved(11, 25)) {
		t.Error("only one that began within the window, and ceased while that stood still, has resolved")
	}
}
