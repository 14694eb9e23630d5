package torchprofile

import (
	"cmp"
	"slices"

	"github.com/steplens/steplens/internal/runs/gpustep"
)

const (
	// laneBlocks is about how many blocks fit in a lane, at two pixels each.
	laneBlocks = 500
	// maxStreams is how many of the busiest streams are drawn.
	maxStreams = 8
)

// lanes draws a step from when the host began it.
func (a *summarizer) lanes(s *stepSummary) gpustep.Lanes {
	shown := interval{s.host.start, s.end}
	byStream := map[int32][]labelled[string]{}
	var streams []int32
	busy := map[int32]int64{}
	for _, i := range s.launched {
		k := &a.kernels[i]
		if byStream[k.stream] == nil {
			streams = append(streams, k.stream)
		}
		byStream[k.stream] = append(byStream[k.stream], labelled[string]{k.interval, a.names.values[k.name]})
		shown.end, busy[k.stream] = max(shown.end, k.end), busy[k.stream]+k.length()
	}
	var names numbering[string]
	lanes := gpustep.Lanes{Length: shown.length(), Began: s.start - shown.start}
	var phases, waits []labelled[string]
	for _, in := range touching(a.onHost, s.host) {
		// A compiled graph says less than the phase that calls it.
		name := in.label.name
		if path := in.label.path; name == compiledName && len(path) > 1 {
			name = path[len(path)-2]
		}
		if last := len(phases) - 1; last >= 0 && phases[last].label == name {
			phases[last].end = in.end
		} else {
			phases = append(phases, labelled[string]{in.interval, name})
		}
	}
	for _, wait := range touching(a.host.waits, s.host) {
		waits = append(waits, labelled[string]{wait.interval, labelAt(a.host.operators, wait.start)})
	}
	lanes.Host, lanes.Waits = blocks(phases, shown, &names), blocks(waits, shown, &names)

	slices.SortStableFunc(streams, func(x, y int32) int { return cmp.Compare(busy[y], busy[x]) })
	for _, stream := range streams[:min(len(streams), maxStreams)] {
		lanes.Streams = append(lanes.Streams, gpustep.Stream{ID: a.streams.values[stream].stream, Blocks: blocks(byStream[stream], shown, &names)})
	}
	lanes.Names = names.values
	return lanes
}

// blocks joins the items that are too short to be drawn apart. They are in order of their starts.
func blocks(items []labelled[string], shown interval, names *numbering[string]) (all []gpustep.Block) {
	minLength := shown.length() / laneBlocks
	for len(items) > 0 {
		whole := items[0].overlap(shown)
		longest := items[0]
		busy := int64(0)
		n := 0
		joins := func(item labelled[string]) bool {
			return item.start < whole.start+minLength && item.length() < minLength
		}
		for ; n == 0 || n < len(items) && joins(items[n]); n++ {
			if items[n].length() > longest.length() {
				longest = items[n]
			}
			part := items[n].overlap(shown)
			whole.end, busy = max(whole.end, part.end), busy+max(0, part.length())
		}
		items = items[n:]
		if whole.length() > 0 {
			all = append(all, gpustep.Block{
				whole.start - shown.start, whole.length(), min(busy, whole.length()), int64(n), int64(names.index(longest.label)),
			})
		}
	}
	return all
}
