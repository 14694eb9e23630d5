package launch

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/steplens/steplens/internal/receive/flightdump"
	"github.com/steplens/steplens/internal/runs/flight"
)

// abortLag is how long after writing its dump NCCL's watchdog may let a process live. It waits a minute for the other ranks' dumps.
const abortLag = 5 * time.Minute

// takeFlight reports the last collectives of a process that has stalled, if its hook has handed them over.
func (w *watcher) takeFlight(p *watched) {
	// The hook writes the time first, so the file may be a moment behind. It is renamed, so that no newer one is removed unread.
	taken := p.prefix + ".flight.taken"
	if p.state.Flight == p.flightTaken || os.Rename(p.prefix+".flight", taken) != nil {
		return
	}
	content, resource, at := p.read(".flight.taken"), p.read(".resource"), p.state.Flight
	p.flightTaken = at
	os.Remove(taken)
	w.inBackground(func() {
		kept, err := readFlight(content)
		if err != nil {
			w.reporter.log.Warn("a rank's last collectives are not in the report", "rank", rankOf(resource), "error", err)
			return
		}
		w.reporter.eventsOf(resource, flightdump.Event(kept, at))
	})
}

// takeOwnDump looks for the dump that NCCL's watchdog writes on a timeout or an error, which takes no GIL.
// The file stays where PyTorch put it. Other jobs may write there too, so it must fit this process's life.
func (w *watcher) takeOwnDump(p *watched) {
	paths := strings.Split(string(p.read(".dumps")), "\n")
	if p.state.Exited != 0 || p.flightTaken >= p.state.Progress || paths[0] == "" {
		return
	}
	resource, at, found := p.read(".resource"), p.state.Progress+int64(p.idle), make(chan *flight.Record, 1)
	since := time.Now().Add(-p.idle - abortLag)
	go func() { found <- findDump(paths, p.found, since) }()
	w.reading.Go(func() {
		select {
		case kept := <-found:
			if kept != nil {
				w.reporter.eventsOf(resource, flightdump.Event(kept, at))
			}
		case <-time.After(evidenceTime): // A shared disk may be what hangs.
		}
	})
}

// findDump returns the first that was written since a process began, and whose last call is no older than both times.
func findDump(paths []string, began, calledSince time.Time) *flight.Record {
	for _, path := range paths {
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > flightdump.MaxBytes || info.ModTime().Before(began) {
			continue
		}
		content, _ := os.ReadFile(path) // What cannot be read is no dump.
		kept, err := readFlight(content)
		if err == nil && (kept.LastAt() == 0 || kept.LastAt() >= max(began.UnixNano(), calledSince.UnixNano())) {
			return kept
		}
	}
	return nil
}

func readFlight(content []byte) (kept *flight.Record, err error) {
	defer survive(&err)
	dump, err := flightdump.Parse(content)
	if err != nil {
		return nil, err
	}
	return dump.Record(), nil
}

// survive turns a panic into an error. A fault in reading must not end the launcher, which would end the job.
func survive(err *error) {
	if fault := recover(); fault != nil {
		*err = fmt.Errorf("a fault in steplens: %v", fault)
	}
}
