// Package nvmltest builds a stand-in for NVIDIA's library.
package nvmltest

import (
	_ "embed"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/launch/nvml"
)

//go:embed testdata/fake.c
var source string

// Build returns the path of a library whose start gives that code, alone in its folder. testdata/fake.c describes its GPUs.
func Build(t testing.TB, startCode int) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), nvml.Library)
	cc := exec.Command("cc", "-shared", "-fPIC", fmt.Sprint("-DSTART=", startCode), "-o", path, "-x", "c", "-")
	cc.Stdin = strings.NewReader(source)
	if output, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("build the fake NVML: %v\n%s", err, output)
	}
	return path
}
