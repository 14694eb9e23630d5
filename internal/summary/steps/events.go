package steps

import (
	"cmp"
	"context"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
)

// Open is a span that had not ended when it was last heard of: one that its
// process reported as open, or that was truncated at shutdown.
type Open struct {
	Name        string
	Role        dialect.Role
	Start, Seen int64
	// Step is runs.Unknown, and Stack empty, unless the process gave them.
	Step  int64
	Stack string
}

// compareOpen puts the outermost first.
func compareOpen(a, b Open) int {
	return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(depth(a.Role), depth(b.Role)), cmp.Compare(a.Name, b.Name))
}

const spanOpenEvent = "steplens.span.open"

// The attributes of a log event, in the order of eventPicker's fields.
const (
	fieldEventName = iota
	fieldSpanName
	fieldSpanStart
	fieldStep
	fieldStack
)

func eventPicker(names *dialect.Training) *record.Picker {
	return record.NewPicker(
		[]string{"event.name"}, []string{"steplens.span.name"}, []string{"steplens.span.start_unix_nano"},
		names.StepNumber, []string{"code.stacktrace"})
}

const (
	// Open spans are reported every 10 s, so one that is missing from a later round has ended.
	staleAfter = 15e9
	// mostOpen is far deeper than training code nests its spans.
	mostOpen = 64
)

// events is what one process's log events say. A nil value says nothing.
type events struct {
	open []Open
}

func readEvents(ctx context.Context, source record.Source, run *runs.Run, names *dialect.Training) (map[record.ProcessID]*events, error) {
	if run.Activity(record.Logs).Count == 0 {
		return nil, nil
	}
	all := map[record.ProcessID]*events{}
	picker := eventPicker(names)
	query := record.Query{Signal: record.Logs, Processes: run.ProcessIDs(), Columns: record.Times | record.Names | record.Attributes}
	err := source.Scan(ctx, query, func(b *record.Block) error {
		for i := range b.Len() {
			if !picker.Any(b, i) {
				continue
			}
			fields := picker.Pick(b, i)
			if b.Name.At(i) != spanOpenEvent && string(fields[fieldEventName].Bytes()) != spanOpenEvent {
				continue
			}
			if all[b.Process] == nil {
				all[b.Process] = &events{}
			}
			all[b.Process].addOpen(fields, b.Time(i), names)
		}
		return nil
	})
	return all, err
}

func (e *events) addOpen(fields []record.Value, at int64, names *dialect.Training) {
	start, _ := fields[fieldSpanStart].Int()
	if !record.Timed(start, at) {
		return
	}
	open := Open{Name: fields[fieldSpanName].Text(), Start: start, Seen: at, Step: runs.Unknown, Stack: fields[fieldStack].Text()}
	open.Role = names.Role(open.Name)
	if step, ok := fields[fieldStep].Int(); ok && step >= 0 {
		open.Step = step
	}
	i := slices.IndexFunc(e.open, func(o Open) bool { return o.Start == start && o.Name == open.Name })
	if i < 0 && len(e.open) < mostOpen {
		e.open = append(e.open, open)
		return
	}
	if i < 0 {
		oldest := slices.MinFunc(e.open, func(a, b Open) int { return cmp.Compare(a.Seen, b.Seen) })
		i = slices.Index(e.open, oldest)
	} else {
		open.Stack = cmp.Or(open.Stack, e.open[i].Stack)
	}
	if at >= e.open[i].Seen {
		e.open[i] = open
	}
}

// asksAbout reports whether stillOpen must look for a span that started in a window.
func (e *events) asksAbout(w Window) bool {
	return e != nil && slices.ContainsFunc(e.open, func(o Open) bool { return o.Start+sameStart >= w.Start && o.Start-sameStart < w.Bound })
}

// inStep reports whether a step was reported as open, which shows training even if none has finished.
func (e *events) inStep() bool {
	return e != nil && slices.ContainsFunc(e.open, func(o Open) bool { return o.Role == dialect.RoleStep })
}

// stillOpen returns the spans that were open at the end, outermost first. Finished is in order of starts.
func (e *events) stillOpen(finished, unfinished []span, names *names) []Open {
	var open []Open
	if e != nil {
		open = slices.DeleteFunc(slices.Clone(e.open), func(o Open) bool { return ended(o, finished, names) })
	}
	for _, s := range unfinished[:min(len(unfinished), mostOpen)] {
		o := Open{Name: names.texts[s.id], Role: s.role, Start: s.start, Seen: s.end, Step: max(s.number, runs.Unknown)}
		if i := slices.IndexFunc(open, func(reported Open) bool { return reported.is(s, names) }); i >= 0 {
			open[i].Seen = max(open[i].Seen, s.end)
		} else {
			open = append(open, o)
		}
	}
	var latest int64
	for _, o := range open {
		latest = max(latest, o.Seen)
	}
	if i := lastStep(finished); i >= 0 {
		latest = max(latest, finished[i].end)
	}
	open = slices.DeleteFunc(open, func(o Open) bool { return o.Seen < latest-staleAfter })
	slices.SortStableFunc(open, compareOpen)
	return open
}

// sameStart allows for a producer that rounds an instant differently in its spans and its events.
const sameStart = 1e6

func (o Open) is(s span, names *names) bool {
	return max(s.start-o.Start, o.Start-s.start) <= sameStart && names.texts[s.id] == o.Name
}

func ended(o Open, finished []span, names *names) bool {
	i, _ := slices.BinarySearchFunc(finished, o.Start-sameStart, func(s span, at int64) int { return cmp.Compare(s.start, at) })
	for ; i < len(finished) && finished[i].start <= o.Start+sameStart; i++ {
		if o.is(finished[i], names) {
			return true
		}
	}
	return false
}
