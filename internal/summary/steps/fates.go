package steps

import (
	"context"
	"maps"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/support/secret"
)

// Fate is what a process, its parent and its launcher said of how it stalled or ended.
type Fate struct {
	// Rank and PID may be runs.Unknown.
	Rank, PID int
	Host      string
	// First and Last bound its spans, and are zero if it has none.
	First, Last int64

	// Stall is its latest report of open spans, if it was the hook or the launcher that made it.
	Stall *Stall

	// Ended is when it raised its exception, or else when it was found to have ended, or else zero.
	Ended int64
	// Step is the one that it was in, and Code its exit code. Either may be runs.Unknown.
	Step, Code int64
	Exception  *Exception
	Signal     string
	// Vanished says that it ended without a word, and that nobody saw its status.
	Vanished bool

	// Stopped is when it was first told to end, or zero, and StoppedFor why.
	Stopped    int64
	StoppedFor StopReason
}

// StopReason is why a launcher or a parent ended a process.
type StopReason string

// The reasons that an analysis tells apart.
const (
	StoppedForHang StopReason = "hang"
	StoppedForPeer StopReason = "peer"
)

// Exception is one that ended a process. Its credentials are hidden, whoever reported it.
type Exception struct{ Type, Message, Stack string }

// Stall is one round of reports of all the open spans of a process.
type Stall struct {
	Seen int64
	// IdleSeconds is for how long no span had begun or ended.
	IdleSeconds float64
	// Open is outermost first.
	Open []Open
	// Collectives counts those that each process group had begun. The default group's name is "".
	Collectives map[string]int64
	// Frozen says that no Python thread could run.
	Frozen bool
	// OnDevice is the span that the GPU had begun and not finished, if that is known.
	OnDevice Open
}

// Failed reports whether anything says that the process did not end well.
func (f *Fate) Failed() bool {
	return f != nil && (f.Exception != nil || f.Signal != "" || f.Vanished || f.Code > 0)
}

// The attributes of the events that make a Fate, in the order of readFates' fields.
const (
	fateEventName = iota
	fateStep
	fateSpanName
	fateSpanStart
	fateStack
	fateIdle
	fateCount
	fateGroups
	fateFrozen
	fateOnDevice
	fateCode
	fateSignal
	fateVanished
	fateType
	fateMessage
	fateTrace
	fateReason
)

// mostGroups is more process groups than a rank belongs to under any kind of parallelism.
const mostGroups = 64

func readFates(ctx context.Context, source record.Source, run *runs.Run, names *dialect.Training) (map[record.ProcessID]*Fate, error) {
	if run.Activity(record.Logs).Count == 0 {
		return nil, nil
	}
	fields := [][]string{{"event.name"}, names.StepNumber}
	for _, key := range []string{
		"steplens.span.name", "steplens.span.start_unix_nano", "code.stacktrace", "steplens.idle_seconds",
		"steplens.collective.count", "steplens.collective.groups", "steplens.process.frozen", "steplens.device.span.name",
		"process.exit.code", "steplens.signal", "steplens.process.vanished",
		"exception.type", "exception.message", "exception.stacktrace", "steplens.stop.reason",
	} {
		fields = append(fields, []string{key})
	}
	picker, fates, rounds := record.NewPicker(fields...), map[record.ProcessID]*Fate{}, map[record.ProcessID]*[2]*Stall{}
	fateOf := func(id record.ProcessID) *Fate {
		if fates[id] == nil {
			fates[id], rounds[id] = &Fate{Step: runs.Unknown, Code: runs.Unknown}, &[2]*Stall{}
		}
		return fates[id]
	}
	query := record.Query{Signal: record.Logs, Processes: run.ProcessIDs(), Columns: record.Times | record.Names | record.Attributes}
	err := source.Scan(ctx, query, func(b *record.Block) error {
		for i := range b.Len() {
			name, at := b.Name.At(i), b.Time(i)
			if name == "" && !picker.Any(b, i) || !record.Timed(at, at) {
				continue
			}
			values := picker.Pick(b, i)
			if name == "" {
				name = values[fateEventName].Text()
			}
			switch {
			case name == "steplens.process.exit":
				fateOf(b.Process).addExit(values, at)
			case name == "steplens.process.stop":
				if f := fateOf(b.Process); f.Stopped == 0 || at < f.Stopped {
					f.Stopped, f.StoppedFor = at, StopReason(values[fateReason].Text())
				}
			case name == spanOpenEvent && values[fateIdle].Present():
				fateOf(b.Process)
				addToRound(rounds[b.Process], values, at, names)
			}
		}
		return nil
	})
	for _, p := range run.Processes {
		if f := fates[p.ID]; f != nil {
			spans := p.Activity[record.Traces]
			f.Rank, f.PID, f.Host, f.First, f.Last = p.Rank, p.PID, p.Host, spans.First, spans.Last
			f.Stall = latestRound(rounds[p.ID], f.StoppedFor == StoppedForPeer)
			if f.Code == 0 {
				f.Exception = nil // It was reported on the way out of a process group, and then handled.
			}
		}
	}
	return fates, err
}

func (f *Fate) addExit(values []record.Value, at int64) {
	step, numbered := values[fateStep].Int()
	if numbered && f.Step != runs.Unknown && step > f.Step && at > f.Ended {
		*f = Fate{Code: runs.Unknown, Stopped: f.Stopped, StoppedFor: f.StoppedFor} // It went on training, so that was not its end.
		f.Step = step
	} else if numbered && f.Step == runs.Unknown && step >= 0 {
		f.Step = step
	}
	if code, ok := values[fateCode].Int(); ok && code >= 0 {
		f.Code = code
	}
	if signal := values[fateSignal].Text(); signal != "" {
		f.Signal = signal
	}
	f.Vanished = (f.Vanished || values[fateVanished].True()) && f.Signal == "" && f.Code == runs.Unknown

	raised := Exception{values[fateType].Text(), secret.Mask(values[fateMessage].Text()), secret.Mask(values[fateTrace].Text())}
	switch {
	case raised == Exception{}:
		if f.Exception == nil && (f.Ended == 0 || at < f.Ended) {
			f.Ended = at
		}
	case f.Exception == nil || at < f.Ended:
		f.Exception, f.Ended = &raised, at
	case raised.Type == f.Exception.Type && len(raised.Stack) > len(f.Exception.Stack):
		f.Exception.Stack = raised.Stack
	}
}

// addToRound keeps the latest round, and the latest that came with a stack. They may be one.
func addToRound(rounds *[2]*Stall, values []record.Value, at int64, names *dialect.Training) {
	start, _ := values[fateSpanStart].Int()
	idle, _ := values[fateIdle].Float()
	if !record.Timed(start, at) || !(idle >= 0 && idle <= record.LongestSpan.Seconds()) {
		return
	}
	s := &Stall{Seen: at, IdleSeconds: idle, Collectives: map[string]int64{}}
	for _, known := range rounds {
		if known != nil && known.Seen == at {
			s = known
		}
	}
	open := Open{Name: values[fateSpanName].Text(), Start: start, Seen: at, Step: runs.Unknown, Stack: values[fateStack].Text()}
	open.Role = names.Role(open.Name)
	if step, ok := values[fateStep].Int(); ok && step >= 0 {
		open.Step = step
	}
	if len(s.Open) < mostOpen {
		s.Open = append(s.Open, open)
	}
	s.Frozen = s.Frozen || values[fateFrozen].True()
	if name := values[fateOnDevice].Text(); name != "" {
		s.OnDevice = Open{Name: name, Role: names.Role(name)}
	}
	if count, ok := values[fateCount].Int(); ok {
		s.Collectives[""] = count
	}
	groups, _ := values[fateGroups].Plain().(map[string]any)
	for name, count := range groups {
		if count, ok := count.(int64); ok && len(groups) <= mostGroups {
			s.Collectives[name] = count
		}
	}
	if rounds[0] == nil || at > rounds[0].Seen {
		rounds[0] = s
	}
	if open.Stack != "" && (rounds[1] == nil || at > rounds[1].Seen) {
		rounds[1] = s
	}
}

// latestRound gives the last word on a dead process, which has no stack, what was learnt of the same stall while it lived.
func latestRound(rounds *[2]*Stall, lostPeer bool) *Stall {
	last, rich := rounds[0], rounds[1]
	if last == nil {
		return nil
	}
	// Its peer's death ends a wait with an error, and it may be stopped before it can say so.
	if lostPeer && rich != nil && len(last.Open) < len(rich.Open) && rich.hasAll(last.Open) {
		last.IdleSeconds = rich.IdleSeconds + Seconds(last.Seen-rich.Seen)
	}
	// Both count from the last progress, so two reports of one stall agree on when it began.
	if rich != nil && rich != last && last.began()-rich.began() < 1e9 && rich.Seen > last.began() {
		same := *rich
		same.Seen, same.IdleSeconds = last.Seen, last.IdleSeconds
		maps.Insert(last.Collectives, maps.All(same.Collectives))
		same.Collectives = last.Collectives
		last = &same
	}
	slices.SortStableFunc(last.Open, compareOpen)
	return last
}

func (s *Stall) hasAll(spans []Open) bool {
	return !slices.ContainsFunc(spans, func(o Open) bool {
		return !slices.ContainsFunc(s.Open, func(own Open) bool { return own.Name == o.Name && own.Start == o.Start })
	})
}

func (s *Stall) began() int64 { return s.Seen - int64(s.IdleSeconds*1e9) }

// WaitsToStart reports whether a rank stalled where no step shows that it trains.
func (f *Fate) WaitsToStart() bool {
	return f != nil && f.Rank != runs.Unknown && f.Stall != nil &&
		slices.ContainsFunc(f.Stall.Open, func(o Open) bool { return o.Role == dialect.RoleStartup })
}

// settle gives a worker's tail its fate. A stall's report is complete, so it replaces what was pieced together.
func (f *Fate) settle(w *Worker) {
	if w.Tail.Fate = f; f == nil || f.Stall == nil {
		return
	}
	// An exception that ends a stall also ends its spans, on the way out.
	wentOn := w.Last > f.Stall.Seen && f.Exception == nil
	if n := len(w.Steps); wentOn || n > 0 && w.Steps[n-1].End > f.Stall.Seen && f.Step != f.Stall.Open[0].Step {
		f.Stall, w.Tail.Open = nil, nil
	} else {
		w.Tail.Open = f.Stall.Open
	}
}

// withFates adds the fates to a table, and makes one for them if there is none and some process failed.
func (r *reduction) withFates(table *Table) *Table {
	var fates []*Fate
	for _, p := range r.run.Processes {
		if f := r.fates[p.ID]; f != nil && (f.Ended == 0 || r.filter.Since.IsZero() || f.Ended >= r.filter.Since.UnixNano()) {
			fates = append(fates, f)
		}
	}
	if table == nil && !r.filter.Narrows() && slices.ContainsFunc(fates, (*Fate).Failed) {
		table = &Table{}
	}
	if table != nil {
		table.Fates = fates
	}
	return table
}
