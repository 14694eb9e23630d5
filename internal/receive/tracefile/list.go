package tracefile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

const stdinPath = "-"

// entry is a file to read, or to skip.
type entry struct {
	path  string
	info  fs.FileInfo // nil for standard input, or if err is set
	named bool        // by the user, and not found in a folder
	err   error       // why it cannot be read
}

func (e entry) isRegular() bool { return e.info != nil && e.info.Mode().IsRegular() }

func (e entry) size() int64 {
	if !e.isRegular() {
		return 0
	}
	return e.info.Size()
}

// list expands folders, in sorted order. It returns an error for each named
// path that cannot be read, and the entries of the others.
func list(paths []string, ignore func(path string) bool) ([]entry, []error) {
	l := lister{ignore: ignore, visited: map[string]bool{}}
	var errs []error
	for _, path := range paths {
		if path == stdinPath {
			l.entries = append(l.entries, entry{path: path, named: true})
			continue
		}
		info, err := os.Stat(path)
		if err == nil && info.IsDir() {
			err = l.folder(path)
		} else if err == nil {
			l.entries = append(l.entries, entry{path: path, info: info, named: true})
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", path, withoutPath(err)))
		}
	}
	return l.entries, errs
}

type lister struct {
	ignore  func(path string) bool
	entries []entry
	visited map[string]bool // folders by real path, since links can form a loop
}

func (l *lister) folder(path string) error {
	resolved, err := filepath.Abs(path)
	if err == nil {
		resolved, err = filepath.EvalSymlinks(resolved)
	}
	if err != nil || l.visited[resolved] {
		return err
	}
	l.visited[resolved] = true
	children, err := os.ReadDir(path)
	for _, child := range children {
		childPath := filepath.Join(path, child.Name())
		if l.ignore != nil && l.ignore(childPath) {
			continue
		}
		info, err := os.Stat(childPath)
		switch {
		case err != nil:
		case info.IsDir():
			err = l.folder(childPath)
		case info.Mode().IsRegular():
			l.entries = append(l.entries, entry{path: childPath, info: info})
		default: // opening a pipe would wait for its writer
			err = errNotRegular
		}
		if err != nil {
			l.entries = append(l.entries, entry{path: childPath, err: withoutPath(err)})
		}
	}
	return err
}

// withoutPath drops the path and system call, for messages that give the path.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
