package picture

import (
	"cmp"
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
	// Key names it in a link: see finding.Keys.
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

// These keep an overview small. The report as JSON has the whole lists.
const (
	maxRollouts = 50
	maxGPURanks = 50
	maxReplicas = 200
)

// Overview returns the run's overview, which must not be changed.
func (a *Album) Overview() *Overview { return a.overview() }

func (a *Album) makeOverview() *Overview {
	o := &Overview{Run: *a.Report, Findings: []Finding{}}
	o.Traced = o.Serving != nil && len(o.Serving.Table.Requests) > 0
	o.Joined = o.RL != nil || o.Servers != nil && !o.Rollouts.Independent
	for i, key := range finding.Keys(a.Report.Findings) {
		f := Finding{Finding: a.Report.Findings[i], Key: key}
		f.Dates = f.When()
		f.Rollouts = f.Rollouts[:min(len(f.Rollouts), maxRollouts)]
		if f.Kind.Urgent() {
			f.Chain = chainOf(f.Finding)
			f.Waits = nil
		}
		pictures := o.picturesOfKind(f)
		f.Example = a.example(newMarks(a.Report.Findings[i]), pictures)
		f.Pictures = o.fitToEvidence(f, pictures)
		o.Findings = append(o.Findings, f)
	}
	if o.Training != nil {
		o.describeSteps()
	}
	o.cutLists()
	return o
}

func without(pictures []string, names ...string) []string {
	return slices.DeleteFunc(pictures, func(name string) bool { return slices.Contains(names, name) })
}

// picturesOfKind returns the pictures of a finding's kind, changed to suit the jobs that the run has.
func (o *Overview) picturesOfKind(f Finding) []string {
	pictures := append([]string{}, f.Kind.Pictures()...)
	if o.Serving != nil && !o.Traced && slices.Contains(pictures, scatterName) {
		// Metrics give no single requests.
		fromMetrics := []string{"percentiles", "load"}
		if slices.Contains(pictures, "replicas") {
			fromMetrics = append(fromMetrics, "replicas")
		}
		return fromMetrics
	}
	if o.Rollouts == nil || f.Kind == finding.SlowCall && f.Phase != "" {
		pictures = without(pictures, rolloutBarsName, rolloutStepsName, "workers")
	}
	switch {
	case !o.Joined:
		return without(pictures, rlStepName)
	case f.Kind == finding.LongTail || f.Kind == finding.SlowWorker:
		return slices.Insert(pictures, 0, rlStepName)
	}
	return pictures
}

// fitToEvidence adds and removes pictures by what the finding rests on: waits, stack samples or kernels.
func (o *Overview) fitToEvidence(f Finding, pictures []string) []string {
	switch {
	case f.Kind.Urgent():
		if f.Chain == nil {
			pictures = without(pictures, waitsName)
		}
		if o.Training == nil {
			pictures = without(pictures, timelineName, stacksName)
		}
	case f.Function == "":
		pictures = without(pictures, flameName)
	case (f.Kind != finding.SlowCall || f.Place != "") && !slices.Contains(pictures, flameName):
		pictures = append(pictures, flameName)
	}

	mayRestOnKernels := f.Kind == finding.Straggler || f.Kind == finding.InputBound || f.Kind == finding.SlowCode
	if !mayRestOnKernels || o.Training.GPU == nil || o.Training.GPU.Source != "profiler" {
		return pictures
	}
	if len(o.Training.Layout.Steps) < 2 {
		return []string{lanesName}
	}
	// A profiler's trace has no samples for a flame graph, and its lanes show more than a timeline.
	return slices.Insert(without(pictures, flameName, timelineName), 0, lanesName)
}

// describeSteps says what the training steps recorded.
func (o *Overview) describeSteps() {
	for _, w := range slices.Concat(o.Training.Layout.Attempts...) {
		o.Sampled = o.Sampled || len(w.Samples) > 0
		o.Signals = slices.AppendSeq(o.Signals, maps.Keys(w.Signals))
		o.Figures = append(o.Figures, w.Figures...)
	}
	slices.Sort(o.Signals)
	slices.Sort(o.Figures)
	o.Signals = slices.Compact(o.Signals)
	o.Figures = slices.Compact(o.Figures)
	for _, p := range o.Training.Layout.Phases() {
		o.Phases = append(o.Phases, Phase{p.Name, p.Waits, p.Untraced, band{0, len(p.Seconds)}.mean(p.Seconds)})
	}
}

// cutLists shortens the long lists. It copies each section that it changes, since the report shares them.
func (o *Overview) cutLists() {
	if o.Training != nil && o.Training.GPU != nil && len(o.Training.GPU.Ranks) > maxGPURanks {
		o.Training = new(*o.Training)
		o.Training.GPU = new(*o.Training.GPU)
		// A late rank communicates least.
		byCommunication := func(a, b gpu.RankSplit) int { return cmp.Compare(a.Communication, b.Communication) }
		o.Training.GPU.Ranks = slices.SortedStableFunc(slices.Values(o.Training.GPU.Ranks), byCommunication)[:maxGPURanks]
	}
	if o.Rollouts != nil {
		o.Rollouts = new(*o.Rollouts)
		o.Rollouts.ByStep = nil
		o.Rollouts.Latest = nil
	}
	if o.Serving != nil && len(o.Serving.Replicas) > maxReplicas {
		o.Serving = new(*o.Serving)
		o.Serving.Replicas = slices.SortedStableFunc(slices.Values(o.Serving.Replicas), worstFirst)[:maxReplicas]
	}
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
