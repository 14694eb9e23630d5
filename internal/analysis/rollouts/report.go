package rollouts

import (
	"time"

	table "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/stats"
)

// Report is the rollouts section of a run's report. Lengths of time are seconds.
type Report struct {
	// Count and Status take a resumed or retried rollout once, by its last attempt.
	Count  int            `json:"count"`
	Status map[string]int `json:"status"`
	// Independent says that they are runs of agents, for which no step waits.
	Independent bool `json:"independent,omitempty"`
	// Resumed counts the rollouts that took more than one attempt.
	Resumed int `json:"resumed,omitempty"`
	// Stages describes each stage's spans, with the time nested in them.
	Stages map[string]*stats.Dist `json:"stages"`
	// SelfSeconds sums each stage's time less that of the stages within it.
	SelfSeconds map[string]float64 `json:"self_seconds"`
	// StageOrder lists the stages roughly as a rollout passes through them.
	StageOrder []string `json:"stage_order"`

	InputTokens     *stats.Dist    `json:"input_tokens,omitempty"`
	OutputTokens    *stats.Dist    `json:"output_tokens,omitempty"`
	SecondsPerToken *stats.Dist    `json:"seconds_per_token,omitempty"`
	FinishReasons   map[string]int `json:"finish_reasons,omitempty"`
	MeanReward      *float64       `json:"mean_reward,omitempty"`
	// Staleness is the steps by which the weights that generated lagged the step that waited.
	Staleness *stats.Dist `json:"staleness,omitempty"`
	// Errors are the commonest causes, the commonest first.
	Errors []Error `json:"errors,omitempty"`

	// Steps counts the distinct steps, and StepSeconds describes those that finished.
	Steps       int         `json:"steps,omitempty"`
	StepSeconds *stats.Dist `json:"step_seconds,omitempty"`
	// Tail is summed over the steps that finished.
	Tail *Tail `json:"tail,omitempty"`
	// ByStep has the latest steps, in order, and ByStepCut counts the earlier ones that it leaves out.
	ByStep    []Step `json:"by_step"`
	ByStepCut int    `json:"by_step_cut,omitempty"`

	// Workers has the slowest first.
	Workers    []Worker `json:"workers,omitempty"`
	WorkersCut int      `json:"workers_cut,omitempty"`
	Groups     *Groups  `json:"groups,omitempty"`
	Agents     *Agents  `json:"agents,omitempty"`

	// Latest lists the latest step's rollouts, the last to end first. List gives any step's, uncut.
	Latest    []Rollout `json:"latest"`
	LatestCut int       `json:"latest_cut,omitempty"`

	// Series are the measures by which two runs are compared.
	Series []stats.Series `json:"-"`
	// Table is what the report was made from, for drawing.
	Table *table.Table `json:"-"`

	analysis *analysis
}

// Error is the attempts that met one cause of error.
type Error struct {
	// Stage is where the error first ended a span.
	Stage string `json:"stage,omitempty"`
	// Cause is the message with its numbers masked, and Example one as it was sent.
	Cause   string `json:"cause"`
	Example string `json:"example"`
	Count   int    `json:"count"`
	// Failed counts the attempts that it ended. The others went on.
	Failed int `json:"failed"`
}

// Tail says what the last rollouts of a step cost.
type Tail struct {
	// Seconds runs from the first rollout's start to the last one's end.
	Seconds float64 `json:"seconds"`
	// The step's length had the slowest 1%, 5% or 10% been cut off when the rest had ended.
	Without1  float64 `json:"without_slowest_1_percent"`
	Without5  float64 `json:"without_slowest_5_percent"`
	Without10 float64 `json:"without_slowest_10_percent"`
	// Cost is Seconds less Without5.
	Cost float64 `json:"tail_seconds"`
}

// Step is the rollouts that one step waited for.
type Step struct {
	Step *int64 `json:"step,omitempty"`
	// Round counts from 2 a later batch with the same step, such as evaluation's.
	Round int       `json:"round,omitempty"`
	Start time.Time `json:"start"`
	// Open means that the step had not ended, or not all its spans had arrived. It is in no comparison.
	Open bool `json:"open,omitempty"`
	// Count and Status take each attempt made in the step.
	Count  int            `json:"count"`
	Status map[string]int `json:"status"`
	*Tail
	// Curve has the seconds by which 5%, 10% and so on to 100% of the finished rollouts had ended.
	Curve        []float64 `json:"finishing_curve,omitempty"`
	OutputTokens *int64    `json:"output_tokens,omitempty"`
	MeanReward   *float64  `json:"mean_reward,omitempty"`
	// Last are the rollouts that ended the step, the very last first.
	Last []Rollout `json:"last,omitempty"`
}

// Worker is one worker's share of the generation.
type Worker struct {
	Name  string `json:"name"`
	Place string `json:"place,omitempty"`
	// Calls, OutputTokens and the median SecondsPerToken take the calls whose tokens are known.
	Calls           int     `json:"calls"`
	OutputTokens    int64   `json:"output_tokens"`
	SecondsPerToken float64 `json:"seconds_per_token"`
	// Load is the mean number of calls under way on the worker during one of its calls.
	Load float64 `json:"load"`
	// Ratio compares its time per token with its peers', at equal load and lengths.
	Ratio float64 `json:"ratio,omitempty"`
}

// Groups says what was spent on groups that taught nothing.
type Groups struct {
	// Spent is all groups whose rollouts have ended.
	Spent
	// Mixed counts the groups whose rewards differ.
	Mixed int `json:"mixed_rewards"`
	// Equal is the groups whose rewards were all the same, which gives no advantage to learn from.
	Equal *Spent `json:"equal_rewards,omitempty"`
	// Discarded is the rollouts that were not trained on, and Reasons splits them.
	Discarded *Spent           `json:"discarded,omitempty"`
	Reasons   map[string]Spent `json:"discarded_by_reason,omitempty"`
}

// Spent is the cost of some groups. Seconds sums the rollouts' lengths, which overlap.
type Spent struct {
	Groups       int     `json:"count"`
	Rollouts     int     `json:"rollouts"`
	Seconds      float64 `json:"rollout_seconds"`
	OutputTokens int64   `json:"output_tokens,omitempty"`
}

// Agents describes, for each attempt, where an agent's time went.
type Agents struct {
	Turns        *Total `json:"turns,omitempty"`
	ModelSeconds *Total `json:"model_seconds,omitempty"`
	ToolSeconds  *Total `json:"tool_seconds,omitempty"`
	// InferredToolSeconds is the gaps between turns, where no span timed a tool.
	InferredToolSeconds *Total `json:"inferred_tool_seconds,omitempty"`
	SandboxSeconds      *Total `json:"sandbox_seconds,omitempty"`
	// Tools describes the calls of each named tool.
	Tools map[string]*stats.Dist `json:"tools,omitempty"`
	// InferredTools describes the gaps after the turns in which the model called each tool.
	InferredTools map[string]*stats.Dist `json:"inferred_tools,omitempty"`
}

// Total is a distribution with its sum.
type Total struct {
	*stats.Dist
	Sum float64 `json:"sum"`
}

// Rollout is one rollout. Where it took several attempts, its figures are their sums.
type Rollout struct {
	ID     string `json:"id"`
	Status string `json:"status"`
	Step   *int64 `json:"step,omitempty"`
	Group  string `json:"group,omitempty"`
	Task   string `json:"task,omitempty"`
	Batch  string `json:"batch,omitempty"`
	// Attempts is left out if there was only one.
	Attempts int       `json:"attempts,omitempty"`
	Start    time.Time `json:"start"`
	// Seconds is left out while the rollout runs.
	Seconds      *float64 `json:"seconds,omitempty"`
	Reward       *float32 `json:"reward,omitempty"`
	Workers      []string `json:"workers,omitempty"`
	InputTokens  *int64   `json:"input_tokens,omitempty"`
	OutputTokens *int64   `json:"output_tokens,omitempty"`
	FinishReason string   `json:"finish_reason,omitempty"`
	ModelStep    *int64   `json:"model_step,omitempty"`
	Staleness    *int64   `json:"staleness,omitempty"`

	FilterDecision string `json:"filter_decision,omitempty"`
	FilterReason   string `json:"filter_reason,omitempty"`
	DropReason     string `json:"drop_reason,omitempty"`
	Error          string `json:"error,omitempty"`
	ErrorStage     string `json:"error_stage,omitempty"`
	OpenStage      string `json:"open_stage,omitempty"`

	Turns               int32   `json:"turns,omitempty"`
	ModelSeconds        float32 `json:"model_seconds,omitempty"`
	ToolSeconds         float32 `json:"tool_seconds,omitempty"`
	InferredToolSeconds float32 `json:"inferred_tool_seconds,omitempty"`
	SandboxSeconds      float32 `json:"sandbox_seconds,omitempty"`

	// Path lists its stages in the order in which each first began.
	Path []Visit `json:"path"`
}

// Visit is a rollout's time in one stage.
type Visit struct {
	Stage       string  `json:"stage"`
	Spans       int32   `json:"spans"`
	SelfSeconds float32 `json:"self_seconds"`
	// CriticalSeconds is the part of SelfSeconds that the rollout's end waited for.
	CriticalSeconds float32 `json:"critical_seconds"`
}
