package rollouts

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/support/unknown"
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

	root, agent, outcome, failed, raised, excluded, inferred bool
	// open marks a span that had not ended, and numbered one that has an attempt's number.
	open, numbered bool
	// soFar means that the output tokens include those of earlier attempts.
	soFar bool
}

// vocabulary numbers what the mergers meet. Its methods are safe for
// concurrent use; read its fields only once they have finished.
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

func (v *vocabulary) intern(spelled *spelledTraits) int32 {
	t := spelled.traits
	v.mu.Lock()
	defer v.mu.Unlock()
	if !t.outcome {
		t.stage = v.stage(spelled.stageName)
		stage := &v.stages[t.stage]
		t.role = cmp.Or(stage.named, t.role)
		t.root, stage.Role = t.root || t.role == Root, max(stage.Role, t.role)
	}
	switch t.worker = v.worker(Worker{Name: spelled.workerName}); {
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
	t.root, v.stages[t.stage].Role = true, cmp.Or(v.stages[t.stage].Role, Root)
	return v.number(t)
}

func (v *vocabulary) number(t traits) int32 {
	index, ok := v.traitsIndex[t]
	if !ok {
		index = int32(len(v.traits))
		v.traitsIndex[t], v.traits = index, append(v.traits, &t)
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
	v.stageIndex[name], v.stages = uint16(len(v.stages)), append(v.stages, Stage{Name: name, Role: role, named: role})
	return v.stageIndex[name]
}

// function pools by stage those that come after maxStages others.
func (v *vocabulary) function(f Function) uint16 {
	if _, known := v.functionIndex[f]; !known && len(v.functions) >= maxStages {
		f.Name = ""
	}
	index, known := v.functionIndex[f]
	if !known {
		index = uint16(len(v.functions))
		v.functionIndex[f], v.functions = index, append(v.functions, f)
	}
	return index
}

func (v *vocabulary) worker(w Worker) int32 {
	index, ok := v.workerIndex[w.Name]
	if !ok {
		index = int32(len(v.workers))
		v.workerIndex[w.Name], v.workers = index, append(v.workers, w)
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
	hash  uint64
}

func readName(name string, names *dialect.Rollouts) spanName {
	spans := &names.Spans
	n := spanName{stage: name, hash: xxh3.HashString(name), unnamed: spans.Unnamed.Match(name), step: spans.Step.Match(name), outcome: spans.Outcome.Match(name)}
	n.scope = 1 + slices.IndexFunc(names.Scopes, func(s dialect.RolloutScope) bool { return s.Spans.Match(name) })
	for _, stage := range slices.Sorted(maps.Keys(spans.Rename)) {
		if spans.Rename[stage].Match(name) {
			n.stage = stage
			break
		}
	}
	return n
}

// shortestHexID is the length from which a word of hex digits is taken for an id.
const shortestHexID = 4

// Cause masks the numbers and hex ids in an error's message, so that errors with one cause read alike.
func Cause(message string) string {
	isDigit := func(r rune) bool { return r >= '0' && r <= '9' }
	notHex := func(r rune) bool { return !isDigit(r) && (r < 'a' || r > 'f') }
	notWord := func(r rune) bool { return !isDigit(r) && (r|0x20 < 'a' || r|0x20 > 'z') }
	var masked strings.Builder
	for message != "" {
		end := strings.IndexFunc(message, notWord)
		if end < 0 {
			end = len(message)
		}
		word := message[:max(end, 1)]
		message = message[len(word):]
		if hex := strings.TrimPrefix(word, "0x"); len(hex) >= shortestHexID && !strings.ContainsFunc(hex, notHex) && strings.ContainsFunc(word, isDigit) {
			word = "0"
		}
		for i := range len(word) {
			if !isDigit(rune(word[i])) {
				masked.WriteByte(word[i])
			} else if i == 0 || !isDigit(rune(word[i-1])) {
				masked.WriteByte('#')
			}
		}
	}
	return masked.String()
}

// process is what a resource says of its spans.
type process struct {
	// id is set by producers that have a resource for each attempt.
	id     string
	worker int32
	// isWorker says that the resource itself names one.
	isWorker bool
	// clock numbers the host, or is zero.
	clock int32
}

func (r *reduction) describeProcesses() {
	r.indexOf = make(map[record.ProcessID]int32, len(r.run.Processes))
	clocks := map[string]int32{"": 0}
	for i, p := range r.run.Processes {
		if _, ok := clocks[p.Host]; !ok {
			clocks[p.Host] = int32(len(clocks))
		}
		r.indexOf[p.ID] = int32(i)
		r.processes = append(r.processes, process{p.Attribute(r.names.ID...).Text(), r.worker(workerOf(p, r.names)), p.Attribute(r.names.Worker...).Present(), clocks[p.Host]})
	}
}

func workerOf(p *runs.Process, names *dialect.Rollouts) Worker {
	located := p.Host != "" && p.PID != unknown.Int
	place := p.Host
	if located {
		place = fmt.Sprintf("%s:%d", p.Host, p.PID)
	}
	if name := cmp.Or(p.Attribute(names.Worker...).Text(), p.Instance); name != "" {
		return Worker{name, place}
	}
	if located {
		return Worker{Name: place}
	}
	return Worker{}
}
