package rollouts

import (
	"cmp"
	"slices"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/support/tree"
	"github.com/steplens/steplens/internal/support/unknown"
)

// attemptMaker is the part of an assembler that turns drafts into attempts.
type attemptMaker struct {
	// attempts are the shard's so far.
	attempts []Attempt
	// members lists the rows of each draft, parents first.
	members  [][]int32
	sketches []sketch
	order    []int32
	sorted   []int32
	places   []place

	// visitOf maps a stage to one more than its index in visits, or to zero.
	visitOf []int32
	visits  []Visit
	calls   []Call
	uses    []Use
	// The arenas hold what the attempts' slices point to.
	visitArena []Visit
	callArena  []Call
	useArena   []Use
	labels     map[Labels]*Labels
	lastLabels *Labels
	// heard is as in a Table.
	heard int64
}

func newAttemptMaker(stages int) attemptMaker {
	return attemptMaker{visitOf: make([]int32, stages), labels: map[Labels]*Labels{}, lastLabels: &Labels{}}
}

// sketch is an attempt whose links to the others with its id are not yet known.
type sketch struct {
	Attempt
	// previous and next are indexes of the sketches, or tree.None.
	previous, next int32
	// soFar counts the output tokens of this attempt and the earlier ones, or is unknown.Int.
	soFar int32
}

// place is where a span stands among its ancestors.
type place struct {
	// within has a bit for the role of each ancestor.
	within uint8
	// counted means that an ancestor gave the tokens of this turn.
	counted bool
	// caught means that an ancestor did not fail, and failedBelow that a child failed.
	caught, failedBelow bool
}

func (p place) in(role Role) bool { return p.within&(1<<role) != 0 }

func (p place) inTurn() bool { return p.in(Dispatch) || p.in(Generation) }

// makeAttempts appends those attempts of one id that the filter keeps. The attempts at one rollout are adjacent.
func (a *assembler) makeAttempts() {
	a.listMembers()
	a.sketches = zeroed(a.sketches, len(a.drafts))
	a.order = a.order[:0]
	for i := range a.drafts {
		a.sketch(&a.sketches[i], &a.drafts[i], a.members[i])
		a.order = append(a.order, int32(i))
	}
	tree.Sort(a.order, func(x, y int32) bool { return a.sketches[x].Start < a.sketches[y].Start })
	for n, i := range a.order {
		for _, earlier := range slices.Backward(a.order[max(n-maxNeighbours, 0):n]) {
			if a.sketches[earlier].next == tree.None && a.resumes(i, earlier) {
				a.sketches[earlier].next = i
				a.sketches[i].previous = earlier
				break
			}
		}
	}
	for n, first := range a.order {
		if a.sketches[first].previous != tree.None {
			continue
		}
		from := len(a.attempts)
		for i := first; i != tree.None; i = a.sketches[i].next {
			s := &a.sketches[i]
			if s.State != Running {
				a.longest = max(a.longest, s.End-s.Start)
			}
			if !a.keeps(&s.Attempt) {
				continue
			}
			a.measure(s, a.members[i])
			s.Reused = n > 0
			s.Resumes = len(a.attempts) > from
			if s.Resumes {
				a.attempts[len(a.attempts)-1].Resumed = true
			}
			a.attempts = append(a.attempts, s.Attempt)
			if a.only != NoKey {
				a.found = append(a.found, a.refs(a.members[i]))
			}
		}
	}
}

func (a *assembler) keeps(attempt *Attempt) bool {
	return !a.filter.Narrows() ||
		a.filter.KeepsStart(attempt.Start) && (a.filter.Steps == nil || attempt.Step != unknown.Int && a.filter.KeepsStep(int64(attempt.Step)))
}

// listMembers sorts the rows among the drafts, and finds each one's place.
func (a *assembler) listMembers() {
	for len(a.members) < len(a.drafts) {
		a.members = append(a.members, nil)
	}
	for i := range a.drafts {
		a.members[i] = a.members[i][:0]
	}
	a.places = zeroed(a.places, len(a.rows))
	for _, i := range a.Order {
		owner := a.pieces[a.pieceOf[a.tops[i]]].owner
		a.members[owner] = append(a.members[owner], i)
		if parent := a.Nodes[i].Parent; parent != tree.None {
			above, t := &a.places[parent], a.traitsAt(parent)
			above.failedBelow = above.failedBelow || a.traitsAt(i).failed
			inTurn := above.inTurn() || t.role == Dispatch || t.role == Generation
			a.places[i] = place{
				within: above.within | 1<<t.role, caught: above.caught || !t.failed,
				counted: above.counted || inTurn && a.rows[parent].output != unknown.Int,
			}
		}
	}
}

// resumes reports whether one attempt carries on, or retries, an earlier one.
func (a *assembler) resumes(later, earlier int32) bool {
	now, before := &a.drafts[later], &a.drafts[earlier]
	if !agree(now.task, before.task, "") || !agree(now.group, before.group, NoKey) {
		return false
	}
	switch state := a.sketches[earlier].State; {
	case now.numbered && before.numbered && now.instance == before.instance:
		return false
	case state == Completed || state == Discarded:
		return now.numbered && before.numbered && now.step == before.step
	case now.trace == before.trace:
		return true
	case now.numbered && before.numbered:
		return true
	default:
		// Only the prompt tells a resumed rollout from one of evaluation that has its id.
		return state == Unfinished && (now.root == tree.None && now.whole || agree(now.prompt, before.prompt, unknown.Int))
	}
}

// sketch fills in an attempt's identity, times and outcome.
func (a *assembler) sketch(s *sketch, d *draft, members []int32) {
	s.Attempt = Attempt{
		ID: a.rows[0].id, Group: d.group, Trace: d.trace, Start: d.start, End: d.end, Step: d.step, ModelStep: unknown.Int, Reward: unknown.Float32,
	}
	s.previous = tree.None
	s.next = tree.None
	s.soFar = unknown.Int
	l := Labels{Task: d.task}
	if d.root != tree.None {
		a.heard = max(a.heard, a.run.Processes[a.rows[d.root].process].Activity[record.Metrics].Last)
	}
	// The spans are read in order of end, with a parent after its children, so that later values replace earlier ones.
	a.sorted = append(a.sorted[:0], members...)
	slices.Reverse(a.sorted)
	tree.Sort(a.sorted, func(x, y int32) bool { return a.Nodes[x].End < a.Nodes[y].End })
	// verdict is the span that gives the attempt's status, and amendment an outcome that was sent after it.
	var verdict, amendment *traits
	open := int32(tree.None)
	judgeFailed := false
	anyFailed := false
	for _, i := range a.sorted {
		r, t := a.rows[i], a.traitsAt(i)
		if !unknown.Is(r.reward) && (t.outcome || amendment == nil || unknown.Is(s.Reward)) {
			s.Reward = r.reward
		}
		if r.modelStep != unknown.Int && (s.ModelStep == unknown.Int || r.modelStep < s.ModelStep) {
			s.ModelStep = r.modelStep
		}
		if t.batch != "" {
			l.Batch = t.batch
		}
		if t.finish != "" {
			l.FinishReason = t.finish
		}
		if t.excluded || t.filterDecision != "" || t.filterReason != "" {
			l.FilterDecision = cmp.Or(t.filterDecision, l.FilterDecision)
			l.FilterReason = cmp.Or(t.filterReason, l.FilterReason)
			l.DropReason = cmp.Or(t.dropReason, l.DropReason)
			l.Excluded = l.Excluded || t.excluded
		}
		judgeFailed = judgeFailed || t.failed && t.role == Judging
		anyFailed = anyFailed || t.failed
		l.Batched = l.Batched || t.inferred && t.role == Generation
		switch {
		case t.open:
			a.heard = max(a.heard, r.end)
			if open == tree.None || r.start > a.rows[open].start || r.start == a.rows[open].start && a.Nodes[i].Parent == open {
				open = i
			}
		case t.outcome:
			if t.state != Running || amendment == nil {
				amendment = t
			}
		case i == d.root || a.Nodes[i].Parent == tree.None && a.speaksForAttempt(d, i):
			verdict = t
		}
	}

	switch {
	case verdict != nil && (open == tree.None || d.root != tree.None && !a.traitsAt(d.root).open):
		l.State, l.Status = conclude(verdict, judgeFailed && unknown.Is(s.Reward))
	case amendment != nil && !unknown.Is(s.Reward) && (!a.rooted || a.processes[a.rows[d.top].process].id != ""):
		l.State = Completed
		l.Status = "completed"
	default:
		l.Status = "running"
	}
	if amendment != nil && amendment.state != Running {
		l.State = amendment.state
		l.Status = amendment.status
	}
	if l.State == Running {
		a.boundRunning(s, members)
		if open != tree.None {
			l.OpenStage = a.stages[a.traitsAt(open).stage].Name
		}
	}
	if anyFailed {
		a.blame(&l, a.culprit(&l, amendment, verdict))
	}
	if s.Step == unknown.Int {
		s.Step = stepAt(a.steps.spans, s.Start)
		if s.Step == unknown.Int && l.State == Running {
			s.Step = stepAt(a.steps.firsts, s.Start)
		}
	}
	s.Labels = a.internLabels(&l)
}

// speaksForAttempt reports whether a tree's top gives the attempt's status, as it does where no span is marked as the root.
func (a *assembler) speaksForAttempt(d *draft, top int32) bool {
	t := a.traitsAt(top)
	if d.root != tree.None {
		return !a.traitsAt(d.root).root && (t.state != Running || t.failed)
	}
	r := a.rows[top]
	return !a.rooted && r.parent == 0 && (t.state != Running || !unknown.Is(r.reward))
}

// conclude reads the status from the span that ends an attempt. A span that an exception ended keeps the status with which it
// began, so the exception wins. Unjudged means that a judge failed and there is no reward, which fails the attempt too.
func conclude(t *traits, unjudged bool) (State, string) {
	switch {
	case t.state == Failed:
	case t.raised, (t.failed || unjudged) && (t.state == Running || t.state == Completed):
		return Failed, "failed"
	case t.state == Running:
		return Completed, "completed"
	}
	return t.state, t.status
}

// boundRunning sets a running attempt's End to its last sign of progress.
func (a *assembler) boundRunning(s *sketch, members []int32) {
	s.End = s.Start
	for _, i := range members {
		if n := &a.Nodes[i]; n.Open {
			s.End = max(s.End, n.Start)
		} else {
			s.End = max(s.End, n.End)
		}
	}
}

// internLabels returns the one shared copy of some labels.
func (a *assembler) internLabels(l *Labels) *Labels {
	if *l != *a.lastLabels {
		shared := a.labels[*l]
		if shared == nil {
			shared = new(*l)
			a.labels[*l] = shared
		}
		a.lastLabels = shared
	}
	return a.lastLabels
}

// refs lists an attempt's spans for Find.
func (a *assembler) refs(members []int32) []Member {
	list := make([]Member, len(members))
	for n, i := range members {
		list[n] = Member{Ref: Ref{a.rows[i].trace, a.rows[i].span}, Whole: a.rows[i].parent == 0}
		if parent := a.Nodes[i].Parent; parent != tree.None && a.tops[i] == i {
			list[n].Under = &Ref{a.rows[parent].trace, a.rows[parent].span}
		}
	}
	return list
}
