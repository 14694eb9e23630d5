package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/testkit"
)

func pythonScript(name string) string { return testkit.Path("e2e", "testdata", "python", name) }

// output runs a command in a folder of its own, with more variables, and returns all that it printed.
func output(t *testing.T, env []string, command ...string) string {
	t.Helper()
	c := exec.CommandContext(t.Context(), command[0], command[1:]...)
	c.Dir = t.TempDir()
	c.Env = slices.Concat(os.Environ(), []string{"OMP_NUM_THREADS=1", "PYTHONDONTWRITEBYTECODE=1"}, env)
	said, err := c.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", command, err, said)
	}
	return string(said)
}

// withPackage runs a script that asserts for itself, with the package from the checkout and the command on PATH.
func withPackage(t *testing.T, command ...string) {
	t.Helper()
	temporary := t.TempDir()
	said := output(t, []string{
		"PYTHONPATH=" + testkit.Path("python") + ":" + pythonScript(""), "STEPLENS_DATA=" + t.TempDir(), "TMPDIR=" + temporary, "HOME=" + t.TempDir(),
		"PATH=" + filepath.Dir(testkit.Binary(t)) + ":" + os.Getenv("PATH"),
	}, command...)
	if left, _ := filepath.Glob(filepath.Join(temporary, "steplens-*")); strings.Contains(said, "steplens: ") || len(left) > 0 {
		t.Errorf("it left %v, and said %s", left, said)
	}
}

func notebookPython(t *testing.T) string {
	return testkit.Tool(t, "STEPLENS_TEST_NOTEBOOK_PYTHON", "notebooks", "bin", "python")
}

func TestTwoRecordingsAreTwoRuns(t *testing.T) {
	withPackage(t, testkit.Python(t), pythonScript("recordings.py"))
}

func TestRecordingsTakeNothingFromALauncher(t *testing.T) {
	data := t.TempDir()
	launch(t, "STEPLENS_DATA="+t.TempDir(), "PYTHONDONTWRITEBYTECODE=1", "--data", data, "--", testkit.Python(t), pythonScript("recordings.py")).wantStatus(0)
	if r := testkit.Report(t, "--data", data); r.Training.Steps != 99 {
		t.Errorf("the launcher saw %d steps", r.Training.Steps)
	}
}

func TestOwnPhasesHaveTheGPUsTime(t *testing.T) {
	withPackage(t, testkit.Python(t), pythonScript("on_gpu.py"))
}

func TestAReportShowsInJupyter(t *testing.T) {
	page := filepath.Join(t.TempDir(), "cell.html")
	withPackage(t, notebookPython(t), pythonScript("notebook.py"), page)
	read(t, startBrowser(t), "the frame has the report", func(r reader) {
		r.open("file://" + page)
		// The page may look into its frame only if that has its origin.
		r.text(`(frame => { frame.sandbox.add("allow-same-origin"); return (frame.srcdoc += "").slice(0, 1) })(document.querySelector("iframe"))`)
		const shown = `document.querySelector("iframe").contentDocument?.querySelector("main")?.textContent.replace("slow code", "slow_code")`
		for _, text := range []string{"slow_code", "in score", "accuracy"} {
			r.must(r.Await(shown+`.includes("`+text+`")`), "see "+text)
		}
	})
}

func TestAReportGoesToEachTracker(t *testing.T) {
	t.Parallel()
	withPackage(t, notebookPython(t), pythonScript("trackers.py"), captureFolder("hook-loop-gil"))
}

func TestARecordingThatIsNeverStoppedHasItsCrash(t *testing.T) {
	data := t.TempDir()
	script := "import steplens; steplens.record(); import job; job.train(5, False); 1 / 0"
	output(t, []string{"PYTHONPATH=" + testkit.Path("python") + ":" + pythonScript(""), "STEPLENS_DATA=" + data, "_STEPLENS_COMMAND=" + testkit.Binary(t)},
		"sh", "-c", `! "$0" -c "$1"`, testkit.Python(t), script)
	wantFinding(t, testkit.Report(t, "--data", data), "crash [0]", "ZeroDivisionError")
}
