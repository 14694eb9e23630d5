package launch

import (
	"io"
	"os"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/steplens/steplens/internal/record"
)

// journal is a file to which a process appends each span as it ends, so that killing the process loses none.
// python/steplens/_journal.py writes them.
type journal struct {
	file *os.File
	// partial is the start of a request whose end has not been written yet.
	partial []byte
}

// maxJournalBytes is twice the size at which the hook begins another file.
const maxJournalBytes = 2 << 20

// readJournals passes on what has been added to each journal, and removes those that their writers have closed.
// It reports whether any span had ended.
func (w *watcher) readJournals() (progressed bool) {
	for path, j := range w.journals {
		// The lock is checked first, so that a file that is removed below has been read to its end.
		_, held := lockHolder(j.file)
		added, _ := io.ReadAll(io.LimitReader(j.file, maxJournalBytes)) // What was not read is tried again.
		data := append(j.partial, added...)
		whole := 0
		for {
			_, _, n := protowire.ConsumeField(data[whole:])
			if n < 0 {
				break
			}
			whole += n
		}
		j.partial = data[whole:]
		if whole > 0 {
			w.reporter.sendEncoded(record.Traces, data[:whole:whole])
			progressed = true
		}
		if !held || len(j.partial) > maxJournalBytes {
			j.file.Close()
			os.Remove(path)
			delete(w.journals, path)
		}
	}
	return progressed
}
