package launch

import (
	"context"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// gitTimeout is ample for reading one file, and bounds the wait for a disk that hangs.
const gitTimeout = 2 * time.Second

// Commit returns the git commit of the folder of the command's script, or else of the working folder.
// It is empty if git cannot tell.
func Commit(ctx context.Context, command []string) string {
	folder := "."
	if script := command[scriptIndex(command)]; filepath.Ext(script) == ".py" || filepath.Ext(script) == ".sh" {
		folder = filepath.Dir(script)
	}
	ctx, cancel := context.WithTimeout(ctx, gitTimeout)
	defer cancel()
	git := exec.CommandContext(ctx, "git", "rev-parse", "--verify", "--quiet", "HEAD")
	git.Dir = folder
	git.WaitDelay = gitTimeout
	hash, _ := git.Output() // Outside a checkout, git fails and prints nothing.
	return strings.TrimSpace(string(hash))
}
