package export

import (
	"bufio"
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/support/unknown"
)

// traceEvent is one event of the Trace Event Format.
type traceEvent struct {
	Phase string         `json:"ph"`
	Name  string         `json:"name"`
	PID   int            `json:"pid"`
	TID   int32          `json:"tid"`
	Time  json.Number    `json:"ts,omitempty"`
	Dur   json.Number    `json:"dur,omitempty"`
	Args  map[string]any `json:"args,omitempty"`
}

// Perfetto writes a run's spans and their events as a JSON trace that Perfetto
// opens, with a process for each rank. Times count from the run's start, and
// spans with impossible times are left out.
func Perfetto(ctx context.Context, w io.Writer, source record.Source, run *runs.Run) error {
	query := record.Query{Signal: record.Traces, Processes: run.ProcessIDs(), Columns: record.IDs | record.Times}
	lanes, err := assignLanes(ctx, source, query)
	if err != nil {
		return err
	}
	p := &perfetto{out: bufio.NewWriter(w), start: run.Activity(record.Traces).First, pids: map[record.ProcessID]int{}}
	fmt.Fprintf(p.out, `{"displayTimeUnit":"ms","otherData":{"start":%q},"traceEvents":[`, runs.Instant(p.start).Format(time.RFC3339Nano))
	p.nameProcesses(run)

	query.Columns = record.AllColumns &^ record.Envelopes
	err = source.Scan(ctx, query, func(b *record.Block) error {
		for i := range b.Len() {
			if b.Timed(i) {
				p.span(b, i, lanes[0])
				lanes = lanes[1:]
			}
		}
		return p.err
	})
	fmt.Fprintln(p.out, "\n]}")
	return cmp.Or(err, p.out.Flush())
}

type perfetto struct {
	out       *bufio.Writer
	start     int64
	pids      map[record.ProcessID]int
	separator string
	err       error
}

func (p *perfetto) write(event traceEvent) {
	text, err := json.Marshal(event)
	if err == nil {
		_, err = fmt.Fprintf(p.out, "%s\n%s", p.separator, text)
	}
	p.separator, p.err = ",", cmp.Or(p.err, err)
}

func (p *perfetto) nameProcesses(run *runs.Run) {
	processes := slices.SortedStableFunc(slices.Values(run.Processes), func(a, b *runs.Process) int {
		return cmp.Or(cmp.Compare(a.Rank, b.Rank), cmp.Compare(a.Service, b.Service),
			cmp.Compare(a.Activity[record.Traces].First, b.Activity[record.Traces].First))
	})
	for i, process := range processes {
		p.pids[process.ID] = i + 1
		p.write(traceEvent{Phase: "M", Name: "process_name", PID: i + 1, Args: map[string]any{"name": nameOf(process)}})
	}
}

// nameOf names a process. Without a rank, the name has its real pid, since the pids in the trace are made up.
func nameOf(p *runs.Process) string {
	name, place := cmp.Or(p.Instance, p.Service, "process"), p.Host
	if p.Rank != unknown.Int && p.WorldSize != 1 {
		name = fmt.Sprint("rank ", p.Rank)
	} else if p.PID != unknown.Int {
		place += fmt.Sprint(":", p.PID)
	}
	return strings.TrimSpace(name + " " + place)
}

func microseconds(nanoseconds int64) json.Number {
	return json.Number(fmt.Sprintf("%d.%03d", nanoseconds/1000, nanoseconds%1000))
}

func (p *perfetto) span(b *record.Block, i int, lane int32) {
	args := map[string]any{"trace_id": hex.EncodeToString(b.TraceID[i][:]), "span_id": fmt.Sprintf("%016x", b.SpanID[i])}
	detail := record.ReadSpanDetail(b.Detail.At(i))
	if detail.Status == record.StatusError {
		args["error"] = string(detail.Message)
	}
	maps.Copy(args, record.PlainMap(b.Attributes(i)))
	at := traceEvent{Phase: "X", Name: b.Name.At(i), PID: p.pids[b.Process], TID: lane + 1, Args: args}
	at.Time = microseconds(b.Start[i] - p.start)
	at.Dur = microseconds(b.End[i] - b.Start[i])
	p.write(at)
	for event := range detail.Events() {
		at.Phase = "i"
		at.Name = string(event.Name)
		at.Dur = ""
		at.Args = record.PlainMap(event.Attributes())
		at.Time = microseconds(min(max(event.UnixNano, b.Start[i]), b.End[i]) - p.start)
		p.write(at)
	}
}
