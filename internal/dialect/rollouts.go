package dialect

import "slices"

// Rollouts is the table of names for rollouts; docs/reference/dialects.md explains each key.
type Rollouts struct {
	// Attributes of a span. ID and Attempt may also stand on its resource.
	ID           Keys `yaml:"id"`
	Session      Keys `yaml:"session"`
	Attempt      Keys `yaml:"attempt"`
	Root         Keys `yaml:"root"`
	Group        Keys `yaml:"group"`
	Task         Keys `yaml:"task"`
	Batch        Keys `yaml:"batch"`
	Step         Keys `yaml:"step"`
	ModelStep    Keys `yaml:"model_step"`
	Stage        Keys `yaml:"stage"`
	Status       Keys `yaml:"status"`
	Reward       Keys `yaml:"reward"`
	Worker       Keys `yaml:"worker"`
	InputTokens  Keys `yaml:"input_tokens"`
	OutputTokens Keys `yaml:"output_tokens"`
	// OutputSoFar counts output tokens with those of a resumed rollout's earlier attempts.
	OutputSoFar    Keys `yaml:"output_tokens_so_far"`
	FinishReason   Keys `yaml:"finish_reason"`
	FilterDecision Keys `yaml:"filter_decision"`
	FilterReason   Keys `yaml:"filter_reason"`
	DropReason     Keys `yaml:"drop_reason"`
	Included       Keys `yaml:"included"`
	Tool           Keys `yaml:"tool"`
	// Function names a judge.
	Function  Keys `yaml:"function"`
	Inferred  Keys `yaml:"inferred"`
	Truncated Keys `yaml:"truncated"`
	// Raised is true on a span that an exception ended, whatever its Status says.
	Raised       Keys `yaml:"raised"`
	ErrorType    Keys `yaml:"error_type"`
	ErrorMessage Keys `yaml:"error_message"`

	Kinds    RolloutKinds    `yaml:"kinds"`
	Scopes   []RolloutScope  `yaml:"scopes"`
	Spans    RolloutSpans    `yaml:"spans"`
	Stages   RolloutStages   `yaml:"stages"`
	Statuses RolloutStatuses `yaml:"statuses"`
}

// RolloutKinds recognises the spans of agents by the value of an attribute, since their names are the user's own.
type RolloutKinds struct {
	Attribute Keys `yaml:"attribute"`
	// Signs are attributes or span names. A run is searched for agents only if it has one of them.
	Signs Patterns `yaml:"signs"`
	// The outermost Agent span is a rollout, in a run where none has an id.
	Agent      Keys `yaml:"agent"`
	Generation Keys `yaml:"generation"`
	Tool       Keys `yaml:"tool"`
}

// RolloutScope has attributes that are read only on some spans, since their names, such as status, mean other things elsewhere.
type RolloutScope struct {
	Spans Patterns `yaml:"spans"`
	// IDParts make the rollout's id together.
	IDParts      Keys `yaml:"id_parts"`
	Group        Keys `yaml:"group"`
	Step         Keys `yaml:"step"`
	Status       Keys `yaml:"status"`
	Reward       Keys `yaml:"reward"`
	InputTokens  Keys `yaml:"input_tokens"`
	OutputTokens Keys `yaml:"output_tokens"`
	ErrorMessage Keys `yaml:"error_message"`
}

// Within returns the table with a scope's attributes before its own.
func (r Rollouts) Within(s *RolloutScope) *Rollouts {
	r.Group = slices.Concat(s.Group, r.Group)
	r.Step = slices.Concat(s.Step, r.Step)
	r.Status = slices.Concat(s.Status, r.Status)
	r.InputTokens = slices.Concat(s.InputTokens, r.InputTokens)
	r.OutputTokens = slices.Concat(s.OutputTokens, r.OutputTokens)
	r.Reward = slices.Concat(s.Reward, r.Reward)
	r.ErrorMessage = slices.Concat(s.ErrorMessage, r.ErrorMessage)
	return &r
}

// IsStatus reports whether an attribute holds the status on spans of that name.
func (r *Rollouts) IsStatus(span, key string) bool {
	for i := range r.Scopes {
		if s := &r.Scopes[i]; s.Status.Has(key) && s.Spans.Match(span) {
			return true
		}
	}
	return r.Status.Has(key)
}

// FailureKeys lists every attribute that can say that a span failed.
func (r *Rollouts) FailureKeys() Keys {
	keys := slices.Concat(r.Raised, r.Status)
	for i := range r.Scopes {
		keys = append(keys, r.Scopes[i].Status...)
	}
	return keys
}

// RolloutSpans lists span names.
type RolloutSpans struct {
	// Unnamed are rollouts that have no id. They count only in a run where none has one.
	Unnamed Patterns `yaml:"unnamed"`
	// Step spans give their step to the rollouts without one that begin within them.
	Step Patterns `yaml:"step"`
	// Outcome spans are no stage: they amend the status or reward of a rollout that has ended.
	Outcome Patterns `yaml:"outcome"`
	// Rename gives one stage to spans whose names differ, as when they hold an id.
	Rename map[string]Patterns `yaml:"rename"`
}

// RolloutStages says what each stage is for.
type RolloutStages struct {
	// Root stages cover a whole attempt.
	Root Patterns `yaml:"root"`
	// Dispatch stages hand a model call to a worker, and Generation stages are the worker's.
	Dispatch   Patterns `yaml:"dispatch"`
	Generation Patterns `yaml:"generation"`
	Tool       Patterns `yaml:"tool"`
	Sandbox    Patterns `yaml:"sandbox"`
	Judging    Patterns `yaml:"judging"`
}

// RolloutStatuses classifies the values of the status attribute. Any other means that the rollout completed.
type RolloutStatuses struct {
	// Pending says nothing yet of how the rollout ends.
	Pending Keys `yaml:"pending"`
	Failed  Keys `yaml:"failed"`
	// Unfinished rollouts may be resumed.
	Unfinished Keys `yaml:"unfinished"`
	// Discarded rollouts are not trained on.
	Discarded Keys `yaml:"discarded"`
	// Cancelled lists types of error that abort a rollout, and do not fail it.
	Cancelled Keys `yaml:"cancelled"`
}
