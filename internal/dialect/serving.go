package dialect

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Serving is the table of names for inference requests. docs/reference/dialects.md explains each key.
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
	// FrontEnds marks the span that a server's HTTP layer puts around its engine's.
	FrontEnds Mark `yaml:"front_ends"`
	// Probes are the ids of requests that only check a server's health.
	Probes Patterns `yaml:"probes"`

	// Attributes of a request. Model may also be on the resource.
	RequestID    Keys `yaml:"request_id"`
	LegID        Keys `yaml:"leg_id"`
	Model        Keys `yaml:"model"`
	InputTokens  Keys `yaml:"input_tokens"`
	OutputTokens Keys `yaml:"output_tokens"`
	// CachedTokens are among the input tokens, and ReasoningTokens among the output tokens.
	CachedTokens    Keys `yaml:"cached_tokens"`
	ReasoningTokens Keys `yaml:"reasoning_tokens"`
	// Leg holds "prefill" or "decode".
	Leg           Keys `yaml:"leg"`
	FinishReasons Keys `yaml:"finish_reasons"`
	ErrorType     Keys `yaml:"error_type"`
	ServerAddress Keys `yaml:"server_address"`
	ServerPort    Keys `yaml:"server_port"`
	// ServerURL stands in for the address and the port.
	ServerURL Keys `yaml:"server_url"`
	// Attributes that hold seconds, unless Units has them.
	TTFT       Keys `yaml:"ttft"`
	TPOT       Keys `yaml:"tpot"`
	E2E        Keys `yaml:"e2e"`
	Queue      Keys `yaml:"queue"`
	KVTransfer Keys `yaml:"kv_transfer"`
	Prefill    Keys `yaml:"prefill"`
	LongestGap Keys `yaml:"longest_gap"`
	// Units are those of attributes and metrics, by their names.
	Units map[string]Unit `yaml:"units"`

	// UnfinishedReasons are the finish reasons with which a prefill leg hands a request on.
	UnfinishedReasons Keys `yaml:"unfinished_reasons"`
	// CancelledReasons are the finish reasons that mean that the client left, and AbortedReasons that the server ended the request.
	CancelledReasons Keys `yaml:"cancelled_reasons"`
	AbortedReasons   Keys `yaml:"aborted_reasons"`
	// ClientErrors are the causes of failure that lie in the request.
	ClientErrors Patterns `yaml:"client_errors"`

	Events  ServingEvents  `yaml:"events"`
	Stages  ServingStages  `yaml:"stages"`
	Threads ServingThreads `yaml:"threads"`
	Metrics ServingMetrics `yaml:"metrics"`
	Servers []Server       `yaml:"servers"`
}

// Server is a kind of model server, with the settings that advice names.
type Server struct {
	Name string `yaml:"name"`
	// A server is recognised by the names of its Metrics, or by the Attributes or Scopes of its spans.
	Metrics    Patterns `yaml:"metrics"`
	Attributes Keys     `yaml:"attributes"`
	Scopes     Keys     `yaml:"scopes"`

	// Each of these is what to do about one cause, as a clause: "raise --max-num-seqs".
	Sequences   string `yaml:"sequences"`
	KVCache     string `yaml:"kv_cache"`
	Prefill     string `yaml:"prefill"`
	LongPrompts string `yaml:"long_prompts"`
	PrefixCache string `yaml:"prefix_cache"`
	FrontEnd    string `yaml:"front_end"`
}

// ServingMetrics names a server's metrics. Of those for one thing, the first that it has counts.
type ServingMetrics struct {
	// Gauges.
	Running   Keys `yaml:"running"`
	Waiting   Keys `yaml:"waiting"`
	KVUsage   Keys `yaml:"kv_usage"`
	StartTime Keys `yaml:"start_time"`

	// Counters. Those of the cache count tokens, and ComputedTokens are the prompt tokens that no cache had.
	Preemptions    Keys `yaml:"preemptions"`
	CacheHits      Keys `yaml:"cache_hits"`
	CacheQueries   Keys `yaml:"cache_queries"`
	InputTokens    Keys `yaml:"input_tokens"`
	ComputedTokens Keys `yaml:"computed_tokens"`
	OutputTokens   Keys `yaml:"output_tokens"`
	Finished       Keys `yaml:"finished"`
	Aborted        Keys `yaml:"aborted"`
	Responses      Keys `yaml:"responses"`
	PrefillSeconds Keys `yaml:"prefill_seconds"`
	DecodeSeconds  Keys `yaml:"decode_seconds"`
	// Steps counts the engine's steps. It may name a histogram that has an observation for each step.
	Steps Keys `yaml:"steps"`

	// Histograms.
	TTFT    Keys `yaml:"ttft"`
	TPOT    Keys `yaml:"tpot"`
	E2E     Keys `yaml:"e2e"`
	Queue   Keys `yaml:"queue"`
	Prefill Keys `yaml:"prefill"`

	Labels MetricLabels `yaml:"labels"`
}

// Lists returns the lists of metric names, in the order of the fields.
func (m *ServingMetrics) Lists() (lists []Keys) {
	for _, value := range reflect.ValueOf(*m).Fields() {
		if names, ok := value.Interface().(Keys); ok {
			lists = append(lists, names)
		}
	}
	return lists
}

// Find returns the index of the list in Lists that has a metric, its place there, and its name as that list spells it.
// If none has it, list is -1. Collectors and releases differ in colons, and in whether a name ends with its type and unit.
func (m *ServingMetrics) Find(metric string) (list, place int, name string) {
	normalize := func(name string) string { return strings.TrimSuffix(strings.ReplaceAll(name, ":", "_"), "_total") }
	metric = normalize(metric)
	for _, wanted := range [...]string{metric, metric + "_seconds"} {
		for list, names := range m.Lists() {
			if place := slices.IndexFunc(names, func(name string) bool { return normalize(name) == wanted }); place >= 0 {
				return list, place, names[place]
			}
		}
	}
	return -1, 0, ""
}

// MetricLabels names the labels of a server's metrics.
type MetricLabels struct {
	Model Keys `yaml:"model"`
	// Engine tells apart the engines behind one address.
	Engine Keys `yaml:"engine"`
	// A series repeats another if one of its Copies is neither empty nor 0.
	Copies Keys `yaml:"copies"`
	// Breakdowns split a gauge that also has a series in which they are empty.
	Breakdowns Keys `yaml:"breakdowns"`
	// Reason is that of Finished. Status and Route are those of Responses, which count if FrontEnds lists the route.
	Reason Keys `yaml:"reason"`
	Status Keys `yaml:"status"`
	Route  Keys `yaml:"route"`
	// Leg holds "prefill" or "decode".
	Leg Keys `yaml:"leg"`
}

// Unit is what a value is multiplied by to give seconds, or a share of one.
type Unit float64

var units = map[string]Unit{"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "percent": 0.01}

// UnmarshalYAML implements yaml.Unmarshaler.
func (u *Unit) UnmarshalYAML(node *yaml.Node) error {
	unit, ok := units[node.Value]
	if !ok {
		return &yaml.TypeError{Errors: []string{fmt.Sprintf("line %d: want the unit s, ms, us, ns or percent", node.Line)}}
	}
	*u = unit
	return nil
}

// Scale returns the factor for an attribute or a metric.
func (s *Serving) Scale(name string) float64 { return float64(cmp.Or(s.Units[name], 1)) }

// Mark recognises a span by the value of an attribute.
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
