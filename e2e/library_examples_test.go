//go:build unix

package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/model"
	"github.com/steplens/steplens/internal/testenv"
)

// The examples sleep for their work, so these tests cost little CPU. Their
// planted faults double or triple a time, to stand clear of a loaded machine.

// exampleReport is the documented part of `report --json`.
type exampleReport struct {
	ID       string
	Findings []model.Finding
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
// of that many seconds.
func (d exampleDistribution) near(count int, seconds float64) bool {
	return d.Count == count && d.P50 >= seconds*0.99 && d.P50 < seconds*2
}

func reportOfExample(t *testing.T, args ...string) exampleReport {
	t.Helper()
	output := testenv.Run(t, append([]string{"report", "--json"}, args...)...)
	var reply struct{ Runs []exampleReport }
	if err := json.Unmarshal(output, &reply); err != nil || len(reply.Runs) != 1 {
		t.Fatalf("want the report of one run (%v), got:\n%s", err, output)
	}
	return reply.Runs[0]
}

// onlyFinding returns the one finding, which must be of that kind. If kind is
// empty there must be none.
func (r exampleReport) onlyFinding(t *testing.T, kind model.Kind) model.Finding {
	t.Helper()
	if kind == "" && len(r.Findings) == 0 {
		return model.Finding{}
	}
	if len(r.Findings) != 1 || r.Findings[0].Kind != kind {
		t.Fatalf("want only %q, got %+v", kind, r.Findings)
	}
	return r.Findings[0]
}

// buildExample returns a function that makes a command of an example, with no
// environment but env.
func buildExample(t *testing.T, name string) func(t *testing.T, args, env string) *exec.Cmd {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if output, err := exec.Command("go", "build", "-o", path, testenv.Path("examples", name)).CombinedOutput(); err != nil {
		t.Fatalf("build the example: %v\n%s", err, output)
	}
	return func(t *testing.T, args, env string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), path, strings.Fields(args)...)
		cmd.Env, cmd.Stderr = strings.Fields(env), t.Output()
		return cmd
	}
}

// runExample runs cmd against a new server, and returns the server's report.
func runExample(t *testing.T, cmd *exec.Cmd) exampleReport {
	t.Helper()
	server := testenv.Serve(t)
	cmd.Env = append(cmd.Env, "OTEL_EXPORTER_OTLP_ENDPOINT="+server.GRPC)
	if err := cmd.Run(); err != nil {
		t.Fatal(err)
	}
	return reportOfExample(t, "--data", server.Data)
}

func TestTrainingExample(t *testing.T) {
	const allRanks = "STEPLENS_ENABLED=1 STEPLENS_SPAN_GROUPS=per_step STEPLENS_EXPORT_STRATEGY=all_ranks"
	training := buildExample(t, "training")

	t.Run("one rank by the environment alone", func(t *testing.T) {
		r := runExample(t, training(t, "", "NEMO_LENS_ENABLED=1 NEMO_LENS_SPAN_GROUPS=per_step NEMO_LENS_RUN_ID=line"))
		r.onlyFinding(t, "")
		if r.ID != "line" || r.Training.Ranks != 1 || r.Training.Steps != 10 {
			t.Errorf("got %+v", r)
		}
	})
	t.Run("healthy", func(t *testing.T) {
		r := runExample(t, training(t, "-ranks 4 -steps 30", allRanks))
		r.onlyFinding(t, "")
		if backward := r.Training.Phases["backward"]; r.Training.Ranks != 4 || r.Training.Steps != 30 || !backward.near(backward.Count, 0.12) {
			t.Errorf("got %+v", r.Training)
		}
	})
	t.Run("straggler", func(t *testing.T) {
		r := runExample(t, training(t, "-ranks 4 -steps 30 -slow-rank 2", allRanks+" OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf"))
		// It loses 120 ms in each of 30 steps.
		if f := r.onlyFinding(t, "straggler"); !slices.Equal(f.Ranks, []int{2}) || f.Phase != "forward" || f.CostSeconds < 2.5 || f.CostSeconds > 4.5 {
			t.Errorf("got %+v", f)
		}
	})
	t.Run("ranks with no common id are one run", func(t *testing.T) {
		server := testenv.Serve(t)
		var ranks []*exec.Cmd
		for _, rank := range []string{"0", "1"} {
			cmd := training(t, "", allRanks+" WORLD_SIZE=2 RANK="+rank+" OTEL_EXPORTER_OTLP_ENDPOINT="+server.GRPC)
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
	t.Run("console output among the job's log", func(t *testing.T) {
		cmd := training(t, "", allRanks+" STEPLENS_EXPORTER=console")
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
	t.Run("hang and kill -9", func(t *testing.T) {
		server := testenv.Serve(t)
		// Without metrics, the open spans are the only sign.
		cmd := training(t, "-ranks 3 -steps 10 -hang-rank 1", allRanks+" STEPLENS_METRICS_ENABLED=0 OTEL_EXPORTER_OTLP_ENDPOINT="+server.GRPC)
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		// Each rank reports its job, its step and its phase, once they have been open for 10 s.
		var stored struct{ Runs []struct{ Logs int } }
		for deadline := time.Now().Add(time.Minute); (len(stored.Runs) == 0 || stored.Runs[0].Logs < 9) && time.Now().Before(deadline); {
			time.Sleep(2 * time.Second)
			_ = json.Unmarshal(testenv.Run(t, "runs", "--json", "--data", server.Data), &stored)
		}
		if err := cmd.Cancel(); err != nil {
			t.Error(err)
		}
		_ = cmd.Wait() // it was killed

		f := reportOfExample(t, "--data", server.Data).onlyFinding(t, "hang")
		if !slices.Equal(f.Ranks, []int{1}) || f.Phase != "data_load" || f.Steps == nil || *f.Steps != (model.Steps{5, 5}) {
			t.Errorf("got %+v", f)
		}
	})
}

func TestRolloutsExample(t *testing.T) {
	rollouts := buildExample(t, "rollouts")
	t.Run("healthy", func(t *testing.T) {
		r := runExample(t, rollouts(t, "", ""))
		r.onlyFinding(t, "")
		// Of 4 steps of 8 groups of 4, one group in each step is filtered.
		got := r.Rollouts
		if got.Count != 128 || got.Status["completed"] != 112 || got.Status["filtered"] != 16 ||
			!got.Stages["generation"].near(256, 0.3) || !got.Stages["tool"].near(128, 0.05) || !got.Stages["judging"].near(128, 0.05) {
			t.Errorf("got %+v", got)
		}
	})
	t.Run("slow worker", func(t *testing.T) {
		r := runExample(t, rollouts(t, "-slow-worker 1", ""))
		if f := r.onlyFinding(t, "slow_worker"); f.Worker != "worker-1" || f.Stage != "generation" {
			t.Errorf("got %+v", f)
		}
	})
}

func TestServingExample(t *testing.T) {
	serving := buildExample(t, "serving")
	t.Run("healthy", func(t *testing.T) {
		r := runExample(t, serving(t, "", ""))
		r.onlyFinding(t, "")
		// The first token comes after the prefill, the transfer and one step of decoding.
		if got := r.Serving; got.Requests != 100 || got.Errors != 0 || !got.TTFT.near(100, 0.222) || !got.TPOT.near(100, 0.02) {
			t.Errorf("got %+v", got)
		}
	})
	t.Run("slow transfer", func(t *testing.T) {
		r := runExample(t, serving(t, "-kv-transfer 400ms", ""))
		r.onlyFinding(t, "kv_transfer")
		if got := r.Serving; got.Requests != 100 || !got.KVTransfer.near(100, 0.4) {
			t.Errorf("got %+v", got)
		}
	})
}
