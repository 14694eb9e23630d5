// Package requests reduces a run's spans to a table with each inference request once.
//
// Readers scan side by side, and make a row of each span that is a request or
// a part of one; need.go says which those are, so that ClickHouse sends nothing
// else. A joiner then merges rows: the sequences of a request, a root and its
// threads, a call and what it called, a router and its legs. The result does not
// depend on the order of the scan.
package requests

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
)

// mostReaders bounds the memory of the scans, each of which has its own buffers.
const mostReaders = 8

// Reduce returns the requests that arrived within the filter's times, or nil if there are none.
func Reduce(ctx context.Context, source record.Source, run *runs.Run, names *dialect.Serving, filter runs.Filter) (*Table, error) {
	source = run.WithoutMisdated(source)
	processes := run.ProcessIDs()
	mentioned, err := source.Mentions(ctx, processes,
		func(name string) bool { return names.RequestSpans.Match(name) || names.RouterSpans.Match(name) },
		func(key string) bool { return names.Calls.Attribute.Has(key) || names.Roots.Attribute.Has(key) })
	if err != nil || !mentioned {
		return nil, err
	}
	l := &labels{newLabeller[replicaKey](), newLabeller[string](), newLabeller[string](), newLabeller[string]()}
	origins, need := originsOf(run, names, l), needOf(names)
	readers := make([]*reader, min(runtime.GOMAXPROCS(0), mostReaders))
	group, scanning := errgroup.WithContext(ctx)
	for part := range readers {
		readers[part] = newReader(names, filter, origins, l)
		group.Go(func() error {
			return source.Scan(scanning, record.Query{
				Signal: record.Traces, Processes: processes, Part: part, Parts: len(readers),
				Columns: record.AllColumns &^ record.Envelopes, Need: need,
			}, readers[part].block)
		})
	}
	if err := group.Wait(); err != nil {
		return nil, fmt.Errorf("read requests: %w", err)
	}

	const rest = "(others)"
	t := &Table{
		Replicas: replicaList(l.replicas.list(replicaKey{})),
		Models:   l.models.list(rest), Finishes: l.finishes.list(rest), Errors: l.errors.list(rest),
	}
	j := &joiner{replicas: t.Replicas, ids: map[*Request]ID{}, behind: make([]Label, len(t.Replicas)), roles: make([]Role, len(t.Replicas))}
	j.gather(readers)
	j.joinWithinServers()
	if j.kinds[callSpan]+j.kinds[routerSpan] > 0 {
		if err := j.findDistantParents(ctx, source, processes, need.Only); err != nil {
			return nil, fmt.Errorf("join requests: %w", err)
		}
	}
	if j.bySelf = nil; j.families != nil {
		j.foldTrees()
		j.passModelsDown()
	}
	if j.anyLegs {
		j.joinLooseLegs(func(finish Label) bool { return names.UnfinishedReasons.Has(t.Finishes[finish]) })
	}
	j.links, j.families = nil, nil
	if j.fill(t, filter); len(t.Requests) == 0 {
		return nil, nil
	}
	return t, nil
}

func originsOf(run *runs.Run, names *dialect.Serving, l *labels) map[record.ProcessID]origin {
	origins := make(map[record.ProcessID]origin, len(run.Processes))
	for _, p := range run.Processes {
		key := replicaKey{name: cut(cmp.Or(p.Instance, p.Host)), service: cut(p.Service)}
		if key.name == "" {
			key.process = p.ID
		} else if p.Instance == "" && p.PID != runs.Unknown {
			key.name = fmt.Sprintf("%s:%d", key.name, p.PID)
		}
		origins[p.ID] = origin{l.replicas.label(key), l.models.label(cut(p.Attribute(names.Model...).Text()))}
	}
	return origins
}

// joiner merges the rows of spans into requests.
type joiner struct {
	spans
	threads    []thread
	stages     []stage
	kinds      [routerSpan + 1]int
	withParent int
	anyLegs    bool
	replicas   []Replica
	ids        map[*Request]ID
	gaps       Gaps

	bySelf index
	// families is nil until some request span has another for its parent.
	families []family
	// behind has the replica that answers at an address, by the address's label.
	behind []Label
	// roles has the role in which each replica served a leg, if it did.
	roles []Role
}

func (j *joiner) named(replica Label) bool { return j.replicas[replica].Name != "" }

// gather takes over what the readers found.
func (j *joiner) gather(readers []*reader) {
	j.gaps.FailuresUnseen = true
	var threads [][]thread
	var stages [][]stage
	for _, r := range readers {
		j.rows, j.links = append(j.rows, r.spans.rows...), append(j.links, r.spans.links...)
		threads, stages = append(threads, r.threads), append(stages, r.stages)
		for kind, n := range r.kinds {
			j.kinds[kind] += n
		}
		j.anyLegs = j.anyLegs || r.anyLegs
		j.withParent += r.withParent
		j.gaps.Unreadable += r.unreadable
		j.gaps.FailuresUnseen = j.gaps.FailuresUnseen && !r.wouldShowFailures
	}
	j.keepExamples(readers)
	j.threads, j.stages = slices.Concat(threads...), slices.Concat(stages...)
	clear(readers)
}

// joinWithinServers leaves one row for each request of each server, and links it to its parent.
func (j *joiner) joinWithinServers() {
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
		j.settleRoots()
	}
	j.findParents()
}

// placeFailure puts a failed call, which left no span in a server, among what that
// server did serve. Where that is not known it names no replica: alone under
// an address, a few failures would look like a replica that always fails.
func (j *joiner) placeFailure(row *Request) {
	if row.marks&outer != 0 || row.kind != callSpan && row.kind != routerSpan {
		return
	}
	if balancer := j.behind[row.Replica] == row.Replica; balancer || row.kind == routerSpan && j.gaps.LooseRouters > 0 {
		row.Replica = 0
	} else if row.Replica != 0 {
		row.Role = cmp.Or(row.Role, j.roles[row.Replica])
	}
}

// fill lists the rows as requests, and as what each replica served.
func (j *joiner) fill(t *Table, filter runs.Filter) {
	rows := make([]*Request, 0, j.places())
	served := make([][Decode + 1]int, len(t.Replicas))
	narrows := filter.Narrows()
	t.SlowestFailure = map[Label]float32{}
	for _, row := range j.all() {
		if narrows && !filter.KeepsStart(row.Arrival) {
			continue
		}
		row.Replica = cmp.Or(j.behind[row.Replica], row.Replica)
		if row.Error != 0 {
			j.placeFailure(row)
			t.SlowestFailure[row.Error] = max(t.SlowestFailure[row.Error], OrZero(row.E2E))
			row.TTFT, row.TPOT, row.E2E = unknown, unknown, unknown
			row.Routing, row.Queue, row.Prefill, row.KVTransfer = unknown, unknown, unknown, unknown
		}
		if rows = append(rows, row); row.marks&outer == 0 {
			served[row.Replica][row.Role]++
		}
	}
	sortByArrival(rows)
	for replica, counts := range served {
		for role, n := range counts {
			t.Replicas[replica].Served[role] = slices.Grow([]*Request(nil), n)
		}
	}
	t.Requests, t.IDs, t.Gaps = rows[:0], j.ids, j.gaps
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
