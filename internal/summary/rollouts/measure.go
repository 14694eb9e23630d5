package rollouts

import (
	"math"
	"slices"

	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/tree"
	"github.com/steplens/steplens/internal/support/unknown"
)

func seconds(nanoseconds int64) float32 { return float32(float64(nanoseconds) / 1e9) }

// addCount adds counts of tokens, either of which may be unknown.
func addCount(sum, n int32) int32 {
	if sum == unknown.Int || n == unknown.Int {
		return max(sum, n)
	}
	return int32(min(int64(sum)+int64(n), math.MaxInt32))
}

// measure fills in an attempt's stages, calls and tokens, and adds its spans to the stages' figures.
func (a *assembler) measure(s *sketch, members []int32) {
	a.sorted = append(a.sorted[:0], members...)
	tree.Sort(a.sorted, func(x, y int32) bool { return a.Nodes[x].Start < a.Nodes[y].Start })
	a.visits = a.visits[:0]
	a.calls = a.calls[:0]
	a.uses = a.uses[:0]
	shifted := false
	for _, i := range a.sorted {
		if t := a.traitsAt(i); !t.outcome {
			a.visit(i, t)
			a.call(s, i, t)
			a.followPath(&s.Path, i, t)
			shifted = shifted || a.Nodes[i].Shift != 0
		}
	}
	if shifted {
		a.shifted++
	}
	for _, v := range a.visits {
		a.visitOf[v.Stage] = 0
	}
	a.splitByRole(&s.Attempt)
	s.InputTokens, s.OutputTokens, s.soFar = a.tokens(members, s.Turns)
	if earlier := a.earlierTokens(s); earlier > 0 {
		s.OutputTokens -= earlier
		for i := range a.calls {
			if c := &a.calls[i]; c.Output >= earlier {
				c.Input = addCount(c.Input, earlier)
				c.Output -= earlier
			}
		}
	}
	s.Visits = store(&a.visitArena, a.visits)
	s.Calls = store(&a.callArena, a.calls)
	s.Uses = store(&a.useArena, a.uses)
}

// arenaSize is large enough to make allocations rare, and small enough not to matter to a small run.
const arenaSize = 4096

// store returns a copy of the items that shares an allocation with others.
func store[T any](arena *[]T, items []T) []T {
	if len(items) > cap(*arena)-len(*arena) {
		*arena = make([]T, 0, max(arenaSize, len(items)))
	}
	from := len(*arena)
	*arena = append(*arena, items...)
	return slices.Clip((*arena)[from:])
}

// visit adds span i to the attempt's visit of its stage, and to the figures of the stage and the tool.
func (a *assembler) visit(i int32, t *traits) {
	if a.visitOf[t.stage] == 0 {
		a.visits = append(a.visits, Visit{Stage: t.stage})
		a.visitOf[t.stage] = int32(len(a.visits))
	}
	v, n := &a.visits[a.visitOf[t.stage]-1], &a.Nodes[i]
	v.Spans++
	v.Self += seconds(n.Self)
	v.Critical += seconds(n.Critical)
	// Where the workers' spans are lost, the dispatcher's stand in for them.
	v.Generating = v.Generating || t.role == Generation || a.places[i].in(Generation) || t.role == Dispatch && len(a.Children(i)) == 0
	if t.open {
		return
	}
	length := float64(n.End-n.Start) / 1e9
	a.stageSeconds[t.stage].Add(length)
	if t.role == Tool && !a.repeatsTool(i) {
		a.addTool(tool{t.tool, t.inferred}, length)
	}
}

// repeatsTool reports whether a tool's span is a second instrumentation's, within the first one's.
func (a *assembler) repeatsTool(i int32) bool {
	parent := a.Nodes[i].Parent
	return parent != tree.None && a.traitsAt(parent).role == Tool && a.traitsAt(parent).tool == a.traitsAt(i).tool
}

// followPath adds a span's critical time to the part of the path that it and its ancestors belong to. A judge wins over a
// tool, and a tool over a turn. A sandbox counts as a tool only outside turns, since it may hold a whole agent.
func (a *assembler) followPath(path *Path, i int32, t *traits) {
	p, critical := a.places[i], seconds(a.Nodes[i].Critical)
	p.within |= 1 << t.role
	switch {
	case p.in(Judging):
		path.Reward += critical
	case p.in(Tool), p.in(Sandbox) && !p.inTurn():
		path.Tools += critical
	case p.inTurn():
		path.Generation += critical
	}
}

type tool struct {
	name     string
	inferred bool
}

// maxTools bounds the table of tools where their names hold arguments.
const maxTools = 200

func (a *assembler) addTool(t tool, seconds float64) {
	if t.name == "" || a.toolSeconds[t] == nil && len(a.toolSeconds) == maxTools {
		return
	}
	if a.toolSeconds[t] == nil {
		a.toolSeconds[t] = &stats.Sample{}
	}
	a.toolSeconds[t].Add(seconds)
}

// call adds span i to the attempt's calls, if it is the outermost of a generation.
func (a *assembler) call(s *sketch, i int32, t *traits) {
	if t.role != Generation || a.places[i].in(Generation) || t.open || t.failed {
		return
	}
	// A client's span may hold the server's, which knows better who served it.
	r, worker := a.rows[i], t.worker
	input := r.input
	output := r.output
	innermost := i
	for inner := a.onlyGeneration(i); inner != tree.None; inner = a.onlyGeneration(inner) {
		fill(&worker, a.traitsAt(inner).worker, 0)
		fill(&input, a.rows[inner].input, unknown.Int)
		fill(&output, a.rows[inner].output, unknown.Int)
		innermost = inner
	}
	fill(&worker, a.ownWorker(innermost), 0)

	a.calls = append(a.calls, Call{
		Worker: worker, Offset: seconds(r.start - s.Start), Seconds: seconds(r.end - r.start), Input: max(input, 0), Output: output,
	})
}

// ownWorker returns the worker that a generation's process stands for. It is zero for an agent's process, which only called
// the model.
func (a *assembler) ownWorker(i int32) int32 {
	process := a.rows[i].process
	isClient := a.byAgents || a.stages[a.traitsAt(i).stage].named != Generation
	if isClient && process == a.rows[a.tops[i]].process && !a.processes[process].isWorker {
		return 0
	}
	return a.processes[process].worker
}

// onlyGeneration returns a span's child that generates, if it has exactly one.
func (a *assembler) onlyGeneration(parent int32) int32 {
	only := int32(tree.None)
	for _, i := range a.Children(parent) {
		if a.traitsAt(i).role == Generation {
			if only != tree.None {
				return tree.None
			}
			only = i
		}
	}
	return only
}

// splitByRole counts the turns, lists the uses, and times the outermost spans of each role. If
// no span is a tool's, what lies between two turns is taken for the time of
// the tools that the model called in the first.
func (a *assembler) splitByRole(attempt *Attempt) {
	// pending is the idle time since the last turn, and gaps sums that between all turns.
	var busyUntil, pending, gaps int64
	var lastTurn *traits
	hasTools := slices.ContainsFunc(a.visits, func(v Visit) bool { return a.stages[v.Stage].Role == Tool })
	idleSince := attempt.Start
	for _, i := range a.sorted {
		t := a.traitsAt(i)
		n := &a.Nodes[i]
		p := a.places[i]
		length, waited := seconds(n.End-n.Start), seconds(max(n.Start-idleSince, 0))
		if t.role >= Dispatch && t.role != Sandbox || len(a.Children(i)) == 0 {
			idleSince = max(idleSince, n.End)
		}
		if t.role < Dispatch || t.outcome {
			continue
		}
		if (t.role == Tool || t.role == Judging) && !t.open && !p.in(Tool) && !p.in(Judging) {
			a.uses = append(a.uses, Use{t.function, t.function, seconds(n.Start - attempt.Start), length, waited})
		} else if t.role == Tool && p.in(Tool) && len(a.uses) > 0 {
			if outer := &a.uses[len(a.uses)-1]; length > outer.Seconds/2 && a.isWithin(i, outer.Function) {
				outer.Inner = t.function
			}
		}
		if attempt.Turns > 0 {
			pending += max(n.Start-busyUntil, 0)
			busyUntil = max(busyUntil, n.End)
		}
		switch {
		case p.inTurn() || p.in(Tool) || p.in(Judging):
			// A model that a tool or a judge calls takes no turn of the agent's.
		case t.role == Dispatch || t.role == Generation:
			attempt.Turns++
			attempt.ModelSeconds += length
			if !hasTools && pending > 0 {
				a.addTool(tool{lastTurn.tool, true}, float64(pending)/1e9)
				a.uses = append(a.uses, Use{
					Function: lastTurn.function, Inner: lastTurn.function,
					Offset: seconds(n.Start - pending - attempt.Start), Seconds: seconds(pending),
				})
			}
			gaps += pending
			pending = 0
			busyUntil = max(busyUntil, n.End)
			lastTurn = t
		case t.role == Tool && t.inferred:
			attempt.GapSeconds += length
		case t.role == Tool:
			attempt.ToolSeconds += length
		case t.role == Sandbox && !p.in(Sandbox):
			attempt.SandboxSeconds += seconds(a.ownTime(i))
		}
	}
	if !hasTools {
		attempt.GapSeconds = seconds(gaps)
		attempt.Path.Tools += attempt.GapSeconds
	}
}

// isWithin reports whether a span lies under a call of some function.
func (a *assembler) isWithin(i int32, function uint16) bool {
	for i = a.Nodes[i].Parent; i != tree.None; i = a.Nodes[i].Parent {
		if t := a.traitsAt(i); t.role == Tool && t.function == function {
			return true
		}
	}
	return false
}

// ownTime is a sandbox span's length, unless the agent runs within it: then only its self time is set-up.
func (a *assembler) ownTime(i int32) int64 {
	for stack := []int32{i}; len(stack) > 0; {
		at := stack[len(stack)-1]
		if role := a.traitsAt(at).role; role >= Dispatch && role != Sandbox {
			return a.Nodes[i].Self
		}
		stack = append(stack[:len(stack)-1], a.Children(at)...)
	}
	return a.Nodes[i].End - a.Nodes[i].Start
}

// tokens counts each turn's tokens once, though the spans around it repeat them. If the producer's count of output tokens
// includes those of earlier attempts, soFar has it too. Each result may be unknown.
func (a *assembler) tokens(members []int32, turns int32) (input, output, soFar int32) {
	input = unknown.Int
	output = unknown.Int
	outerInput := int32(unknown.Int)
	outerOutput := int32(unknown.Int)
	cumulative := false
	for _, i := range members {
		r := a.rows[i]
		t := a.traitsAt(i)
		p := a.places[i]
		cumulative = cumulative || t.soFar
		switch {
		case p.in(Tool) || p.in(Judging):
		case !p.inTurn() && t.role != Dispatch && t.role != Generation:
			fill(&outerInput, r.input, unknown.Int)
			fill(&outerOutput, r.output, unknown.Int)
		case !p.counted && r.output != unknown.Int:
			input, output = addCount(input, r.input), addCount(output, r.output)
		case input == unknown.Int:
			fill(&outerInput, r.input, unknown.Int)
		}
	}
	fill(&input, outerInput, unknown.Int)
	fill(&output, outerOutput, unknown.Int)
	if cumulative && turns <= 1 {
		return input, output, output
	}
	return input, output, unknown.Int
}

// earlierTokens returns how many of an attempt's output tokens the one before it made.
func (a *assembler) earlierTokens(s *sketch) int32 {
	if s.previous == tree.None || s.soFar == unknown.Int || a.sketches[s.previous].State != Unfinished {
		return 0
	}
	// The filter may have kept that attempt from being measured. Fewer tokens than before mean a fresh start.
	if _, _, earlier := a.tokens(a.members[s.previous], s.Turns); earlier != unknown.Int && earlier <= s.soFar {
		return earlier
	}
	return 0
}
