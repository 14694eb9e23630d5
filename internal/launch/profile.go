package launch

import (
	"errors"
	"os"

	"github.com/steplens/steplens/internal/receive/torchprofile"
)

// takeProfile begins to read the trace that a process leaves under --profile, if it has been written.
// Only its steps' events are kept, under the process's resource: the hook has sent spans for those steps.
func (w *watcher) takeProfile(p *watched) {
	if p.profiled {
		return
	}
	file, err := os.Open(p.prefix + ".profile")
	if err != nil {
		return
	}
	p.profiled = true
	os.Remove(file.Name())
	resource := p.read(".resource")
	w.inBackground(func() {
		defer file.Close()
		if err := w.sendProfile(file, resource); err != nil {
			w.reporter.log.Warn("the kernels of --profile are not in the report", "rank", rankOf(resource), "error", err)
		}
	})
}

func (w *watcher) sendProfile(file *os.File, resource []byte) (err error) {
	defer recoverAsError(&err)
	traces := torchprofile.NewStream(file)
	if !traces.Next() {
		return errors.New("the profiler wrote no trace")
	}
	trace, err := traces.Trace()
	if err != nil {
		return err
	}
	trace.Steady = true
	// This error stands unless the trace has an event.
	err = errors.New("the trace has none; see whether torch.profiler can record this GPU, which takes CUPTI")
	for event := range trace.Events() {
		w.reporter.eventsOf(resource, event)
		err = nil
	}
	return err
}
