package cli

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/steplens/steplens/internal/analysis/finding"
)

func TestTheLauncherPrintsEachFindingOnceItHasHeld(t *testing.T) {
	type findings = []finding.Finding
	tool, judge := finding.Finding{Kind: finding.SlowStage, Stage: "tool"}, finding.Finding{Kind: finding.SlowStage, Stage: "judge"}
	hang, blamed := finding.Finding{Kind: finding.Hang}, finding.Finding{Kind: finding.Hang, Ranks: []int{1}}
	var seen sightings
	for i, look := range []struct{ found, printed findings }{
		{findings{tool, judge}, nil},
		{findings{tool}, findings{tool}},
		// It has to hold anew, since it was gone.
		{findings{tool, judge}, nil},
		{findings{hang, judge}, findings{hang, judge}},
		{findings{blamed, tool, judge}, findings{blamed}},
		{findings{blamed, tool, judge}, nil},
	} {
		if diff := cmp.Diff(look.printed, seen.news(look.found, time.Time{}.Add(time.Duration(i+1)*liveProof))); diff != "" {
			t.Errorf("look %d: %s", i, diff)
		}
	}
}
