package picture

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/gpu"
	"github.com/steplens/steplens/internal/analysis/serving"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/support/stats"
)

// Overview is the report, with what the viewer needs to lay out a run's pages.
type Overview struct {
	report.Run
	Findings []Finding `json:"findings"`
	// Phases are those of a training step, in the order in which they end.
	Phases []Phase `json:"phases,omitempty"`
	// Joined says that the run has a step with lanes for its trainer, rollouts or servers.
	Joined bool `json:"joined,omitempty"`
	// Sampled says that the run has stacks for a flame graph, and Signals names what its steps recorded.
	Sampled bool     `json:"sampled,omitempty"`
	Signals []string `json:"signals,omitempty"`
	// Figures are those of the Signals that the job named itself.
	Figures []string `json:"figures,omitempty"`
	// Traced says that there are single requests to draw, and not only metrics.
	Traced bool `json:"traced,omitempty"`
}

// Finding is a finding with the pictures that prove it, the best first.
type Finding struct {
	finding.Finding
	// Key is the kind, and from its second finding on a number. Unlike a position, it lasts while a run grows.
	Key      string   `json:"key"`
	Pictures []string `json:"pictures"`
	// Dates is the sentence that says when it began and ended.
	Dates string `json:"dates,omitempty"`
	// Example is a trace that shows the problem.
	Example *Locator `json:"example,omitempty"`
	// Chain has a hang's culprits, and then who waits for whom. It stands for Waits, which may list thousands of ranks.
	Chain []Link `json:"chain,omitempty"`
}

// Locator finds a span again: by the instant at which it began, and by whatever else is known.
type Locator struct {
	// ID is that of a rollout, if the span is one.
	ID      string    `json:"id,omitempty"`
	At      time.Time `json:"at"`
	Rank    *int      `json:"rank,omitempty"`
	Seconds float64   `json:"seconds,omitempty"`
	// Before is the number of the step, if that is only the last to finish before a hang or a crash.
	Before *int64 `json:"before,omitempty"`
}

// Phase is a phase of a training step.
type Phase struct {
	Name     string `json:"name"`
	Waits    bool   `json:"waits,omitempty"`
	Untraced bool   `json:"untraced,omitempty"`
	// Seconds is its mean self time in a step.
	Seconds float64 `json:"seconds"`
}

// These keep an overview small. The report as JSON has the lists whole.
const (
	maxNamed    = 50
	maxReplicas = 200
)

// Overview returns the run's overview.
func (a *Album) Overview() *Overview {
	o := &Overview{Run: *a.Report, Findings: []Finding{}}
	o.Traced = o.Serving != nil && len(o.Serving.Table.Requests) > 0
	o.Joined = o.RL != nil || o.Servers != nil && !o.Rollouts.Independent
	for i, key := range keysOf(a.Report.Findings) {
		f := Finding{Finding: a.Report.Findings[i], Key: key, Dates: a.Report.Findings[i].When()}
		f.Pictures = append([]string{}, f.Kind.Pictures()...)
		if o.Serving != nil && !o.Traced && slices.Contains(f.Pictures, scatterName) {
			f.Pictures = slices.Compact(append([]string{"percentiles", "load"}, slices.DeleteFunc(f.Pictures, func(name string) bool { return name != "replicas" })...))
		}
		a.withRLStep(&f, o.Joined)
		f.Example = a.example(newMarks(f.Finding), f.Pictures)
		if f.Kind.Urgent() {
			a.chooseStopPictures(&f)
		} else if f.Function != "" && (f.Kind != finding.SlowCall || f.Place != "") && !slices.Contains(f.Pictures, flameName) {
			f.Pictures = append(f.Pictures, flameName)
		} else if f.Function == "" {
			f.Pictures = slices.DeleteFunc(f.Pictures, func(name string) bool { return name == flameName })
		}
		if f.Kind == finding.Straggler || f.Kind == finding.InputBound || f.Kind == finding.SlowCode {
			f.Pictures = a.withLanes(f.Pictures)
		}
		f.Rollouts = f.Rollouts[:min(len(f.Rollouts), maxNamed)]
		o.Findings = append(o.Findings, f)
	}
	if o.Training != nil {
		signals := map[string][]float32{}
		for _, w := range slices.Concat(o.Training.Layout.Attempts...) {
			o.Sampled = o.Sampled || len(w.Samples) > 0
			maps.Copy(signals, w.Signals)
			o.Figures = append(o.Figures, w.Figures...)
		}
		o.Signals, o.Figures = slices.Sorted(maps.Keys(signals)), slices.Compact(slices.Sorted(slices.Values(o.Figures)))
		for _, p := range a.Report.Training.Layout.Phases() {
			o.Phases = append(o.Phases, Phase{p.Name, p.Waits, p.Untraced, band{0, len(p.Seconds)}.mean(p.Seconds)})
		}
	}
	if o.Training != nil && o.Training.GPU != nil && len(o.Training.GPU.Ranks) > maxNamed {
		short, split := *o.Training, *o.Training.GPU
		// A late rank communicates least.
		split.Ranks = slices.SortedStableFunc(slices.Values(split.Ranks), func(a, b gpu.RankSplit) int { return cmp.Compare(a.Communication, b.Communication) })[:maxNamed]
		short.GPU, o.Training = &split, &short
	}
	if o.Rollouts != nil {
		short := *o.Rollouts
		short.ByStep, short.Latest, o.Rollouts = nil, nil, &short
	}
	if o.Serving != nil && len(o.Serving.Replicas) > maxReplicas {
		short := *o.Serving
		short.Replicas, o.Serving = slices.SortedStableFunc(slices.Values(short.Replicas), worstFirst)[:maxReplicas], &short
	}
	return o
}

func worstFirst(a, b serving.Replica) int {
	median := func(r serving.Replica) float64 { return cmp.Or(r.E2E, &stats.Dist{}).P50 }
	return cmp.Or(cmp.Compare(b.Verdict, a.Verdict), cmp.Compare(b.Errors, a.Errors), cmp.Compare(median(b), median(a)))
}

func (a *Album) example(m marks, pictures []string) *Locator {
	switch {
	case len(pictures) == 0:
		return nil
	case slices.Contains(pictures, scatterName):
		return a.exampleRequest(m)
	case slices.Contains(pictures, rolloutBarsName):
		return a.exampleRollout(m)
	}
	return a.exampleStep(m)
}

// keysOf numbers the findings of a kind by their identities, since their order by cost changes while a run grows.
func keysOf(findings []finding.Finding) []string {
	order, identities := make([]int, len(findings)), make([]finding.Identity, len(findings))
	for i, f := range findings {
		order[i], identities[i] = i, f.Identity()
	}
	slices.SortStableFunc(order, func(a, b int) int { return identities[a].Compare(identities[b]) })
	keys, seen := make([]string, len(findings)), map[finding.Kind]int{}
	for _, i := range order {
		kind := findings[i].Kind
		keys[i] = string(kind)
		if seen[kind]++; seen[kind] > 1 {
			keys[i] = fmt.Sprintf("%s-%d", kind, seen[kind])
		}
	}
	return keys
}

// marks is what a picture points out. Its Finding is the one to be proved, or zero if there is none.
type marks struct {
	finding.Finding
	ranks                       map[int]bool
	rollouts, workers, replicas map[string]bool
}

func newMarks(findings ...finding.Finding) marks {
	m := marks{ranks: map[int]bool{}, rollouts: map[string]bool{}, workers: map[string]bool{}, replicas: map[string]bool{}}
	for _, f := range findings {
		m.Finding = f
		for _, rank := range f.Ranks {
			m.ranks[rank] = true
		}
		for _, id := range f.Rollouts {
			m.rollouts[id] = true
		}
		m.workers[f.Worker], m.replicas[f.Replica] = true, true
	}
	delete(m.workers, "")
	delete(m.replicas, "")
	return m
}

func (a *Album) marksOf(key string) (marks, error) {
	findings := a.Report.Findings
	if key == "" {
		m := newMarks(findings...)
		m.Finding = finding.Finding{}
		return m, nil
	}
	at := slices.Index(keysOf(findings), key)
	if at < 0 {
		return marks{}, absent("this run has no finding %q", key)
	}
	return newMarks(findings[at]), nil
}

func (m marks) steps() *Range { return (*Range)(m.Steps) }

// stopped reports whether the finding is about how the job ended.
func (m marks) stopped() bool { return m.Kind.Urgent() }
