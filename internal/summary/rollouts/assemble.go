package rollouts

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/tree"
)

// lookAround is how many attempts with one id are tried, on each side in time,
// as the home of a span or the past of an attempt. It keeps the work linear
// where every step reuses the ids.
const lookAround = 16

// maxSkew is how far outside a root a span of another trace may lie and yet belong to it.
const maxSkew = int64(30 * time.Second)

// assembler sorts the rows of one id after another into attempts.
type assembler struct {
	*reduction
	family
	grouper grouper

	// rows are one id's, in order of start; the family's nodes have the same indexes.
	shardRows, rows []*row
	pieces, drafts  []draft
	// pieceOf is indexed by the top of a tree.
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
	// home is the draft that a piece has gone to.
	home int32
	// whole means that the top has no parent, so that no span is missing above it.
	whole, outcome bool
}

// identity is what tells two rollouts with one id apart. Its parts may be unknown.
type identity struct {
	group        Key
	task         string
	step, prompt int32
	instance     uint32
	numbered     bool
}

func agree[T comparable](a, b, unknown T) bool { return a == b || a == unknown || b == unknown }

func fill[T comparable](into *T, value, unknown T) {
	if *into == unknown {
		*into = value
	}
}

func (id *identity) sameAttempt(other *identity) bool {
	return agree(id.group, other.group, NoKey) && agree(id.task, other.task, "") && agree(id.step, other.step, Unknown) &&
		(id.numbered != other.numbered || agree(id.instance, other.instance, 0))
}

func (id *identity) learn(other *identity) {
	fill(&id.group, other.group, NoKey)
	fill(&id.task, other.task, "")
	fill(&id.step, other.step, Unknown)
	if id.instance == 0 {
		id.instance, id.numbered = other.instance, other.numbered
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
		if r.rooted = r.rooted || r.looksLikeRoot(row); r.rooted {
			break
		}
	}
}

// looksLikeRoot judges the top of a tree, for producers that do not mark their roots.
func (r *reduction) looksLikeRoot(top *row) bool {
	t := r.traits[top.traits]
	if t.role != Other || t.outcome || r.nested[t.stage] && top.parent != 0 {
		return false
	}
	// The producers that name a rollout on the resource give every call a trace of its own.
	return top.parent == 0 && r.processes[top.process].id == "" || t.state != Running || hasReward(top.reward)
}

func hasReward(reward float32) bool { return !math.IsNaN(float64(reward)) }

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

// arrange sorts and links one id's rows, less the reports that a span was open if a later word of it came.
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
	a.nestTwins(rows)
	a.link(rows)
	for i, r := range rows {
		n := &a.Nodes[i]
		if n.Clock, n.Open = a.processes[r.process].clock, open(r); n.Cut {
			a.cycles++
		}
	}
}

// twinShare of a span is the least that its twin lasts.
const twinShare = 0.8

// nestTwins puts one span under another if two instrumentations traced one call side by side. The rows are in order of start.
func (a *assembler) nestTwins(rows []*row) {
	for i, inner := range rows {
		t := a.traits[inner.traits]
		for at := i - 1; at >= max(i-lookAround, 0) && (t.role == Generation || t.role == Tool); at-- {
			outer, o := rows[at], a.traits[rows[at].traits]
			if outer.parent == inner.parent && outer.trace == inner.trace && outer.process == inner.process && o.role == t.role && o.stage != t.stage &&
				inner.end <= outer.end && float64(inner.end-inner.start) >= twinShare*float64(outer.end-outer.start) &&
				(t.role == Tool && t.tool != "" && t.tool == o.tool || t.role == Generation && inner.input == outer.input && inner.output == outer.output) {
				inner.parent = outer.span
				break
			}
		}
	}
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
	a.pieces, a.pieceOf = a.pieces[:0], zeroed(a.pieceOf, len(a.rows))
	for i, r := range a.rows {
		t, n := a.traits[r.traits], &a.Nodes[i]
		if t.outcome {
			n.Parent, a.tops[i] = tree.None, int32(i)
		}
		if n.Parent != tree.None {
			continue
		}
		p := draft{
			top: int32(i), root: tree.None, trace: r.trace, start: r.start, end: r.end, whole: r.parent == 0 || n.Cut, outcome: t.outcome,
			identity: identity{group: NoKey, step: Unknown, prompt: r.input},
		}
		if t.root || a.looksLikeRoot(r) {
			p.root = p.top
		}
		a.pieceOf[i], a.pieces = int32(len(a.pieces)), append(a.pieces, p)
	}
	for i, r := range a.rows {
		t, p := a.traits[r.traits], &a.pieces[a.pieceOf[a.tops[i]]]
		p.learn(&identity{group: r.group, task: t.task, step: r.step, instance: r.instance, numbered: t.numbered})
		if t.root && (p.root == tree.None || !a.traitsAt(p.root).root) {
			p.root, p.start, p.end = int32(i), r.start, r.end
		}
	}
}

func (a *assembler) traitsAt(i int32) *traits { return a.traits[a.rows[i].traits] }

// joinPieces makes a draft of each marked root, then of each likely one that has no home, then of what is left.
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
	// Each round's drafts are in order of start.
	var rounds [5]int
	for round := range 4 {
		for i := range a.pieces {
			p := &a.pieces[i]
			if rank(p) != round {
				continue
			}
			if p.home = tree.None; round > 0 {
				rounds[round+1] = len(a.drafts)
				p.home = a.homeOf(p, rounds[:round+2])
			}
			if p.home == tree.None {
				p.home, a.drafts = int32(len(a.drafts)), append(a.drafts, *p)
			} else {
				a.absorb(&a.drafts[p.home], p)
			}
		}
		rounds[round+1] = len(a.drafts)
	}
}

// homeOf returns the draft that a piece is part of: the nearest in time of those that fit.
func (a *assembler) homeOf(p *draft, rounds []int) int32 {
	home, nearest := int32(tree.None), int64(math.MaxInt64)
	for round := 1; round < len(rounds); round++ {
		from, to := rounds[round-1], rounds[round]
		at, _ := slices.BinarySearchFunc(a.drafts[from:to], p.start, func(d draft, start int64) int { return cmp.Compare(d.start, start) })
		for i := max(from+at-lookAround, from); i < min(from+at+lookAround, to); i++ {
			d := &a.drafts[i]
			gap := distance(p.start, p.end, d.start, d.end)
			if !d.sameAttempt(&p.identity) || !a.fits(p, d, gap) {
				continue
			}
			if d.trace != p.trace {
				gap += maxSkew
			}
			if gap <= nearest {
				home, nearest = int32(i), gap
			}
		}
	}
	return home
}

// fits reports whether a piece can be part of a draft whose identity agrees with its own.
func (a *assembler) fits(p, d *draft, gap int64) bool {
	sameTrace, samePrompt := p.trace == d.trace, agree(p.prompt, d.prompt, Unknown)
	sameInstance := p.instance != 0 && p.instance == d.instance
	// An agent's prompt grows, and it may begin a trace of its own for each turn.
	samePrompt = samePrompt || p.root == tree.None && a.traitsAt(p.top).role == Generation && a.traitsAt(p.top).state == Running
	switch {
	case p.outcome:
		return true
	case d.root == tree.None:
		// Trees that lack their parents in two traces lack two roots, unless they are an agent's turns.
		return sameTrace || sameInstance || p.whole || d.whole || p.step == Unknown || samePrompt
	case p.root != tree.None:
		first := a.traitsAt(d.root)
		if a.traitsAt(p.root).stage == first.stage {
			return sameTrace && first.state == Running && !first.failed
		}
		return sameTrace || sameInstance || samePrompt && (gap <= maxSkew || p.step != Unknown)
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
