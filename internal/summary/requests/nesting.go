package requests

import (
	"cmp"
	"math"

	"github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/unknown"
)

// A request that crosses services is a tree of spans: a client's call over a
// gateway's, over a router's, over two legs. Each tree is folded from its
// leaves up into its top row, and the leaves remain as what the replicas served.

// maxNested is twice the depth of the tree described above. A longer chain is taken for a cycle.
const maxNested = 8

// maxHops is how many other spans, such as those of an HTTP client and
// server, may stand between a call and the request that it made.
const maxHops = 3

// indexParents builds the index that find uses. It holds only the spans that some span, thread or stage names as its parent.
func (j *joiner) indexParents() {
	wanted := j.withParent + len(j.threads) + len(j.stages)
	if wanted == 0 {
		j.bySelf = newIndex(0)
		return
	}
	parents := newBloom(wanted)
	for _, links := range j.links {
		for i := range links {
			parents.add(links[i].parent)
		}
	}
	for _, t := range j.threads {
		parents.add(t.parent)
	}
	for _, s := range j.stages {
		parents.add(s.parent)
	}
	j.index(j.placesIn(parents, func(l *link) uint64 { return l.self }))
}

func (j *joiner) index(places []int32) {
	j.bySelf = newIndex(len(places))
	for _, at := range places {
		j.bySelf.add(j.link(at).self, at)
	}
}

// find returns the place of the span with a key. Seeded jobs repeat ids, so of several it takes the nearest in time.
func (j *joiner) find(key uint64, near int64) int32 {
	found := none
	gap := int64(math.MaxInt64)
	for at := range j.bySelf.candidates(key) {
		row := j.row(at)
		if apart := max(row.Arrival-near, near-row.Arrival); apart < gap && row.kind != noSpan && j.link(at).self == key {
			found, gap = at, apart
		}
	}
	return found
}

// findParents links each row to the request span above it, if there is one.
func (j *joiner) findParents() {
	if j.withParent == 0 {
		return
	}
	for at, row := range j.all() {
		if key := j.link(at).parent; key != 0 {
			j.setParent(at, j.find(key, row.Arrival))
		}
	}
}

// family is a row's place among those of its request. Each field is a place, or none.
type family struct{ parent, firstChild, nextSibling int32 }

func (j *joiner) setParent(child, parent int32) {
	if parent == none {
		return
	}
	if j.families == nil {
		j.families = make([]family, j.places())
		for i := range j.families {
			j.families[i] = family{none, none, none}
		}
	}
	for above, depth := parent, 0; above != none; above, depth = j.families[above].parent, depth+1 {
		if above == child || depth == maxNested {
			j.gaps.Tangled++
			return
		}
	}
	j.families[child].parent = parent
	j.families[child].nextSibling = j.families[parent].firstChild
	j.families[parent].firstChild = child
	j.row(child).marks |= inner
	j.row(parent).marks |= outer
}

// findDistantParents links a server's span to a call above it when other spans, which are no requests, stand between them. That
// reads more summaries, so it is done only if some call has nothing under it and some server's span has a parent that was not
// found.
//
// A client's call is never linked in this way. One that a tool makes, under the call that asked for the tool, is a request of
// its own.
func (j *joiner) findDistantParents(findParents func(keys map[uint64]uint64) error) error {
	type search struct {
		child int32
		key   uint64
	}
	var searches []search
	var callers []int32
	childless := false
	for at, row := range j.all() {
		if row.kind == callSpan || row.kind == routerSpan {
			callers = append(callers, at)
			childless = childless || row.marks&outer == 0 && row.Error == 0
		}
		if key := j.link(at).parent; key != 0 && row.marks&(inner|clientCall) == 0 {
			searches = append(searches, search{at, key})
		}
	}
	if !childless || len(searches) == 0 {
		return nil
	}
	j.index(callers)
	for hop := 0; hop < maxHops && len(searches) > 0; hop++ {
		above := make(map[uint64]uint64, len(searches))
		for _, s := range searches {
			above[s.key] = 0
		}
		if err := findParents(above); err != nil {
			return err
		}
		rest := searches[:0]
		for _, s := range searches {
			s.key = above[s.key]
			if s.key == 0 {
				continue
			}
			if parent := j.find(s.key, j.row(s.child).Arrival); parent != none {
				j.setParent(s.child, parent)
			} else {
				rest = append(rest, s)
			}
		}
		searches = rest
	}
	return nil
}

func (j *joiner) foldTrees() {
	for at, row := range j.all() {
		if row.marks&(inner|outer) == outer {
			j.fold(at, 0)
		}
	}
}

// fold completes a row with the figures of the rows under it, from the leaves up.
func (j *joiner) fold(at int32, depth int) {
	row := j.row(at)
	if row.marks&outer == 0 {
		return
	}
	children, anyLeg := 0, false
	for child := j.families[at].firstChild; child != none; child = j.families[child].nextSibling {
		if depth == maxNested {
			j.detach(child)
			continue
		}
		j.fold(child, depth+1)
		children++
		anyLeg = anyLeg || j.row(child).Role != Whole
	}
	switch {
	case children == 0:
		row.marks &^= outer
	case row.kind == routerSpan:
		j.foldRouter(at)
	case anyLeg && children > 1:
		prefill, decode := j.pickLegs(at)
		both := j.joinLegs(j.rowOrNil(prefill), j.rowOrNil(decode), unknown.Float32)
		answer := decode
		if answer == none {
			answer = prefill
		}
		j.wrap(at, &both, answer)
	default:
		answer := none
		for child := j.families[at].firstChild; child != none; child = j.families[child].nextSibling {
			answer = j.better(answer, child)
		}
		j.wrap(at, j.row(answer), answer)
	}
}

// detach makes a separate request of a row and of each row under it.
func (j *joiner) detach(top int32) {
	for rest := []int32{top}; len(rest) > 0; {
		at := rest[len(rest)-1]
		rest = rest[:len(rest)-1]
		j.gaps.Tangled++
		j.row(at).marks &^= inner | outer
		for child := j.families[at].firstChild; child != none; child = j.families[child].nextSibling {
			rest = append(rest, child)
		}
	}
}

func (j *joiner) rowOrNil(at int32) *Request {
	if at == none {
		return nil
	}
	return j.row(at)
}

// better returns the one of two attempts that answered. It prefers one that did not fail, then the longer, then the later.
func (j *joiner) better(a, b int32) int32 {
	if a == none {
		return b
	}
	x, y := j.row(a), j.row(b)
	if (x.Error == 0) != (y.Error == 0) {
		if x.Error == 0 {
			return a
		}
		return b
	}
	if cmp.Or(cmp.Compare(OrZero(y.E2E), OrZero(x.E2E)), j.compare(b, a)) > 0 {
		return b
	}
	return a
}

// wrap completes a call with what was seen inside it. The caller's TTFT and
// end-to-end time stand, and what they add to the server's is routing.
func (j *joiner) wrap(at int32, in *Request, answer int32) {
	out := j.row(at)
	j.passID(out, j.row(answer))
	replica := j.learnName(answer, out.Replica)

	beforeFirstToken := max(out.TTFT-in.Prefill-OrZero(in.Queue)-OrZero(in.KVTransfer)-in.FrontEnd-in.Behind, out.TTFT-in.TTFT, 0)
	out.FrontEnd = in.FrontEnd
	out.Behind = in.Behind
	out.Gap = max(out.Gap, in.Gap)
	// A server reports an abort when its caller leaves, so the caller's ending is preferred.
	out.Ending = cmp.Or(out.Ending, in.Ending)
	out.CutOff = cmp.Or(out.CutOff, in.CutOff)
	if out.CachedTokens >= 0 && in.Role == Whole {
		j.descend(answer, 0, func(r *Request) { r.CachedTokens = max(r.CachedTokens, out.CachedTokens) })
	}
	out.Routing = either(beforeFirstToken, either(max(out.E2E-in.E2E, 0)+OrZero(in.Routing), in.Routing))
	out.Queue = either(in.Queue, out.Queue)
	out.KVTransfer = either(in.KVTransfer, out.KVTransfer)
	out.Prefill = either(in.Prefill, restOfFirstToken(out))
	out.Role = in.Role
	if Known(out.TTFT) && in.Role == Decode && out.kind != routerSpan && out.marks&inner == 0 {
		out.Role = Whole // The caller's TTFT holds the missing leg.
	}
	out.TTFT = either(out.TTFT, in.TTFT)
	out.E2E = either(out.E2E, in.E2E)
	out.TPOT = either(in.TPOT, out.TPOT)
	out.fillFrom(in)
	out.Replica = cmp.Or(replica, out.Replica)
	out.Error = cmp.Or(out.Error, in.Error)
}

// fillFrom takes from another span of the request the tokens, labels and rollout that are unknown.
func (r *Request) fillFrom(other *Request) {
	if r.InputTokens < 0 {
		r.InputTokens = other.InputTokens
	}
	if r.CachedTokens < 0 {
		r.CachedTokens = other.CachedTokens
	}
	if r.OutputTokens < 0 {
		r.OutputTokens = other.OutputTokens
	}
	if r.Rollout == rollouts.NoKey {
		r.Rollout = other.Rollout
	}
	r.Model = cmp.Or(r.Model, other.Model)
	r.Finish = cmp.Or(r.Finish, other.Finish)
}

// learnName relates the address that a caller used to the replica that answered, and returns that replica. A replica with no
// name takes the address as its name. One with a name is noted in replicaAt, so that calls to the address which left no span in
// the server are charged to it too.
func (j *joiner) learnName(at int32, address Label) (replica Label) {
	row := j.row(at)
	switch {
	case !j.named(address):
	case !j.named(row.Replica):
		j.descend(at, 0, func(r *Request) {
			if !j.named(r.Replica) {
				r.Replica = address
			}
		})
	case address == row.Replica:
	case j.replicas[address].Service != "": // The parent is a server's own span, and its name is no address.
	case j.replicaAt[address] == 0:
		j.replicaAt[address] = row.Replica
	case j.replicaAt[address] != row.Replica:
		j.replicaAt[address] = address // Several replicas answer here, so it is a balancer.
	}
	return row.Replica
}

// descend visits a row and those under it.
func (j *joiner) descend(at int32, depth int, visit func(*Request)) {
	row := j.row(at)
	visit(row)
	if row.marks&outer != 0 && depth < maxNested {
		for child := j.families[at].firstChild; child != none; child = j.families[child].nextSibling {
			j.descend(child, depth+1, visit)
		}
	}
}

// passModelsDown names the model in the spans of servers that do not, from the calls above them.
func (j *joiner) passModelsDown() {
	for at, row := range j.all() {
		if row.marks&(inner|outer) == outer && row.Model != 0 {
			j.descend(at, 0, func(r *Request) { r.Model = cmp.Or(r.Model, row.Model) })
		}
	}
}
