//go:build unix

package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/testkit"
)

// The examples sleep for their work, so these tests cost little CPU. Their
// planted faults double or triple a time, to stand clear of a loaded machine.

// exampleReport is the documented part of `report --json`.
type exampleReport struct {
	ID       string
	Findings []finding.Finding
	Training struct {
		Ranks, Steps int
		Phases       map[string]exampleDistribution
	}
	Rollouts struct {
		Count  int
		Status map[string]int
		Stages map[string]exampleDistribution
	}
	Serving struct {
		Requests, Errors int
		TTFT, TPOT       exampleDistribution
		KVTransfer       exampleDistribution `json:"kv_transfer"`
	}
}

type exampleDistribution struct {
	Count int
	P50   float64
}

// near reports whether there are count values, of which the median is a sleep
// of that many seconds. A loaded machine wakes even a short sleep late.
func (d exampleDistribution) near(count int, seconds float64) bool {
	return d.Count == count && d.P50 >= seconds*0.99 && d.P50 < seconds*2+0.1
}

func reportOfExample(t *testing.T, args ...string) exampleReport {
	t.Helper()
	output := testkit.Run(t, append([]string{"report", "--json"}, args...)...)
	var reply struct{ Runs []exampleReport }
	if err := json.Unmarshal(output, &reply); err != nil || len(reply.Runs) != 1 {
		t.Fatalf("want the report of one run (%v), got:\n%s", err, output)
	}
	return reply.Runs[0]
}

// onlyFinding returns the one finding, which must be of that kind. If kind is
// empty there must be none.
func (r exampleReport) onlyFinding(t *testing.T, kind finding.Kind) finding.Finding {
	t.Helper()
	if kind == "" && len(r.Findings) == 0 {
		return finding.Finding{}
	}
	if len(r.Findings) != 1 || r.Findings[0].Kind != kind {
		t.Fatalf("want only %q, got %+v", kind, r.Findings)
	}
	return r.Findings[0]
}

// examples is a folder of the built examples, with the server that they share.
type examples struct {
	folder string
	server *testkit.Server
}

// command returns the command line's example, with no environment but env.
func (e examples) command(t *testing.T, line, env string) *exec.Cmd {
	words := strings.Fields(line)
	cmd := exec.CommandContext(t.Context(), filepath.Join(e.folder, words[0]), words[1:]...)
	cmd.Env = strings.Fields("OTEL_EXPORTER_OTLP_ENDPOINT=" + e.server.GRPC + " " + env)
	cmd.Stderr = t.Output()
	return cmd
}

// run runs an example as a run of its own, and returns the server's report.
func (e examples) run(t *testing.T, line, env string) exampleReport {
	t.Helper()
	id := path.Base(t.Name())
	if err := e.command(t, line, env+" NEMO_LENS_RUN_ID="+id).Run(); err != nil {
		t.Fatal(err)
	}
	return reportOfExample(t, "--data", e.server.Data, id)
}

func TestExamples(t *testing.T) {
	e := examples{t.TempDir(), testkit.Serve(t)}
	build := exec.Command("go", "build", "-o", e.folder, "./examples/training", "./examples/rollouts", "./examples/serving")
	build.Dir = testkit.Path()
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("build the examples: %v\n%s", err, output)
	}
	// The cases sleep side by side. t.Parallel would run only one on each core.
	var cases sync.WaitGroup
	start := func(name string, test func(*testing.T)) { cases.Go(func() { t.Run(name, test) }) }
	e.training(start)
	e.rollouts(start)
	e.serving(start)
	cases.Wait()
}

func (e examples) training(start func(string, func(*testing.T))) {
	const allRanks = "STEPLENS_ENABLED=1 STEPLENS_SPAN_GROUPS=per_step STEPLENS_EXPORT_STRATEGY=all_ranks"

	start("one rank by the environment alone", func(t *testing.T) {
		r := e.run(t, "training", "NEMO_LENS_ENABLED=1 NEMO_LENS_SPAN_GROUPS=per_step")
		r.onlyFinding(t, "")
		if r.ID != path.Base(t.Name()) || r.Training.Ranks != 1 || r.Training.Steps != 10 {
			t.Errorf("got %+v", r)
		}
	})
	start("healthy training", func(t *testing.T) {
		r := e.run(t, "training -ranks 4 -steps 30", allRanks)
		r.onlyFinding(t, "")
		if backward := r.Training.Phases["backward"]; r.Training.Ranks != 4 || r.Training.Steps != 30 || !backward.near(backward.Count, 0.12) {
			t.Errorf("got %+v", r.Training)
		}
	})
	start("straggler", func(t *testing.T) {
		r := e.run(t, "training -ranks 4 -steps 30 -slow-rank 2", allRanks+" OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf")
		// It loses 120 ms in each of 30 steps.
		if f := r.onlyFinding(t, "straggler"); !slices.Equal(f.Ranks, []int{2}) || f.Phase != "forward" || f.CostSeconds < 2.5 || f.CostSeconds > 4.5 {
			t.Errorf("got %+v", f)
		}
	})
	start("ranks with no common id are one run", func(t *testing.T) {
		server := testkit.Serve(t)
		var ranks []*exec.Cmd
		for _, rank := range []string{"0", "1"} {
			cmd := e.command(t, "training", allRanks+" WORLD_SIZE=2 RANK="+rank+" OTEL_EXPORTER_OTLP_ENDPOINT="+server.GRPC)
			if err := cmd.Start(); err != nil {
				t.Fatal(err)
			}
			ranks = append(ranks, cmd)
		}
		for _, cmd := range ranks {
			if err := cmd.Wait(); err != nil {
				t.Error(err)
			}
		}
		if r := reportOfExample(t, "--data", server.Data); r.Training.Ranks != 2 {
			t.Errorf("got %+v", r.Training)
		}
	})
	start("console output among the job's log", func(t *testing.T) {
		cmd := e.command(t, "training", allRanks+" STEPLENS_EXPORTER=console")
		cmd.Stderr = nil
		output, err := cmd.CombinedOutput()
		file := filepath.Join(t.TempDir(), "train.log")
		if err != nil || os.WriteFile(file, output, 0o600) != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		if r := reportOfExample(t, file); r.Training.Steps != 10 {
			t.Errorf("got %+v", r.Training)
		}
	})
	start("hang and kill -9", func(t *testing.T) {
		server := testkit.Serve(t)
		// Without metrics, the open spans are the only sign.
		cmd := e.command(t, "training -ranks 3 -steps 10 -hang-rank 1", allRanks+" STEPLENS_METRICS_ENABLED=0 OTEL_EXPORTER_OTLP_ENDPOINT="+server.GRPC)
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		// Each rank reports its job, its step and its phase, once they have been open for 10 s.
		pollUntil(t, "the open spans are reported", func() bool {
			return sumOfSeries(t, server, `steplens_records_total{outcome="stored",signal="logs"}`) >= 9
		})
		if err := cmd.Cancel(); err != nil {
			t.Error(err)
		}
		_ = cmd.Wait() // it was killed

		f := reportOfExample(t, "--data", server.Data).onlyFinding(t, "hang")
		if !slices.Equal(f.Ranks, []int{1}) || f.Phase != "data_load" || f.Steps == nil || *f.Steps != (runs.Steps{5, 5}) {
			t.Errorf("got %+v", f)
		}
	})
}

func (e examples) rollouts(start func(string, func(*testing.T))) {
	start("healthy rollouts", func(t *testing.T) {
		r := e.run(t, "rollouts", "")
		r.onlyFinding(t, "")
		// Of 4 steps of 8 groups of 4, one group in each step is filtered.
		got := r.Rollouts
		if got.Count != 128 || got.Status["completed"] != 112 || got.Status["filtered"] != 16 ||
			!got.Stages["generation"].near(256, 0.3) || !got.Stages["tool"].near(128, 0.05) || !got.Stages["judging"].near(128, 0.05) {
			t.Errorf("got %+v", got)
		}
	})
	start("slow worker", func(t *testing.T) {
		r := e.run(t, "rollouts -slow-worker 1", "")
		if f := r.onlyFinding(t, "slow_worker"); f.Worker != "worker-1" || f.Stage != "generation" {
			t.Errorf("got %+v", f)
		}
	})
}

func (e examples) serving(start func(string, func(*testing.T))) {
	start("healthy serving", func(t *testing.T) {
		r := e.run(t, "serving", "")
		r.onlyFinding(t, "")
		// The first token comes after the prefill, the transfer and one step of decoding.
		if got := r.Serving; got.Requests != 100 || got.Errors != 0 || !got.TTFT.near(100, 0.222) || !got.TPOT.near(100, 0.02) {
			t.Errorf("got %+v", got)
		}
	})
	start("slow transfer", func(t *testing.T) {
		r := e.run(t, "serving -kv-transfer 400ms", "")
		r.onlyFinding(t, "kv_transfer")
		if got := r.Serving; got.Requests != 100 || !got.KVTransfer.near(100, 0.4) {
			t.Errorf("got %+v", got)
		}
	})
}
