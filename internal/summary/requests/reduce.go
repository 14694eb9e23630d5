// Package requests reduces a run's spans to a table with each inference request once.
//
// A summary has a row for each span that is a request or a part of one (reader.go,
// summary.go). A joiner then merges the rows of all processes: the sequences of a
// request, a root and its threads, a call and what it called, a router and its legs.
// The result does not depend on the order in which the rows come.
package requests

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary"
	"github.com/steplens/steplens/internal/support/unknown"
)

// lookBack is how long before a filter's start spans are still read, since they may be parts of later requests.
const lookBack = 15 * time.Minute

// Update brings the stored summaries that Reduce reads up to date.
func Update(ctx context.Context, source record.Source, run *runs.Run, d *dialect.Dialect) error {
	if mentioned, err := isMentioned(ctx, source, run, &d.Serving); err != nil || !mentioned {
		return err
	}
	return summary.Update(ctx, source, rowsKind(d), run.Processes)
}

// isMentioned cheaply rules out a run that has no requests.
func isMentioned(ctx context.Context, source record.Source, run *runs.Run, names *dialect.Serving) (bool, error) {
	return source.Mentions(ctx, run.ProcessIDs(),
		func(name string) bool { return names.RequestSpans.Match(name) || names.RouterSpans.Match(name) },
		func(key string) bool { return names.Calls.Attribute.Has(key) || names.Roots.Attribute.Has(key) })
}

// Reduce returns the requests that arrived within the filter's times, or nil if there are none.
func Reduce(ctx context.Context, source record.Source, run *runs.Run, d *dialect.Dialect, filter runs.Filter) (*Table, error) {
	names := &d.Serving
	if mentioned, err := isMentioned(ctx, source, run, names); err != nil || !mentioned {
		return nil, err
	}
	l := newLabels()
	window := summary.Around(run, filter, lookBack)
	for _, p := range run.Processes {
		originOf(p, names, l) // This numbers the servers in the order of their processes.
	}
	var mergers []*merger
	err := summary.Read(ctx, source, rowsKind(d), run.Processes, window, func() summary.Visitor {
		m := &merger{labels: l, filter: filter, window: window, byError: map[Label]*example{}}
		mergers = append(mergers, m)
		return m.merge
	})
	if err != nil {
		return nil, fmt.Errorf("read requests: %w", err)
	}

	const rest = "(others)"
	t := &Table{
		Replicas: replicaList(l.replicas.list(replicaKey{})),
		Models:   l.models.list(rest), Finishes: l.finishes.list(rest), Errors: l.errors.list(rest),
	}
	j := &joiner{
		filter: filter, replicas: t.Replicas, ids: map[*Request]ID{}, replicaAt: make([]Label, len(t.Replicas)), roles: make([]Role, len(t.Replicas)),
	}
	j.gather(mergers)
	j.joinWithinServers()
	j.inferLegs()
	if j.kinds[callSpan]+j.kinds[routerSpan] > 0 {
		err := j.findDistantParents(func(keys map[uint64]uint64) error { return findParents(ctx, source, run, d, window, keys) })
		if err != nil {
			return nil, fmt.Errorf("join requests: %w", err)
		}
	}
	j.bySelf = nil
	j.joinTwins()
	if j.families != nil {
		j.foldTrees()
		j.passModelsDown()
	}
	if j.anyLegs {
		j.joinLooseLegs(func(finish Label) bool { return names.UnfinishedReasons.Has(t.Finishes[finish]) })
	}
	j.links, j.families = nil, nil
	j.fill(t)
	if len(t.Requests) == 0 {
		return nil, nil
	}
	for _, cause := range t.Errors {
		t.ClientErrors = append(t.ClientErrors, names.ClientErrors.Match(cause))
	}
	if j.server != nil {
		t.Server, err = serverOf(ctx, source, j.server, names.Servers)
	}
	return t, err
}

// maxSpansForServer is how many of a process's spans serverOf reads. It is more than a server writes as it starts.
const maxSpansForServer = 10_000

// serverOf returns the first kind of server whose attributes or scope are on a process's first spans, or nil.
func serverOf(ctx context.Context, source record.Source, p *runs.Process, kinds []dialect.Server) (*dialect.Server, error) {
	best, seen := len(kinds), 0
	better := func(has func(dialect.Server) bool) {
		if i := slices.IndexFunc(kinds[:best], has); i >= 0 {
			best = i
		}
	}
	keys := record.NewMemo(func(keys string) bool {
		for key := range record.EachKey(keys) {
			better(func(s dialect.Server) bool { return s.Attributes.Has(key) })
		}
		return true
	})
	scopes := record.NewMemo(func(envelope string) bool {
		better(func(s dialect.Server) bool { return s.Scopes.Has(record.ScopeName(envelope)) })
		return true
	})
	query := record.Query{Signal: record.Traces, Processes: []record.ProcessID{p.ID}, Columns: record.Attributes | record.Envelopes}
	_, err := record.ScanUntil(ctx, source, query, func(b *record.Block) bool {
		for i := range b.Len() {
			keys.At(&b.Keys, i)
			scopes.At(&b.Envelope, i)
		}
		seen += b.Len()
		return best < len(kinds) || seen >= maxSpansForServer
	})
	if best == len(kinds) {
		return nil, err
	}
	return &kinds[best], err
}

// joiner merges the rows of spans into requests.
type joiner struct {
	spans
	filter     runs.Filter
	threads    []thread
	stages     []stage
	fronts     []front
	kinds      [routerSpan + 1]int
	withParent int
	anyLegs    bool
	replicas   []Replica
	ids        map[*Request]ID
	gaps       Gaps
	// server is the first process that is a model server, or nil.
	server *runs.Process

	bySelf index
	// families is nil until some request span has another for its parent.
	families []family
	// replicaAt has the replica that answers at an address, by the address's label. A balancer maps to itself.
	replicaAt []Label
	// pairs gives the two legs of each inferred pair one number, by their places.
	pairs map[int32]uint64
	// roles has the role in which each replica served a leg, if it did.
	roles []Role
}

func (j *joiner) named(replica Label) bool { return j.replicas[replica].Name != "" }

// gather takes over what the mergers found.
func (j *joiner) gather(mergers []*merger) {
	j.gaps.FailuresUnseen = true
	var threads [][]thread
	var stages [][]stage
	for _, m := range mergers {
		j.rows = append(j.rows, m.spans.rows...)
		j.links = append(j.links, m.spans.links...)
		threads = append(threads, m.threads)
		stages = append(stages, m.stages)
		j.fronts = append(j.fronts, m.fronts...)
		if m.server != nil && (j.server == nil || m.server.ID < j.server.ID) {
			j.server = m.server
		}
		for kind, n := range m.kinds {
			j.kinds[kind] += n
		}
		j.anyLegs = j.anyLegs || m.anyLegs
		j.withParent += m.withParent
		j.gaps.Unreadable += m.unreadable
		j.gaps.FailuresUnseen = j.gaps.FailuresUnseen && !m.wouldShowFailures
	}
	j.keepExamples(mergers)
	j.threads = slices.Concat(threads...)
	j.stages = slices.Concat(stages...)
	clear(mergers)
}

// joinWithinServers leaves one row for each request of each server, and links it to its parent.
func (j *joiner) joinWithinServers() {
	j.splitOffBehind()
	j.joinFronts()
	var indexing sync.WaitGroup
	indexing.Go(j.indexParents)
	repeated := j.repeatedIDs()
	indexing.Wait()
	j.joinSequences(repeated)
	if len(j.threads)+len(j.stages) > 0 {
		j.joinThreads(j.threads, j.stages)
		j.threads, j.stages = nil, nil
	}
	if j.kinds[rootSpan] > 0 {
		j.setRootPrefills()
	}
	j.findParents()
}

// placeFailure decides which replica, and in which role, is charged with a call that failed or was cut off and left no span in a
// server. If that is not known it charges none. A few failures alone under an address would look like a replica that always
// fails.
func (j *joiner) placeFailure(row *Request) {
	if row.marks&outer != 0 || row.kind != callSpan && row.kind != routerSpan {
		return
	}
	if balancer := j.replicaAt[row.Replica] == row.Replica; balancer || row.kind == routerSpan && j.gaps.LooseRouters > 0 {
		row.Replica = 0
	} else if row.Replica != 0 {
		row.Role = cmp.Or(row.Role, j.roles[row.Replica])
	}
}

// fill lists the rows as requests, and as what each replica served.
func (j *joiner) fill(t *Table) {
	rows := make([]*Request, 0, j.places())
	served := make([][Decode + 1]int, len(t.Replicas))
	narrows := j.filter.Narrows()
	t.SlowestFailure = map[Label]float32{}
	for _, row := range j.all() {
		if row.marks&probe != 0 || narrows && !j.filter.KeepsStart(row.Arrival) {
			continue
		}
		row.Replica = cmp.Or(j.replicaAt[row.Replica], row.Replica)
		if row.Error != 0 {
			j.placeFailure(row)
			t.SlowestFailure[row.Error] = max(t.SlowestFailure[row.Error], OrZero(row.E2E))
			row.TTFT = unknown.Float32
			row.TPOT = unknown.Float32
			row.E2E = unknown.Float32
			row.Routing = unknown.Float32
			row.Queue = unknown.Float32
			row.Prefill = unknown.Float32
			row.KVTransfer = unknown.Float32
			row.FrontEnd = 0
			row.Behind = 0
			row.Gap = 0
			row.CutOff = 0
			row.Ending = Answered
		} else if row.Ending != Answered {
			j.placeFailure(row)
			row.CutOff = max(row.CutOff, OrZero(row.E2E))
			row.E2E = unknown.Float32
		}
		rows = append(rows, row)
		if row.marks&outer == 0 {
			served[row.Replica][row.Role]++
		}
	}
	for address, replica := range j.replicaAt {
		if replica != 0 && int(replica) != address {
			t.Replicas[replica].Addresses = append(t.Replicas[replica].Addresses, t.Replicas[address].Addresses...)
		}
	}
	sortByArrival(rows)
	for replica, counts := range served {
		for role, n := range counts {
			t.Replicas[replica].Served[role] = slices.Grow([]*Request(nil), n)
		}
	}
	t.Requests = rows[:0]
	t.IDs = j.ids
	t.Gaps = j.gaps
	for _, row := range rows {
		if row.marks&outer == 0 {
			list := &t.Replicas[row.Replica].Served[row.Role]
			*list = append(*list, row)
		}
		if row.marks&inner == 0 {
			t.Requests = append(t.Requests, row)
		}
	}
}
