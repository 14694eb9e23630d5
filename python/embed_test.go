package python_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/python"
)

func TestTheHookYieldsOnlyToSpansThatAreKnownAsSteps(t *testing.T) {
	source, err := python.Files.ReadFile("steplens/_jobspans.py")
	names := regexp.MustCompile(`_STEP_NAMES = \(([^)]+)\)`).FindSubmatch(source)
	if err != nil || names == nil {
		t.Fatalf("no list of names: %v", err)
	}
	builtin, err := dialect.Load()
	if err != nil {
		t.Fatal(err)
	}
	for name := range strings.FieldsSeq(string(names[1])) {
		if builtin.Training.Role(strings.Trim(name, `",`)) != dialect.RoleStep {
			t.Errorf("%s is no step in the built-in dialects", name)
		}
	}
}
