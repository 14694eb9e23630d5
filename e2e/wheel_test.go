package e2e

import (
	"debug/elf"
	"path/filepath"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/testkit"
)

func TestTheWheelWorksOutsideTheCheckout(t *testing.T) {
	wheels, _ := filepath.Glob(testkit.Path("dist", "*.whl"))
	if len(wheels) != 1 {
		testkit.Missing(t, "dist has no wheel; `make wheel` builds it")
	}
	// This is the oldest Python that the wheel is for, and has no PyTorch.
	oldest, home := testkit.Tool(t, "STEPLENS_TEST_WHEEL_PYTHON", "wheel", "bin", "python"), t.TempDir()
	in := func(path string) string { return filepath.Join(home, path) }
	env := []string{
		"PATH=/usr/bin:/bin", "STEPLENS_DATA=" + in("data"), "PIP_NO_INDEX=1", "UV_OFFLINE=1", "UV_CACHE_DIR=" + in("cache"),
		"UV_TOOL_DIR=" + in("uv"), "UV_TOOL_BIN_DIR=" + in("uv-bin"),
	}
	output(t, env, oldest, "-m", "venv", in("venv"))
	output(t, env, in("venv/bin/pip"), "install", wheels[0])
	output(t, env, oldest, "-m", "uv", "tool", "install", "--python", oldest, wheels[0])
	output(t, []string{"PIPX_HOME=" + in("pipx"), "PIPX_BIN_DIR=" + in("pipx-bin"), "PIPX_MAN_DIR=" + in("man")}, oldest, "-m", "pipx", "install", wheels[0])
	want := func(text string, command ...string) {
		t.Helper()
		if said := output(t, env, command...); !strings.Contains(said, text) {
			t.Errorf("%s: want %q in %s", command, text, said)
		}
	}

	want("compute_metrics (train.py:", in("uv-bin/steplens"), "run", "--", testkit.Python(t), testkit.Path("examples", "pytorch", "train.py"))
	want("80 steps", in("pipx-bin/steplens"), "report")
	want("0.1.0", in("venv/bin/python"), "-m", "steplens", "--version")
	want("compute_metrics", in("venv/bin/python"), "-c", "import steplens; print(steplens.report(steplens.runs()[0]).findings[0].function)")
	// This build has fewer of DuckDB's extensions.
	want("2026-01-01T09:00:00", in("venv/bin/steplens"), "sql",
		`SELECT timezone('Asia/Tokyo', TIMESTAMPTZ '2026-01-01 00:00:00+00'), median(duration_seconds), max(signals->>'loss') FROM steps`)

	binary, err := elf.Open(in("venv/bin/steplens"))
	if err != nil {
		t.Fatal(err)
	}
	defer binary.Close()
	if binary.Type != elf.ET_EXEC {
		t.Error("it would be relocated as it starts, which SELinux may refuse")
	}
	for _, tag := range []elf.DynTag{elf.DT_RPATH, elf.DT_RUNPATH} {
		if paths, _ := binary.DynString(tag); len(paths) > 0 {
			t.Errorf("it looks for libraries in %s", paths)
		}
	}
}
