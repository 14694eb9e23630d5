package requests

import (
	"math"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/unknown"
)

// Table is a run's requests, each once however many spans it has.
type Table struct {
	// Requests are as their senders saw them, in order of arrival.
	Requests []*Request
	// Replicas, Models, Finishes and Errors are indexed by Label. The first of each stands for unknown.
	Replicas                 []Replica
	Models, Finishes, Errors []string
	// SlowestFailure has, for each cause, the most seconds that a request took to fail with it.
	SlowestFailure map[Label]float32
	// ClientErrors marks the causes of failure that lie in the request.
	ClientErrors []bool
	// Server is the kind that wrote the spans, or nil.
	Server *dialect.Server
	// IDs has the ids of the slowest requests, and of a failed one for each cause.
	IDs  map[*Request]ID
	Gaps Gaps
}

// Label is an index into one of a Table's lists. Zero means unknown.
type Label uint16

// Overflow is the label of every value that came after a list was full.
const Overflow Label = math.MaxUint16

// Role says which part of a request a replica served.
type Role uint8

// The roles.
const (
	Whole Role = iota
	Prefill
	Decode
)

// String returns the role's name, which for Whole is empty.
func (r Role) String() string { return [...]string{"", "prefill", "decode"}[r] }

// Request is a request, or the leg of one that a replica served. It is small
// because a table holds millions.
type Request struct {
	// Arrival is in Unix nanoseconds, by the clock of the service that saw it.
	Arrival int64
	// Trace is a record.TraceKey, and Rollout the id that any of its spans has, or rollouts.NoKey. A rollouts.Index takes both.
	Trace   uint64
	Rollout rollouts.Key
	// Lengths of time are in seconds, and may be unknown; see Known. A failed request has none, and one that was cut off has no
	// E2E.
	TTFT, TPOT, E2E float32
	// These are the parts of the wait for the first token. The time of any part that is unknown is counted in Prefill.
	Routing, Queue, Prefill, KVTransfer float32
	// Two more parts are zero where unknown. FrontEnd is the time in the server before its engine. Behind is the time for which
	// the engine could not take the request, because it was reading another request's prompt.
	FrontEnd, Behind float32
	// Gap is the longest silence of a stream. CutOff is the time from arrival until the client left or the server aborted. Both
	// are zero where they do not apply.
	Gap, CutOff float32
	// Token counts may be unknown.Int. OutputTokens is the sum over the request's sequences.
	InputTokens, CachedTokens, OutputTokens int32
	// Replica is the one that failed the request, or else made its last token.
	Replica, Model, Finish Label
	// Error is the cause of a failure, and zero if there was none.
	Error Label
	// Role in Table.Requests is Whole, unless the request's other leg is missing or it failed.
	Role   Role
	Ending Ending

	kind  kind
	marks marks
	// prefillServer is the one that a router chose.
	prefillServer Label
}

// Ending says whether a request that did not fail was answered, or else who cut it off.
type Ending uint8

// The endings.
const (
	Answered Ending = iota
	ClientLeft
	Aborted
)

// Seconds is how long the request was under way, or zero if it failed.
func (r *Request) Seconds() float32 { return max(OrZero(r.E2E), r.CutOff) }

// Computed returns the number of prompt tokens that the server had to prefill: all but those known to be cached.
func (r *Request) Computed() int32 {
	if r.InputTokens > 0 && r.CachedTokens > 0 {
		return max(r.InputTokens-r.CachedTokens, 1)
	}
	return r.InputTokens
}

// ByClient reports whether the request's outermost span is a client's, which may be far from any server.
func (r *Request) ByClient() bool { return r.marks&clientCall != 0 }

// ByGateway reports whether the request's outermost span is that of a proxy right in front of the server.
func (r *Request) ByGateway() bool { return r.kind == callSpan && !r.ByClient() }

// Known reports whether a length of time is known.
func Known(seconds float32) bool { return !unknown.Is(seconds) }

// OrZero returns zero for an unknown time. It is for sums in which that time is counted in another part.
func OrZero(seconds float32) float32 {
	if Known(seconds) {
		return seconds
	}
	return 0
}

// Replica is one model server.
type Replica struct {
	// Name is empty if the producer gave none. It may then be several servers that look alike.
	Name    string
	Service string
	// Addresses are those at which callers reached it, as host:port.
	Addresses []string
	// Served has what it served in each Role, in order of arrival by its own clock.
	Served [Decode + 1][]*Request
}

// ID is what finds a request's spans again.
type ID struct {
	// Request is the producer's id, which may be empty. Trace is in hex.
	Request, Trace string
}

// Gaps counts what the spans lack, and what could not be used.
type Gaps struct {
	// Unreadable spans had a latency or a token count that is no number or is impossible.
	Unreadable int
	// Tangled spans had parents that form a cycle or nest too deep, and count as requests of their own.
	Tangled int
	// LoosePrefills and LooseRouters could not be joined to a decode leg, and are not counted as requests.
	LoosePrefills, LooseRouters int
	// BareRouters are requests known only by a router's span that has no latencies.
	BareRouters int
	// Rootless counts the threads whose request has no span, as when it has not ended.
	Rootless int
	// QueueAsTransfer is set if decode legs do not tell their KV transfer from their queue.
	QueueAsTransfer bool
	// FailuresUnseen is set if every span came from a server that writes none when a request fails.
	FailuresUnseen bool
}
