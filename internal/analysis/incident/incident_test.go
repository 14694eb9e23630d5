package incident_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/incident"
)

func TestLimitKeepsTheOngoingAndThenTheCostliest(t *testing.T) {
	d := finding.Diagnosis{Findings: []finding.Finding{{Kind: finding.Errors}}}
	for cost := range 10 {
		d.Findings = append(d.Findings, finding.Finding{Kind: finding.Queueing, CostSeconds: float64(10 + cost)})
	}
	incident.Limit(&d)
	if len(d.Findings) != 11 || d.Hints != nil {
		t.Fatalf("ten of a kind gave %+v", d)
	}

	d.Findings = append(d.Findings, finding.Finding{Kind: finding.Queueing, CostSeconds: 1, Ongoing: true})
	incident.Limit(&d)
	var costs []float64
	for _, f := range d.Findings {
		costs = append(costs, f.CostSeconds)
	}
	if want := []float64{0, 11, 12, 13, 14, 15, 16, 17, 18, 19, 1}; !slices.Equal(costs, want) {
		t.Errorf("kept the costs %v, want %v", costs, want)
	}
	if len(d.Hints) != 1 || !strings.Contains(d.Hints[0], "Only 10 of 11 queueing findings") {
		t.Errorf("the hints are %q", d.Hints)
	}
}

func TestLimitSaysWhenOngoingOnesAreLeftOut(t *testing.T) {
	d := finding.Diagnosis{Findings: slices.Repeat([]finding.Finding{{Kind: finding.SlowReplica, Ongoing: true}}, 53)}
	incident.Limit(&d)
	if len(d.Findings) != 50 || len(d.Hints) != 1 || !strings.Contains(d.Hints[0], "3 still hold") {
		t.Errorf("%d findings, with the hints %q", len(d.Findings), d.Hints)
	}
}
