package finding

import (
	"testing"
	"time"

	"github.com/steplens/steplens/internal/runs"
)

func TestAKeyFindsItsFindingInALaterReportAndNoOther(t *testing.T) {
	minute := func(n int64) time.Time { return time.Unix(1_773_150_000+60*n, 0) }
	straggler := func(from, to int64, ranks ...int) Finding {
		return Finding{Kind: Straggler, Ranks: ranks, Began: minute(from), Ended: minute(to)}
	}
	slowCode := func(function string, to int64) Finding {
		return Finding{Kind: SlowCode, Function: function, Began: minute(10 - to/10), Ended: minute(to)}
	}
	hang := func(step, at int64, rank int) Finding {
		return Finding{Kind: Hang, Ranks: []int{rank}, Steps: &runs.Steps{step, step}, Began: minute(at), Ended: minute(at)}
	}
	for name, c := range map[string]struct {
		linked Finding
		later  []Finding
		want   int
	}{
		"another comes first":     {straggler(10, 20, 5), []Finding{straggler(10, 40, 1), straggler(10, 30, 5)}, 1},
		"it gains a rank":         {straggler(10, 20, 5), []Finding{straggler(10, 40, 1), straggler(10, 30, 4, 5)}, 1},
		"it loses a rank":         {straggler(10, 20, 4, 5), []Finding{straggler(10, 30, 5)}, 0},
		"it began earlier":        {straggler(10, 20, 5), []Finding{straggler(4, 30, 5)}, 0},
		"it began a little later": {straggler(10, 20, 5), []Finding{straggler(12, 30, 5)}, 0},
		"the fault returns":       {straggler(10, 20, 5), []Finding{straggler(90, 900, 5), straggler(11, 20, 5)}, 1},
		"only its return is left": {straggler(10, 20, 5), []Finding{straggler(90, 900, 5)}, -1},
		"only another is left":    {straggler(10, 20, 5), []Finding{straggler(10, 20, 1)}, -1},
		"another team's is left":  {Finding{Kind: HostBound, Ranks: []int{0}}, []Finding{{Kind: HostBound, Ranks: []int{4}}}, -1},
		"it has a name":           {slowCode("a-b", 15), []Finding{slowCode("a", 40), slowCode("a-b", 40)}, 1},
		"the collector gains a line": {
			Finding{Kind: SlowCode, Cause: CauseGC, Phase: "gc"},
			[]Finding{{Kind: SlowCode, Function: "tidy"}, {Kind: SlowCode, Cause: CauseGC, Phase: "gc", Function: "tidy"}}, 1,
		},
		"a hang's blame moves": {hang(40, 10, 1), []Finding{hang(7, 2, 1), hang(41, 12, 2)}, 1},
	} {
		if got := Find(c.later, Keys([]Finding{c.linked})[0]); got != c.want {
			t.Errorf("%s: found %d, want %d", name, got, c.want)
		}
	}

	findings := []Finding{
		straggler(10, 20, 5), straggler(10, 20, 1), hang(40, 30, 1),
		{Kind: HostBound, Ranks: []int{2}}, {Kind: HostBound, Ranks: []int{0}}, {Kind: HostBound, Phase: "a"}, {Kind: HostBound, Phase: "b"},
	}
	for i, key := range Keys(findings) {
		if got := Find(findings, key); got != i {
			t.Errorf("%s finds %d, want %d", key, got, i)
		}
	}
	for key, want := range map[string]int{"hang": 2, "straggler": -1, "straggler-2": -1, "hang-sx": -1, "hang-": -1, "": -1} {
		if got := Find(findings, key); got != want {
			t.Errorf("%q finds %d, want %d", key, got, want)
		}
	}
}
