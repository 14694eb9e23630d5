package e2e

import (
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/testkit"
)

// runNemoLens runs the example on three ranks, with no run id, and reports on it while the server is still up.
func runNemoLens(t *testing.T, protocol string, args ...string) *report.Run {
	python, server := testkit.Python(t), testkit.Serve(t)
	endpoint := map[string]string{"grpc": server.GRPC, "http/protobuf": server.HTTP}[protocol]
	job := exec.CommandContext(t.Context(), python, append([]string{
		"-m", "torch.distributed.run", "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1",
		"--nproc-per-node", "3", testkit.Path("examples", "nemo-lens", "train.py"),
	}, args...)...)
	job.Env = append(os.Environ(), "OTEL_EXPORTER_OTLP_ENDPOINT="+endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL="+protocol,
		"NEMO_LENS_ENABLED=1", "NEMO_LENS_EXPORT_STRATEGY=all_ranks", "NEMO_LENS_SPAN_GROUPS=per_step")
	if output, err := job.CombinedOutput(); err != nil {
		t.Fatalf("the job failed: %v\n%s", err, output)
	}
	run := server.Report(t)
	if run.Training == nil || run.Training.Ranks != 3 || run.Training.Steps != 40 {
		t.Fatalf("want 3 ranks and 40 steps, got:\n%s", testkit.Run(t, "report", "--data", server.Data))
	}
	return run
}

func TestLiveNemoLensJobNamesItsSlowRank(t *testing.T) {
	run := runNemoLens(t, "grpc", "--slow-rank", "1", "--slow-from", "15", "--delay", "0.12")
	if len(run.Findings) != 1 {
		t.Fatalf("want one finding, got %+v", run.Findings)
	}
	const cost = 25 * 0.12
	f := run.Findings[0]
	if f.Kind != finding.Straggler || !slices.Equal(f.Ranks, []int{1}) || f.Phase != "train.forward" ||
		*f.Steps != (runs.Steps{15, 39}) || f.CostSeconds < 0.85*cost || f.CostSeconds > 1.15*cost {
		t.Errorf("want rank 1, train.forward, steps 15-39 and %v s, got %+v in steps %v", cost, f, f.Steps)
	}
}

func TestLiveNemoLensJobWithNoFaultHasNoFinding(t *testing.T) {
	if run := runNemoLens(t, "http/protobuf"); len(run.Findings) > 0 {
		t.Errorf("false findings: %+v", run.Findings)
	}
}
