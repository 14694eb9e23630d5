package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/testkit"
)

func hangs(t *testing.T, options string) []string {
	return append([]string{"--", testkit.Python(t), jobScript("hangs.py")}, strings.Fields(options)...)
}

func TestRunNamesTheCauseOfAHang(t *testing.T) {
	t.Parallel()
	const kill = "--kill-on-hang 8s"
	at := func(comment string) string { return placeIn(t, jobScript("hangs.py"), comment) }
	for name, c := range map[string]struct {
		flags, options string
		status         int
		want, fact     string
	}{
		"a short loader":   {kill, "ddp --fault short --ranks 2", 124, "hang [1] out_of_data", "5 on rank 1, whose loader has ended; 6 or more on rank 0"},
		"that rank leaves": {"", "ddp --fault short-and-leaves", 1, "crash [1] out_of_data", "5 on rank 1"},
		"short, unnoticed": {kill, "ddp --fault short-unnoticed --ranks 2", 124, "hang [1] out_of_data", "in 3 epochs: 17 on rank 1"},
		"evaluation, in DDP": {kill, "ddp --fault evaluates --rank 0 --ranks 2", 124, "hang [0] mismatch",
			"rank 0 began broadcast of Float [16], at " + at("evaluates here")},
		"until a timeout": {"", "ddp --fault evaluates --rank 0 --ranks 2 --timeout 6", 1, "hang [0] mismatch", at("evaluates here")},
		"another group":   {kill, "ddp --fault other-group --rank 0", 124, "hang [0] mismatch", at("strays here")},
		"in three kinds":  {kill, "grid --ranks 8 --fault stuck --rank 5", 124, "hang [5] stuck", "Rank 1 waits for rank 5 in recv on group mesh_stage"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			data := t.TempDir()
			launch(t, slices.Concat([]string{"--data", data}, strings.Fields(c.flags), hangs(t, c.options))...).wantStatus(c.status)
			findings := testkit.Report(t, "--data", data).Findings
			if len(findings) == 0 {
				t.Fatal("no finding")
			}
			f := findings[0]
			text := f.Summary + strings.Join(f.Evidence, "\n")
			if fmt.Sprint(f.Kind, " ", f.Ranks, " ", f.Cause) != c.want || !strings.Contains(text, c.fact) {
				t.Errorf("want %s with %q, got %+v", c.want, c.fact, f)
			}
		})
	}
}

func TestRunDescribesARankInItsOwnCodeAndCallsItNoHang(t *testing.T) {
	t.Parallel()
	data := t.TempDir()
	job := launch(t, append([]string{"--data", data}, hangs(t, "ddp --fault side-work --rank 0 --ranks 2")...)...)
	job.await("in the job's own code after step 11, in upload (" + placeIn(t, jobScript("hangs.py"), "uploads here"))
	run := testkit.Report(t, "--data", data)
	if slices.ContainsFunc(run.Findings, func(f finding.Finding) bool { return f.Kind.Urgent() }) || strings.Contains(job.stderr, "steplens: hang") {
		t.Errorf("got %+v", run.Findings)
	}
}
