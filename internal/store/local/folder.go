// Package local is the embedded store: a synced log that becomes Parquet files.
//
// One process at a time writes a folder. It appends to the log, syncs and
// answers; in the background it turns full logs into parts, which never
// change, and lists them in the manifest. Other processes hand it their writes
// through the inbox, and read the files themselves. docs/architecture.md has the
// format and what holds after a crash.
package local

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/steplens/steplens/internal/record"
)

// Format is the version of the data folder that this build reads and writes.
const Format = 1

// folder is the path of a data folder.
type folder string

// The entries of a data folder.
const (
	manifestName     = "manifest.json"
	manifestCopyName = "manifest.copy.json"
	logListName      = "logs.json"
	writerLockName   = "writer.lock"
	serverLockName   = "server.lock"
	logsName         = "log"
	partsName        = "parts"
	inboxName        = "inbox"

	// newSuffix marks a file that is about to replace another.
	newSuffix = ".new"
)

// IsDataFolder reports whether a store has been opened in dir.
func IsDataFolder(dir string) bool {
	_, err := os.Stat(folder(dir).path(writerLockName))
	if err != nil {
		_, err = os.Stat(folder(dir).path(manifestCopyName))
	}
	return err == nil
}

// Owns reports whether path is one of a data folder's own entries.
func Owns(path string) bool {
	switch strings.TrimSuffix(filepath.Base(path), newSuffix) {
	case manifestName, manifestCopyName, logListName, writerLockName, serverLockName, logsName, partsName, inboxName:
		return IsDataFolder(filepath.Dir(path))
	}
	return false
}

func (f folder) path(names ...string) string {
	return filepath.Join(string(f), filepath.Join(names...))
}

func (f folder) logPath(number uint64) string {
	return f.path(logsName, fmt.Sprintf("%012d.log", number))
}

func partName(number uint64, signal record.Signal) string {
	return fmt.Sprintf("%012d-%s.parquet", number, signal)
}

// Only files of these names are ours to delete.
var (
	logNamePattern  = regexp.MustCompile(`^(\d{12})\.log$`)
	partNamePattern = regexp.MustCompile(`^(\d{12})-(traces|metrics|logs)\.parquet$`)
)

type numberedFile struct {
	name   string
	number uint64
}

// list returns the files of a subfolder that match a pattern, in ascending order.
func (f folder) list(subfolder string, pattern *regexp.Regexp) ([]numberedFile, error) {
	entries, err := os.ReadDir(f.path(subfolder))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var files []numberedFile
	for _, entry := range entries {
		if match := pattern.FindStringSubmatch(entry.Name()); match != nil {
			number, _ := strconv.ParseUint(match[1], 10, 64) // Twelve digits fit.
			files = append(files, numberedFile{entry.Name(), number})
		}
	}
	return files, nil
}
