// Package gpustep is what is kept of one step's kernels. A profiler trace's import makes a log event of
// each step, and reports read those. The JSON is stored, so a key may be added, and none changed.
package gpustep

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/dialect"
)

// The event, and its attributes that hold a Step and its Lanes.
const (
	EventName  = "steplens.gpu.step"
	FiguresKey = "steplens.gpu.figures"
	LanesKey   = "steplens.gpu.lanes"
)

// Step is one rank's step on the GPU's clock. All times in this package are nanoseconds.
type Step struct {
	Number int64 `json:"step"`
	// Start is in Unix nanoseconds.
	Start  int64 `json:"start"`
	Length int64 `json:"length"`
	// Blocked is the time in which compute was ready, and waited for a collective.
	Blocked     int64  `json:"blocked,omitempty"`
	Model       string `json:"model,omitempty"`
	TensorCores bool   `json:"tensor_cores,omitempty"`
	// Devices counts the GPUs on which the step launched kernels.
	Devices int `json:"devices,omitempty"`
	// HasLines says that the profiler recorded stacks.
	HasLines bool `json:"has_lines,omitempty"`

	// Shares leave out the time before the trace's first kernel and after its last.
	Shares      []Share      `json:"shares,omitempty"`
	Gaps        []Gap        `json:"gaps,omitempty"`
	Kernels     []Kernel     `json:"kernels,omitempty"`
	Collectives []Collective `json:"collectives,omitempty"`
}

// Phase is a place among a step's spans.
type Phase struct {
	// Path has their names, outermost first. It is empty for the step's own time.
	Path []string `json:"path,omitempty"`
	// Name and Role are set by Decode, since they depend on the dialect.
	Name string       `json:"-"`
	Role dialect.Role `json:"-"`
}

// Share splits a phase's own time.
type Share struct {
	Phase
	Compute       int64 `json:"compute,omitempty"`
	Communication int64 `json:"communication,omitempty"`
	Idle          int64 `json:"idle,omitempty"`
}

// Reason is what a trace shows of why the GPU did not compute.
type Reason string

// The reasons.
const (
	// Queued kernels had been launched in time. The GPU takes a microsecond or two from one to the next.
	Queued Reason = "queued"
	// Launches means that the host launched kernels too slowly. Syncs means that it did so only because it had waited for the
	// GPU.
	Launches Reason = "launches"
	Syncs    Reason = "syncs"
	// Absent is a millisecond or more in which the host launched nothing.
	Absent Reason = "absent"
	// Stalled is five or more, which no operator takes to launch its kernels.
	Stalled Reason = "stalled"
	// HostCollective is a wait for a collective that runs on CPUs.
	HostCollective Reason = "host_collective"
	// Profiler is the profiler's own work.
	Profiler Reason = "profiler"
)

// Gap sums up the times in which the GPU was left without compute for one reason, at one place.
type Gap struct {
	Phase
	Reason Reason `json:"reason"`
	// Operator is the one that synchronised, that launched late, or that the host was in.
	Operator string `json:"operator,omitempty"`
	Function string `json:"function,omitempty"`
	Place    string `json:"place,omitempty"`
	Count    int64  `json:"count"`
	// Lost is all the time. Idle is as much of it as the Shares have as idle: no collective ran meanwhile.
	Lost int64 `json:"lost"`
	Idle int64 `json:"idle,omitempty"`
}

// Kernel sums up the kernels or copies of one name, other than collectives.
type Kernel struct {
	Name  string `json:"name"`
	Count int64  `json:"count"`
	Time  int64  `json:"time"`
}

// Collective has the calls of one operation in one process group.
type Collective struct {
	Operation string `json:"operation"`
	Group     Group  `json:"group,omitzero"`
	// Calls are in the order of their launches, which is the same on all ranks.
	Calls []Call `json:"calls"`
}

// Group is a process group. It is zero if the trace does not name it.
type Group struct {
	Name        string `json:"name,omitempty"`
	Description string `json:"description,omitempty"`
	// Ranks is as PyTorch prints them, which cuts a long list short.
	Ranks string `json:"ranks,omitempty"`
	Size  int64  `json:"size,omitempty"`
}

// Call is one collective's kernel.
type Call struct {
	// Bytes is the larger of its input and its output, or zero if that is unknown.
	Bytes int64 `json:"bytes,omitempty"`
	Time  int64 `json:"time"`
	// Exposed is its time with no compute beside it, and Blocked as much of that as compute waited for it.
	Exposed int64 `json:"exposed,omitempty"`
	Blocked int64 `json:"blocked,omitempty"`
}

// PointToPoint is the operation of sends and receives, whose calls do not match from rank to rank.
const PointToPoint = "send_recv"

// collectives matches the kernels of NCCL and its like, and those of vLLM, PyTorch's
// symmetric memory, DeepEP and Transformer Engine that wait for peers too.
var collectives = regexp.MustCompile(`nccl|^(rccl|msccl|nvshmem|deep_ep::|userbuffers_|multimem_)|cross_device_reduce|(one|two)_shot_all_reduce`)

// IsCollective reports whether a kernel's name is that of a collective.
func IsCollective(kernel string) bool { return collectives.MatchString(kernel) }

// IsPageableCopy reports whether a kernel's name is that of a copy from or to memory that is not pinned.
func IsPageableCopy(kernel string) bool {
	return strings.HasPrefix(kernel, "Memcpy") && strings.Contains(kernel, "Pageable")
}

// IsAllocation reports whether a Gap's operator is a call of the runtime that gets or frees memory.
func IsAllocation(operator string) bool {
	name := strings.TrimPrefix(strings.TrimPrefix(operator, "cuda"), "hip")
	return strings.HasPrefix(name, "Malloc") || strings.HasPrefix(name, "Free")
}

// maxNumber is 13 days in nanoseconds. Sums of thousands of such numbers do not overflow.
const maxNumber = 1 << 50

// Decode reads a step, and reports whether it is valid. It checks every number, since anyone may send the event.
func Decode(text []byte, roleOf func(name string) dialect.Role) (s Step, ok bool) {
	if json.Unmarshal(text, &s) != nil {
		return s, false
	}
	ok = s.Length > 0
	check := func(numbers ...int64) { ok = ok && slices.Min(numbers) >= 0 && slices.Max(numbers) <= maxNumber }
	check(s.Number, s.Length, s.Blocked)
	for i := range s.Shares {
		share := &s.Shares[i]
		share.resolve(roleOf)
		check(share.Compute, share.Communication, share.Idle)
	}
	for i := range s.Gaps {
		gap := &s.Gaps[i]
		gap.resolve(roleOf)
		check(gap.Count, gap.Lost, gap.Idle)
	}
	for _, k := range s.Kernels {
		check(k.Count, k.Time)
	}
	for _, c := range s.Collectives {
		check(c.Group.Size)
		for _, call := range c.Calls {
			check(call.Bytes, call.Time, call.Exposed, call.Blocked)
		}
	}
	return s, ok
}

// resolve sets Name to the innermost name of the path, and Role to the innermost known role. Anything within a save or an
// evaluation counts as that save or evaluation.
func (p *Phase) resolve(roleOf func(string) dialect.Role) {
	p.Name, p.Role = "step", dialect.RoleStep
	for _, name := range p.Path {
		role := roleOf(name)
		if role == dialect.RoleBackground || p.Role.Interrupts() {
			continue
		}
		p.Name = name
		if role != dialect.RoleWork || p.Role == dialect.RoleStep {
			p.Role = role
		}
	}
}
