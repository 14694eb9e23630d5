// Package local is the embedded store: a synced log that becomes Parquet files.
//
// One process at a time writes a folder. It appends to the log, syncs and
// answers; in the background it turns full logs into parts, which never
// change, and lists them in the manifest. Other processes hand it their writes
// through the inbox, and read the files themselves. docs/architecture.md has the
// format and what holds after a crash.
package local

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store/local/part"
)

// Format is the version of the data folder that this build reads and writes.
const Format = 1

// ErrNoData means that nothing was ever stored in a folder.
var ErrNoData = errors.New("holds no steplens data")

// folder is the path of a data folder.
type folder string

// The entries of a data folder.
const (
	manifestName    = "manifest.json"
	newManifestName = manifestName + ".new"
	writerLockName  = "writer.lock"
	serverLockName  = "server.lock"
	logsName        = "log"
	partsName       = "parts"
	inboxName       = "inbox"
)

// IsDataFolder reports whether a store has been opened in dir.
func IsDataFolder(dir string) bool {
	_, err := os.Stat(folder(dir).path(writerLockName))
	return err == nil
}

// Owns reports whether path is one of a data folder's own entries.
func Owns(path string) bool {
	switch filepath.Base(path) {
	case manifestName, newManifestName, writerLockName, serverLockName, logsName, partsName, inboxName:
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

// manifest lists what a folder holds: these parts, and every log from FirstLog on.
type manifest struct {
	Format   int         `json:"format"`
	FirstLog uint64      `json:"first_log"`
	Parts    []partEntry `json:"parts"`
}

type partEntry struct {
	File    string `json:"file"`
	Records int64  `json:"records"`
	// RawBytes is the size before compression, which bounds the memory of a merge.
	RawBytes  int64          `json:"raw_bytes"`
	Checksums part.Checksums `json:"checksums"`
}

func (e partEntry) signal() record.Signal {
	name := partNamePattern.FindStringSubmatch(e.File)[2]
	for _, signal := range record.Signals {
		if signal.String() == name {
			return signal
		}
	}
	panic("a part's name has no signal: " + e.File)
}

func (f folder) readManifest() (manifest, error) {
	path := f.path(manifestName)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		// Starting afresh here would take the parts for leftovers, and delete them.
		if parts, _ := f.list(partsName, partNamePattern); len(parts) > 0 {
			return manifest{}, fmt.Errorf("%s is missing although the folder has data; restore it from a backup, or use another --data", path)
		}
		return manifest{}, fmt.Errorf("%s %w", f, ErrNoData)
	}
	if err != nil {
		return manifest{}, err
	}
	// The version is read alone, since a newer format may give the rest another shape.
	var version struct{ Format int }
	if json.Unmarshal(text, &version) == nil && version.Format > Format {
		return manifest{}, fmt.Errorf("%s has data format %d, and this steplens knows only format %d; upgrade steplens, or use another --data",
			f, version.Format, Format)
	}
	var m manifest
	sound := json.Unmarshal(text, &m) == nil && m.Format == Format
	for _, entry := range m.Parts {
		sound = sound && partNamePattern.MatchString(entry.File)
	}
	if !sound {
		return manifest{}, fmt.Errorf("%s is damaged, or not steplens's; restore it from a backup, or use another --data", path)
	}
	return m, nil
}

// errUnsure means that a new manifest is in place, but may not outlast a power cut.
var errUnsure = errors.New("the manifest was replaced but not synced")

func (d disk) writeManifest(f folder, m manifest) error {
	text, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	temporary := f.path(newManifestName)
	err = d.writeFile(temporary, func(file *os.File) error {
		_, err := file.Write(append(text, '\n'))
		return err
	})
	if err != nil {
		return err
	}
	if err := os.Rename(temporary, f.path(manifestName)); err != nil {
		return err
	}
	if err := d.syncFolder(string(f)); err != nil {
		return fmt.Errorf("%w: %w", errUnsure, err)
	}
	return nil
}

// lastPartNumber is the highest number that the manifest lists, whether or not its file is there.
func (m manifest) lastPartNumber() (last uint64) {
	for _, entry := range m.Parts {
		number, _ := strconv.ParseUint(entry.File[:12], 10, 64) // readManifest checked the name.
		last = max(last, number)
	}
	return last
}
