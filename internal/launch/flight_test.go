package launch

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/runs/flight"
	"github.com/steplens/steplens/internal/testkit/sim/flightsim"
)

// NCCL's watchdog writes a dump and aborts. Its path may also hold that of an earlier job, or of another that shares the home folder.
func TestTheDumpThatPyTorchWroteIsCollected(t *testing.T) {
	for name, c := range map[string]struct {
		called, written time.Duration
		want            bool
	}{
		"its own":                        {0, 0, true},
		"an earlier job's":               {-time.Hour, -time.Hour, false},
		"of a job that stopped long ago": {-10 * time.Minute, 0, false},
	} {
		t.Run(name, func(t *testing.T) {
			rank, w, sink := startRank(t)
			w.poll(0)
			job := flightsim.Job{Tensor: 4, Data: 1, Stages: 1, Ring: 10, Version: "2.10", Faults: []flightsim.Fault{{Rank: 1, At: 1}}}
			path := filepath.Join(t.TempDir(), "comm_lib_trace_rank_3")
			var last flightsim.Dump
			for _, last = range job.Dumps() {
				for _, entry := range last["entries"].([]any) {
					entry.(flightsim.Dump)["time_created_ns"] = int(time.Now().Add(c.called).UnixNano())
				}
			}
			write := func(path string, content []byte) {
				if err := os.WriteFile(path, content, 0o600); err != nil {
					t.Fatal(err)
				}
			}
			write(path, flightsim.Pickle(last))
			if err := os.Chtimes(path, time.Time{}, time.Now().Add(c.written)); err != nil {
				t.Fatal(err)
			}
			for _, p := range w.processes {
				write(p.prefix+".dumps", []byte(path+"-of-another-release\n"+path))
			}
			kill(rank)
			w.finish()
			if got := strings.Contains(sink.text, strings.TrimPrefix(flight.RecordKey, "steplens.")); got != c.want {
				t.Errorf("collected is %t", got)
			}
		})
	}
}
