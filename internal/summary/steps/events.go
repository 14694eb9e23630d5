package steps

import (
	"cmp"
	"context"
	"encoding/json"
	"math"
	"slices"
	"sync"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/runs/flight"
	"github.com/steplens/steplens/internal/runs/gpustep"
	"github.com/steplens/steplens/internal/summary"
	"github.com/steplens/steplens/internal/summary/openspan"
	"github.com/steplens/steplens/internal/support/secret"
	"github.com/steplens/steplens/internal/support/unknown"
)

// events is what a process's log events say of its setup, its stalls and its end, in one stretch or in all. It is small, so its
// summary is JSON. A nil *events means that the process sent none.
type events struct {
	// Open has the spans that were last reported as open.
	Open []Open
	// Latest is the latest round of reports by the hook or the launcher, and WithStack the latest that has a stack.
	Latest, WithStack *Stall
	// Endings and Recompiles are in order of time.
	Endings    []ending
	Recompiles []Recompile
	// Setup is the latest.
	Setup *Setup
	// Kernels runs from the start of the first profiled step to that of the last. Slowed is the steps during which the hook's
	// profiler was on.
	Kernels record.Interval
	Slowed  *runs.Steps
	// Flight is the latest.
	Flight *Flight
	// MemoryKills are the last few times at which the launcher saw that the kernel had killed a process for memory.
	MemoryKills []int64
}

// maxMemoryKills is enough for a loader's workers that are killed one after another.
const maxMemoryKills = 8

func lastKills(times []int64) []int64 {
	slices.Sort(times)
	return times[max(0, len(times)-maxMemoryKills):]
}

// ending is a report that a process has exited, or that it was told to.
type ending struct {
	At int64
	// Stopped says that the process was told to end, and StoppedFor why. The remaining fields describe an exit.
	Stopped    bool
	StoppedFor StopReason
	// Step and Code may be unknown.Int.
	Step, Code int64
	Signal     string
	Vanished   bool
	Raised     Exception
	Loader     Loader
}

// endedForHang returns when the launcher began to end a hung process, or math.MaxInt64 if it never did. Later reports of open
// spans show only the shutdown, and not the hang.
func endedForHang(endings []ending) int64 {
	at := int64(math.MaxInt64)
	for _, end := range endings {
		if end.StoppedFor == StoppedForHang {
			at = min(at, end.At)
		}
	}
	return at
}

func eventsKind(d *dialect.Dialect) summary.Kind {
	return summary.Kind{
		Name: "events", Dialect: d, Signal: record.Logs, Columns: record.Times | record.Names | record.Attributes, HasHead: true,
		NewSummarizer: func() summary.Summarizer {
			reader := newEventReader(&d.Training)
			return func(*runs.Process) summary.Builder {
				return &eventsBuilder{eventReader: reader, open: openSet{}, rounds: map[int64]*Stall{}}
			}
		},
	}
}

func readEvents(ctx context.Context, source record.Source, run *runs.Run, d *dialect.Dialect) (map[record.ProcessID]*events, error) {
	var mu sync.Mutex
	all := map[record.ProcessID]*events{}
	visit := func(p *runs.Process, pieces []summary.Piece) error {
		if len(pieces) == 0 {
			return nil
		}
		whole, open := &events{}, openSet{}
		for _, piece := range pieces {
			var e events
			if err := json.Unmarshal(piece.Head, &e); err != nil {
				return err
			}
			for _, o := range e.Open {
				open.add(o)
			}
			if endedForHang(whole.Endings) == math.MaxInt64 {
				whole.Latest = cmp.Or(e.Latest, whole.Latest)
				whole.WithStack = cmp.Or(e.WithStack, whole.WithStack)
			}
			whole.Endings = append(whole.Endings, e.Endings...)
			whole.Recompiles = append(whole.Recompiles, e.Recompiles...)
			whole.Setup, whole.Slowed = cmp.Or(e.Setup, whole.Setup), cmp.Or(e.Slowed, whole.Slowed)
			whole.Flight = cmp.Or(e.Flight, whole.Flight)
			whole.MemoryKills = lastKills(append(whole.MemoryKills, e.MemoryKills...))
			whole.Kernels = record.Interval{From: cmp.Or(whole.Kernels.From, e.Kernels.From), Through: max(whole.Kernels.Through, e.Kernels.Through)}
		}
		whole.Open = open.latest()
		mu.Lock()
		defer mu.Unlock()
		all[p.ID] = whole
		return nil
	}
	logging := slices.DeleteFunc(slices.Clone(run.Processes), func(p *runs.Process) bool { return p.Activity[record.Logs].Count == 0 })
	return all, summary.Read(ctx, source, eventsKind(d), logging, summary.Everything, func() summary.Visitor { return visit })
}

// The attributes of the events, in the order of an eventReader's fields.
const (
	eventStep = iota
	eventStack
	eventIdle
	eventCount
	eventGroups
	eventFrozen
	eventOnDevice
	eventDeviceBehind
	eventCode
	eventSignal
	eventVanished
	eventType
	eventMessage
	eventTrace
	eventReason
	eventBetweenSteps
	eventLeftLoop
	eventEpoch
	eventBatches
	eventAllBatches
	eventLength
	eventExhausted
	eventFlight
)

type eventReader struct {
	openspan.Reader
	hookReader
	names  *dialect.Training
	picker *record.Picker
}

func newEventReader(names *dialect.Training) *eventReader {
	return &eventReader{openspan.NewReader(), newHookReader(names), names, record.NewPicker([][]string{
		eventStep: names.StepNumber, eventStack: {"code.stacktrace"}, eventIdle: {"steplens.idle_seconds"},
		eventCount: {"steplens.collective.count"}, eventGroups: {"steplens.collective.groups"},
		eventFrozen: {"steplens.process.frozen"}, eventOnDevice: {"steplens.device.span.name"},
		eventDeviceBehind: {"steplens.device.behind"},
		eventCode:         {"process.exit.code"}, eventSignal: {"steplens.signal"}, eventVanished: {"steplens.process.vanished"},
		eventType: {"exception.type"}, eventMessage: {"exception.message"}, eventTrace: {"exception.stacktrace"},
		eventReason: {"steplens.stop.reason"}, eventBetweenSteps: {"steplens.loop.between_steps"}, eventLeftLoop: {"steplens.loop.left"},
		eventEpoch: {"steplens.loader.epoch"}, eventBatches: {"steplens.loader.batches"},
		eventAllBatches: {"steplens.loader.total_batches"}, eventExhausted: {"steplens.loader.ended"},
		eventLength: {"steplens.loader.length"}, eventFlight: {flight.RecordKey},
	}...)}
}

type eventsBuilder struct {
	*eventReader
	open openSet
	// rounds has the reports that were made at each instant.
	rounds      map[int64]*Stall
	endings     []ending
	recompiles  []Recompile
	latestSetup *Setup
	kernels     record.Interval
	slowed      *runs.Steps
	flight      *Flight
	memoryKills []int64
}

func (e *eventsBuilder) Add(b *record.Block, from, to int) {
	for i := from; i < to; i++ {
		if report, ok := e.Read(b, i); ok {
			e.addOpen(report, e.picker.Pick(b, i))
			continue
		}
		name := e.EventName(b, i)
		switch stopped := name == "steplens.process.stop"; {
		case !b.Timed(i):
		case name == gpustep.EventName:
			e.kernels = record.Interval{From: min(cmp.Or(e.kernels.From, b.Time(i)), b.Time(i)), Through: max(e.kernels.Through, b.Time(i))}
		case name == "steplens.profile":
			values := e.profile.Pick(b, i)
			e.slowed = &runs.Steps{countOf(values[0]), countOf(values[1])}
		case name == flight.EventName && (e.flight == nil || b.Time(i) > e.flight.At):
			if kept := flight.Decode([]byte(e.picker.Pick(b, i)[eventFlight].Text())); kept != nil {
				e.flight = &Flight{At: b.Time(i), Record: kept}
			}
		case name == "steplens.memory.kill":
			e.memoryKills = lastKills(append(e.memoryKills, b.Time(i)))
		case name == "steplens.recompile":
			e.recompiles = append(e.recompiles, e.readRecompile(b, i))
		case name == "steplens.process.setup" && (e.latestSetup == nil || b.Time(i) > e.latestSetup.At):
			e.latestSetup = e.readSetup(b, i)
		case stopped || name == "steplens.process.exit":
			values := e.picker.Pick(b, i)
			e.endings = append(e.endings, ending{
				At: b.Time(i), Stopped: stopped, StoppedFor: StopReason(values[eventReason].Text()),
				Step: countOf(values[eventStep]), Code: countOf(values[eventCode]),
				Signal: values[eventSignal].Text(), Vanished: values[eventVanished].True(),
				Raised: Exception{values[eventType].Text(), secret.Mask(values[eventMessage].Text()), secret.Mask(values[eventTrace].Text())},
				Loader: loaderOf(values),
			})
		}
	}
}

func loaderOf(values []record.Value) Loader {
	count := func(index int) int64 { return max(countOf(values[index]), 0) }
	return Loader{
		Epoch: count(eventEpoch), Batches: count(eventBatches), AllBatches: count(eventAllBatches),
		Length: max(count(eventLength), count(eventBatches)), Ended: values[eventExhausted].True(),
	}
}

// countOf is unknown.Int for anything but a whole number that is not negative.
func countOf(value record.Value) int64 {
	if n, ok := value.Int(); ok && n >= 0 {
		return n
	}
	return unknown.Int
}

// maxGroups is more process groups than a rank belongs to under any kind of parallelism.
const maxGroups = 64

func (e *eventsBuilder) addOpen(report openspan.Report, values []record.Value) {
	open := Open{
		Name: report.Name, Role: e.names.Role(report.Name), Start: report.Start, Seen: report.Seen,
		Step: countOf(values[eventStep]), Stack: values[eventStack].Text(),
	}
	e.open.add(open)

	idle, timed := values[eventIdle].Float()
	if !timed || idle < 0 || idle > record.LongestSpan.Seconds() {
		return
	}
	s := e.rounds[open.Seen]
	if s == nil {
		s = &Stall{Seen: open.Seen, Collectives: map[string]int64{}}
		e.rounds[open.Seen] = s
	}
	s.Open = append(s.Open, open)
	s.IdleSeconds = max(s.IdleSeconds, idle)
	s.Frozen = s.Frozen || values[eventFrozen].True()
	s.Loader = cmp.Or(loaderOf(values), s.Loader)
	s.LeftLoop = s.LeftLoop || values[eventLeftLoop].True()
	s.BetweenSteps = s.BetweenSteps || values[eventBetweenSteps].True()
	if name := values[eventOnDevice].Text(); name != "" {
		s.OnDevice = Open{Name: name, Role: e.names.Role(name)}
		s.DeviceBehind = values[eventDeviceBehind].True()
	}
	if count, ok := values[eventCount].Int(); ok {
		s.Collectives[""] = count
	}
	groups, _ := values[eventGroups].Plain().(map[string]any)
	for name, count := range groups {
		if count, ok := count.(int64); ok && len(groups) <= maxGroups {
			s.Collectives[name] = count
		}
	}
}

func (e *eventsBuilder) Finish() (head, body []byte) {
	whole := events{Open: e.open.latest(), Endings: e.endings, Recompiles: e.recompiles, Setup: e.latestSetup, Kernels: e.kernels, Slowed: e.slowed}
	whole.Flight, whole.MemoryKills = e.flight, e.memoryKills
	sortRecompiles(whole.Recompiles)
	until := endedForHang(e.endings)
	for seen, s := range e.rounds {
		if seen > until {
			continue
		}
		slices.SortFunc(s.Open, compareOpen)
		s.Open = s.Open[:min(len(s.Open), maxOpen)]
		if whole.Latest == nil || seen > whole.Latest.Seen {
			whole.Latest = s
		}
		if slices.ContainsFunc(s.Open, func(o Open) bool { return o.Stack != "" }) && (whole.WithStack == nil || seen > whole.WithStack.Seen) {
			whole.WithStack = s
		}
	}
	slices.SortFunc(whole.Endings, func(a, b ending) int {
		return cmp.Or(cmp.Compare(a.At, b.At), cmp.Compare(a.Step, b.Step), cmp.Compare(a.Code, b.Code), cmp.Compare(a.Raised.Stack, b.Raised.Stack))
	})
	head, _ = json.Marshal(whole) // Its numbers are all finite.
	return head, nil
}
