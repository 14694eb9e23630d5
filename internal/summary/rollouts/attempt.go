package rollouts

import (
	"cmp"
	"slices"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/support/tree"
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

	// visitOf is indexed by stage, and is one more than an index of visits.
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

// sketch is an attempt whose place among the others with its id is being settled.
type sketch struct {
	Attempt
	// previous and next are indexes of the sketches, or tree.None.
	previous, next int32
	// soFar is the count of output tokens with those of earlier attempts, or Unknown.
	soFar int32
}

// place is where a span stands among its ancestors.
type place struct {
	// within has a bit for the role of each ancestor.
	within uint8
	// counted means that an ancestor gave the tokens of this turn.
	counted bool
	// sheltered means that an ancestor did not fail, and passing that a descendant did.
	sheltered, passing bool
}

func (p place) in(role Role) bool { return p.within&(1<<role) != 0 }

func (p place) inTurn() bool { return p.in(Dispatch) || p.in(Generation) }

// makeAttempts appends the attempts of one id that the filter keeps, each rollout's together.
func (a *assembler) makeAttempts() {
	a.listMembers()
	a.sketches, a.order = zeroed(a.sketches, len(a.drafts)), a.order[:0]
	for i := range a.drafts {
		a.sketch(&a.sketches[i], &a.drafts[i], a.members[i])
		a.order = append(a.order, int32(i))
	}
	tree.Sort(a.order, func(x, y int32) bool { return a.sketches[x].Start < a.sketches[y].Start })
	for n, i := range a.order {
		for _, earlier := range slices.Backward(a.order[max(n-lookAround, 0):n]) {
			if a.sketches[earlier].next == tree.None && a.resumes(i, earlier) {
				a.sketches[earlier].next, a.sketches[i].previous = i, earlier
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
			if s.Reused, s.Resumes = n > 0, len(a.attempts) > from; s.Resumes {
				a.attempts[len(a.attempts)-1].Resumed = true
			}
			if a.attempts = append(a.attempts, s.Attempt); a.only != NoKey {
				a.found = append(a.found, a.refs(a.members[i]))
			}
		}
	}
}

func (a *assembler) keeps(attempt *Attempt) bool {
	return !a.filter.Narrows() ||
		a.filter.KeepsStart(attempt.Start) && (a.filter.Steps == nil || attempt.Step != Unknown && a.filter.KeepsStep(int64(attempt.Step)))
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
		home := a.pieces[a.pieceOf[a.tops[i]]].home
		a.members[home] = append(a.members[home], i)
		if parent := a.Nodes[i].Parent; parent != tree.None {
			above, t := &a.places[parent], a.traitsAt(parent)
			above.passing = above.passing || a.traitsAt(i).failed
			inTurn := above.inTurn() || t.role == Dispatch || t.role == Generation
			a.places[i] = place{
				within: above.within | 1<<t.role, sheltered: above.sheltered || !t.failed,
				counted: above.counted || inTurn && a.rows[parent].output != Unknown,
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
		return state == Unfinished && (now.root == tree.None && now.whole || agree(now.prompt, before.prompt, Unknown))
	}
}

// sketch settles an attempt's identity, times and outcome.
func (a *assembler) sketch(s *sketch, d *draft, members []int32) {
	s.Attempt = Attempt{
		ID: a.rows[0].id, Group: d.group, Trace: d.trace, Start: d.start, End: d.end, Step: d.step, ModelStep: Unknown, Reward: noReward,
	}
	s.previous, s.next, s.soFar = tree.None, tree.None, Unknown
	l := Labels{Task: d.task}
	if d.root != tree.None {
		a.heard = max(a.heard, a.run.Processes[a.rows[d.root].process].Activity[record.Metrics].Last)
	}
	// The last word counts, and a parent ends after its children.
	a.sorted = append(a.sorted[:0], members...)
	slices.Reverse(a.sorted)
	tree.Sort(a.sorted, func(x, y int32) bool { return a.Nodes[x].End < a.Nodes[y].End })
	var verdict, amendment *traits
	open, judgeFailed, anyFailed := int32(tree.None), false, false
	for _, i := range a.sorted {
		r, t := a.rows[i], a.traitsAt(i)
		if hasReward(r.reward) && (t.outcome || amendment == nil || !hasReward(s.Reward)) {
			s.Reward = r.reward
		}
		if r.modelStep != Unknown && (s.ModelStep == Unknown || r.modelStep < s.ModelStep) {
			s.ModelStep = r.modelStep
		}
		if t.batch != "" {
			l.Batch = t.batch
		}
		if t.finish != "" {
			l.FinishReason = t.finish
		}
		if t.excluded || t.filterDecision != "" || t.filterReason != "" {
			l.FilterDecision, l.FilterReason = cmp.Or(t.filterDecision, l.FilterDecision), cmp.Or(t.filterReason, l.FilterReason)
			l.DropReason, l.Excluded = cmp.Or(t.dropReason, l.DropReason), l.Excluded || t.excluded
		}
		judgeFailed, anyFailed = judgeFailed || t.failed && t.role == Judging, anyFailed || t.failed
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
		l.State, l.Status = conclude(verdict, judgeFailed && !hasReward(s.Reward))
	case amendment != nil && hasReward(s.Reward) && (!a.rooted || a.processes[a.rows[d.top].process].id != ""):
		l.State, l.Status = Completed, "completed"
	default:
		l.Status = "running"
	}
	if amendment != nil && amendment.state != Running {
		l.State, l.Status = amendment.state, amendment.status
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
	if s.Step == Unknown {
		if s.Step = stepAt(a.steps.spans, s.Start); s.Step == Unknown && l.State == Running {
			s.Step = stepAt(a.steps.firsts, s.Start)
		}
	}
	s.Labels = a.share(&l)
}

// speaksForAttempt reports whether a tree's top gives the attempt's status, as it does where no span is marked as the root.
func (a *assembler) speaksForAttempt(d *draft, top int32) bool {
	t := a.traitsAt(top)
	if d.root != tree.None {
		return !a.traitsAt(d.root).root && (t.state != Running || t.failed)
	}
	r := a.rows[top]
	return !a.rooted && r.parent == 0 && (t.state != Running || hasReward(r.reward))
}

// conclude reads the status from the span that ends an attempt. A span that an
// exception ended keeps the status with which it began, so the exception wins.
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

func (a *assembler) share(l *Labels) *Labels {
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
