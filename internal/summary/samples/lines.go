package samples

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary"
	"github.com/steplens/steplens/internal/summary/codec"
)

// Site is what a report needs of a stack.
type Site struct {
	// Place is the innermost frame of the job's own code, or else of a library.
	// Entry is the outermost of that code beneath the calls that are around the whole loop.
	Place, Entry Frame
	// Phase is as PhaseOf gives it.
	Phase string
	// Activity is a part of the budget that the stack shows its time to be, or HiddenByGPU, or empty.
	Activity string
	// Blocked says that the thread was waiting for another thread or process.
	Blocked bool
}

// blockingFiles hold the calls in which Python's threads wait.
var blockingFiles = []string{"/threading.py", "/selectors.py", "/socket.py", "/ssl.py", "/multiprocessing/connection.py", "ray/_private/worker.py"}

func isBlocked(innermost Frame) bool {
	return !innermost.Own && slices.ContainsFunc(blockingFiles, func(file string) bool { return strings.HasSuffix(innermost.File, file) })
}

// Window is one process's samples over some steps. It begins with a step, and ends where another begins.
type Window struct {
	Start, End int64
	Tallies    []Tally
	Device     []DeviceTally
}

// Tally is the samples of one site. A run has one Site for all that are equal.
type Tally struct {
	*Site
	Count   int32
	Seconds float32
}

// Between returns those of a process's windows that overlap the time from one instant up to another.
func Between(windows []Window, from, to int64) []Window {
	first, _ := slices.BinarySearchFunc(windows, from+1, func(w Window, at int64) int { return cmp.Compare(w.End, at) })
	end, _ := slices.BinarySearchFunc(windows, to, func(w Window, at int64) int { return cmp.Compare(w.Start, at) })
	return windows[first:max(first, end)]
}

// stretch is the summary. Its tallies are those of one window after another.
type stretch struct {
	sites   []Site
	windows []packedWindow
	tallies []packedTally
}

type packedWindow struct {
	start, end int64
	tallies    int
	device     []DeviceTally
}

type packedTally struct {
	site, count int32
	seconds     float32
}

func (s *stretch) code(c *codec.Coder) {
	codec.List(c, &s.sites, func(site *Site) {
		for _, f := range []*Frame{&site.Place, &site.Entry} {
			c.Text(&f.Function, &f.File)
			codec.Number(c, &f.Line)
			c.Flag(&f.Own, &f.InLoop)
		}
		c.Text(&site.Phase, &site.Activity)
		c.Flag(&site.Blocked)
	})
	codec.Length(c, &s.windows)
	codec.TimeFields(c, s.windows, func(w *packedWindow) (_, _ *int64) { return &w.start, &w.end })
	codec.Field(c, s.windows, func(w *packedWindow) *int { return &w.tallies })
	for i := range s.windows {
		codec.List(c, &s.windows[i].device, func(t *DeviceTally) { c.Text(&t.Phase) })
		codec.FloatField(c, s.windows[i].device, func(t *DeviceTally) *float32 { return &t.Seconds })
		codec.FloatField(c, s.windows[i].device, func(t *DeviceTally) *float32 { return &t.Idle })
	}
	codec.Length(c, &s.tallies)
	codec.Field(c, s.tallies, func(t *packedTally) *int32 { return &t.site })
	codec.Field(c, s.tallies, func(t *packedTally) *int32 { return &t.count })
	codec.FloatField(c, s.tallies, func(t *packedTally) *float32 { return &t.seconds })
}

func kind(d *dialect.Dialect) summary.Kind {
	return summary.Kind{
		Name: "lines", Dialect: d, Signal: record.Logs, Columns: eventColumns,
		NewSummarizer: func() summary.Summarizer {
			r := newReader(d)
			return func(*runs.Process) summary.Builder { return &builder{reader: r, indexes: map[Site]int32{}} }
		},
	}
}

type builder struct {
	*reader
	stretch
	indexes map[Site]int32
}

func (s *builder) Add(b *record.Block, from, to int) {
	for i := from; i < to; i++ {
		e, ok := s.Read(b, i)
		if !ok {
			continue
		}
		first := len(s.tallies)
		places := map[int32]int{}
		for _, stack := range e.Stacks {
			site := Site{
				e.Calls[stack.Place].Frame, e.Calls[stack.Entry].Frame, stack.Phase, stack.Activity, isBlocked(e.Calls[stack.Innermost].Frame),
			}
			index, known := s.indexes[site]
			if !known {
				index = int32(len(s.sites))
				s.indexes[site] = index
				s.sites = append(s.sites, site)
			}
			if _, known := places[index]; !known {
				places[index] = len(s.tallies)
				s.tallies = append(s.tallies, packedTally{site: index})
			}
			t := &s.tallies[places[index]]
			t.count = int32(min(int(t.count)+stack.Count, 1<<30))
			t.seconds += float32(stack.Seconds)
		}
		s.windows = append(s.windows, packedWindow{e.Start, e.End, len(s.tallies) - first, e.Device})
	}
}

func (s *builder) Finish() (head, body []byte) { return nil, codec.Encode(s.code) }

// Update brings the stored summaries that Windows reads up to date.
func Update(ctx context.Context, source record.Source, run *runs.Run, d *dialect.Dialect) error {
	return summary.Update(ctx, source, kind(d), run.Processes)
}

// Windows returns the windows of each of a run's processes, in order of time and without overlaps. It has at least those that end
// within the given time.
func Windows(
	ctx context.Context, source record.Source, run *runs.Run, d *dialect.Dialect, during summary.Window,
) (map[record.ProcessID][]Window, error) {
	var mu sync.Mutex
	all := map[record.ProcessID][]Window{}
	sites := map[Site]*Site{}
	share := func(own []Site) (shared []*Site) {
		mu.Lock()
		defer mu.Unlock()
		for _, site := range own {
			if sites[site] == nil {
				sites[site] = &site
			}
			shared = append(shared, sites[site])
		}
		return shared
	}
	visit := func(p *runs.Process, pieces []summary.Piece) error {
		var windows []Window
		for _, piece := range pieces {
			var s stretch
			if err := codec.Decode(piece.Body, s.code); err != nil {
				return err
			}
			shared := share(s.sites)
			tallies := make([]Tally, len(s.tallies))
			for i, t := range s.tallies {
				tallies[i] = Tally{shared[t.site], t.count, t.seconds}
			}
			for _, w := range s.windows {
				windows = append(windows, Window{w.start, w.end, tallies[:w.tallies], w.device})
				tallies = tallies[w.tallies:]
			}
		}
		mu.Lock()
		defer mu.Unlock()
		all[p.ID] = inOrder(windows)
		return nil
	}
	return all, summary.Read(ctx, source, kind(d), run.Processes, during, func() summary.Visitor { return visit })
}

// inOrder sorts windows, and drops any that overlaps the one before, such as one that was sent twice.
func inOrder(windows []Window) (kept []Window) {
	slices.SortFunc(windows, func(a, b Window) int { return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.End, b.End)) })
	for _, w := range windows {
		if len(kept) == 0 || w.Start >= kept[len(kept)-1].End {
			kept = append(kept, w)
		}
	}
	return kept
}
