package export

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/google/pprof/profile"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/samples"
	"github.com/steplens/steplens/internal/support/unknown"
)

// Pprof writes a run's stack samples as a wall-time profile, with the labels rank and phase. Steps may be nil.
func Pprof(ctx context.Context, w io.Writer, source record.Source, run *runs.Run, d *dialect.Dialect, steps *runs.Steps) error {
	b := pprofBuilder{
		functions: map[[2]string]*profile.Function{},
		locations: map[samples.Frame]*profile.Location{},
		samples:   map[string]*profile.Sample{},
	}
	wall := &profile.ValueType{Type: "wall", Unit: "nanoseconds"}
	b.SampleType = []*profile.ValueType{{Type: "samples", Unit: "count"}, wall}
	b.PeriodType = wall
	b.DefaultSampleType = wall.Type
	// Without a mapping that says so, pprof looks for a program to take the names from.
	b.Mapping = []*profile.Mapping{{ID: 1, HasFunctions: true, HasFilenames: true, HasLineNumbers: true}}
	if err := samples.Scan(ctx, source, run, d, func(int) bool { return true }, steps, b.add); err != nil {
		return err
	}
	if len(b.Sample) == 0 {
		return errors.New("there are no stack samples here; they come from the steps of a PyTorch job under 'steplens run'")
	}
	b.DurationNanos = b.end - b.TimeNanos
	return b.Write(w)
}

type pprofBuilder struct {
	profile.Profile
	end       int64
	functions map[[2]string]*profile.Function
	locations map[samples.Frame]*profile.Location
	samples   map[string]*profile.Sample
}

func (b *pprofBuilder) add(p *runs.Process, e *samples.Event) {
	b.end = max(b.end, e.End)
	if b.TimeNanos == 0 || e.Start < b.TimeNanos {
		b.TimeNanos = e.Start
	}
	for _, stack := range e.Stacks {
		var locations []*profile.Location
		key := fmt.Appendf(nil, "%d %q", p.Rank, stack.Title())
		for _, call := range slices.Backward(e.Path(stack)) {
			location := b.location(e.Calls[call].Frame)
			locations = append(locations, location)
			key = fmt.Append(key, " ", location.ID)
		}
		sample := b.samples[string(key)]
		if sample == nil {
			sample = &profile.Sample{Location: locations, Value: make([]int64, 2), Label: map[string][]string{"phase": {stack.Title()}}}
			if p.Rank != unknown.Int {
				// A number that is zero is written only if it has a unit.
				sample.NumLabel = map[string][]int64{"rank": {int64(p.Rank)}}
				sample.NumUnit = map[string][]string{"rank": {"count"}}
			}
			b.samples[string(key)] = sample
			b.Sample = append(b.Sample, sample)
		}
		sample.Value[0] += int64(stack.Count)
		sample.Value[1] += int64(stack.Seconds * 1e9)
	}
}

func (b *pprofBuilder) location(f samples.Frame) *profile.Location {
	f.Own, f.InLoop = false, false
	if b.locations[f] == nil {
		key := [2]string{f.Function, f.File}
		if b.functions[key] == nil {
			// With no system name, pprof does not take <module> for a C++ template and drop it.
			b.functions[key] = &profile.Function{ID: uint64(len(b.Function) + 1), Name: f.Function, Filename: f.File}
			b.Function = append(b.Function, b.functions[key])
		}
		line := profile.Line{Function: b.functions[key], Line: int64(f.Line)}
		b.locations[f] = &profile.Location{ID: uint64(len(b.Location) + 1), Mapping: b.Mapping[0], Line: []profile.Line{line}}
		b.Location = append(b.Location, b.locations[f])
	}
	return b.locations[f]
}
