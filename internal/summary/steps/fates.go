package steps

import (
	"cmp"
	"maps"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/runs/flight"
	"github.com/steplens/steplens/internal/support/unknown"
)

// Fate is what a process, its parent and its launcher said of how it stalled or ended.
type Fate struct {
	// Rank and PID may be unknown.Int.
	Rank, PID int
	Host      string
	// First and Last bound its spans, and are zero if it has none.
	First, Last int64

	// Stall is its latest report of open spans, if it was the hook or the launcher that made it.
	Stall *Stall

	// Ended is when it raised its exception, or else when it was found to have ended, or else zero.
	Ended int64
	// Step is the one that it was in, and Code its exit code. Either may be unknown.Int.
	Step, Code int64
	Exception  *Exception
	Signal     string
	// Vanished says that it ended without reporting it, and that no parent saw its exit status.
	Vanished bool

	// Stopped is when it was first told to end, or zero, and StoppedFor why.
	Stopped    int64
	StoppedFor StopReason

	// Loader is its loader's state at its end, or else in its stall.
	Loader Loader
	// Flight is its latest record of collectives, which may be from a stall that it recovered from.
	Flight *Flight
	// MemoryKills are times at which the kernel killed some process of its node or container for memory.
	MemoryKills []int64
}

// Loader is how far a rank has got in the loader that it trains from. It is zero if that is unknown.
type Loader struct {
	// Epoch counts from 1. Batches have been fetched in it, and AllBatches in all epochs.
	Epoch, Batches, AllBatches int64
	// Length is a lower bound on the number of batches in the epoch.
	Length int64
	// Ended says that it has no more in this epoch.
	Ended bool
}

// ByEpochEnd is a lower bound on the batches that the loader will have given when this epoch ends.
func (l Loader) ByEpochEnd() int64 { return l.AllBatches - l.Batches + l.Length }

// Flight is a rank's last collectives.
type Flight struct {
	// Rank is set in Table.Dumps.
	Rank int `json:"-"`
	// At is when the launcher took them. For a dump it is the time of its last call.
	At int64
	*flight.Record
}

// StopReason is why a launcher or a parent ended a process.
type StopReason string

// The reasons that an analysis tells apart.
const (
	StoppedForHang StopReason = "hang"
	StoppedForPeer StopReason = "peer"
)

// Exception is an exception that ended a process. Credentials in it are masked, whoever reported it.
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
	// DeviceBehind says that the host had already left that span.
	DeviceBehind bool
	// BetweenSteps says that it had trained on nothing since its last step.
	BetweenSteps bool
	// LeftLoop says that none of the job's own code was running, as in a worker that waits for its next task.
	LeftLoop bool
	Loader   Loader
}

// Failed reports whether anything says that the process did not end well.
func (f *Fate) Failed() bool {
	return f != nil && (f.Exception != nil || f.Signal != "" || f.Vanished || f.Code > 0)
}

// fate returns nil if the events say nothing of how the process stalled or ended.
func (e *events) fate(p *runs.Process) *Fate {
	if e == nil || e.Latest == nil && len(e.Endings) == 0 {
		return nil
	}
	f := &Fate{Step: unknown.Int, Code: unknown.Int}
	for _, end := range e.Endings {
		if !end.Stopped {
			f.addExit(end)
		} else if f.Stopped == 0 {
			f.Stopped, f.StoppedFor = end.At, end.StoppedFor
		}
	}
	// A parent stops all its children without checking whether they have already ended.
	if (f.StoppedFor == StoppedForPeer || f.StoppedFor == StoppedForHang) && f.Ended != 0 && f.Ended < f.Stopped && !f.Failed() {
		f.Stopped, f.StoppedFor = 0, ""
	}
	spans := p.Activity[record.Traces]
	f.Rank, f.PID, f.Host, f.First, f.Last = p.Rank, p.PID, p.Host, spans.First, spans.Last
	f.Stall = lastStall(e.Latest, e.WithStack, f.StoppedFor == StoppedForPeer)
	f.Flight, f.MemoryKills = e.Flight, e.MemoryKills
	if f.Stall != nil {
		f.Loader = cmp.Or(f.Loader, f.Stall.Loader)
	}
	// No parent saw the signal, but the kernel's count of kills rose at that moment.
	if f.Vanished && f.Stopped == 0 && f.KilledNear(f.Ended, 0) {
		f.Vanished, f.Signal = false, "SIGKILL"
	}
	if f.Code == 0 {
		f.Exception = nil // It was reported on the way out of a process group, and then handled.
	}
	return f
}

// killLag is how far apart the launcher may notice a death and the kernel's count of it, in nanoseconds.
const killLag = 3e9

// KilledNear reports whether the kernel killed a process for memory at about an instant, or within the given nanoseconds before
// it.
func (f *Fate) KilledNear(at, before int64) bool {
	return slices.ContainsFunc(f.MemoryKills, func(kill int64) bool { return at-before-killLag <= kill && kill <= at+killLag })
}

// addExit takes the reports of exits in order of time. A process, its parent and its launcher may each make one.
func (f *Fate) addExit(exit ending) {
	if f.Step != unknown.Int && exit.Step > f.Step && exit.At > f.Ended {
		// It went on training, so that was not its end.
		*f = Fate{Step: exit.Step, Code: unknown.Int, Stopped: f.Stopped, StoppedFor: f.StoppedFor}
	} else if f.Step == unknown.Int {
		f.Step = exit.Step
	}
	if exit.Code != unknown.Int {
		f.Code = exit.Code
	}
	f.Signal, f.Loader = cmp.Or(exit.Signal, f.Signal), cmp.Or(exit.Loader, f.Loader)
	f.Vanished = (f.Vanished || exit.Vanished) && f.Signal == "" && f.Code == unknown.Int

	switch raised := exit.Raised; {
	case raised == Exception{}:
		f.Ended = cmp.Or(f.Ended, exit.At)
	case f.Exception == nil:
		f.Exception, f.Ended = &raised, exit.At
	case raised.Type == f.Exception.Type && len(raised.Stack) > len(f.Exception.Stack):
		f.Exception.Stack = raised.Stack
	}
}

// lastStall returns the last round of reports. The launcher's report for a dead process has no stack, so the spans and the stack
// are taken from the last round that has one, if that was of the same stall.
func lastStall(last, withStack *Stall, lostPeer bool) *Stall {
	if last == nil {
		return nil
	}
	// A peer's death ends the process's wait with an error, and the process may be stopped before it can report that. It has then
	// made no real progress.
	if lostPeer && withStack != nil && len(last.Open) < len(withStack.Open) && withStack.hasAll(last.Open) {
		last.IdleSeconds = withStack.IdleSeconds + Seconds(last.Seen-withStack.Seen)
	}
	// Both count from the last progress, so two reports of one stall agree on when it began.
	if withStack != nil && withStack.Seen != last.Seen && last.Began()-withStack.Began() < 1e9 && withStack.Seen > last.Began() {
		same := *withStack
		same.Seen, same.IdleSeconds = last.Seen, last.IdleSeconds
		maps.Insert(last.Collectives, maps.All(same.Collectives))
		same.Collectives = last.Collectives
		last = &same
	}
	return last
}

func (s *Stall) hasAll(spans []Open) bool {
	return !slices.ContainsFunc(spans, func(o Open) bool {
		return !slices.ContainsFunc(s.Open, func(own Open) bool { return own.Name == o.Name && own.Start == o.Start })
	})
}

// Began is when the process last made progress.
func (s *Stall) Began() int64 { return s.Seen - int64(s.IdleSeconds*1e9) }

// WaitsToStart reports whether a rank stalled during start-up, before any step could show that it trains.
func (f *Fate) WaitsToStart() bool {
	return f != nil && f.Rank != unknown.Int && f.Stall != nil &&
		slices.ContainsFunc(f.Stall.Open, func(o Open) bool { return o.Role == dialect.RoleStartup })
}

// attachTo sets a worker's Tail.Fate. A report of a stall lists all open spans, so it replaces Tail.Open, unless the worker went
// on after it.
func (f *Fate) attachTo(w *Worker) {
	w.Tail.Fate = f
	if f == nil || f.Stall == nil {
		return
	}
	// An exception that ends a stall also ends its spans, on the way out. So may being told to stop.
	stoppedInIt := f.Stopped != 0 && w.Last >= f.Stopped && f.Stopped-f.Stall.Seen <= staleAfter
	wentOn := w.Last > f.Stall.Seen && f.Exception == nil && !stoppedInIt
	if n := len(w.Steps); n > 0 && w.Steps[n-1].End > f.Stall.Seen && f.Step != f.Stall.Open[0].Step {
		wentOn = true
	}
	// The signals that end a hung job also wake a rank that was suspended, and it may get some steps further.
	if wentOn && (f.StoppedFor != StoppedForHang || !stoppedInIt) {
		f.Stall, w.Tail.Open = nil, nil
	} else {
		w.Tail.Open = f.Stall.Open
	}
}

// withFates adds the fates and the dumps to a table. If the table is nil, but some process failed or was dumped, it makes one for
// them.
func (r *reduction) withFates(table *Table) *Table {
	var fates []*Fate
	var dumps []Flight
	for _, p := range r.run.Processes {
		if f := r.fates[p.ID]; f != nil {
			fates = append(fates, f)
		}
		if e := r.events[p.ID]; p.IsDump() && p.Rank != unknown.Int && p.Rank < flight.MaxRanks && e != nil && e.Flight != nil {
			dumps = append(dumps, Flight{p.Rank, e.Flight.At, e.Flight.Record})
		}
	}
	if table == nil && (!r.filter.Narrows() || r.filter.CutsOnlyTheStart()) && (dumps != nil || slices.ContainsFunc(fates, (*Fate).Failed)) {
		table = &Table{}
	}
	if table != nil {
		table.Fates, table.Dumps, table.Since = fates, dumps, r.filter.Since
	}
	return table
}
