package training

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/analysis/waitgraph"
	"github.com/steplens/steplens/internal/runs/flight"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/unknown"
	"github.com/steplens/steplens/internal/support/words"
)

// This file has what the ranks' last collectives and their loaders add to a hang. Package waitgraph judges the collectives.

// record returns the rank's last collectives, unless it has gone on since they were taken.
func (s *stop) record() *flight.Record {
	f := s.Tail.Fate
	if f == nil || f.Flight == nil {
		return nil
	}
	n := len(s.Steps)
	if f.Stall != nil && f.Flight.At >= f.Stall.Began() || gaveUp(f) && (n == 0 || f.Flight.At >= s.Steps[n-1].End) {
		return f.Flight.Record
	}
	return nil
}

func (s *stop) hasRecord() bool { return s.record() != nil }

func (s *stop) state() waitgraph.State {
	switch {
	case gaveUp(s.Tail.Fate):
		return waitgraph.GaveUp
	case s.waits:
		return waitgraph.Waiting
	}
	return waitgraph.Busy
}

// judgeWaits goes by the ranks' counts of collectives if none has a record of them.
func judgeWaits(stops []*stop) waitgraph.Verdict {
	recorded := slices.ContainsFunc(stops, (*stop).hasRecord)
	finished := map[string]int64{}
	for name, counts := range countsByGroup(stops) {
		finished[name] = slices.Min(slices.Collect(maps.Keys(counts)))
	}
	// If the rank that has begun the fewest collectives is still in its last one, no rank has finished that one.
	if slices.ContainsFunc(stops, func(s *stop) bool {
		return s.stall() != nil && s.collectiveOfAll() != "" && s.stall().Collectives[""] == finished[""]
	}) {
		finished[""]--
	}
	var ranks []waitgraph.Rank
	for _, s := range stops {
		r := waitgraph.Rank{Number: s.Rank, Record: s.record(), State: s.state(), ActsAlone: s.isAloneInDDP() && s.betweenSteps()}
		if stall := s.stall(); !recorded && stall != nil && len(stall.Collectives) > 0 {
			r.Record = waitgraph.Counted(stall.Collectives, finished, s.collectiveOfAll(), s.stack)
		}
		if s.Rank != unknown.Int && s.Rank < flight.MaxRanks {
			ranks = append(ranks, r)
		}
	}
	v := waitgraph.Judge(ranks, min(stops[0].WorldSize, flight.MaxRanks))
	// Counts are too coarse to name a culprit, except in a mismatch. A rank may lack a record only because it has not stalled for
	// long enough.
	if v.Reason == waitgraph.Unrecorded || !recorded && v.Reason != waitgraph.Mismatch {
		v.Suspects = slices.Concat(v.Culprits, v.Suspects)
		v.Culprits = nil
		v.Evidence = nil
	}
	return v
}

// collectiveOfAll names the default group's collective that the rank's host is in, if the job has no other group.
func (s *stop) collectiveOfAll() string {
	stall := s.stall()
	operation := strings.TrimPrefix(s.phase, "collective_")
	known := []string{"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", flight.Barrier}
	if len(stall.Collectives) != 1 || stall.Frozen || stall.OnDevice.Name != "" || s.DeviceTimed || !slices.Contains(known, operation) {
		return ""
	}
	return operation
}

func (s *stop) loader() steps.Loader {
	if s.Tail.Fate == nil {
		return steps.Loader{}
	}
	return s.Tail.Fate.Loader
}

// findShortOfData returns the ranks whose loaders ended while others had a batch to train on, and one of those others.
func findShortOfData(stops []*stop, v waitgraph.Verdict) (short []*stop, longest *stop) {
	for _, s := range stops {
		// A rank that has just fetched a batch may be in a wait before it trains on it.
		own := s.loader()
		if own.Epoch > 0 && (!s.betweenSteps() || s.waits && !own.Ended) && (longest == nil || own.ByEpochEnd() > longest.loader().ByEpochEnd()) {
			longest = s
		}
	}
	if longest == nil || v.Reason == waitgraph.Inside && slices.ContainsFunc(stops, (*stop).hasRecord) {
		return nil, nil
	}
	implicated := slices.Concat(v.Culprits, v.Suspects)
	for _, s := range stops {
		// A rank that is merely busy after its epoch may still come back with another epoch.
		hasMovedOn := s.waits || s.left() || v.Reason == waitgraph.Mismatch || strings.Contains(s.stack, ", in destroy_process_group\n")
		if endedBefore(s.loader(), longest.loader()) && hasMovedOn && (len(implicated) == 0 || slices.Contains(implicated, s.Rank)) {
			short = append(short, s)
		}
	}
	return short, longest
}

// endedBefore reports whether one loader has ended, and another has more batches by the same epoch.
func endedBefore(own, other steps.Loader) bool {
	return own.Ended && own.Epoch == other.Epoch && own.AllBatches < other.ByEpochEnd()
}

// describeLoaders gives both counts. A rank that was short in an earlier epoch has only its total to show for it.
func describeLoaders(short, full *steps.Fate) string {
	own, other := short.Loader, full.Loader
	if own.Batches < other.Length {
		return fmt.Sprintf("Batches in this epoch: %s on rank %d, whose loader has ended; %s%s on rank %d.",
			words.Number(own.Batches), short.Rank, words.Number(other.Length), orMore(other), full.Rank)
	}
	return fmt.Sprintf("Batches in %s: %s on rank %d, whose loader has ended; %s%s on rank %d.",
		words.Count(own.Epoch, "epoch"), words.Number(own.AllBatches), short.Rank, words.Number(other.ByEpochEnd()), orMore(other), full.Rank)
}

// orMore qualifies the count of a loader whose length is not known.
func orMore(l steps.Loader) string {
	if l.Ended || l.Length > l.Batches {
		return ""
	}
	return " or more"
}

const adviceOnUnevenData = "Give all ranks as many batches, as DistributedSampler does, " +
	"or let those that end early shadow the rest with DDP's join()."

// countsByGroup returns the ranks that have each count, for each process group.
func countsByGroup(stops []*stop) map[string]map[int64][]int {
	groups := map[string]map[int64][]int{}
	for _, s := range stops {
		if stall := s.stall(); stall != nil && s.Rank != unknown.Int {
			for name, count := range stall.Collectives {
				if groups[name] == nil {
					groups[name] = map[int64][]int{}
				}
				groups[name][count] = append(groups[name][count], s.Rank)
			}
		}
	}
	return groups
}

// describeCounts compares the ranks' counts of collectives.
func describeCounts(stops []*stop) (evidence []string) {
	groups := countsByGroup(stops)
	// Groups are named by their numbers, so shorter names come first.
	byNumber := func(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }
	for _, name := range slices.SortedFunc(maps.Keys(groups), byNumber) {
		var parts []string
		for _, count := range slices.Sorted(maps.Keys(groups[name])) {
			parts = append(parts, fmt.Sprintf("%s on %s", words.Number(count), words.Numbered("rank", groups[name][count])))
		}
		group := ""
		if name != "" {
			group = " in process group " + name
		}
		if (len(parts) > 1 || name == "" && len(stops) > 1) && len(evidence) < maxPlaces {
			evidence = append(evidence, fmt.Sprintf("Collectives begun%s: %s.", group, strings.Join(parts[:min(len(parts), maxPlaces)], "; ")))
		}
	}
	return evidence
}
