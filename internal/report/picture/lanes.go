package picture

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/analysis/gpu"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs/gpustep"
	"github.com/steplens/steplens/internal/summary/steps"
)

// Lanes is one profiled step of one rank: the host, and each of the GPU's streams. Times are seconds from when the host began the step.
type Lanes struct {
	Rank int   `json:"rank"`
	Step int64 `json:"step"`
	// Previous and Next are the rank's nearest profiled steps.
	Previous *int64  `json:"previous,omitempty"`
	Next     *int64  `json:"next,omitempty"`
	Seconds  float64 `json:"seconds"`
	// Began is when the GPU had finished the steps before.
	Began   float64  `json:"began"`
	Host    []Block  `json:"host"`
	Waits   []Block  `json:"waits"`
	Streams []Stream `json:"streams"`
}

// Stream has the kernels that the step launched on one of the GPU's streams.
type Stream struct {
	ID     int64   `json:"id"`
	Blocks []Block `json:"blocks"`
}

// Block is a span or a kernel. Several short ones make one block, which has the name of the longest.
type Block struct {
	From    float64 `json:"from"`
	Seconds float64 `json:"seconds"`
	// Busy is the share of it in which any of them ran.
	Busy  float64 `json:"busy"`
	Count int64   `json:"count"`
	Name  string  `json:"name"`
	// Kind is a kernel's.
	Kind string `json:"kind,omitempty"`
}

// profiledStep is a profiled step under the number that reports give it.
type profiledStep struct {
	*steps.Worker
	step   *gpustep.Step
	number int64
}

func (a *Album) lanes(ctx context.Context, stored Stored, m marks, o Options) (*Lanes, error) {
	profiled := a.profiledSteps(m, o)
	if len(profiled) == 0 {
		return nil, absent("no step here has kernels. They come from a profiler's trace, or from steplens run --profile")
	}
	// A click in another picture usually asks for a step that was not profiled. The one of median length is then drawn.
	at := slices.IndexFunc(profiled, func(t profiledStep) bool { return o.Step != nil && t.number == *o.Step })
	if at < 0 {
		byLength := slices.Clone(profiled)
		slices.SortStableFunc(byLength, func(a, b profiledStep) int { return cmp.Compare(a.step.Length, b.step.Length) })
		at = slices.Index(profiled, byLength[len(byLength)/2])
	}
	chosen := profiled[at]
	drawn, err := readLanes(ctx, stored, chosen)
	if err != nil {
		return nil, fmt.Errorf("read step %d: %w", chosen.number, err)
	}
	if drawn.Length <= 0 {
		return nil, absent("step %d has no picture of its kernels", chosen.number)
	}
	kinds := map[string]string{}
	convert := func(blocks []gpustep.Block, kernels bool) []Block {
		all := []Block{}
		for _, b := range blocks {
			if name := b[gpustep.BlockName]; name < 0 || name >= int64(len(drawn.Names)) || b[gpustep.BlockLength] <= 0 {
				continue
			}
			block := Block{
				From: steps.Seconds(b[gpustep.BlockStart]), Seconds: steps.Seconds(b[gpustep.BlockLength]),
				Busy:  float64(b[gpustep.BlockBusy]) / float64(b[gpustep.BlockLength]),
				Count: b[gpustep.BlockCount], Name: drawn.Names[b[gpustep.BlockName]],
			}
			if kernels && kinds[block.Name] == "" {
				kinds[block.Name] = gpu.KindOf(block.Name)
			}
			if kernels {
				block.Kind = kinds[block.Name]
			}
			all = append(all, block)
		}
		return all
	}
	l := &Lanes{
		Rank: chosen.Rank, Step: chosen.number, Seconds: steps.Seconds(drawn.Length), Began: steps.Seconds(drawn.Began),
		Host: convert(drawn.Host, false), Waits: convert(drawn.Waits, false), Streams: []Stream{},
	}
	for _, stream := range drawn.Streams {
		l.Streams = append(l.Streams, Stream{stream.ID, convert(stream.Blocks, true)})
	}
	if at > 0 {
		l.Previous = &profiled[at-1].number
	}
	if at+1 < len(profiled) {
		l.Next = &profiled[at+1].number
	}
	return l, nil
}

// profiledSteps returns those of one rank. Among the ranks that are asked for, it prefers one that a finding names.
func (a *Album) profiledSteps(m marks, o Options) (profiled []profiledStep) {
	l := a.Report.Training.Layout
	candidates := slices.DeleteFunc(slices.Concat(l.Attempts...), func(w *steps.Worker) bool {
		return len(w.Profiled) == 0 || !o.Ranks.has(int64(w.Rank))
	})
	if len(candidates) == 0 {
		return nil
	}
	rank := candidates[max(0, slices.IndexFunc(candidates, func(w *steps.Worker) bool { return m.ranks[w.Rank] }))].Rank
	for i, attempt := range l.Attempts {
		for _, w := range attempt {
			for at := 0; w.Rank == rank && at < len(w.Profiled); at++ {
				profiled = append(profiled, profiledStep{w, &w.Profiled[at], w.Profiled[at].Number + l.Offsets[i]})
			}
		}
	}
	return profiled
}

func readLanes(ctx context.Context, stored Stored, chosen profiledStep) (lanes gpustep.Lanes, err error) {
	query := record.Query{Signal: record.Logs, Columns: record.Times | record.Names | record.Attributes}
	for _, p := range stored.Run.Processes {
		if ranIn(chosen.Worker, p) {
			query.Processes = append(query.Processes, p.ID)
		}
	}
	picker := record.NewPicker([]string{gpustep.LanesKey})
	start := chosen.step.Start
	_, err = record.ScanUntil(ctx, stored.Source, query.Within(record.Interval{From: start, Through: start}), func(b *record.Block) bool {
		for i := range b.Len() {
			if b.Time(i) == start && b.Name.At(i) == gpustep.EventName {
				return json.Unmarshal(picker.Pick(b, i)[0].Bytes(), &lanes) == nil
			}
		}
		return false
	})
	return lanes, err
}
