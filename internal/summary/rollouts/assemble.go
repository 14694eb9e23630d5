package rollouts

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/tree"
	"github.com/steplens/steplens/internal/support/unknown"
)

// maxNeighbours is how many attempts with one id are tried, on each side in time, when looking for the attempt that a span
// belongs to or that another resumes. It keeps the work linear where every step reuses the ids.
const maxNeighbours = 16

// maxSkew is how far outside a root a span of another trace may lie and yet belong to it.
const maxSkew = int64(30 * time.Second)

// assembler groups rows into attempts, one id after another. It links an id's rows into trees, makes a piece of each tree, and
// joins the pieces that belong together into drafts. Each draft becomes an attempt.
type assembler struct {
	*reduction
	forest
	grouper grouper

	// rows are those of the current id, in order of start. The forest's nodes have the same indexes.
	shardRows, rows []*row
	pieces, drafts  []draft
	// pieceOf maps the index of a tree's top row to that of its piece.
	pieceOf []int32
	attemptMaker

	stageSeconds    []stats.Sample
	toolSeconds     map[tool]*stats.Sample
	longest         int64
	cycles, shifted int
	found           [][]Member
}

func newAssembler(r *reduction) *assembler {
	return &assembler{
		reduction: r, attemptMaker: newAttemptMaker(len(r.stages)),
		stageSeconds: make([]stats.Sample, len(r.stages)), toolSeconds: map[tool]*stats.Sample{},
	}
}

// draft is an attempt that is being put together. It begins as a piece: one tree of spans.
type draft struct {
	// top is the first tree's top, and root the span that covers the attempt, or tree.None.
	top, root  int32
	trace      uint64
	start, end int64
	identity
	// owner is the index of the draft that a piece has been joined to.
	owner int32
	// whole means that the top has no parent, so that no span is missing above it.
	whole bool
	// outcome means that the top only amends an attempt's outcome, after its end.
	outcome bool
}

// identity is what tells two rollouts with one id apart. Its parts may be unknown.
type identity struct {
	group Key
	task  string
	// prompt counts the input tokens.
	step, prompt int32
	// instance is as in a row, and numbered says that it comes from an attempt's number.
	instance uint32
	numbered bool
}

// agree reports whether two values are equal, or either is the one that stands for "not given".
func agree[T comparable](a, b, unset T) bool { return a == b || a == unset || b == unset }

// fill sets a variable unless it has been given a value.
func fill[T comparable](into *T, value, unset T) {
	if *into == unset {
		*into = value
	}
}

func (id *identity) sameAttempt(other *identity) bool {
	return agree(id.group, other.group, NoKey) && agree(id.task, other.task, "") && agree(id.step, other.step, unknown.Int) &&
		(id.numbered != other.numbered || agree(id.instance, other.instance, 0))
}

// learn fills in the parts that only the other identity has.
func (id *identity) learn(other *identity) {
	fill(&id.group, other.group, NoKey)
	fill(&id.task, other.task, "")
	fill(&id.step, other.step, unknown.Int)
	if id.instance == 0 {
		id.instance = other.instance
		id.numbered = other.numbered
	}
}

// ids yields the rows of each id in a shard.
func (a *assembler) ids(shard int) iter.Seq[[]*row] {
	a.shardRows = a.shardRows[:0]
	for _, s := range a.mergers {
		a.shardRows = slices.AppendSeq(a.shardRows, s.shards[shard].all())
	}
	return a.grouper.group(a.shardRows, func(r *row) uint64 { return uint64(r.id) })
}

// surveyRows is enough spans to meet every common stage.
const surveyRows = 30_000

// survey learns from the first shards which stages lie within others, and whether any span covers an attempt.
func (r *reduction) survey() {
	r.nested = make([]bool, len(r.stages)+1)
	r.rooted = slices.ContainsFunc(r.traits, func(t *traits) bool { return t.root })
	r.anyOpen = slices.ContainsFunc(r.traits, func(t *traits) bool { return t.open })
	r.expected = make([]int, len(r.stages))
	a, seen := newAssembler(r), 0
	for shard := 0; shard < shardCount && seen < surveyRows; shard++ {
		for rows := range a.ids(shard) {
			a.link(rows)
			for i, row := range rows {
				if t := r.traits[row.traits]; !t.outcome {
					r.nested[t.stage] = r.nested[t.stage] || a.Nodes[i].Parent != tree.None
					r.expected[t.stage]++
				}
			}
			seen += len(rows)
		}
	}
	total := r.countNamed()
	for stage, count := range r.expected {
		r.expected[stage] = count * (total/max(seen, 1) + 1)
	}
	for row := range r.named() {
		r.rooted = r.rooted || r.looksLikeRoot(row)
		if r.rooted {
			break
		}
	}
}

// looksLikeRoot reports whether the top of a tree seems to cover an attempt. It is for producers that do not mark their roots.
func (r *reduction) looksLikeRoot(top *row) bool {
	t := r.traits[top.traits]
	if t.role != Other || t.outcome || r.nested[t.stage] && top.parent != 0 {
		return false
	}
	// The producers that name a rollout on the resource give every call a trace of its own.
	return top.parent == 0 && r.processes[top.process].id == "" || t.state != Running || !unknown.Is(top.reward)
}

// shard returns the attempts of one shard, and frees its rows.
func (a *assembler) shard(shard int) []Attempt {
	a.attempts = a.attempts[:0]
	for rows := range a.ids(shard) {
		if a.only != NoKey && rows[0].id != a.only {
			continue
		}
		a.arrange(rows)
		a.cutPieces()
		a.joinPieces()
		a.Measure()
		a.makeAttempts()
	}
	for _, s := range a.mergers {
		s.shards[shard] = nil
	}
	return slices.Clone(a.attempts)
}

// arrange sorts and links one id's rows. It drops each report of an open span that a later report, or the span itself,
// supersedes.
func (a *assembler) arrange(rows []*row) {
	open := func(r *row) bool { return a.traits[r.traits].open }
	if a.anyOpen && slices.ContainsFunc(rows, open) {
		slices.SortFunc(rows, func(x, y *row) int {
			return cmp.Or(cmp.Compare(x.trace, y.trace), cmp.Compare(x.span, y.span), compareBools(open(x), open(y)), cmp.Compare(y.end, x.end))
		})
		kept := rows[:1]
		for _, r := range rows[1:] {
			if last := kept[len(kept)-1]; !open(r) || r.span != last.span || r.trace != last.trace {
				kept = append(kept, r)
			}
		}
		rows = kept
	}
	tree.Sort(rows, func(x, y *row) bool {
		return x.start < y.start || x.start == y.start && (x.end > y.end || x.end == y.end && x.span < y.span)
	})
	a.rows = rows
	a.nestDuplicates(rows)
	a.link(rows)
	for i, r := range rows {
		n := &a.Nodes[i]
		n.Clock = a.processes[r.process].clock
		n.Open = open(r)
		if n.Cut {
			a.cycles++
		}
	}
}

// duplicateShare is the share of a span's length that a second span of the same call must have.
const duplicateShare = 0.8

// nestDuplicates puts one span under another if two instrumentations traced one call side by side. The rows are in order of start.
func (a *assembler) nestDuplicates(rows []*row) {
	for i, inner := range rows {
		if role := a.traits[inner.traits].role; role != Generation && role != Tool {
			continue
		}
		for _, outer := range slices.Backward(rows[max(i-maxNeighbours, 0):i]) {
			if a.isDuplicate(outer, inner) {
				inner.parent = outer.span
				break
			}
		}
	}
}

// isDuplicate reports whether a generation or a call of a tool is the same call as a sibling that began before it.
func (a *assembler) isDuplicate(outer, inner *row) bool {
	o, t := a.traits[outer.traits], a.traits[inner.traits]
	switch {
	case outer.parent != inner.parent || outer.trace != inner.trace || outer.process != inner.process:
		return false
	case o.role != t.role || o.stage == t.stage:
		return false
	case inner.end > outer.end || float64(inner.end-inner.start) < duplicateShare*float64(outer.end-outer.start):
		return false
	case t.role == Tool:
		return t.tool != "" && t.tool == o.tool
	}
	return inner.input == outer.input && inner.output == outer.output
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}

// cutPieces makes a piece of each tree.
func (a *assembler) cutPieces() {
	a.pieces = a.pieces[:0]
	a.pieceOf = zeroed(a.pieceOf, len(a.rows))
	for i, r := range a.rows {
		t, n := a.traits[r.traits], &a.Nodes[i]
		if t.outcome {
			n.Parent = tree.None
			a.tops[i] = int32(i)
		}
		if n.Parent != tree.None {
			continue
		}
		p := draft{
			top: int32(i), root: tree.None, trace: r.trace, start: r.start, end: r.end, whole: r.parent == 0 || n.Cut, outcome: t.outcome,
			identity: identity{group: NoKey, step: unknown.Int, prompt: r.input},
		}
		if t.root || a.looksLikeRoot(r) {
			p.root = p.top
		}
		a.pieceOf[i] = int32(len(a.pieces))
		a.pieces = append(a.pieces, p)
	}
	for i, r := range a.rows {
		t := a.traits[r.traits]
		p := &a.pieces[a.pieceOf[a.tops[i]]]
		p.learn(&identity{group: r.group, task: t.task, step: r.step, instance: r.instance, numbered: t.numbered})
		if t.root && (p.root == tree.None || !a.traitsAt(p.root).root) {
			p.root = int32(i)
			p.start = r.start
			p.end = r.end
		}
	}
}

func (a *assembler) traitsAt(i int32) *traits { return a.traits[a.rows[i].traits] }

// joinPieces makes the drafts, in four rounds: from the pieces with marked roots, from those with likely roots, from those
// with none, and from outcomes. After the first round, a piece becomes a draft only if it fits into no earlier one.
func (a *assembler) joinPieces() {
	a.drafts = a.drafts[:0]
	if len(a.pieces) == 1 {
		a.drafts = append(a.drafts, a.pieces[0])
		return
	}
	rank := func(p *draft) int {
		switch {
		case p.outcome:
			return 3
		case p.root == tree.None:
			return 2
		case !a.traitsAt(p.root).root:
			return 1
		}
		return 0
	}
	// The drafts of round n are a.drafts[rounds[n]:rounds[n+1]], in order of start.
	var rounds [5]int
	for round := range 4 {
		for i := range a.pieces {
			p := &a.pieces[i]
			if rank(p) != round {
				continue
			}
			p.owner = tree.None
			if round > 0 {
				rounds[round+1] = len(a.drafts)
				p.owner = a.ownerOf(p, rounds[:round+2])
			}
			if p.owner == tree.None {
				p.owner = int32(len(a.drafts))
				a.drafts = append(a.drafts, *p)
			} else {
				a.absorb(&a.drafts[p.owner], p)
			}
		}
		rounds[round+1] = len(a.drafts)
	}
}

// ownerOf returns the index of the draft that a piece is part of: the nearest in time of those that fit, or tree.None.
func (a *assembler) ownerOf(p *draft, rounds []int) int32 {
	owner, nearest := int32(tree.None), int64(math.MaxInt64)
	for round := 1; round < len(rounds); round++ {
		from, to := rounds[round-1], rounds[round]
		at, _ := slices.BinarySearchFunc(a.drafts[from:to], p.start, func(d draft, start int64) int { return cmp.Compare(d.start, start) })
		for i := max(from+at-maxNeighbours, from); i < min(from+at+maxNeighbours, to); i++ {
			d := &a.drafts[i]
			gap := distance(p.start, p.end, d.start, d.end)
			if !d.sameAttempt(&p.identity) || !a.fits(p, d, gap) {
				continue
			}
			if d.trace != p.trace {
				gap += maxSkew
			}
			if gap <= nearest {
				owner, nearest = int32(i), gap
			}
		}
	}
	return owner
}

// fits reports whether a piece can be part of a draft whose identity agrees with its own.
func (a *assembler) fits(p, d *draft, gap int64) bool {
	sameTrace := p.trace == d.trace
	samePrompt := agree(p.prompt, d.prompt, unknown.Int)
	sameInstance := p.instance != 0 && p.instance == d.instance
	// An agent's prompt grows, and it may begin a trace of its own for each turn.
	samePrompt = samePrompt || p.root == tree.None && a.traitsAt(p.top).role == Generation && a.traitsAt(p.top).state == Running
	switch {
	case p.outcome:
		return true
	case d.root == tree.None:
		// Trees of two traces that both lack their parents belong to two attempts, unless they are turns of one agent.
		return sameTrace || sameInstance || p.whole || d.whole || p.step == unknown.Int || samePrompt
	case p.root != tree.None:
		first := a.traitsAt(d.root)
		if a.traitsAt(p.root).stage == first.stage {
			return sameTrace && first.state == Running && !first.failed
		}
		return sameTrace || sameInstance || samePrompt && (gap <= maxSkew || p.step != unknown.Int)
	case sameTrace:
		// Retries may share a trace, and the one under way has no root yet.
		return p.whole || gap == 0 || sameInstance
	case p.whole:
		return gap <= maxSkew || sameInstance
	}
	return gap == 0 && (samePrompt || sameInstance)
}

// beside reports whether a piece is the neighbour of an unmarked root, and not a part of it.
func (p *draft) beside(root *row) bool {
	if p.root != tree.None {
		return p.start < root.start || p.end > root.end
	}
	return p.end <= root.start || p.start >= root.end
}

// absorb adds a piece to a draft, under its root if it ran during it.
func (a *assembler) absorb(d, p *draft) {
	d.learn(&p.identity)
	switch {
	case p.outcome:
	case d.root == tree.None || !a.traitsAt(d.root).root && p.beside(a.rows[d.root]):
		// These are stages side by side, and nothing covers them.
		d.start, d.end = min(d.start, p.start), max(d.end, p.end)
	case distance(p.start, p.end, d.start, d.end) == 0 || a.traitsAt(p.top).role == Generation:
		a.Nodes[p.top].Parent = d.root
	}
}
