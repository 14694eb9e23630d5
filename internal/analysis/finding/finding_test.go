package finding

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/steplens/steplens/internal/runs"
)

func TestSortComparesOnlyCostsOfOneUnit(t *testing.T) {
	want := []Finding{
		{Kind: Crash}, {Kind: Hang}, {Kind: Straggler, CostSeconds: 9}, {Kind: LongTail, CostSeconds: 1},
		{Kind: Queueing, CostSeconds: 5000}, {Kind: SlowReplica, CostSeconds: 300}, {Kind: Errors},
	}
	got := slices.Clone(want)
	slices.Reverse(got)
	Sort(got)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestWhatMakesTwoFindingsOne(t *testing.T) {
	from := func(step int64) *runs.Steps { return &runs.Steps{step, step + 5} }
	for _, c := range []struct {
		a, b Finding
		same bool
	}{
		{Finding{Kind: Straggler, Ranks: []int{5}, Steps: from(1), CostSeconds: 1}, Finding{Kind: Straggler, Ranks: []int{4, 5}, Steps: from(9)}, true},
		{Finding{Kind: Straggler, Ranks: []int{5}}, Finding{Kind: Straggler, Ranks: []int{4}}, false},
		{Finding{Kind: Straggler, Ranks: []int{5}}, Finding{Kind: StageImbalance, Ranks: []int{5}}, false},
		{Finding{Kind: Hang, Ranks: []int{1}, Steps: from(7)}, Finding{Kind: Hang, Ranks: []int{2}, Steps: from(8)}, true},
		{Finding{Kind: Restart, Steps: from(20)}, Finding{Kind: Restart, Steps: from(40)}, false},
		{Finding{Kind: SlowStage, Stage: "tool"}, Finding{Kind: SlowStage, Stage: "judge"}, false},
		{Finding{Kind: Queueing}, Finding{Kind: Queueing, Replica: "a"}, true},
		{Finding{Kind: Queueing, Replica: "b"}, Finding{Kind: Queueing, Replica: "a"}, false},
	} {
		a, b := c.a.Identity(), c.b.Identity()
		if a.Matches(b) != c.same || b.Matches(a) != c.same {
			t.Errorf("%+v and %+v: want the same: %v", a, b, c.same)
		}
	}
}

func TestTheManualExplainsEachKindOnce(t *testing.T) {
	page, err := os.ReadFile("../../../docs/findings.md")
	if err != nil {
		t.Fatal(err)
	}
	fields, err := os.ReadFile("../../../docs/reference/json.md")
	if err != nil {
		t.Fatal(err)
	}
	var listed []Kind
	for _, heading := range regexp.MustCompile("(?m)^### (`(\\w+)`)$").FindAllStringSubmatch(string(page), -1) {
		listed = append(listed, Kind(heading[2]))
		if !regexp.MustCompile(`(?m)^\| [^|]*` + heading[1]).Match(fields) {
			t.Errorf("docs/reference/json.md lacks the fields of %s", heading[1])
		}
	}
	slices.Sort(listed)
	if diff := cmp.Diff(slices.Sorted(maps.Keys(kinds)), listed); diff != "" {
		t.Error(diff)
	}
}
