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
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/support/private"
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
	summariesName    = "summary-cache"
	// webhookNoteName is the one note that a server keeps.
	webhookNoteName = "webhook.json"

	// newSuffix marks a file that is about to replace another.
	newSuffix = ".new"
)

var ownNames = []string{
	manifestName, manifestCopyName, logListName, writerLockName, serverLockName, logsName, partsName, inboxName, summariesName,
	webhookNoteName,
}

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
	return slices.Contains(ownNames, strings.TrimSuffix(filepath.Base(path), newSuffix)) && IsDataFolder(filepath.Dir(path))
}

// correctRights gives the store's files the permissions that the folder calls for, as after it was shared with a group. The
// folder itself is left alone, since it may hold other things.
func (f folder) correctRights() {
	if !IsDataFolder(string(f)) {
		return
	}
	before, _ := os.Stat(f.path(summariesName)) // There may be none.
	for _, name := range ownNames {
		private.Correct(f.path(name))
	}
	for subfolder, pattern := range map[string]*regexp.Regexp{logsName: logNamePattern, partsName: partNamePattern} {
		files, _ := f.list(subfolder, pattern) // The writer says what is wrong.
		for _, file := range files {
			private.Correct(f.path(subfolder, file.name))
		}
	}
	// Summaries are too many to correct one by one, so they are deleted if their folder's permissions changed.
	if now, err := os.Stat(f.path(summariesName)); err == nil && before != nil && (now.Mode() != before.Mode() || groupOf(now) != groupOf(before)) {
		_ = f.removeSummaries(func(record.ProcessID) int64 { return math.MaxInt64 }) // They are made again, with the new rights.
	}
}

func groupOf(info fs.FileInfo) uint32 { return info.Sys().(*syscall.Stat_t).Gid }

func (f folder) makeSubfolder(name string) error {
	if err := private.Mkdir(f.path(name)); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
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
