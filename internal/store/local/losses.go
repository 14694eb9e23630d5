package local

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/steplens/steplens/internal/support/private"
)

// People and scripts that free a disk delete *.log and *.lock. The code here notices that, so that no record is lost
// silently, and none is acknowledged into a deleted file.

// listLogs notes which logs there are. The list only serves to name one that
// goes missing, so it is not synced, and a failure to write it stops nothing.
func (w *writer) listLogs() {
	numbers := []uint64{w.active.number}
	w.mu.Lock()
	for _, log := range w.sealed {
		numbers = append(numbers, log.number)
	}
	w.mu.Unlock()
	text, _ := json.Marshal(numbers) // Numbers always encode.
	if private.WriteFile(w.folder.path(logListName+newSuffix), text) == nil {
		_ = w.folder.replace(logListName)
	}
}

// losses returns a warning for a lost copy of the manifest, and for each live log that is missing.
func (f folder) losses(m manifest) (warnings []error) {
	if m.fault != "" {
		warnings = append(warnings, fmt.Errorf("%s; its copy stands in, so nothing is lost, and the next command that writes mends it", m.fault))
	}
	var numbers []uint64
	if text, err := os.ReadFile(f.path(logListName)); err != nil || json.Unmarshal(text, &numbers) != nil {
		return warnings
	}
	for _, number := range numbers {
		if _, err := os.Stat(f.logPath(number)); number >= m.FirstLog && errors.Is(err, fs.ErrNotExist) {
			warnings = append(warnings, f.missingLog(number))
		}
	}
	return warnings
}

func (f folder) missingLog(number uint64) error {
	return fmt.Errorf("%s is missing, so its records are left out; the files in %s are data, and must not be cleared",
		f.logPath(number), f.path(logsName))
}

// openSealed opens a log for the compactor. One that is gone reads as empty, or it would hold up all later ones.
func (w *writer) openSealed(number uint64) (*os.File, error) {
	file, err := os.Open(w.folder.logPath(number))
	if errors.Is(err, fs.ErrNotExist) {
		w.log.Warn(w.folder.missingLog(number).Error())
		return w.createLog(number)
	}
	return file, err
}

// restoreActive writes the active log again if it was deleted, from the file that is still open.
func (w *writer) restoreActive() error {
	log := w.active
	if _, err := os.Stat(log.file.Name()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := w.createLog(log.number)
	if err != nil {
		return err
	}
	if _, err = io.Copy(file, io.NewSectionReader(log.file, 0, log.size)); err == nil {
		err = w.disk.sync(file)
	}
	if err != nil {
		return errors.Join(err, file.Close(), os.Remove(file.Name()))
	}
	log.file.Close()
	log.file, log.synced = file, log.size
	w.log.Warn(file.Name() + " was deleted while in use, and has been written again; it is data, and must not be cleared")
	return nil
}
