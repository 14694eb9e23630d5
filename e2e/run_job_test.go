package e2e

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/testkit"
)

// launched is a running `steplens run`.
type launched struct {
	t       *testing.T
	command *exec.Cmd
	lines   *bufio.Scanner
	stderr  string
	stdout  strings.Builder
}

// launch starts `steplens run`, with no terminal. Arguments before the first flag are environment variables.
func launch(t *testing.T, args ...string) *launched {
	t.Helper()
	flags := slices.IndexFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "-") })
	l := &launched{t: t, command: exec.Command(testkit.Binary(t), append([]string{"run"}, args[flags:]...)...)}
	l.command.Env = slices.Concat(os.Environ(), []string{"OMP_NUM_THREADS=1", "TMPDIR=" + t.TempDir()}, args[:flags])
	l.command.Dir = t.TempDir()
	l.command.Stdout = &l.stdout
	l.command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	stderr, err := l.command.StderrPipe()
	if err == nil {
		err = l.command.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	l.lines = bufio.NewScanner(stderr)
	// A job that hangs by mistake must fail its test, and not outlive it.
	overdue := time.AfterFunc(3*time.Minute, func() { _ = l.command.Process.Signal(syscall.SIGTERM) })
	t.Cleanup(func() {
		overdue.Stop()
		if l.command.ProcessState == nil {
			_ = l.command.Process.Signal(syscall.SIGTERM)
			l.wait()
		}
		if t.Failed() {
			t.Logf("standard error of steplens run:\n%s", l.stderr)
		}
	})
	return l
}

// await reads standard error up to a line that has the text, or with "" to its end.
func (l *launched) await(text string) {
	l.t.Helper()
	for l.lines.Scan() {
		l.stderr += l.lines.Text() + "\n"
		if text != "" && strings.Contains(l.lines.Text(), text) {
			return
		}
	}
	if text != "" {
		l.t.Fatalf("the job ended without %q", text)
	}
}

// wait returns the exit status.
func (l *launched) wait() int {
	l.await("")
	_ = l.command.Wait()
	return l.command.ProcessState.ExitCode()
}

func (l *launched) wantStatus(want int) {
	l.t.Helper()
	if status := l.wait(); status != want {
		l.t.Errorf("exit status %d, want %d", status, want)
	}
}

func jobScript(name string) string { return testkit.Path("e2e", "testdata", "run", name) }

func torchrunOn(t *testing.T, ranks int) []string {
	return []string{
		"--", testkit.Python(t), "-m", "torch.distributed.run", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1",
		"--nproc-per-node", strconv.Itoa(ranks),
	}
}

// torchrun is the end of a command line that runs the training script on some ranks.
func torchrun(t *testing.T, ranks int, options string) []string {
	return slices.Concat(torchrunOn(t, ranks), []string{jobScript("train.py")}, strings.Fields(options))
}

func python(t *testing.T, options string) []string {
	return append([]string{"--", testkit.Python(t), jobScript("train.py")}, strings.Fields(options)...)
}

// placeOf is how a finding names the script's line that has the comment.
func placeOf(t *testing.T, comment string) string { return placeIn(t, jobScript("train.py"), comment) }

func placeIn(t *testing.T, script, comment string) string {
	source, err := os.ReadFile(script)
	before, _, found := strings.Cut(string(source), "# "+comment)
	if err != nil || !found {
		t.Fatalf("no %q in the script: %v", comment, err)
	}
	return fmt.Sprintf("%s:%d", filepath.Base(script), strings.Count(before, "\n")+1)
}

// wantFinding checks that a report has the planted fault, written as "kind [ranks] phase", and that its text has all the facts.
// A machine that is busy with other work really does slow a live job, so it is the recordings of
// these jobs, testdata/captures/hook-*, that show that nothing else is found.
func wantFinding(t *testing.T, run *report.Run, want string, facts ...string) finding.Finding {
	t.Helper()
	at := slices.IndexFunc(run.Findings, func(f finding.Finding) bool {
		return strings.TrimSpace(fmt.Sprint(f.Kind, " ", f.Ranks, " ", f.Phase)) == want
	})
	if at < 0 {
		t.Fatalf("want %s, got %+v", want, run.Findings)
	}
	f := run.Findings[at]
	text := f.Summary + "\n" + strings.Join(f.Evidence, "\n")
	for _, fact := range facts {
		if !strings.Contains(text, fact) {
			t.Errorf("no %q in:\n%s", fact, text)
		}
	}
	return f
}
