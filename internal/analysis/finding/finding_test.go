package finding

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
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

func TestTheReferenceListsEveryKindAndNoOther(t *testing.T) {
	page, err := os.ReadFile("../../../docs/reference.md")
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(page), "| Job | `kind` |")
	table, _, _ = strings.Cut(table, "\n\n")
	var listed []Kind
	for _, row := range strings.Split(table, "\n")[2:] {
		for _, name := range regexp.MustCompile("`(\\w+)`").FindAllStringSubmatch(strings.Split(row, "|")[2], -1) {
			listed = append(listed, Kind(name[1]))
		}
	}
	slices.Sort(listed)
	if diff := cmp.Diff(slices.Sorted(maps.Keys(kinds)), listed); diff != "" {
		t.Error(diff)
	}
}
