package cli

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/steplens/steplens/internal/testkit"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"steplens": func() {
		os.Exit(Main(context.Background(), os.Args[1:], Streams{os.Stdin, os.Stdout, os.Stderr}))
	}})
}

// TestScripts runs testdata/*.txtar. There $CAPTURES is the folder of captures,
// and "exits N COMMAND..." is exec with an exit status to expect.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("CAPTURES", testkit.Path("testdata", "captures"))
			env.Setenv("STEPLENS_DATA", filepath.Join(env.WorkDir, "data"))
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits},
	})
}

func exits(ts *testscript.TestScript, _ bool, args []string) {
	status := 0
	var exit *exec.ExitError
	if err := ts.Exec(args[1], args[2:]...); errors.As(err, &exit) {
		status = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d, want %s", status, args[0])
	}
}

func TestAClosedPipeEndsACommandQuietlyAndLeavesNothingBehind(t *testing.T) {
	data, temporary, capture := t.TempDir(), t.TempDir(), testkit.Path("testdata", "captures", "file-mixed-signals")
	if out, err := exec.CommandContext(t.Context(), "steplens", "import", "--data", data, capture).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	r.Close()
	defer w.Close()
	for _, args := range [][]string{{"report", capture}, {"sql", "FROM spans"}, {"export", "--format", "parquet", "three-signals"}} {
		var stderr strings.Builder
		command := exec.CommandContext(t.Context(), "steplens", append(args, "--data", data)...)
		command.Env, command.Stdout, command.Stderr = append(os.Environ(), "TMPDIR="+temporary), w, &stderr
		err := command.Run()
		left, _ := os.ReadDir(temporary)
		if command.ProcessState.ExitCode() != statusClosedPipe || len(left) > 0 || strings.Contains(stderr.String(), "steplens:") {
			t.Errorf("%s: %v, left %v, and said %q", args[0], err, left, &stderr)
		}
	}
}
