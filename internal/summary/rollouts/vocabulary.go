package rollouts

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/steplens/steplens/internal/dialect"
)

// traits is all that is text or a flag in a span. Spans with equal traits share them.
type traits struct {
	stage uint16
	// role is its stage's, or else the one that its kind gives.
	role Role
	// function is an index of the functions: a tool's or a judge's own, or that of the tools which a generation called.
	function uint16
	// worker is named by the span itself, or zero.
	worker int32

	// state is Running if the span has no final status.
	state                                          State
	status, task, batch, finish, tool, code, error string
	filterDecision, filterReason, dropReason       string

	// root marks a span that covers an attempt, agent the run of an agent, and outcome a span that only amends an outcome.
	root, agent, outcome bool
	// raised marks a span that an exception ended, excluded a rollout that is not trained on, and inferred a span that no one timed.
	failed, raised, excluded, inferred bool
	// open marks a span that had not ended, and numbered one that has an attempt's number.
	open, numbered bool
	// soFar means that the output tokens include those of earlier attempts.
	soFar bool
}

// vocabulary numbers the traits, stages, functions and workers of a run. Of its methods only intern is safe for concurrent
// use. Read its fields only once the mergers have finished.
type vocabulary struct {
	names *dialect.Rollouts

	mu            sync.Mutex
	traits        []*traits
	traitsIndex   map[traits]int32
	stages        []Stage
	stageIndex    map[string]uint16
	functions     []Function
	functionIndex map[Function]uint16
	workers       []Worker
	workerIndex   map[string]int32
}

func newVocabulary(names *dialect.Rollouts) *vocabulary {
	return &vocabulary{
		names: names, traitsIndex: map[traits]int32{}, stageIndex: map[string]uint16{}, functionIndex: map[Function]uint16{},
		workers: []Worker{{}}, workerIndex: map[string]int32{"": 0},
	}
}

// maxStages is far above any pipeline's. Past it, span names must hold ids, and the rest are pooled.
const maxStages = 1000

// OtherStages is the name of the stage that pools those beyond the limit.
const OtherStages = "(other stages)"

// maxExactErrors is the number of traits from which on errors are kept masked:
// messages that hold ids would otherwise make one for every failed span.
const maxExactErrors = 50_000

// intern returns the index of some traits, and numbers their stage, worker and function.
func (v *vocabulary) intern(text *textTraits) int32 {
	t := text.traits
	v.mu.Lock()
	defer v.mu.Unlock()
	if !t.outcome {
		t.stage = v.stage(text.stageName)
		stage := &v.stages[t.stage]
		t.role = cmp.Or(stage.named, t.role)
		t.root = t.root || t.role == Root
		stage.Role = max(stage.Role, t.role)
	}
	t.worker = v.worker(Worker{Name: text.workerName})
	switch {
	case t.outcome:
	case t.role == Tool || t.role == Judging:
		t.function = v.function(Function{cmp.Or(t.tool, t.code, v.stages[t.stage].Name), t.stage, t.role, t.inferred})
	case t.role == Generation || t.role == Dispatch:
		t.function = v.function(Function{t.tool, t.stage, Tool, true})
	}
	if len(v.traits) >= maxExactErrors {
		t.error = Cause(t.error)
	}
	return v.number(t)
}

// asRoot returns the index of some traits, made those of a root.
func (v *vocabulary) asRoot(index int32) int32 {
	t := *v.traits[index]
	t.root = true
	v.stages[t.stage].Role = cmp.Or(v.stages[t.stage].Role, Root)
	return v.number(t)
}

func (v *vocabulary) number(t traits) int32 {
	index, ok := v.traitsIndex[t]
	if !ok {
		index = int32(len(v.traits))
		v.traitsIndex[t] = index
		v.traits = append(v.traits, &t)
	}
	return index
}

func (v *vocabulary) stage(name string) uint16 {
	index, ok := v.stageIndex[name]
	switch {
	case ok:
		return index
	case len(v.stages) >= maxStages && name != OtherStages:
		return v.stage(OtherStages)
	}
	s := &v.names.Stages
	role := Role(1 + dialect.Best(name, s.Root, s.Dispatch, s.Generation, s.Tool, s.Sandbox, s.Judging))
	v.stageIndex[name] = uint16(len(v.stages))
	v.stages = append(v.stages, Stage{Name: name, Role: role, named: role})
	return v.stageIndex[name]
}

// function returns a function's index. Beyond maxStages functions, new ones lose their names and so are pooled by stage.
func (v *vocabulary) function(f Function) uint16 {
	if _, known := v.functionIndex[f]; !known && len(v.functions) >= maxStages {
		f.Name = ""
	}
	index, known := v.functionIndex[f]
	if !known {
		index = uint16(len(v.functions))
		v.functionIndex[f] = index
		v.functions = append(v.functions, f)
	}
	return index
}

func (v *vocabulary) worker(w Worker) int32 {
	index, ok := v.workerIndex[w.Name]
	if !ok {
		index = int32(len(v.workers))
		v.workerIndex[w.Name] = index
		v.workers = append(v.workers, w)
	}
	return index
}

func stateOf(status string, names *dialect.Rollouts) State {
	switch s := &names.Statuses; {
	case status == "" || s.Pending.Has(status):
		return Running
	case s.Failed.Has(status):
		return Failed
	case s.Unfinished.Has(status):
		return Unfinished
	case s.Discarded.Has(status):
		return Discarded
	}
	return Completed
}

// spanName is what a span's name says.
type spanName struct {
	// stage is the span's stage unless an attribute gives one.
	stage                  string
	unnamed, step, outcome bool
	// scope is one more than an index of the dialect's scopes, or zero.
	scope int
	// hash is the same for names that give the same traits, as those do that a dialect renames to one stage.
	hash uint64
}

func readName(name string, names *dialect.Rollouts) spanName {
	spans := &names.Spans
	n := spanName{
		stage: name, unnamed: spans.Unnamed.Match(name), step: spans.Step.Match(name), outcome: spans.Outcome.Match(name),
	}
	n.scope = 1 + slices.IndexFunc(names.Scopes, func(s dialect.RolloutScope) bool { return s.Spans.Match(name) })
	for _, stage := range slices.Sorted(maps.Keys(spans.Rename)) {
		if spans.Rename[stage].Match(name) {
			n.stage = stage
			break
		}
	}
	n.hash = xxh3.HashString(fmt.Sprint(n.scope, n.outcome, " ", n.stage))
	return n
}
