package summary

import (
	"time"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
)

// Window says which of each process's records a reader needs.
type Window func(*runs.Process) record.Interval

// Everything is the Window that leaves nothing out.
func Everything(*runs.Process) record.Interval { return record.Always }

// maxClockBehind allows for a host that is set to the wrong time zone.
const maxClockBehind = 26 * time.Hour

// Around returns the Window for things that have spans in several processes: from some time before a filter's start on.
// A process that seems to have ended before its run may only have a clock that is behind, so its window begins that much earlier.
func Around(run *runs.Run, filter runs.Filter, lookBack time.Duration) Window {
	if filter.Since.IsZero() {
		return Everything
	}
	from, end := filter.Since.Add(-lookBack).UnixNano(), run.Activity(record.Traces).Last
	return func(p *runs.Process) record.Interval {
		if behind := end - p.Life().Last; behind > 0 && behind < int64(maxClockBehind) {
			return record.Since(from - behind)
		}
		return record.Since(from)
	}
}
