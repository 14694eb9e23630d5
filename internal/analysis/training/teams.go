package training

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/unknown"
)

// A run may train several models side by side, as an actor and a critic: in worlds of their own that each have a
// rank 0, or in process groups of one world. The ranks of one model are a team, and are compared only with each other.

type team struct {
	workers []*steps.Worker
	// title tells the team from that of another world, whose ranks have the same numbers. It is empty if there is no other world.
	title string
}

// splitTeams keeps the order of the workers. It returns nil if they are one team.
func splitTeams(all []*steps.Worker) (teams []team) {
	training := slices.DeleteFunc(slices.Clone(all), func(w *steps.Worker) bool { return len(w.Steps) == 0 })
	worlds := splitWorlds(training)
	for _, world := range worlds {
		title := ""
		if len(worlds) > 1 {
			first := world[0]
			title = fmt.Sprintf("%s, whose rank %d is process %d", cmp.Or(first.Service, "the job"), first.Rank, first.PID)
		}
		for _, workers := range splitGroups(world) {
			teams = append(teams, team{workers, title})
		}
	}
	if len(teams) < 2 {
		return nil
	}
	return teams
}

func worldOf(w *steps.Worker) string {
	if w.Setup != nil && w.Setup.World != "" {
		return w.Setup.World
	}
	return w.Service
}

// splitWorlds separates the workers only if two processes of different worlds had the same rank at the same time. A restart also
// makes a new world, so a world that resumes another's steps stays with that one.
func splitWorlds(workers []*steps.Worker) (separated [][]*steps.Worker) {
	clash := false
	for i := 1; i < len(workers); i++ {
		a, b := workers[i-1], workers[i]
		twoProcesses := a.PID != unknown.Int && b.PID != unknown.Int && (a.PID != b.PID || a.Host != b.Host)
		clash = clash || a.Rank == b.Rank && a.Rank != unknown.Int && twoProcesses && worldOf(a) != worldOf(b) &&
			min(a.Last, b.Last)-b.Steps[0].Start >= min(a.Last-a.Steps[0].Start, b.Last-b.Steps[0].Start)/2
	}
	if !clash {
		return [][]*steps.Worker{workers}
	}
	worlds := groupInOrder(workers, worldOf)
	slices.SortStableFunc(worlds, func(a, b []*steps.Worker) int { return cmp.Compare(a[0].First, b[0].First) })
	var latest []*steps.Worker
	indexOf := map[string]int{}
	for _, world := range worlds {
		first := world[0]
		index := slices.IndexFunc(latest, func(w *steps.Worker) bool {
			return w.Service == first.Service && w.Last <= first.First && first.Steps[0].Number > w.Steps[0].Number
		})
		if index < 0 {
			index = len(latest)
			latest = append(latest, nil)
		}
		latest[index], indexOf[worldOf(first)] = first, index
	}
	return groupInOrder(workers, func(w *steps.Worker) int { return indexOf[worldOf(w)] })
}

// splitGroups separates the ranks of a world that no chain of process groups joins. A pipeline stays together, since exchanges
// join its stages.
func splitGroups(workers []*steps.Worker) [][]*steps.Worker {
	if len(workers) == 0 || slices.ContainsFunc(workers, func(w *steps.Worker) bool {
		return w.Setup == nil || len(w.Setup.Groups) == 0 || w.Place.Stages > 1
	}) {
		return [][]*steps.Worker{workers}
	}
	leaders := map[string]string{}
	leaderOf := func(name string) string {
		for leaders[name] != "" {
			name = leaders[name]
		}
		return name
	}
	nameOf := func(w *steps.Worker) string { return fmt.Sprint("rank ", w.Rank) }
	for _, w := range workers {
		for _, group := range w.Setup.Groups {
			if own, other := leaderOf(nameOf(w)), leaderOf("group "+group); own != other {
				leaders[own] = other
			}
		}
	}
	return groupInOrder(workers, func(w *steps.Worker) string { return leaderOf(nameOf(w)) })
}
