// Package waitgraph says who holds up a job that has stopped, from each rank's last collectives.
// It is the same for flight-recorder dumps and for what the hook and the launcher report.
//
// A rank with an unfinished call waits for the members of its group that have not reached that call.
// Those may wait in turn, in other groups, and the culprits are where the waiting ends (judge.go).
// Calls are matched by their numbers within a group, and so need no clock and no whole ring.
package waitgraph

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/steplens/steplens/internal/runs/flight"
	"github.com/steplens/steplens/internal/support/unknown"
)

// Rank is what is known of one rank.
type Rank struct {
	Number int
	// Record is nil if it has given none.
	Record *flight.Record
	State  State
	// ActsAlone says that it runs code which is not meant for all ranks, and so is at fault in a tie.
	ActsAlone bool
}

// State is what a rank's host is doing, which a dump does not say.
type State int

// The states.
const (
	Unknown State = iota
	// Busy means that it is not waiting for another rank.
	Busy
	Waiting
	// GaveUp means that it failed because a peer had gone or never came.
	GaveUp
)

type graph struct {
	ranks  map[int]*rank
	sorted []*rank
	groups []*group
	waits  []*wait
	// worldSize may be too low, if no group's ranks are listed.
	worldSize int
	// listed counts the members of all groups.
	listed int
}

type rank struct {
	Rank
	// calls are the record's, with their groups.
	calls []*call
	// waits has its first unfinished call in each group, and with each peer. The first of those is the one that blocks it.
	waits []*wait
}

type call struct {
	flight.Call
	rank  *rank
	group *group
}

type group struct {
	flight.Group
	// members are in ascending order. If no dump lists them, they are those whose dumps have the group.
	members  []int
	listed   bool
	progress map[int]*progress
}

// progress is how far one rank has got in a group.
type progress struct {
	flight.Group
	calls []*call
	// guessed says that the counts come from a Status, which was matched to the group through another rank's dump.
	guessed bool
}

// wait is a call that some ranks are in.
type wait struct {
	*call
	in []*call
	// These are the group's other members. The absent have not begun the call, the queued have earlier calls to finish first, and
	// the unrecorded have no record.
	absent, queued, unrecorded []int
	// passed have finished it.
	passed []int
}

func newGraph(ranks []Rank, worldSize int) *graph {
	g := &graph{ranks: map[int]*rank{}, worldSize: worldSize}
	for _, given := range ranks {
		g.ranks[given.Number] = &rank{Rank: given}
		g.worldSize = max(g.worldSize, given.Number+1)
		if given.Record != nil {
			g.worldSize = max(g.worldSize, given.Record.WorldSize)
		}
	}
	g.sorted = slices.SortedFunc(maps.Values(g.ranks), func(a, b *rank) int { return cmp.Compare(a.Number, b.Number) })
	known := map[string]*group{}
	for _, r := range g.recorded() {
		own := make([]*group, len(r.Record.Groups))
		for i, described := range r.Record.Groups {
			// Groups that were split from one can share a name.
			key := fmt.Sprint(described.Name, "\n", described.Backend, described.Ranks)
			if known[key] == nil {
				known[key] = &group{Group: described, progress: map[int]*progress{}}
				g.list(known[key], described.Ranks)
				g.groups = append(g.groups, known[key])
			}
			own[i] = known[key]
			own[i].add(r.Number, described)
		}
		for _, recorded := range r.Record.Calls {
			c := &call{recorded, r, own[recorded.Group]}
			p := c.group.progress[r.Number]
			r.calls = append(r.calls, c)
			p.calls = append(p.calls, c)
		}
	}
	for _, each := range g.groups {
		g.addSilentMembers(each)
	}
	return g
}

// maxListedMembers is enough for 100,000 ranks in twenty groups each. A few bytes can claim far more.
const maxListedMembers = 2_000_000

func (g *graph) list(p *group, ranks flight.Ranks) {
	if len(ranks) > 0 && g.listed < maxListedMembers {
		p.members, p.listed = ranks.List(), true
		g.listed += len(p.members)
	}
}

func (g *graph) recorded() []*rank {
	return slices.DeleteFunc(slices.Clone(g.sorted), func(r *rank) bool { return r.Record == nil })
}

func (g *graph) hasRecord(number int) bool {
	return g.ranks[number] != nil && g.ranks[number].Record != nil
}

func (p *group) add(number int, described flight.Group) {
	if !p.listed && p.progress[number] == nil {
		p.members = append(p.members, number)
	}
	p.progress[number] = &progress{Group: described}
	p.Exchanges, p.Miscounted = p.Exchanges || described.Exchanges, p.Miscounted || described.Miscounted
}

// defaultGroup is how PyTorch describes the group of all ranks.
const defaultGroup = "default_pg"

// addSilentMembers adds the progress of the members whose records have no calls in a group. Their statuses have only rank-local
// ids. But ranks that have used the same ids made their groups in the same order, so one such rank's dump says which status is
// this group's.
func (g *graph) addSilentMembers(p *group) {
	if !p.listed && p.Description == defaultGroup {
		g.list(p, flight.Ranks{{0, 1, g.worldSize}})
	}
	if p.Exchanges {
		return
	}
	ids := map[string]int64{}
	usedGroups := func(number int) string {
		var used []byte
		for _, status := range g.ranks[number].Record.Statuses {
			used = fmt.Append(used, status.ID, ",")
		}
		return string(used)
	}
	lacking := slices.DeleteFunc(slices.Clone(p.members), func(number int) bool { return p.progress[number] != nil || !g.hasRecord(number) })
	for i := 0; i < len(p.members) && len(lacking) > 0; i++ {
		if own := p.progress[p.members[i]]; own != nil {
			ids[usedGroups(p.members[i])] = own.ID
		}
	}
	for _, number := range lacking {
		id, alike := ids[usedGroups(number)]
		record := g.ranks[number].Record
		at := slices.IndexFunc(record.Statuses, func(s flight.Status) bool { return s.ID == id })
		if alike && at >= 0 && !slices.ContainsFunc(record.Groups, func(own flight.Group) bool { return own.ID == id }) {
			p.progress[number] = &progress{
				Group: flight.Group{Begun: record.Statuses[at].Begun, Finished: record.Statuses[at].Finished}, guessed: true,
			}
		}
	}
}

// numbered returns the collective with a number, if it was kept.
func (p *progress) numbered(number int64) *call {
	return p.find(func(c *call) bool { return !c.IsExchange() && c.Number == number })
}

// firstPending returns the first collective that is unfinished, or nil.
func (p *progress) firstPending() *call {
	return p.find(func(c *call) bool { return c.Pending && !c.IsExchange() })
}

func (p *progress) find(wanted func(*call) bool) *call {
	if p == nil {
		return nil
	}
	if at := slices.IndexFunc(p.calls, wanted); at >= 0 {
		return p.calls[at]
	}
	return nil
}

// isFirstPending reports whether a call is the first that its rank has not finished, or is in one batch with that.
func (c *call) isFirstPending() bool {
	first := c.rank.calls[slices.IndexFunc(c.rank.calls, func(own *call) bool { return own.Pending })]
	return c == first || c.IsExchange() && first.IsExchange() && c.group == first.group && c.Number == first.Number
}

// connect finds out whom each rank waits for.
func (g *graph) connect() {
	type key struct {
		group     *group
		number    int64
		operation string
		from, to  int
	}
	known := map[key]*wait{}
	for _, r := range g.sorted {
		seen := map[key]bool{}
		for _, c := range r.calls {
			k := key{group: c.group}
			if c.IsExchange() {
				k.operation, k.from, k.to = c.Operation, r.Number, c.Peer
			}
			if !c.Pending || seen[k] || c.IsExchange() && c.Peer == unknown.Int {
				continue
			}
			seen[k] = true
			if !c.IsExchange() && !c.group.Miscounted {
				k.number = c.Number
			}
			if known[k] == nil {
				known[k] = &wait{call: c}
				g.waits = append(g.waits, known[k])
			}
			r.waits = append(r.waits, known[k])
			known[k].in = append(known[k].in, c)
		}
	}
	for _, w := range g.waits {
		if w.IsExchange() {
			g.classify(w, w.Peer)
			continue
		}
		for _, number := range w.group.members {
			g.classify(w, number)
		}
	}
}

// classify adds one of a wait's members to the list that says how far it has got.
func (g *graph) classify(w *wait, number int) {
	p := w.group.progress[number]
	own := w.counterpart(p)
	counted := p != nil && !w.IsExchange() && !w.group.Miscounted
	switch {
	case !g.hasRecord(number):
		w.unrecorded = append(w.unrecorded, number)
	case own != nil && own.isFirstPending():
	case own != nil:
		w.queued = append(w.queued, number)
	case counted && p.Finished >= w.Number, w.wasAnswered(p):
		w.passed = append(w.passed, number)
	case counted && p.Begun >= w.Number:
		w.queued = append(w.queued, number)
	default:
		w.absent = append(w.absent, number)
	}
}

// counterpart returns a member's own unfinished part in the wait, or nil.
func (w *wait) counterpart(p *progress) *call {
	return p.find(func(c *call) bool {
		if w.IsExchange() {
			return c.Pending && c.IsExchange() && c.Operation != w.Operation && c.Peer == w.rank.Number
		}
		return c.Pending && !c.IsExchange() && (c.Number == w.Number || w.group.Miscounted)
	})
}

// wasAnswered reports whether a peer has done its part of a batch, which finishes only as a whole. Sends and receives have no
// numbers to match, so this uses the clocks: the peer's last matching call must be nearer in time to this batch than to the one
// before.
func (w *wait) wasAnswered(p *progress) bool {
	own := w.group.progress[w.rank.Number]
	if !w.IsExchange() || own.find(func(c *call) bool { return c.Pending && c.Number == w.Number && c.IsExchange() && c.Peer != w.Peer }) == nil {
		return false
	}
	var since int64
	if before := own.find(func(c *call) bool { return !c.Pending }); before != nil {
		since = before.At + (w.At-before.At)/2
	}
	return p.find(func(c *call) bool {
		return !c.Pending && c.IsExchange() && c.Operation != w.Operation && c.Peer == w.rank.Number && c.At > since
	}) != nil
}

// awaited returns the ranks that the wait is for, in ascending order.
func (w *wait) awaited() []int {
	return slices.Sorted(slices.Values(slices.Concat(w.absent, w.queued, w.unrecorded)))
}

// blocked returns the wait's calls that are the first unfinished ones of their ranks.
func (w *wait) blocked() []*call {
	return slices.DeleteFunc(slices.Clone(w.in), func(c *call) bool { return !c.isFirstPending() })
}

func ranksOf(calls []*call) []int {
	numbers := make([]int, len(calls))
	for i, c := range calls {
		numbers[i] = c.rank.Number
	}
	return ascending(numbers)
}

func ascending(numbers []int) []int { return slices.Compact(slices.Sorted(slices.Values(numbers))) }
