package dialect

// Serving is the table of names for inference requests. docs/reference.md explains each key.
type Serving struct {
	// Spans that are requests, known by their name.
	RequestSpans Patterns `yaml:"request_spans"`
	RouterSpans  Patterns `yaml:"router_spans"`
	// Requests known by an attribute: a client's call, and a root whose stages lie in spans for threads.
	Calls Mark `yaml:"calls"`
	Roots Mark `yaml:"roots"`
	// Requests that say by their name which leg they are.
	PrefillLegs Patterns `yaml:"prefill_legs"`
	DecodeLegs  Patterns `yaml:"decode_legs"`

	// Attributes of a request. Model may also be on the resource.
	RequestID     Keys `yaml:"request_id"`
	LegID         Keys `yaml:"leg_id"`
	Model         Keys `yaml:"model"`
	InputTokens   Keys `yaml:"input_tokens"`
	OutputTokens  Keys `yaml:"output_tokens"`
	FinishReasons Keys `yaml:"finish_reasons"`
	ErrorType     Keys `yaml:"error_type"`
	ServerAddress Keys `yaml:"server_address"`
	ServerPort    Keys `yaml:"server_port"`
	// ServerURL stands in for the address and the port.
	ServerURL Keys `yaml:"server_url"`
	// Attributes that hold seconds.
	TTFT       Keys `yaml:"ttft"`
	TPOT       Keys `yaml:"tpot"`
	E2E        Keys `yaml:"e2e"`
	Queue      Keys `yaml:"queue"`
	KVTransfer Keys `yaml:"kv_transfer"`

	// UnfinishedReasons are the finish reasons with which a prefill leg hands a request on.
	UnfinishedReasons Keys `yaml:"unfinished_reasons"`

	Events  ServingEvents  `yaml:"events"`
	Stages  ServingStages  `yaml:"stages"`
	Threads ServingThreads `yaml:"threads"`
}

// Mark knows a span by the value of an attribute.
type Mark struct {
	Attribute Keys `yaml:"attribute"`
	Values    Keys `yaml:"values"`
}

// ServingEvents names the events of a request.
type ServingEvents struct {
	// The first Token event gives the time to the first token, if no attribute does.
	Token Keys `yaml:"token"`
	// These are a disaggregated request's.
	PrefillSelected Keys `yaml:"prefill_selected"`
	DecodeSelected  Keys `yaml:"decode_selected"`
	// Server is the attribute of those two events that names the choice.
	Server     Keys `yaml:"server"`
	KVTransfer Keys `yaml:"kv_transfer"`
}

// ServingStages names spans whose length is a part of their request's latency.
type ServingStages struct {
	Queue      Patterns `yaml:"queue"`
	Prefill    Patterns `yaml:"prefill"`
	KVTransfer Patterns `yaml:"kv_transfer"`
	// DecodeQueue is the queue of a decode leg. In any other request it is ignored.
	DecodeQueue Patterns `yaml:"decode_queue"`
}

// ServingThreads names the attributes of the spans that stand between a request and its stages.
type ServingThreads struct {
	Label Keys `yaml:"label"`
	// FrontLabels are the labels of the thread whose Host and PID name the replica.
	FrontLabels Patterns `yaml:"front_labels"`
	Host        Keys     `yaml:"host"`
	PID         Keys     `yaml:"pid"`
	Rank        Keys     `yaml:"rank"`
	// AbortReason says why a thread has the status ERROR. HarmlessAborts are reasons that are no failure.
	AbortReason    Keys     `yaml:"abort_reason"`
	HarmlessAborts Patterns `yaml:"harmless_aborts"`
}
