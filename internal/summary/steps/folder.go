package steps

import (
	"context"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/support/stats"
)

// Folder is a source that can sum up steps where their spans are kept. This file
// is its whole contract: it need only handle steps whose spans it can nest, and
// hands the others over as spans, for the sweep.
//
// It considers the timed spans that end when the plan says, and have one of its names and none
// of its Truncated keys. Each lies in the last window of its process to start no later than it.
//
// In a window, spans of the background and those that start at End or later are
// set aside. The others are ordered by start, later end, name and device time,
// the step coming first among equals, and all lie within an imagined span Between
// from Start to End. A span's parent is the nearest before it that ends no sooner,
// and after it starts. Any window may be left loose, and must be unless
//   - End is after Start, and its step is there;
//   - what starts within the step and is not aside ends within it, and the rest by Bound;
//   - no pass starts in the first nine tenths of a wait for data;
//   - no device time exceeds LongestWindow.
//
// A span's duration is its device time if it has one. Its self time is that less the time that
// its children cover, or zero: a child's device time, or else what it adds to the union of
// its elder siblings. To Between, the step counts by the host's clock.
type Folder interface {
	// FoldSpans is about how many spans one plan should cover.
	FoldSpans() int64
	// Fold visits the piles of a plan in any order. They are the visitor's to keep.
	Fold(ctx context.Context, plan *Plan, visit func(*Pile)) error
}

const (
	// SheetRows is the most windows of a sheet: enough to make a pile's fixed costs small.
	SheetRows = 256
	// LongestWindow is 73 minutes in nanoseconds. Up to it, a stats.Sample sums to the same bits either way.
	LongestWindow = 1 << 42
)

// The first two names of a plan.
const (
	Between = iota // the time of a window that is in no span
	TheStep        // a window's step, whatever its name
)

// Plan says what to fold.
type Plan struct {
	// Names are in the order of spans that begin and end together. Piles and sheets index them.
	Names []Name
	// DeviceSeconds and Truncated leave out the keys that no span has.
	DeviceSeconds, Truncated dialect.Keys
	Sheets                   []Sheet
	// EndsFrom and EndsBefore bound the ends of the spans.
	EndsFrom, EndsBefore int64
}

// Name is a span name in a Plan.
type Name struct {
	Text string
	Role dialect.Role
	// Binned asks for its durations as a histogram.
	Binned bool
}

// Sheet is consecutive windows of one process, whose steps have one name.
type Sheet struct {
	Process  record.ProcessID
	StepName int
	Windows  []Window
}

// Window is the time of a step, in Unix nanoseconds. Start and StepEnd are the step's own. End is
// where its row ends, and Bound is the next step's start. Only Start is set if it is not to be folded.
type Window struct{ Start, StepEnd, End, Bound int64 }

// Part says which of a name's spans a Pile has.
type Part uint8

// The parts. A span is fetched if it is, or lies within, a wait for data that is a child of
// Between and follows the step. Its position then counts from End, for it belongs to the next step.
const (
	Last           Part = iota // of each window, the last that is not fetched
	Earlier                    // the others that are not
	LastFetched                // the last that is
	EarlierFetched             // the others that are
	Aside                      // has only calls and durations
	Loose                      // of windows that were not folded; has only Spans
	// Refused gives up on a process, which is then scanned: a window has too many
	// spans to hold, or a device time is text, which is for record.Value to read.
	Refused
)

// Pile sums up one part of the spans of one name in one sheet.
type Pile struct {
	Sheet, Name int
	Part        Part

	Calls int
	// Self has nanoseconds of self time for the sheet's windows, and may lack zeros at its end.
	Self []int64
	At   Position
	// Children lists the names of the spans' children.
	Children    []uint16
	DeviceTimed bool
	// Rows is set for Between, and lists the windows that were folded.
	Rows []uint8

	// Durations are nanoseconds. They and the histogram's buckets are left out for Between and TheStep,
	// and one or the other for any name. The histogram's sum and maximum are always there.
	Durations []int64
	Histogram stats.Histogram

	Spans []LooseSpan
}

// LooseSpan is a span that was not folded. DeviceSeconds is negative if it has none.
type LooseSpan struct {
	Start, End    int64
	DeviceSeconds float32
}
