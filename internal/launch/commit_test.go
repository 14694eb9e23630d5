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
	const commit = "-c user.name=test -c user.email=test@example.com commit --allow-empty --no-gpg-sign --message=first"
	for _, args := range []string{"init", commit, "rev-parse HEAD"} {
		output, err := exec.Command("git", append([]string{"-C", checkout}, strings.Fields(args)...)...).Output()
		if err != nil {
			t.Fatalf("git %s: %v", args, err)
		}
		want = strings.TrimSpace(string(output))
	}
	t.Chdir(t.TempDir())
	inside := Commit(t.Context(), []string{"python", filepath.Join(checkout, "train.py")})
	outside := Commit(t.Context(), []string{"python", "-m", "train"})
	t.Chdir(checkout)
	if here := Commit(t.Context(), []string{"python", "-m", "train"}); inside != want || here != want || outside != "" {
		t.Errorf("got %q, %q and %q for the commit %q", inside, here, outside, want)
	}
}
