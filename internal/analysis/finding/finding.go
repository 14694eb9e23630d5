// Package finding is what an analysis concludes: the problems of a run, and the one table of their kinds.
package finding

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/support/words"
)

// Window is a first and a last instant.
type Window [2]time.Time

// Finding is one problem. What is unknown has its zero value, and is left out of the JSON.
type Finding struct {
	Kind Kind `json:"kind"`
	// Summary is the verdict in one sentence that can stand alone: who, and at what cost.
	Summary     string  `json:"summary"`
	CostSeconds float64 `json:"cost_seconds,omitempty"`
	// CostGPUHours is CostSeconds on all the job's GPUs.
	CostGPUHours float64 `json:"cost_gpu_hours,omitempty"`

	Ranks    []int       `json:"ranks,omitempty"`
	Host     string      `json:"host,omitempty"`
	Phase    string      `json:"phase,omitempty"`
	Worker   string      `json:"worker,omitempty"`
	Replica  string      `json:"replica,omitempty"`
	Stage    string      `json:"stage,omitempty"`
	Rollouts []string    `json:"rollouts,omitempty"`
	Steps    *runs.Steps `json:"steps,omitempty"`
	Window   *Window     `json:"window,omitempty"`
	// Function and Place are the line of code at fault, as a bare name and a file's base name with a line.
	Function string `json:"function,omitempty"`
	Place    string `json:"place,omitempty"`
	// Collective and Group are the call that a hang is about, and Waits says who waits for whom.
	Collective string `json:"collective,omitempty"`
	Group      string `json:"group,omitempty"`
	Waits      []Wait `json:"waits,omitempty"`
	// Cause is one of the Cause constants.
	Cause string `json:"cause,omitempty"`
	// Limit is what was full in a server that queued. It is one of the Limit constants.
	Limit string `json:"limit,omitempty"`
	// Ratio is how many times as long as its peers a worker or a replica took, at equal load.
	Ratio float64 `json:"ratio,omitempty"`
	// StepSecondsWithout is the mean that a step would take with this one thing mended.
	StepSecondsWithout float64 `json:"step_seconds_without,omitempty"`
	// StepsLeft is how many more fit before memory runs out.
	StepsLeft *int64 `json:"steps_left,omitempty"`

	// Began and Ended are when the fault first and last showed, by the job's own clocks.
	Began time.Time `json:"began,omitzero"`
	Ended time.Time `json:"ended,omitzero"`
	// Ongoing says that it still holds at the end of the data.
	Ongoing bool `json:"ongoing"`

	// Evidence is what was measured, a sentence for each fact.
	Evidence []string `json:"evidence,omitempty"`
	// Advice is the next move.
	Advice string `json:"advice,omitempty"`
}

// Wait is a set of ranks that wait in the same kind of call for the same ranks.
type Wait struct {
	Ranks []int `json:"ranks"`
	For   []int `json:"for"`
	// Depth is 1 for those that wait for the culprits, 2 for those that wait for them, and so on.
	Depth int `json:"depth"`
	// Collective is a phase, and Group is empty, if only spans are known.
	Collective string `json:"collective,omitempty"`
	Group      string `json:"group,omitempty"`
	Place      string `json:"place,omitempty"`
}

// The causes. docs/findings.md says which kinds have which.
const (
	CauseSteady        = "steady"
	CauseEpochStart    = "epoch_start"
	CauseHost          = "host"
	CauseGPU           = "gpu"
	CauseGC            = "gc"
	CauseCPUContention = "cpu_contention"
	CauseLaunches      = "launches"
	CauseSyncs         = "syncs"
	CauseThrottling    = "throttling"
	CauseSharedGPU     = "shared_gpu"
	CauseOutOfData     = "out_of_data"
	CauseMismatch      = "mismatch"
	CauseStuck         = "stuck"
	CauseOutOfMemory   = "out_of_memory"
	CauseStalls        = "stalls"
	CauseSerial        = "serial"
	CauseTrainer       = "trainer"
	CauseGenerators    = "generators"
	CauseArrivals      = "arrivals"
	CauseLongPrompts   = "long_prompts"
	CausePrefixCache   = "prefix_cache"
	CauseSlower        = "slower"
	CauseClient        = "client"
	CauseServer        = "server"

	LimitSequences = "sequences"
	LimitKVCache   = "kv_cache"
	LimitPrefill   = "prefill"
)

// Advice that the analyses of spans and of kernels share.
const (
	AdviceOnData = "Give the loader more workers and prefetching, move decoding or tokenizing ahead of time, or read from faster storage."
	AdviceOnCode = "Run it less often, make it quicker, or move it to another thread or process."
)

// SetLine names the line of code at fault.
func (f *Finding) SetLine(function, place string) { f.Function, f.Place = function, place }

// Who names its ranks, and their host if they share one: "Rank 5 (node-b)".
func (f *Finding) Who() string {
	text := words.Numbered("Rank", f.Ranks)
	if f.Host != "" {
		text += " (" + f.Host + ")"
	}
	return text
}

// When dates the finding in a sentence, or is empty if that is unknown.
func (f Finding) When() string {
	const minute = "2006-01-02 15:04"
	began, ended := f.Began.UTC().Format(minute), f.Ended.UTC().Format(minute)
	switch {
	case f.Began.IsZero():
		return ""
	case f.Ongoing:
		return fmt.Sprintf("It began at %s UTC, and holds at the end of the data.", began)
	case began == ended:
		return fmt.Sprintf("It was at %s UTC, and is over.", began)
	}
	return fmt.Sprintf("It lasted from %s to %s UTC, and is over.", began, ended)
}

// StragglerSummary returns the summary for ranks that held the others up. Price is their cost in words.
func (f *Finding) StragglerSummary(price string) string {
	return fmt.Sprintf("%s kept the others waiting and cost %s.", f.Who(), price)
}

// SummaryWithoutCost returns the Summary without its cost, for a caller that works the cost out again.
func (f *Finding) SummaryWithoutCost() string {
	claim, _, _ := strings.Cut(f.Summary, ", which cost ")
	claim, _, _ = strings.Cut(claim, ", though ")
	return strings.TrimSuffix(claim, ".")
}

const predictionStart = "Without it a step would "

// Predict records the mean seconds of a step without the problem and with it, and adds them to the evidence.
func (f *Finding) Predict(without, with float64) {
	f.StepSecondsWithout = without
	f.Evidence = append(f.Evidence, fmt.Sprintf(predictionStart+"take %s on average, not %s.", words.Seconds(without), words.Seconds(with)))
}

// Facts returns the evidence that comes before any prediction.
func (f *Finding) Facts() []string {
	if at := slices.IndexFunc(f.Evidence, func(fact string) bool { return strings.HasPrefix(fact, predictionStart) }); at >= 0 {
		return f.Evidence[:at]
	}
	return f.Evidence
}

// AddFacts puts evidence before any prediction.
func (f *Finding) AddFacts(facts ...string) {
	f.Evidence = slices.Insert(f.Evidence, len(f.Facts()), facts...)
}

// minGPUHours is the smallest cost that is worth a sentence: three minutes of one GPU.
const minGPUHours = 0.05

// SetGPUCost sets CostGPUHours for a job with so many GPUs, and adds it to the evidence unless it is tiny.
func (f *Finding) SetGPUCost(count int) {
	f.CostGPUHours = f.CostSeconds * float64(count) / 3600
	if f.CostGPUHours >= minGPUHours {
		f.Evidence = append(f.Evidence, fmt.Sprintf("On %s the cost is %s.", words.Count(count, "GPU"), words.GPUHours(f.CostGPUHours)))
	}
}

// Sort puts a crash or hang first, then what cost wall time, then what cost requests' time, each by its cost.
func Sort(findings []Finding) {
	slices.SortStableFunc(findings, func(a, b Finding) int {
		x, y := kinds[a.Kind], kinds[b.Kind]
		return cmp.Or(cmp.Compare(y.urgency, x.urgency), cmp.Compare(y.unit, x.unit), cmp.Compare(b.CostSeconds, a.CostSeconds))
	})
}

// Diagnosis is what an analysis concludes.
type Diagnosis struct {
	Findings []Finding
	// Hints say what the data cannot tell or what was left out, and what to turn on.
	Hints []string
	// Pause is set while one rank's own code holds up the rest, and that is not yet a hang. A hint says the same.
	Pause *Pause
	// Expires, unless zero, is when the passing of time alone will change the diagnosis.
	Expires time.Time
}

// Pause is a job that has stopped, and may well go on.
type Pause struct {
	// Step is where it stopped, which tells one pause from the next.
	Step int64
	Text string
}
