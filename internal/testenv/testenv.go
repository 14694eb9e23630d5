// Package testenv gives tests the built steplens, a live server, and the Python that `make test` installs.
package testenv

import (
	"bytes"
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

// Python returns an interpreter with PyTorch, nemo-lens and the OpenTelemetry
// SDK. Without one the test is skipped, except in CI, where it fails.
func Python(t testing.TB) string {
	t.Helper()
	path := os.Getenv("STEPLENS_TEST_PYTHON")
	if path == "" {
		path = Path(".tools", "python", "bin", "python")
	}
	if _, err := os.Stat(path); err != nil {
		if os.Getenv("CI") != "" {
			t.Fatalf("no Python for the tests: %v", err)
		}
		t.Skip("no Python for the tests; `make test` installs it")
	}
	return path
}

// Run runs steplens, which must succeed, and returns its standard output.
func Run(t testing.TB, args ...string) []byte {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), Binary(t), args...).Output()
	if exit := new(exec.ExitError); errors.As(err, &exit) {
		t.Fatalf("steplens %q: %v\n%s", args, err, bytes.TrimSpace(exit.Stderr))
	} else if err != nil {
		t.Fatal(err)
	}
	return output
}
