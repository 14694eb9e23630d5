package local

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"strconv"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/local/part"
)

// The writer deletes whatever the manifest does not list, so one wrong digit
// in it could cost every record. Hence it has a checksum, and is kept twice.

var manifestNames = [...]string{manifestName, manifestCopyName}

// manifest lists what a folder holds: these parts, and every log from FirstLog on.
type manifest struct {
	Format int `json:"format"`
	// Generation counts the writes. Of two sound copies, the later holds.
	Generation uint64      `json:"generation"`
	FirstLog   uint64      `json:"first_log"`
	Parts      []partEntry `json:"parts"`
	// Checksum is the CRC-32C of the text before its key.
	Checksum uint32 `json:"crc32c"`

	// copiesDiffer means that the two copies differ. fault, if it is not empty, says which is missing or damaged.
	copiesDiffer bool
	fault        string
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

// lastPartNumber is the highest number that the manifest lists, whether or not its file is there.
func (m manifest) lastPartNumber() (last uint64) {
	for _, entry := range m.Parts {
		number, _ := strconv.ParseUint(entry.File[:12], 10, 64) // decodeManifest checked the name.
		last = max(last, number)
	}
	return last
}

const checksumKey = `"crc32c"`

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (m manifest) encode() ([]byte, error) {
	text, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return nil, err
	}
	text = text[:bytes.LastIndex(text, []byte(checksumKey))]
	return fmt.Appendf(text, "%s: %d\n}\n", checksumKey, crc32.Checksum(text, castagnoli)), nil
}

// decodeManifest gives the Format that a text claims even if it is not sound,
// since a newer format may give the rest another shape.
func decodeManifest(text []byte) (m manifest, sound bool) {
	err := json.Unmarshal(text, &m)
	summed := bytes.LastIndex(text, []byte(checksumKey))
	sound = err == nil && m.Format == Format && summed >= 0 && m.Checksum == crc32.Checksum(text[:summed], castagnoli)
	for _, entry := range m.Parts {
		sound = sound && partNamePattern.MatchString(entry.File)
	}
	return m, sound
}

func (f folder) readManifest() (manifest, error) {
	var (
		latest          manifest
		latestText      []byte
		fault           string
		missing, agreed int
	)
	for _, name := range manifestNames {
		text, err := os.ReadFile(f.path(name))
		if err == nil && latestText != nil && bytes.Equal(text, latestText) {
			agreed++
			continue
		}
		m, sound := decodeManifest(text)
		switch {
		case m.Format > Format:
			return manifest{}, fmt.Errorf("%s has data format %d, and this steplens knows only format %d; upgrade steplens, or use another --data",
				f, m.Format, Format)
		case errors.Is(err, fs.ErrNotExist):
			missing++
			if fault == "" {
				fault = f.path(name) + " is missing"
			}
		case err != nil:
			return manifest{}, err
		case !sound:
			fault = f.path(name) + " is damaged, or not steplens's"
		case latestText == nil || m.Generation > latest.Generation:
			latest, latestText, agreed = m, text, 1
		}
	}
	if latestText != nil {
		latest.copiesDiffer = agreed < len(manifestNames)
		// A new folder's copies appear one after the other.
		if latest.Generation > 1 || missing == 0 {
			latest.fault = fault
		}
		return latest, nil
	}
	if missing == len(manifestNames) {
		// Starting afresh here would take the parts for leftovers, and delete them.
		if parts, _ := f.list(partsName, partNamePattern); len(parts) == 0 {
			return manifest{}, fmt.Errorf("%s %w", f, store.ErrNoData)
		}
		fault += " although the folder has data"
	}
	return manifest{}, fmt.Errorf("%s, and there is no sound copy; restore the whole folder from a backup, or use another --data", fault)
}

// errManifestUnsynced means that a new manifest is in place, but may not outlast a power cut.
var errManifestUnsynced = errors.New("the manifest was replaced but not synced")

// writeManifest gives m its generation, and replaces both copies.
func (d disk) writeManifest(f folder, m manifest) error {
	before, _ := f.readManifest() // If neither copy can be read, any generation is the latest.
	m.Generation = before.Generation + 1
	text, err := m.encode()
	if err != nil {
		return err
	}
	for _, name := range manifestNames {
		if err := d.writeBytes(f.path(name+newSuffix), text); err != nil {
			return err
		}
	}
	if err := f.replace(manifestName); err != nil {
		return err
	}
	if err = f.replace(manifestCopyName); err != nil {
		os.Remove(f.path(manifestCopyName)) // None is safer than an old one.
	}
	if err = errors.Join(err, d.syncPath(string(f))); err != nil {
		return fmt.Errorf("%w: %w", errManifestUnsynced, err)
	}
	return nil
}

func (f folder) replace(name string) error { return os.Rename(f.path(name+newSuffix), f.path(name)) }
