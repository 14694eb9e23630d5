package launch

import (
	"bytes"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/dialect"
)

var updateNames = flag.Bool("update", false, "write the built-in names into the Python package")

func TestThePythonPackageHasTheBuiltInNames(t *testing.T) {
	path, want := filepath.Join("../../python", namesFile), hookNames(&dialect.Builtin().Training)
	if *updateNames {
		if err := os.WriteFile(path, want, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); !bytes.Equal(got, want) {
		t.Errorf("%s is stale (%v); run go test ./internal/launch -run BuiltInNames -update", path, err)
	}
}

func TestTheHookGetsTheUsersNamesFirst(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ours.yaml")
	if err := os.WriteFile(path, []byte(`training: {step: "loop.*", step_number: turn}`), 0o600); err != nil {
		t.Fatal(err)
	}
	ours, err := dialect.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	for given, want := range map[*dialect.Dialect]bool{ours: true, nil: false} {
		var names strings.Builder
		config := shell(`cat "${PYTHONPATH%%:*}/` + namesFile + `"`)
		config.Dialect, config.Stdout = given, &names
		if status, err := Run(config); status != 0 || err != nil {
			t.Fatalf("status %d, %v", status, err)
		}
		got := names.String()
		hasRole, hasNumber := strings.Contains(got, `"roles": [`+"\n"+`["loop.*","step"]`), strings.Contains(got, `["turn",`)
		if hasRole != want || hasNumber != want || !strings.Contains(got, "train_step") {
			t.Errorf("with a dialect %v, the hook gets %s", want, got)
		}
	}
}
