// Package samples reads the stack samples that the Python hook sends.
//
// The hook merges them over windows of steps, and sends each window as a log event. Reports need only
// the line that each stack stands for, which lines.go keeps as summaries. Flame graphs read whole stacks from the events.
package samples

import (
	"fmt"
	"path"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/support/words"
)

// EventName is that of the log event that holds a window.
const EventName = "steplens.samples"

// Frame is a line of a function.
type Frame struct {
	Function, File string
	Line           int
	// Own says that it is the job's code and no library's, and InLoop that the function is part of the training loop.
	Own, InLoop bool
}

// Place is the file's base name with the line.
func (f Frame) Place() string { return fmt.Sprintf("%s:%d", path.Base(f.File), f.Line) }

func (f Frame) String() string { return fmt.Sprintf("%s (%s)", f.Function, f.Place()) }

// HiddenByGPU is the activity of host time in which the GPU still had work.
const HiddenByGPU = "gpu"

// Event is one window of one process.
type Event struct {
	// Start and End are Unix nanoseconds.
	Start, End int64
	Steps      runs.Steps
	// Calls is a tree, in which each caller comes before what it calls.
	Calls  []Call
	Stacks []Stack
	// Device is empty unless the process trains on a GPU.
	Device []DeviceTally
}

// DeviceTally is the samples at which the GPU had got to one phase, wherever the host was by then.
type DeviceTally struct {
	Phase string
	// Seconds is the time that all those samples stand for, and Idle the part of it in which the GPU had nothing to do.
	Seconds, Idle float32
}

// Call is a frame with its caller, which is an index of Calls, or -1.
type Call struct {
	Frame
	Caller int
}

// Stack is the samples that had the same stack, phase and activity.
type Stack struct {
	// Innermost, Place and Entry are indexes of Calls. Place, Entry, Phase and Activity are as in a Site.
	Innermost, Place, Entry int
	Phase, Activity         string
	Count                   int
	Seconds                 float64
}

// An event has flat lists of numbers, with this many for each frame, each stack and each phase of the GPU.
const frameFields, stackFields, deviceFields = 5, 7, 3

// These are far beyond what the hook sends. An event with more is left out.
const maxDepth, maxTextBytes, maxNumber = 512, 1024, 1 << 50

// reader reads events. It is not safe for concurrent use.
type reader struct {
	picker *record.Picker
	names  *dialect.Training
}

func newReader(d *dialect.Dialect) *reader {
	return &reader{record.NewPicker(
		[]string{"steplens.samples.start_unix_nano"}, []string{"steplens.samples.steps"},
		[]string{"steplens.samples.texts"}, []string{"steplens.samples.frames"}, []string{"steplens.samples.stacks"},
		[]string{"steplens.samples.device"},
	), &d.Training}
}

// eventColumns are those that Read needs.
const eventColumns = record.Times | record.Names | record.Attributes

// Read returns log record i if it is a valid window.
func (r *reader) Read(b *record.Block, i int) (e Event, ok bool) {
	if b.Name.At(i) != EventName {
		return e, false
	}
	values := r.picker.Pick(b, i)
	e.Start, _ = values[0].Int()
	e.End = b.Time(i)
	var texts []string
	for item := range values[2].Items() {
		texts = append(texts, words.Cut(item.Text(), maxTextBytes))
	}
	steps, frames, stacks := numbers(values[1]), numbers(values[3]), numbers(values[4])
	if !record.Timed(e.Start, e.End) || len(steps) != 2 || len(frames)%frameFields != 0 || len(stacks)%stackFields != 0 {
		return e, false
	}
	e.Steps = runs.Steps{int64(steps[0]), int64(steps[1])}
	depths := []int{0}
	for ; len(frames) > 0; frames = frames[frameFields:] {
		caller, function, file, line, marks := frames[0], frames[1], frames[2], frames[3], frames[4]
		if caller > len(e.Calls) || max(function, file) >= len(texts) || depths[caller] >= maxDepth {
			return e, false
		}
		e.Calls = append(e.Calls, Call{Frame{texts[function], texts[file], line, marks&1 != 0, marks&2 != 0}, caller - 1})
		depths = append(depths, depths[caller]+1)
	}
	for ; len(stacks) > 0; stacks = stacks[stackFields:] {
		innermost, place, entry, phase, activity := stacks[0], stacks[1], stacks[2], stacks[3], stacks[4]
		if min(innermost, place, entry) < 1 || max(innermost, place, entry) > len(e.Calls) || max(phase, activity) >= len(texts) {
			return e, false
		}
		e.Stacks = append(e.Stacks, Stack{
			Innermost: innermost - 1, Place: place - 1, Entry: entry - 1,
			Phase: PhaseOf(texts[phase], r.names.Role(texts[phase])), Activity: texts[activity],
			Count: stacks[5], Seconds: float64(stacks[6]) / 1e6,
		})
	}
	for device := numbers(values[5]); len(device) >= deviceFields; device = device[deviceFields:] {
		phase, all, idle := device[0], device[1], device[2]
		if phase >= len(texts) || idle > all {
			return e, false
		}
		e.Device = AddDevice(e.Device, []DeviceTally{{PhaseOf(texts[phase], r.names.Role(texts[phase])), float32(all) / 1e6, float32(idle) / 1e6}})
	}
	return e, true
}

// numbers reads a list of counts. It is empty if any item is something else.
func numbers(list record.Value) (all []int) {
	for item := range list.Items() {
		n, ok := item.Int()
		if !ok || n < 0 || n > maxNumber {
			return nil
		}
		all = append(all, int(n))
	}
	return all
}

// BetweenSteps is the hook's span from one of the job's own steps to the next, which gives that time its length on the GPU.
const BetweenSteps = "between steps"

// PhaseOf returns the name under which samples in a span are kept. It is empty for time that is in no phase of a step.
func PhaseOf(span string, role dialect.Role) string {
	switch role {
	case dialect.RoleStep, dialect.RoleJob:
		return ""
	case dialect.RoleStartup:
		return "startup"
	case dialect.RoleCheckpoint:
		return "checkpoint"
	case dialect.RoleEvaluate:
		return "evaluate"
	}
	if span == BetweenSteps {
		return ""
	}
	return span
}
