package steplens_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/steplens/steplens"

// dependencies maps what the packages import, outside the standard library, to
// whether it uses cgo.
func dependencies(t *testing.T, packages ...string) map[string]bool {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", append([]string{
		"list", "-deps", "-f", `{{if not .Standard}}{{.ImportPath}} {{len .CgoFiles}}{{end}}`,
	}, packages...)...)
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=1") // or cgo files are hidden
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	deps := map[string]bool{}
	for line := range strings.Lines(string(out)) {
		path, cgoFiles, _ := strings.Cut(strings.TrimSpace(line), " ")
		deps[path] = cgoFiles != "0"
	}
	if _, found := deps["go.opentelemetry.io/otel/trace"]; !found {
		t.Fatalf("go list did not name the OpenTelemetry API:\n%s", out)
	}
	return deps
}

func TestLibraryImportsNeitherCgoNorTheServer(t *testing.T) {
	library := []string{
		module, module + "/telemetry", module + "/rollout", module + "/serving",
		module + "/internal/instrument", module + "/internal/support/secret", module + "/internal/support/unknown",
	}
	for path, cgo := range dependencies(t, library...) {
		server := strings.HasPrefix(path, module) && !slices.Contains(library, path)
		if cgo || server || strings.Contains(path, "duckdb") {
			t.Errorf("the library imports %s (cgo: %v)", path, cgo)
		}
	}
}

func TestOnlyTelemetryImportsTheSDK(t *testing.T) {
	for path := range dependencies(t, module, module+"/rollout", module+"/serving") {
		for _, heavy := range []string{"go.opentelemetry.io/otel/sdk", "go.opentelemetry.io/otel/exporters", "google.golang.org/"} {
			if strings.HasPrefix(path, heavy) {
				t.Errorf("the API packages import %s", path)
			}
		}
	}
}
