package launch

import (
	"context"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// gitTime is ample for reading one file, and bounds the wait for a disk that hangs.
const gitTime = 2 * time.Second

// Commit returns the one that the command's script, or else the working folder, is checked out at. It is empty if git cannot tell.
func Commit(ctx context.Context, command []string) string {
	folder := "."
	if script := command[scriptOf(command)]; filepath.Ext(script) == ".py" || filepath.Ext(script) == ".sh" {
		folder = filepath.Dir(script)
	}
	ctx, cancel := context.WithTimeout(ctx, gitTime)
	defer cancel()
	git := exec.CommandContext(ctx, "git", "rev-parse", "--verify", "--quiet", "HEAD")
	git.Dir, git.WaitDelay = folder, gitTime
	hash, _ := git.Output() // Most jobs outside a checkout end here, with nothing.
	return strings.TrimSpace(string(hash))
}
