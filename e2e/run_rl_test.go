package e2e

import (
	"math"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/analysis/budget"
	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/testkit"
)

// The recordings of these jobs without their faults, testdata/captures/hook-rl-*, show that nothing else is found.

// rlJob is a job that has ended, with the seconds that its own stopwatch measured.
type rlJob struct {
	*report.Run
	t        *testing.T
	data     string
	stdout   string
	measured map[string]float64
}

// runRL runs a job to its end. words are the script's name and its arguments.
func runRL(t *testing.T, ranks int, words string) *rlJob {
	t.Helper()
	j := &rlJob{t: t, data: t.TempDir()}
	args := strings.Fields(words)
	args[0] = jobScript(args[0])
	command := []string{"--", testkit.Python(t)}
	if ranks > 1 {
		command = torchrunOn(t, ranks)
	}
	j.await(launch(t, slices.Concat(quietFrameworks, []string{"--data", j.data}, command, args)...))
	j.Run = testkit.Report(t, "--data", j.data)
	return j
}

func (j *rlJob) await(job *launched) {
	j.t.Helper()
	if status := job.wait(); status != 0 || strings.Contains(job.stderr, " is off in process") {
		j.t.Fatalf("exit status %d, or a part of the hook failed", status)
	}
	j.stdout = job.stdout.String()
	for line := range strings.Lines(j.stdout) {
		if measured, ok := strings.CutPrefix(line, "measured "); ok {
			decode(j.t, []byte(measured), &j.measured)
		}
	}
}

// agrees checks a figure against the job's stopwatch.
func (j *rlJob) agrees(seconds float64, with string) {
	j.t.Helper()
	want := j.measured[with]
	if !(math.Abs(seconds-want) <= 0.1*want) {
		j.t.Errorf("%v s, where the job measured %v s of %s", seconds, want, with)
	}
}

func (j *rlJob) query(sql string) string {
	j.t.Helper()
	_, rows, _ := strings.Cut(string(testkit.Run(j.t, "sql", "--data", j.data, "--format", "csv", sql)), "\n")
	return strings.Join(strings.Fields(rows), " ")
}

func TestRunUnderTRL(t *testing.T) {
	t.Parallel()
	t.Run("a reward stalls", func(t *testing.T) {
		j := runRL(t, 1, "rl_trl.py GRPO stalls")
		f := wantFinding(t, j.Run, "slow_call [] reward", "4 calls of run_unit_tests stalled", placeIn(t, jobScript("rl_trl.py"), "stalls"))
		j.agrees(f.CostSeconds, "lost")
		j.agrees(j.Budget.Parts[budget.Generation], "generation")
		j.agrees(j.Budget.Parts[budget.Reward], "reward")
		if !j.RL.Colocated || j.Rollouts.Count != 16*8 || j.Training.Phases["forward"].Count != 16 {
			t.Errorf("got %+v, %d rollouts and %+v", j.RL, j.Rollouts.Count, j.Training.Phases)
		}
	})
	t.Run("RLOO has a tail on two ranks", func(t *testing.T) {
		j := runRL(t, 2, "rl_trl.py RLOO tail")
		wantFinding(t, j.Run, "long_tail []")
		advisesBuckets := slices.ContainsFunc(j.Findings, func(f finding.Finding) bool { return strings.Contains(f.Advice, "bucket") })
		if advisesBuckets || j.Training.Phases["log_probs"] == nil {
			t.Errorf("got %+v and %+v", j.Findings, j.Training.Phases)
		}
	})
	t.Run("tools run one at a time", func(t *testing.T) {
		j := runRL(t, 1, "rl_trl.py GRPO tools")
		wantFinding(t, j.Run, "slow_call [] tools", "Calls of the tool search ran one at a time")
		calls := j.Training.Phases["tool search"]
		j.agrees(calls.Mean*float64(calls.Count), "tool calls")
		// The part also has the trainer's work on the calls' results, which takes longer on a busy machine.
		j.measured["tools"] = j.measured["tool loop"] - j.measured["later turns"]
		j.agrees(j.Budget.Parts[budget.Tools], "tools")
	})
	t.Run("the asynchronous trainer's weights move slowly", func(t *testing.T) {
		j := runRL(t, 1, "rl_trl.py AsyncGRPO slow-sync")
		wantFinding(t, j.Run, "weight_sync []")
		j.agrees(j.Budget.Parts[budget.WeightSync], "weight_sync")
		if !j.RL.Asynchronous {
			t.Errorf("got %+v", j.RL)
		}
	})
}

func TestRunUnderRay(t *testing.T) {
	t.Parallel()
	j := runRL(t, 1, "rl_ray.py slow-actor stalls")
	wantFinding(t, j.Run, "slow_worker []", "Worker Sampler ")
	wantFinding(t, j.Run, "slow_call [] reward", "3 calls of Grader.score stalled")
	j.agrees(j.Budget.Parts[budget.Generation], "generation")
	j.agrees(j.Budget.Parts[budget.Reward], "reward")
	// The actors are killed as soon as the last of these has returned.
	const calls = `SELECT method.service, count(*), count(*) FILTER (method.status = 'error') FROM spans AS wait
		JOIN spans AS method ON method.parent_span_id = wait.span_id WHERE wait.name LIKE 'ray.get %' AND method.service <> 'Learner' GROUP BY ALL ORDER BY ALL`
	if got := j.query(calls); got != "Grader,13,1 Sampler,72,0" || !strings.Contains(j.stdout, "refused: no such task") {
		t.Errorf("the driver's waits lead to %s, and it printed %s", got, j.stdout)
	}
}

// throttle stops a process for three quarters of the time, until the test ends.
func throttle(t *testing.T, d *daemon) {
	ended := make(chan struct{})
	t.Cleanup(func() { <-ended })
	go func() {
		defer close(ended)
		for t.Context().Err() == nil {
			_ = d.process.Signal(syscall.SIGSTOP)
			time.Sleep(6 * time.Millisecond)
			_ = d.process.Signal(syscall.SIGCONT)
			time.Sleep(2 * time.Millisecond)
		}
	}()
}

// It runs alone, since the servers' speeds are compared.
func TestASlowServerIsFollowedFromTheTrainersStep(t *testing.T) {
	start, server := llamaServers(t), testkit.Serve(t)
	quick, slow := start(t), start(t)
	throttle(t, slow)
	const run = "STEPLENS_RUN_ID=joined"
	gateway := startGateway(t, append(exportTo(server.HTTP), run), "--include-usage", "--upstream", quick.url, "--upstream", slow.url)
	j := &rlJob{t: t}
	j.await(launch(t, run, "no_proxy=*", "PYTHONDONTWRITEBYTECODE=1", "--server", server.HTTP,
		"--", testkit.Python(t), jobScript("rl_gateway.py"), gateway.url))
	gateway.finish()
	if err := server.Stop(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	j.Run = server.Report(t)

	replica := strings.TrimPrefix(slow.url, "http://")
	wantFinding(t, j.Run, "slow_worker []", "rollouts, whose requests ran on replica "+replica)
	for _, f := range j.Findings {
		if slices.Contains([]finding.Kind{finding.SlowReplica, finding.Queueing, finding.LongTail, finding.SlowCode}, f.Kind) {
			t.Errorf("the cause is charged again: %+v", f)
		}
	}
	j.agrees(j.Budget.Parts[budget.Generation]+j.Budget.Parts[budget.Tools], "rollouts")
}
