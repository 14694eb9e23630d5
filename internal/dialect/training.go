package dialect

// Training is the table of names for training.
type Training struct {
	// Span attributes.
	StepNumber    Keys `yaml:"step_number"`
	DeviceSeconds Keys `yaml:"device_seconds"`
	Truncated     Keys `yaml:"truncated"`
	// Part says which part of an RL step a span runs or waits for, and Function which of the job's functions that is.
	Part     Keys `yaml:"part"`
	Function Keys `yaml:"function"`
	// Signals are numbers on a step's span that are kept for each step, by name.
	Signals map[string]Keys `yaml:"signals"`

	// Resource attributes that place a rank among the others.
	Stage      Keys `yaml:"stage"`
	Stages     Keys `yaml:"stages"`
	TensorRank Keys `yaml:"tensor_rank"`
	TensorSize Keys `yaml:"tensor_size"`
	DataRank   Keys `yaml:"data_rank"`

	// Metrics that tell a hang from a job that is merely not traced.
	OpenSpansMetric Patterns `yaml:"open_spans_metric"`
	ProgressMetric  Patterns `yaml:"progress_metric"`

	// Span names, a list for each Role.
	Work       Patterns `yaml:"work"`
	Background Patterns `yaml:"background"`
	Step       Patterns `yaml:"step"`
	Job        Patterns `yaml:"job"`
	Generation Patterns `yaml:"generation"`
	Reward     Patterns `yaml:"reward"`
	Tool       Patterns `yaml:"tool"`
	WeightSync Patterns `yaml:"weight_sync"`
	Waiting    Patterns `yaml:"waiting"`
	Update     Patterns `yaml:"update"`
	Startup    Patterns `yaml:"startup"`
	Checkpoint Patterns `yaml:"checkpoint"`
	Evaluate   Patterns `yaml:"evaluate"`
	Compile    Patterns `yaml:"compile"`
	Exchange   Patterns `yaml:"exchange"`
	Collective Patterns `yaml:"collective"`
	Data       Patterns `yaml:"data"`
	Passes     Patterns `yaml:"passes"`
	Forward    Patterns `yaml:"forward"`
	Backward   Patterns `yaml:"backward"`
	Optimizer  Patterns `yaml:"optimizer"`
	GC         Patterns `yaml:"gc"`
	Code       Patterns `yaml:"code"`
	Idle       Patterns `yaml:"idle"`
}

// Role is what a span is to a training job.
type Role uint8

// The roles. Of two patterns that match a name equally well, the earlier role's wins.
const (
	RoleWork       Role = iota // any other phase
	RoleBackground             // runs beside the step, and delays nothing
	RoleStep                   // one optimizer step
	RoleJob                    // the job or its training loop
	RoleGeneration             // in RL, generating or waiting for rollouts
	RoleReward                 // scoring them
	RoleTool                   // running the tools that they called
	RoleWeightSync             // moving weights to the generators
	RoleWaiting                // waiting for other processes, whose spans may say what they did
	RoleUpdate                 // a driver's wait for the processes that train
	RoleStartup                // imports, building the model, loading a checkpoint
	RoleCheckpoint             // a save
	RoleEvaluate               // an evaluation
	RoleCompile                // compiling the model
	RoleExchange               // a send or receive between pipeline stages
	RoleCollective             // a wait for a collective
	RoleData                   // a wait for a batch
	RolePasses                 // all of a step's forward and backward passes
	RoleForward                // one forward pass
	RoleBackward               // one backward pass
	RoleOptimizer              // the update of the weights
	RoleGC                     // Python's garbage collection
	RoleCode                   // the job's own code beside the training, such as logging
	RoleIdle                   // the job waits for its user, as between a notebook's cells
)

// Role returns the role of a span's name.
func (t *Training) Role(name string) Role {
	return Role(max(0, Best(name, t.Work, t.Background, t.Step, t.Job,
		t.Generation, t.Reward, t.Tool, t.WeightSync, t.Waiting, t.Update, t.Startup, t.Checkpoint, t.Evaluate, t.Compile,
		t.Exchange, t.Collective, t.Data, t.Passes, t.Forward, t.Backward, t.Optimizer, t.GC, t.Code, t.Idle)))
}

// Waits reports whether the role is communication with other ranks.
func (r Role) Waits() bool { return r == RoleCollective || r == RoleExchange }

// InLoop reports whether the role is a part of an RL step other than training.
func (r Role) InLoop() bool { return r >= RoleGeneration && r <= RoleWaiting }

// IsPass reports whether the role is one forward or backward pass.
func (r Role) IsPass() bool { return r == RoleForward || r == RoleBackward }

// IsPassOrOptimizer reports whether the role is one pass, all of a step's passes, or the optimizer.
func (r Role) IsPassOrOptimizer() bool { return r.IsPass() || r == RolePasses || r == RoleOptimizer }

// Interrupts reports whether the role's time is no part of any step.
func (r Role) Interrupts() bool {
	return r == RoleStartup || r == RoleCheckpoint || r == RoleEvaluate || r == RoleIdle
}
