package training

import (
	"strings"
	"testing"

	"github.com/steplens/steplens/bench/accuracy/suite"
	"github.com/steplens/steplens/internal/analysis/finding"
)

// A sample this small cannot show a rate of 1%, so it allows one miss more than each target does.
func TestSampleOfTheGrid(t *testing.T) {
	var wrong, table strings.Builder
	s := &suite.Suite{Runs: 4, Seed: 5_000_000, Out: &table, Log: &wrong}
	results, err := grid{Suite: s, maxRanks: 8, maxSteps: 50}.run()
	if err != nil {
		t.Fatal(err)
	}
	results.print(s)
	for _, target := range targets {
		if total := results.total(target.picks); total.runs < 30 || float64(total.right+1) < target.minShare*float64(total.runs) {
			t.Errorf("%s: %d of %d\n%s%s", target.name, total.right, total.runs, &table, &wrong)
		}
	}
}

// Two days of steps of 20 s are 17 stretches.
func TestSampleOfTheLongRuns(t *testing.T) {
	var wrong strings.Builder
	all := months{Suite: &suite.Suite{Months: 1, Seed: 5_000_000, Log: &wrong}, seconds: 2 * day, step: 20, lengths: []float64{hour}}.run()
	if total := totalMonths(all, func(*month) bool { return true }); total != (monthTotals{12, 12, 8, 8, 24, 24}) {
		t.Errorf("%+v\n%s", total, &wrong)
	}
}

func TestJudge(t *testing.T) {
	straggler := func(ranks ...int) finding.Finding { return finding.Finding{Kind: finding.Straggler, Ranks: ranks} }
	pauses := finding.Finding{Kind: finding.Pauses}
	for i, c := range []struct {
		kind         finding.Kind
		ranks        []int
		findings     []finding.Finding
		right, alone bool
	}{
		{"", nil, nil, true, true},
		{"", nil, []finding.Finding{pauses}, false, false},
		{finding.Straggler, []int{1, 2}, []finding.Finding{straggler(2), straggler(1)}, true, true},
		{finding.Straggler, []int{1}, []finding.Finding{straggler(1), pauses}, true, false},
		{finding.Straggler, []int{1}, []finding.Finding{straggler(1, 2)}, false, false},
		{finding.Straggler, []int{1}, nil, false, false},
		{finding.Pauses, nil, []finding.Finding{pauses, straggler(3)}, false, false},
	} {
		if o := judge(c.kind, c.ranks, c.findings); o.right != c.right || o.alone != c.alone {
			t.Errorf("case %d: got %+v", i, o)
		}
	}
}
