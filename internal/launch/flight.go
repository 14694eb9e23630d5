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

// takeFlight reports the last collectives of a process that has stalled, if its hook has published them.
func (w *watcher) takeFlight(p *watched) {
	// The hook writes the time first, so the file may be a moment behind. It is renamed, so that no newer one is removed unread.
	taken := p.prefix + ".flight.taken"
	if p.state.Flight == p.flightTaken || os.Rename(p.prefix+".flight", taken) != nil {
		return
	}
	content := p.read(".flight.taken")
	resource := p.read(".resource")
	at := p.state.Flight
	p.flightTaken = at
	os.Remove(taken)
	w.inBackground(func() {
		dump, err := readFlight(content)
		if err != nil {
			w.reporter.log.Warn("a rank's last collectives are not in the report", "rank", rankOf(resource), "error", err)
			return
		}
		w.reporter.eventsOf(resource, flightdump.Event(dump, at))
	})
}

// takeNCCLDump looks for the dump that NCCL's watchdog writes on a timeout or an error, which takes no GIL.
// The file stays where PyTorch put it. Other jobs may write there too, so it must fit this process's life.
func (w *watcher) takeNCCLDump(p *watched) {
	paths := strings.Split(string(p.read(".dumps")), "\n")
	if p.state.Exited != 0 || p.flightTaken >= p.state.Progress || paths[0] == "" {
		return
	}
	resource := p.read(".resource")
	at := p.state.Progress + int64(p.idle)
	found := make(chan *flight.Record, 1)
	since := time.Now().Add(-p.idle - abortLag)
	go func() { found <- findDump(paths, p.found, since) }()
	w.reading.Go(func() {
		select {
		case dump := <-found:
			if dump != nil {
				w.reporter.eventsOf(resource, flightdump.Event(dump, at))
			}
		case <-time.After(sendTimeout): // A shared disk may be what hangs.
		}
	})
}

// findDump returns the first dump that was written since a process began, and whose last call came after both given times.
func findDump(paths []string, began, calledSince time.Time) *flight.Record {
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil || !info.Mode().IsRegular() || info.Size() > flightdump.MaxBytes || info.ModTime().Before(began) {
			continue
		}
		content, _ := os.ReadFile(path) // What cannot be read is no dump.
		dump, err := readFlight(content)
		if err == nil && (dump.LastAt() == 0 || dump.LastAt() >= max(began.UnixNano(), calledSince.UnixNano())) {
			return dump
		}
	}
	return nil
}

func readFlight(content []byte) (_ *flight.Record, err error) {
	defer recoverAsError(&err)
	parsed, err := flightdump.Parse(content)
	if err != nil {
		return nil, err
	}
	return parsed.Record(), nil
}

// recoverAsError turns a panic into an error. A fault in reading must not end the launcher, which would end the job.
func recoverAsError(err *error) {
	if fault := recover(); fault != nil {
		*err = fmt.Errorf("a fault in steplens: %v", fault)
	}
}
