package lookup

import (
	"context"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	reduce "github.com/steplens/steplens/internal/summary/rollouts"
)

// Within returns a Finder for an id that is known to be of that trace, which spares reading the others.
func (f Finder) Within(trace [16]byte) Finder {
	f.within = [][16]byte{trace}
	return f
}

// wholeTraceID reads an id as all of a trace's. Jaeger and Zipkin leave out the zeros before a 64-bit id.
func wholeTraceID(id string) (trace [16]byte, ok bool) {
	digits := traceDigits(id)
	_, err := hex.Decode(trace[:], []byte(strings.Repeat("0", 32-len(digits))+digits))
	return trace, err == nil && len(digits) >= 15
}

// narrowed returns the source, limited to the Finder's trace if it has one.
func (f Finder) narrowed() record.Source {
	if f.within == nil {
		return f.Source
	}
	return someTraces{f.Source, f.within}
}

type someTraces struct {
	record.Source
	traces [][16]byte
}

func (s someTraces) Scan(ctx context.Context, query record.Query, visit func(*record.Block) error) error {
	query.Traces = s.traces
	return s.Source.Scan(ctx, query, visit)
}

// Mentions always says yes, since asking would cost more than scanning one trace.
func (someTraces) Mentions(context.Context, []record.ProcessID, func(string) bool, func(string) bool) (bool, error) {
	return true, nil
}

// rolloutIsWithin reports whether the Finder's trace has spans of a rollout with that id.
func (f Finder) rolloutIsWithin(ctx context.Context, run *runs.Run, id string) (bool, error) {
	holders := map[record.ProcessID]bool{}
	query := record.Query{Signal: record.Traces, Processes: run.ProcessIDs(), Columns: record.IDs}
	err := f.narrowed().Scan(ctx, query, func(b *record.Block) error {
		if slices.Contains(b.TraceID[:b.Len()], f.within[0]) {
			holders[b.Process] = true
		}
		return nil
	})
	if err != nil || len(holders) == 0 {
		return false, err
	}
	few := &runs.Run{ID: run.ID, Processes: slices.DeleteFunc(slices.Clone(run.Processes), func(p *runs.Process) bool { return !holders[p.ID] })}
	_, found, err := reduce.Find(ctx, f.narrowed(), few, f.Dialect, id)
	return len(found) > 0, err
}
