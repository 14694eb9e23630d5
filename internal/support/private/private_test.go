package private

import (
	"bufio"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"
)

func check(t *testing.T, errs ...error) {
	t.Helper()
	for _, err := range errs {
		if err != nil {
			t.Fatal(err)
		}
	}
}

func folderWith(t *testing.T, mode fs.FileMode) string {
	dir := t.TempDir()
	check(t, os.Chmod(dir, mode))
	return dir
}

func wantMode(t *testing.T, about any, path string, want fs.FileMode) {
	t.Helper()
	if got := inspect(path).mode.Perm(); got != want {
		t.Errorf("%v: %s has the mode %o, want %o", about, filepath.Base(path), got, want)
	}
}

func TestRightsFollowTheFolderAndNotTheUmask(t *testing.T) {
	for _, umask := range []int{0, 0o077} {
		defer syscall.Umask(syscall.Umask(umask))
		// A part is made in a folder that the user named, and a named folder in one that just happens to be above it.
		for mode, want := range map[fs.FileMode]struct{ part, named fs.FileMode }{
			0o700:                 {0o700, 0o700},
			0o755:                 {0o700, 0o700},
			0o777 | fs.ModeSticky: {0o700, 0o700},
			0o750:                 {0o750, 0o700},
			0o775:                 {0o770, 0o700},
			0o770:                 {0o770, 0o770},
			0o775 | fs.ModeSetgid: {0o770, 0o770},
			0o750 | fs.ModeSetgid: {0o750, 0o750},
		} {
			dir := folderWith(t, mode)
			at := func(name string) string { return filepath.Join(dir, name) }
			check(t, MakeFolder(dir), Mkdir(at("part")), WriteFile(at("file"), nil), WriteFile(at("part/file"), nil))
			check(t, MakeFolder(at("above/named")), WriteFile(at("above/named/file"), nil))
			for name, want := range map[string]fs.FileMode{
				".": mode.Perm(), "part": want.part, "file": want.part & 0o666, "part/file": want.part & 0o666,
				"above/named": want.named, "above/named/file": want.named & 0o666,
			} {
				wantMode(t, mode, at(name), want)
			}
		}
	}
}

func TestFilesGoToTheFoldersOwnerAndGroup(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give a folder away")
	}
	nobody, err := user.Lookup("nobody")
	check(t, err)
	owner, _ := strconv.Atoi(nobody.Uid)
	usual, _ := strconv.Atoi(nobody.Gid)
	// The owner's usual group is not root's, and yet nobody chose it.
	for group, want := range map[int]fs.FileMode{5000: 0o640, usual: 0o600} {
		dir := folderWith(t, 0o755)
		path := filepath.Join(dir, "file")
		check(t, os.Chown(dir, owner, group), WriteFile(path, nil))
		if got := inspect(path); got.owner != owner || got.mode != want || want == 0o640 && got.group != group {
			t.Errorf("in a folder of the group %d, got %+v", group, got)
		}
	}
}

func TestCorrectFollowsNoLink(t *testing.T) {
	dir, outside := folderWith(t, 0o755), filepath.Join(t.TempDir(), "outside")
	part := filepath.Join(dir, "part")
	check(t, os.Mkdir(part, 0o755), os.WriteFile(part+"/file", nil, 0o644), os.WriteFile(outside, nil, 0o644), os.Chmod(outside, 0o644))
	check(t, os.Symlink(outside, part+"/link"))
	for _, path := range []string{part, part + "/file", part + "/link"} {
		Correct(path)
	}
	wantMode(t, "corrected", part, 0o700)
	wantMode(t, "corrected", part+"/file", 0o600)
	wantMode(t, "linked", outside, 0o644)
}

func TestCloseFolderSparesOneThatWasGivenToAGroup(t *testing.T) {
	for mode, want := range map[fs.FileMode]fs.FileMode{0o755: 0o700, 0o750: 0o700, 0o770: 0o770, 0o750 | fs.ModeSetgid: 0o750} {
		dir := folderWith(t, mode)
		CloseFolder(dir)
		wantMode(t, mode, dir, want)
	}
}

// The test runs itself as the process to kill.
func TestAScratchFolderDoesNotOutlastAKill(t *testing.T) {
	if os.Getenv("HOLD_SCRATCH") != "" {
		s, err := NewScratch()
		check(t, err, os.WriteFile(filepath.Join(s.Path, "telemetry"), nil, 0o600))
		fmt.Println(s.remover.Process.Pid)
		_, _ = os.Stdin.Read(make([]byte, 1))
		s.Remove()
		return
	}
	for _, shellToo := range []bool{false, true} {
		place := t.TempDir()
		t.Setenv("TMPDIR", place)
		count := func() int {
			entries, _ := os.ReadDir(place)
			return len(entries)
		}
		holder := exec.Command(os.Args[0], "-test.run", t.Name())
		holder.Env = append(os.Environ(), "HOLD_SCRATCH=1")
		input, _ := holder.StdinPipe()
		defer input.Close()
		output, _ := holder.StdoutPipe()
		check(t, holder.Start())
		var shell int
		_, err := fmt.Fscan(bufio.NewReader(output), &shell)
		check(t, err)

		beside, err := NewScratch()
		check(t, err)
		beside.Remove()
		if count() != 1 {
			t.Fatalf("%d folders are there, want that of the living process", count())
		}
		if shellToo {
			check(t, syscall.Kill(shell, syscall.SIGKILL))
		}
		check(t, holder.Process.Kill())
		_ = holder.Wait()
		if shellToo {
			next, err := NewScratch()
			check(t, err)
			next.Remove()
		}
		for deadline := time.Now().Add(10 * time.Second); count() > 0; time.Sleep(10 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("the folder is left; its shell was killed too: %v", shellToo)
			}
		}
	}
}
