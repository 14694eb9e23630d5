package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/testkit"
)

// sdkJob is the end of a command line. It takes steps with OpenTelemetry's SDK alone, which starts sooner than PyTorch.
func sdkJob(t *testing.T, more string, args ...string) []string {
	return append([]string{"--", testkit.Python(t), "-c", `
import sys
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider, export
provider = TracerProvider()
provider.add_span_processor(export.BatchSpanProcessor(OTLPSpanExporter()))
tracer = provider.get_tracer("job")
for step in range(3):
    tracer.start_span("step", attributes={"dl.iteration": step}).end()
provider.force_flush()
` + more}, args...)
}

func storedRuns(t *testing.T, data string) []report.Summary {
	t.Helper()
	var reply struct{ Runs []report.Summary }
	if err := json.Unmarshal(testkit.Run(t, "runs", "--json", "--data", data), &reply); err != nil {
		t.Fatal(err)
	}
	return reply.Runs
}

// walk visits a folder and all in it.
func walk(t *testing.T, root string, visit func(path string, info fs.FileInfo)) {
	t.Helper()
	err := filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			visit(path, info)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestRunKeepsNoSecretAndLetsNobodyElseRead(t *testing.T) {
	t.Parallel()
	const failing = `
import torch
optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
optimizer.step()
with tracer.start_as_current_span("upload"):
    raise OSError("403 for https://me:hunter2@example.com/x?X-Amz-Signature=hunter3")`
	spool := filepath.Join(t.TempDir(), "spool")
	job := launch(t, append([]string{"--spool", spool}, sdkJob(t, failing, "--hub-token", "hunter4")...)...)
	job.wantStatus(1)
	if !strings.Contains(job.stderr, "OSError: 403 for https://me:hunter2") {
		t.Error("the job's own traceback was changed")
	}
	var kept []byte
	walk(t, spool, func(path string, info fs.FileInfo) {
		content, _ := os.ReadFile(path) // The folder has none.
		kept = append(kept, content...)
		if info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has the mode %v", path, info.Mode())
		}
	})
	if bytes.Contains(kept, []byte("hunter")) || !bytes.Contains(kept, []byte("process.pid")) || !bytes.Contains(kept, []byte("[REDACTED]@example.com")) {
		t.Errorf("the spool has %q", kept)
	}
}

func TestTheDefaultFolderIsClosedToOthers(t *testing.T) {
	t.Parallel()
	share := t.TempDir()
	data := filepath.Join(share, "steplens")
	if err := os.CopyFS(data, os.DirFS(testkit.Path("testdata", "format1", "data"))); err != nil {
		t.Fatal(err)
	}
	launch(t, append([]string{"XDG_DATA_HOME=" + share, "STEPLENS_DATA="}, sdkJob(t, "")...)...).wantStatus(0)
	walk(t, data, func(path string, info fs.FileInfo) {
		if info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has the mode %v", path, info.Mode())
		}
	})
}

func TestRunRunsAndReportsWithNowhereToKeepTheRun(t *testing.T) {
	t.Parallel()
	// Not even root can make a folder within a file.
	nowhere := filepath.Join(os.DevNull, "nowhere")
	for _, settings := range []string{"HOME=", "HOME=" + nowhere, "HOME= TMPDIR=" + nowhere, "--data " + nowhere, "--spool " + nowhere} {
		job := launch(t, append(strings.Fields("XDG_DATA_HOME= STEPLENS_DATA= "+settings), sdkJob(t, "sys.exit(3)")...)...)
		job.wantStatus(3)
		for _, want := range []string{"the job goes on, but", "3 steps", "was not kept"} {
			if !strings.Contains(job.stderr, want) {
				t.Errorf("with %s, want %q", settings, want)
			}
		}
	}
}

func TestRunLeavesNothingInTheTemporaryFolderWhenItIsKilled(t *testing.T) {
	t.Parallel()
	temporary, server := t.TempDir(), testkit.Serve(t)
	const lingering = `print("sent", file=sys.stderr); import time; time.sleep(600)`
	job := launch(t, append([]string{"TMPDIR=" + temporary, "--server", server.HTTP}, sdkJob(t, lingering)...)...)
	job.await("sent")
	count := func() int {
		entries, _ := os.ReadDir(temporary)
		return len(entries)
	}
	if count() == 0 {
		t.Fatal("the launcher has no temporary folder")
	}
	if err := syscall.Kill(-job.command.Process.Pid, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	pollUntil(t, "the temporary folder is empty", func() bool { return count() == 0 })
}

func TestRunWithinRunReportsTwiceAndStoresOnce(t *testing.T) {
	t.Parallel()
	shared := t.TempDir()
	for _, data := range [][2]string{{t.TempDir(), t.TempDir()}, {shared, shared}} {
		job := launch(t, append([]string{"--data", data[0], "--", testkit.Binary(t), "run", "--data", data[1]}, sdkJob(t, "")...)...)
		job.wantStatus(0)
		if strings.Count(job.stderr, "3 steps") != 2 || strings.Contains(job.stderr, "steplens: ") {
			t.Error("want two reports, and nothing else")
		}
		for _, dir := range data {
			if got := storedRuns(t, dir); len(got) != 1 || got[0].Spans != 3 {
				t.Errorf("got %+v", got)
			}
		}
	}
}

func TestJobsOfOneAllocationAreOneRunOnlyIfTheyResume(t *testing.T) {
	t.Parallel()
	const script = `
import os, sys, torch
weight, saved = torch.zeros(1, requires_grad=True), sys.argv[1]
optimizer = torch.optim.Adam([weight])
if os.path.exists(saved):
    optimizer.load_state_dict(torch.load(saved))
for _ in range(4):
    weight.sum().backward()
    optimizer.step()
torch.save(optimizer.state_dict(), saved)`
	data, saves := t.TempDir(), t.TempDir()
	for _, c := range []struct {
		save        string
		runs, steps int
	}{{"a", 1, 4}, {"b", 2, 4}, {"b", 2, 8}} {
		job := launch(t, "SLURM_JOB_ID=77", "--data", data, "--", testkit.Python(t), "-c", script, filepath.Join(saves, c.save))
		job.wantStatus(0)
		got := storedRuns(t, data)
		if len(got) != c.runs || !strings.Contains(job.stderr, fmt.Sprint(c.steps, " steps")) || strings.Contains(job.stderr, "restart ") {
			t.Errorf("want %+v, got %+v", c, got)
		}
	}
}

func TestCtrlCEndsALoopOfJobs(t *testing.T) {
	t.Parallel()
	// The control's job takes the signal and exits, so the shell goes on, as it would without the launcher.
	// It exits at once: with no terminal the launcher passes the signal on too, which would kill a Python that was shutting down.
	for handler, trials := range map[string]int{"signal.SIG_DFL": 1, "lambda *_: os._exit(130)": 2} {
		const loop = `for trial in 1 2; do "$@" $trial; done`
		script := "import os, signal, time\nsignal.signal(signal.SIGINT, " + handler + ")\n" +
			"if sys.argv[1] == '1':\n    os.killpg(0, signal.SIGINT)\n    time.sleep(600)"
		command := exec.Command("bash", append([]string{"-c", loop, "bash", testkit.Binary(t), "run", "--data", t.TempDir()}, sdkJob(t, script)...)...)
		command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		output, _ := command.CombinedOutput()
		if got := bytes.Count(output, []byte("3 steps")); got != trials {
			t.Errorf("%s: %d reports, want %d:\n%s", handler, got, trials, output)
		}
	}
}

func TestASuspendedLauncherCostsOtherJobsNothing(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGTSTP, syscall.SIGSTOP} {
		data := t.TempDir()
		// Its process group is its own, within this session, as a shell would have it.
		suspended := exec.Command(testkit.Binary(t), append([]string{"run", "--data", data}, sdkJob(t, "print(flush=True); sys.stdin.read()")...)...)
		suspended.Env = append(os.Environ(), "STEPLENS_RUN_ID=suspended")
		suspended.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		input, _ := suspended.StdinPipe()
		output, _ := suspended.StdoutPipe()
		if err := suspended.Start(); err != nil {
			t.Fatal(err)
		}
		group := -suspended.Process.Pid
		t.Cleanup(func() {
			if suspended.ProcessState == nil {
				_ = syscall.Kill(group, syscall.SIGKILL)
			}
		})
		_, _ = output.Read(make([]byte, 1))
		_ = syscall.Kill(group, signal)
		var state syscall.WaitStatus
		if _, err := syscall.Wait4(suspended.Process.Pid, &state, syscall.WUNTRACED, nil); err != nil || state.StopSignal() != signal {
			t.Fatalf("%v: the launcher's state is %#x, %v", signal, state, err)
		}

		for _, id := range []string{"kept", "removed"} {
			job := launch(t, append([]string{"STEPLENS_RUN_ID=" + id, "--data", data}, sdkJob(t, "")...)...)
			job.wantStatus(0)
			// After Ctrl-Z the folder is free, and there is nothing to tell.
			toldOfStop := strings.Contains(job.stderr, "is stopped")
			if !strings.Contains(job.stderr, "3 steps") || strings.Contains(job.stderr, "warning") || toldOfStop != (signal == syscall.SIGSTOP) {
				t.Errorf("%v: want a report", signal)
			}
		}
		testkit.Run(t, "rm", "--data", data, "removed")
		check := func(when string) {
			if got := storedRuns(t, data); len(got) != 2 || got[0].ID != "kept" || got[0].Spans != 3 || got[1].Spans != 3 {
				t.Errorf("%v, %s: got %+v", signal, when, got)
			}
		}
		check("while it is stopped")
		_ = syscall.Kill(group, syscall.SIGCONT)
		input.Close()
		if err := suspended.Wait(); err != nil {
			t.Error(err)
		}
		check("afterwards")
	}
}
