package main

import (
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/model"
)

// A sample this small cannot show a rate of 1%, so it allows one miss more than each target does.
func TestSampleOfTheGrid(t *testing.T) {
	var wrong, table strings.Builder
	results, err := grid{runs: 4, mostRanks: 8, mostSteps: 50, seed: 5_000_000, log: &wrong}.run()
	if err != nil {
		t.Fatal(err)
	}
	results.print(&table)
	for _, target := range targets {
		if total := results.total(target.picks); total.runs < 30 || float64(total.right+1) < target.least*float64(total.runs) {
			t.Errorf("%s: %d of %d\n%s%s", target.name, total.right, total.runs, &table, &wrong)
		}
	}
}

func TestJudge(t *testing.T) {
	straggler := func(ranks ...int) model.Finding { return model.Finding{Kind: model.Straggler, Ranks: ranks} }
	pauses := model.Finding{Kind: model.Pauses}
	for i, c := range []struct {
		kind         model.Kind
		ranks        []int
		findings     []model.Finding
		right, alone bool
	}{
		{"", nil, nil, true, true},
		{"", nil, []model.Finding{pauses}, false, false},
		{model.Straggler, []int{1, 2}, []model.Finding{straggler(2), straggler(1)}, true, true},
		{model.Straggler, []int{1}, []model.Finding{straggler(1), pauses}, true, false},
		{model.Straggler, []int{1}, []model.Finding{straggler(1, 2)}, false, false},
		{model.Straggler, []int{1}, nil, false, false},
		{model.Pauses, nil, []model.Finding{pauses, straggler(3)}, false, false},
	} {
		if o := judge(c.kind, c.ranks, c.findings); o.right != c.right || o.alone != c.alone {
			t.Errorf("case %d: got %+v", i, o)
		}
	}
}
