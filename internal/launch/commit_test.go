package launch

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestTheCommitIsTheScriptsOrElseTheWorkingFolders(t *testing.T) {
	checkout := t.TempDir()
	var want string
	for _, args := range []string{"init", "-c user.name=test -c user.email=test@example.com commit --allow-empty --no-gpg-sign --message=first", "rev-parse HEAD"} {
		output, err := exec.Command("git", append([]string{"-C", checkout}, strings.Fields(args)...)...).Output()
		if want = strings.TrimSpace(string(output)); err != nil {
			t.Fatalf("git %s: %v", args, err)
		}
	}
	t.Chdir(t.TempDir())
	inside, outside := Commit(t.Context(), []string{"python", filepath.Join(checkout, "train.py")}), Commit(t.Context(), []string{"python", "-m", "train"})
	t.Chdir(checkout)
	if here := Commit(t.Context(), []string{"python", "-m", "train"}); inside != want || here != want || outside != "" {
		t.Errorf("got %q, %q and %q for the commit %q", inside, here, outside, want)
	}
}
