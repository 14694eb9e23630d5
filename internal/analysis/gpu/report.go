// Package gpu says what a training job's GPUs did in its steps, and why they were idle or slow.
//
// A Tally makes the split into compute, communication and idle time, from a profiler's steps or from the hook's
// samples. Only a Profile has kernels, and so only it gives findings: losses.go says how they are priced.
package gpu

import (
	"cmp"
	"maps"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
)

// Report is the GPUs' section of a training report. Its lists have the longest first, and their seconds are means over the ranks.
type Report struct {
	// Split is nil if neither kernels nor samples show one.
	*Split
	// Source is "profiler" or "samples".
	Source string `json:"source,omitempty"`
	// IdleError is the standard error of an idle share that is from samples.
	IdleError float64 `json:"idle_error,omitempty"`
	// Count is how many GPUs the job had, and Hours their time in the run's budget.
	Count int     `json:"count,omitempty"`
	Hours float64 `json:"hours,omitempty"`

	Ranks      []RankSplit  `json:"ranks,omitempty"`
	Phases     []PhaseSplit `json:"phases,omitempty"`
	IdleCauses []IdleCause  `json:"idle_causes,omitempty"`

	// Profiled is the split in the steps that the kernels and the collectives are from.
	Profiled    *ProfiledSplit `json:"profiled,omitempty"`
	KernelKinds []KernelKind   `json:"kernel_kinds,omitempty"`
	Kernels     []Kernel       `json:"kernels,omitempty"`
	Collectives []Collective   `json:"collectives,omitempty"`

	Memory *Memory `json:"memory,omitempty"`
}

// Split has shares of some Seconds, which sum to 1.
type Split struct {
	Compute       float64 `json:"compute"`
	Communication float64 `json:"communication"`
	Idle          float64 `json:"idle"`
	Seconds       float64 `json:"seconds"`
}

// RankSplit is the split of one rank. A report has them in order of rank.
type RankSplit struct {
	Rank int `json:"rank"`
	Split
}

// PhaseSplit is the split of a phase's self time.
type PhaseSplit struct {
	Phase string `json:"phase"`
	Split
}

// ProfiledSplit is the split of the steps that a profiler recorded.
type ProfiledSplit struct {
	Steps int `json:"steps"`
	Split
}

// Memory describes the GPU memory of the rank that had least left.
type Memory struct {
	Rank      int   `json:"rank"`
	PeakBytes int64 `json:"peak_bytes"`
	FreeBytes int64 `json:"free_bytes"`
	// Retries counts, over all ranks, the times that the allocator had to give its cache back to find room.
	Retries int64 `json:"retries"`
}

// Cause is why a GPU was idle.
type Cause string

// The causes. docs/reference/gpu.md says what each means.
const (
	Data           Cause = "data"
	Code           Cause = "code"
	Launches       Cause = finding.CauseLaunches
	Syncs          Cause = finding.CauseSyncs
	BetweenKernels Cause = "between_kernels"
	Compile        Cause = "compile"
	GC             Cause = "gc"
	Checkpoint     Cause = "checkpoint"
	Evaluation     Cause = "evaluation"
	Peers          Cause = "peers"
	Profiler       Cause = "profiler"
	// Host is the host's work within a phase, of which samples cannot say whether it launched or had synchronised.
	Host    Cause = "host"
	Unknown Cause = "unknown"
)

// Site is what the host was doing.
type Site struct {
	Cause    Cause  `json:"cause"`
	Phase    string `json:"phase"`
	Operator string `json:"operator,omitempty"`
	Function string `json:"function,omitempty"`
	Place    string `json:"place,omitempty"`
}

// IdleCause is all the idle time of one cause, with the sites that have most of it.
type IdleCause struct {
	Cause   Cause      `json:"cause"`
	Seconds float64    `json:"seconds"`
	Sites   []IdleSite `json:"sites"`
}

// IdleSite is the idle time at one site.
type IdleSite struct {
	Site
	Seconds float64 `json:"seconds"`
}

// A report lists at most this many of each.
const maxPhases, maxSites, maxKernels, maxCollectives = 30, 8, 20, 50

// Tally adds a split up. The zero value is ready.
type Tally struct {
	ranks  map[int]*Split
	phases map[string]*Split
	idle   sums[Site]
}

// Add adds the seconds that a rank spent in a phase.
func (t *Tally) Add(rank int, phase string, compute, communication, idle float64) {
	seconds := compute + communication + idle
	if !(seconds > 0) {
		return
	}
	if t.ranks == nil {
		t.ranks = map[int]*Split{}
		t.phases = map[string]*Split{}
	}
	t.ranks[rank], t.phases[phase] = cmp.Or(t.ranks[rank], &Split{}), cmp.Or(t.phases[phase], &Split{})
	for _, s := range []*Split{t.ranks[rank], t.phases[phase]} {
		*s = Split{s.Compute + compute, s.Communication + communication, s.Idle + idle, s.Seconds + seconds}
	}
}

// AddIdle says where some of the idle seconds were.
func (t *Tally) AddIdle(site Site, seconds float64) { t.idle.add(site, seconds) }

// Describe fills in a report's split, unless nothing was added.
func (t *Tally) Describe(r *Report, source string) {
	if len(t.ranks) == 0 {
		return
	}
	shares := func(s *Split, ranks float64) Split {
		return Split{s.Compute / s.Seconds, s.Communication / s.Seconds, s.Idle / s.Seconds, s.Seconds / ranks}
	}
	ranks := float64(len(t.ranks))
	r.Split = &Split{}
	r.Source = source
	r.Ranks = nil
	r.Phases = nil
	r.IdleCauses = nil
	for _, rank := range slices.Sorted(maps.Keys(t.ranks)) {
		own := shares(t.ranks[rank], 1)
		r.Ranks = append(r.Ranks, RankSplit{rank, own})
		*r.Split = Split{
			r.Compute + own.Compute/ranks, r.Communication + own.Communication/ranks, r.Idle + own.Idle/ranks, r.Seconds + own.Seconds/ranks,
		}
	}
	for _, phase := range slices.Sorted(maps.Keys(t.phases)) {
		r.Phases = append(r.Phases, PhaseSplit{phase, shares(t.phases[phase], ranks)})
	}
	slices.SortStableFunc(r.Phases, func(a, b PhaseSplit) int { return cmp.Compare(b.Seconds, a.Seconds) })
	r.Phases = r.Phases[:min(len(r.Phases), maxPhases)]

	sites := t.idle.descending()
	for _, cause := range regroup(&t.idle, func(s Site) Cause { return s.Cause }).descending() {
		c := IdleCause{Cause: cause.key, Seconds: cause.value / ranks}
		for _, site := range sites {
			if site.key.Cause == c.Cause && len(c.Sites) < maxSites {
				c.Sites = append(c.Sites, IdleSite{site.key, site.value / ranks})
			}
		}
		r.IdleCauses = append(r.IdleCauses, c)
	}
}
