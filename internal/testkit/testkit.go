// Package testkit gives tests the built steplens, a live server, and the Python that `make test` installs.
package testkit

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
)

// Path returns the absolute path of something in the repository.
func Path(elements ...string) string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", filepath.Join(elements...))
}

var binary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("STEPLENS_TEST_BINARY"); path != "" {
		return path, nil
	}
	path := Path("bin", "test", "steplens")
	build := exec.Command("go", "build", "-o", path, "./cmd/steplens")
	build.Dir = Path()
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build steplens: %w\n%s", err, output)
	}
	return path, nil
})

// Binary returns the path of steplens: $STEPLENS_TEST_BINARY, or else a fresh build.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := binary()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// Missing ends a test that lacks a tool. It is skipped, except in CI, where it fails.
func Missing(t testing.TB, why any) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal(why)
	}
	t.Skip(why)
}

// Tool returns the path in a variable, or else of a program that `make test` installs under .tools.
func Tool(t testing.TB, variable string, elements ...string) string {
	t.Helper()
	path := cmp.Or(os.Getenv(variable), Path(".tools", filepath.Join(elements...)))
	if _, err := os.Stat(path); err != nil {
		Missing(t, fmt.Sprintf("%v; `make test` installs it", err))
	}
	return path
}

// Python returns an interpreter with PyTorch, nemo-lens and the OpenTelemetry SDK.
func Python(t testing.TB) string {
	t.Helper()
	return Tool(t, "STEPLENS_TEST_PYTHON", "python", "bin", "python")
}

// Run runs steplens, which must succeed, and returns its standard output.
func Run(t testing.TB, args ...string) []byte {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), Binary(t), args...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		t.Fatalf("steplens %q: %v\n%s", args, err, bytes.TrimSpace(exit.Stderr))
	} else if err != nil {
		t.Fatal(err)
	}
	return output
}
