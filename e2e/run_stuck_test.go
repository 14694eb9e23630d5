package e2e

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/testkit"
)

func wantStep(t *testing.T, f finding.Finding, step int64) {
	t.Helper()
	if f.Steps == nil || *f.Steps != (runs.Steps{step, step}) {
		t.Errorf("got the steps %v, want %d", f.Steps, step)
	}
}

// The job is left to hang, until the test kills the stuck rank as a user would.
// It runs alone: a starved peer can be ended before it says why it left its wait.
func TestRunTellsOfAHangWhileItLastsAndAfterAKill(t *testing.T) {
	data := t.TempDir()
	job := launch(t, append([]string{"--data", data}, torchrun(t, 3, "--fault stuck")...)...)
	job.await("steplens: hang: Rank 1")
	// Each rank reports by its own clock, so the others may be a moment behind.
	pollUntil(t, "the waiting ranks have reported", func() bool {
		return bytes.Contains(testkit.Run(t, "report", "--data", data), []byte("Ranks 0 and 2: in all_reduce"))
	})
	exported := testkit.Run(t, "export", "--data", data, "--format", "otlp", testkit.Report(t, "--data", data).ID)
	if err := syscall.Kill(pidOfRank(t, exported, "1"), syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	job.wantStatus(1)
	f := wantFinding(t, testkit.Report(t, "--data", data), "hang [1] forward", placeOf(t, "stuck here"), "Ranks 0 and 2: in all_reduce of step 4")
	wantStep(t, f, 4)
	counts := regexp.MustCompile(`(\d+) on rank 1; (\d+) on ranks 0 and 2`).FindStringSubmatch(strings.Join(f.Evidence, "\n"))
	if counts == nil {
		t.Fatalf("no counts of collectives in %q", f.Evidence)
	}
	if behind, _ := strconv.Atoi(counts[1]); strconv.Itoa(behind+1) != counts[2] {
		t.Errorf("want rank 1 one collective behind, got %q", counts[0])
	}
}

func pidOfRank(t *testing.T, exported []byte, rank string) int {
	for line := range bytes.Lines(exported) {
		var request struct {
			ResourceSpans []struct {
				Resource struct {
					Attributes []struct {
						Key   string
						Value struct{ IntValue json.Number }
					}
				}
			}
		}
		if err := json.Unmarshal(line, &request); err != nil {
			t.Fatal(err)
		}
		for _, spans := range request.ResourceSpans {
			numbers := map[string]json.Number{}
			for _, attribute := range spans.Resource.Attributes {
				numbers[attribute.Key] = attribute.Value.IntValue
			}
			if pid, _ := numbers["process.pid"].Int64(); numbers["dl.rank"].String() == rank && pid > 1 {
				return int(pid)
			}
		}
	}
	t.Fatalf("no process has rank %s", rank)
	return 0
}

func TestRunEndsAHungJobThatHoldsTheGILInANemoLensSpan(t *testing.T) {
	spool := t.TempDir()
	launch(t, append([]string{"--spool", spool, "--kill-on-hang", "6s"}, torchrun(t, 2, "--fault gil --lens")...)...).wantStatus(124)
	f := wantFinding(t, testkit.Report(t, spool), "hang [1] train.forward", placeOf(t, "holds the GIL here"), "GIL", "Rank 0: in all_reduce")
	wantStep(t, f, 4)
}

func TestRunNamesTheRankThatFailedAndNotItsVictims(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		command []string
		facts   []string
	}{
		"an exception, and a slow exit": {torchrun(t, 3, "--fault raise"), []string{"ValueError: the loss is not a number", placeOf(t, "raises here")}},
		"a signal":                      {torchrun(t, 2, "--fault killed"), []string{"SIGKILL", "forward"}},
		"a signal, under spawn":         {python(t, "--spawn 2 --fault killed"), []string{"SIGKILL"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			data := t.TempDir()
			launch(t, append([]string{"--data", data}, c.command...)...).wantStatus(1)
			wantStep(t, wantFinding(t, testkit.Report(t, "--data", data), "crash [1]", c.facts...), 4)
		})
	}
}

// Two nodes are two launchers. The job is cancelled as Slurm would, and requeued.
func TestRunOnAClusterMakesOneRunOfAllNodesAndAttempts(t *testing.T) {
	spool := t.TempDir()
	attempt := func(restarts, options string) (nodes []*launched) {
		store := t.TempDir()
		for _, rank := range []string{"0", "1"} {
			env := []string{"SLURM_JOB_ID=77", "SLURM_RESTART_COUNT=" + restarts, "RANK=" + rank, "WORLD_SIZE=2"}
			nodes = append(nodes, launch(t, slices.Concat(env, []string{"--spool", spool}, python(t, options+" --store "+store))...))
		}
		return nodes
	}
	nodes := attempt("0", "--steps 100000 --announce 15")
	nodes[0].await("at step 15")
	for _, node := range nodes {
		_ = node.command.Process.Signal(syscall.SIGTERM)
	}
	for _, node := range nodes {
		// A rank can lose its peer in the instant before its own signal comes.
		if status := node.wait(); status != 128+15 && status != 1 {
			t.Errorf("exit status %d after SIGTERM", status)
		}
	}
	for _, node := range attempt("1", "--steps 5") {
		node.wantStatus(0)
	}
	run := testkit.Report(t, spool)
	if run.ID != "77" || run.Processes != 4 || run.Training.Ranks != 2 || run.Training.Steps <= 5 {
		t.Errorf("got %+v, with %+v", run, run.Training)
	}
}

func TestRunLeavesTheJobAloneWhenTheServerIsAway(t *testing.T) {
	t.Parallel()
	server := testkit.Serve(t)
	server.Kill()
	job := launch(t, "--server", server.HTTP, "--", testkit.Python(t), "-c", `
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider, export
provider = TracerProvider()
provider.add_span_processor(export.SimpleSpanProcessor(OTLPSpanExporter()))
provider.get_tracer("job").start_span("step").end()
print(*(key in provider.resource.attributes for key in ("host.name", "process.pid", "steplens.run.id")))
raise SystemExit(3)`)
	job.wantStatus(3)
	if job.stdout.String() != "True True True\n" || !strings.Contains(job.stderr, "1 step") || !strings.Contains(job.stderr, "could not be delivered") {
		t.Errorf("want a named process, its report and a warning; standard output is %q", &job.stdout)
	}
}

func TestRunDoesNotOrphanTheJobWhenItIsKilled(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells a process that its parent has died")
	}
	const script = `trap 'echo told to end >&2; exit' TERM; echo ready >&2; for i in $(seq 600); do sleep 0.1; done`
	job := launch(t, "--data", t.TempDir(), "--", "sh", "-c", script)
	job.await("ready")
	_ = job.command.Process.Kill()
	job.await("told to end")
}

func TestRunPassesOnOneCtrlC(t *testing.T) {
	t.Parallel()
	const atTerminal = `
import os, pty, sys
pid, terminal = pty.fork()
if pid == 0:
    os.execv(sys.argv[1], sys.argv[1:])
def until(text, seen=b""):
    while text not in seen:
        seen += os.read(terminal, 1)
until(b"ready"); os.write(terminal, b"\x03")
until(b"caught"); os.kill(pid, 15)
until(b"telemetry")
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))`
	// The launcher handles signals in order, so a second SIGINT would come before the SIGTERM.
	const counting = `
import signal, sys
signals, count = {signal.SIGINT, signal.SIGTERM}, 0
signal.pthread_sigmask(signal.SIG_BLOCK, signals)
print("ready")
while signal.sigwait(signals) == signal.SIGINT:
    count += 1
    print("caught")
sys.exit(40 + count)`
	py := testkit.Python(t)
	command := exec.Command(py, "-c", atTerminal, testkit.Binary(t), "run", "--data", t.TempDir(), "--", py, "-c", counting)
	if output, _ := command.CombinedOutput(); command.ProcessState.ExitCode() != 41 {
		t.Errorf("%v, want 40 and one SIGINT\n%s", command.ProcessState, output)
	}
}

func TestRunRefusesMisuseBeforeItStartsAnything(t *testing.T) {
	for args, want := range map[string]string{
		"--":                            "takes a command",
		"--data a --spool b -- echo x":  "only one of --data and --spool",
		"--server node:4318 -- echo x":  "http://HOST:4318",
		"--spool= -- echo x":            "--spool is empty",
		"--kill-on-hang 10 -- echo x":   "missing unit",
		"--kill-on-hang -10m -- echo x": "under a second",
	} {
		job := launch(t, strings.Fields(args)...)
		job.wantStatus(2)
		if job.stdout.Len() > 0 || !strings.Contains(job.stderr, want) {
			t.Errorf("%s: want %q", args, want)
		}
	}
}
