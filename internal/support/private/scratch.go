package private

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// Scratch is a temporary folder that does not outlast its process.
//
// A process that is killed cannot tidy up, so a shell in a session of its own waits to remove
// the folder. If the shell is killed too, as when a scheduler ends all of a job's processes, the
// user's next Scratch on that host removes the folder, which it knows by a lock that nobody holds.
type Scratch struct {
	// Path is the absolute path of the folder, which is empty at first.
	Path string

	root    string
	lock    *os.File
	remover *exec.Cmd
	alive   io.WriteCloser
}

const lockName = "lock"

// NewScratch makes a folder in $TMPDIR, or else in the first of some other places that can be written.
func NewScratch(otherPlaces ...string) (*Scratch, error) {
	s, err := newScratchIn(os.TempDir())
	for i := 0; s == nil && i < len(otherPlaces); i++ {
		s, _ = newScratchIn(otherPlaces[i]) // The user can mend the first error, so that one is kept.
	}
	if s == nil {
		return nil, fmt.Errorf("%w; set TMPDIR to a folder with room", err)
	}
	return s, nil
}

func newScratchIn(place string) (*Scratch, error) {
	place, err := filepath.Abs(place)
	if err != nil {
		return nil, err
	}
	// The name has the host, since hosts may share a folder without sharing its locks.
	host, _ := os.Hostname()
	prefix := fmt.Sprintf("steplens-%d-%08x-", os.Geteuid(), crc32.ChecksumIEEE([]byte(host)))
	removeAbandoned(place, prefix)

	root, err := os.MkdirTemp(place, prefix)
	if err != nil {
		return nil, err
	}
	s := &Scratch{Path: filepath.Join(root, "files"), root: root}
	s.startRemover()
	if err := errors.Join(s.takeLock(), os.Mkdir(s.Path, 0o700)); err != nil {
		s.Remove()
		return nil, err
	}
	return s, nil
}

// takeLock names the file only once it is locked, so that the folder never looks abandoned.
func (s *Scratch) takeLock() (err error) {
	s.lock, err = os.CreateTemp(s.root, "")
	if err != nil {
		return err
	}
	if !tryLock(s.lock) {
		return nil // The disk has no locks, so only the shell can remove the folder.
	}
	return os.Rename(s.lock.Name(), filepath.Join(s.root, lockName))
}

func tryLock(file *os.File) bool {
	return syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil
}

// startRemover starts the shell. Where there is none, an abandoned folder is found only by its lock.
func (s *Scratch) startRemover() {
	remover := exec.Command("/bin/sh", "-c", `trap '' HUP INT TERM USR1 USR2; read -r _ || command -p rm -rf -- "$1"`, "steplens-cleanup", s.root)
	remover.Dir = "/"
	remover.Env = []string{}
	remover.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if alive, err := remover.StdinPipe(); err == nil && remover.Start() == nil {
		s.remover, s.alive = remover, alive
	}
}

func removeAbandoned(place, prefix string) {
	entries, _ := os.ReadDir(place) // If this fails, so does making the new folder.
	for _, entry := range entries {
		root := filepath.Join(place, entry.Name())
		if !strings.HasPrefix(entry.Name(), prefix) || !entry.IsDir() || inspect(root).owner != os.Geteuid() {
			continue
		}
		if lock, err := os.OpenFile(filepath.Join(root, lockName), os.O_RDWR, 0); err == nil {
			abandoned := tryLock(lock)
			lock.Close()
			if abandoned {
				os.RemoveAll(root)
			}
		}
	}
}

// Remove removes the folder and all in it. It does nothing for nil.
func (s *Scratch) Remove() {
	if s == nil {
		return
	}
	s.lock.Close() // NFS keeps a file that is open, and so its folder.
	os.RemoveAll(s.root)
	if s.remover != nil {
		_, _ = io.WriteString(s.alive, "done\n") // These fail only if the shell has been killed.
		_ = s.remover.Wait()
	}
}
