package flightdump

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	logspb "go.opentelemetry.io/proto/otlp/logs/v1"

	"github.com/steplens/steplens/internal/record/keyvalue"
	"github.com/steplens/steplens/internal/runs/flight"
	"github.com/steplens/steplens/internal/support/unknown"
)

const (
	// For each group, the last keptFinished finished calls and the first keptPending unfinished ones are kept.
	keptFinished, keptPending = 6, 8
	// keptInBatch bounds the sends and receives that are kept of the first unfinished batch. Any of them may be the one that
	// blocks it.
	keptInBatch = 1024
	// maxStacks is how many calls keep their stack.
	maxStacks = 128
	// maxLookBack is how many earlier entries are searched for a similar call. It covers several steps of any job.
	maxLookBack = 2000
	// maxOvertaken is more sends and receives than a rank leaves waiting while later ones finish.
	maxOvertaken = 4
)

// groupCalls is the calls of one process group.
type groupCalls struct {
	flight.Group
	ranks []int
	// calls are in order. The entry that closes a batch of sends and receives is not among them.
	calls []*trackedCall
	// batched says that some of its sends and receives were made in batches.
	batched bool
}

// trackedCall is an entry, and what has been worked out about it.
type trackedCall struct {
	*entry
	// index is its place among the dump's entries, and groupIndex that of its group in the record.
	index, groupIndex int
	// inBatch says that its state is that of a later entry, which closed its batch.
	inBatch, pending bool
	// closer is the index of that entry, or its own.
	closer int
	// needsStack says that a report may quote it, so that its stack is kept.
	needsStack bool
}

// Record returns what is kept of the dump.
func (d *Dump) Record() *flight.Record {
	r := &flight.Record{Statuses: d.statuses}
	for _, c := range d.configs {
		if len(c.ranks) > 0 {
			r.WorldSize = max(r.WorldSize, slices.Max(c.ranks)+1)
		}
	}
	groups := d.callsByGroup()
	var kept []*trackedCall
	for _, l := range groups {
		l.findPending(d.statuses)
		r.Groups = append(r.Groups, l.Group)
		kept = append(kept, l.worthKeeping()...)
	}
	r.Partial = d.isPartial(groups)
	// If there are too many calls, those that need a stack are kept first, and then the latest.
	slices.SortFunc(kept, func(a, b *trackedCall) int {
		switch {
		case a.needsStack == b.needsStack:
			return cmp.Compare(b.index, a.index)
		case a.needsStack:
			return -1
		}
		return 1
	})
	kept = kept[:min(len(kept), flight.MaxCalls)]
	for _, m := range kept[min(len(kept), maxStacks):] {
		m.needsStack = false
	}
	slices.SortFunc(kept, func(a, b *trackedCall) int { return cmp.Compare(a.index, b.index) })
	for _, m := range kept {
		c := m.call(groups[m.groupIndex].ranks)
		c.Group, c.Pending = m.groupIndex, m.pending
		if c.IsExchange() {
			c.Number = int64(m.closer)
		} else if m.inBatch {
			c.Shape, c.Elements = "", unknown.Int // Ranks may order the parts of a batch differently.
		}
		if m.needsStack {
			d.addStack(r, &c, m)
		}
		r.Calls = append(r.Calls, c)
		r.TimeoutSeconds = max(r.TimeoutSeconds, float64(m.timeoutMillis)/1000)
	}
	return r
}

// addStack gives a call its stack, and says whether it is the first of its kind.
func (d *Dump) addStack(r *flight.Record, c *flight.Call, m *trackedCall) {
	c.New = true
	for i := m.index - 1; i >= max(0, m.index-maxLookBack) && c.New; i-- {
		c.New = !m.isLike(&d.entries[i])
	}
	if stack := m.stack(); stack != "" {
		c.Stack = slices.Index(r.Stacks, stack) + 1
		if c.Stack == 0 {
			r.Stacks = append(r.Stacks, stack)
			c.Stack = len(r.Stacks)
		}
	}
}

// callsByGroup divides the entries by group. If there are too many groups, it keeps those that were used last. A job that has
// re-created its groups has each name twice, and only the later group counts.
func (d *Dump) callsByGroup() (groups []*groupCalls) {
	type key struct {
		name, backend string
	}
	known, all := map[key]int{}, make([]trackedCall, len(d.entries))
	for i := len(d.entries) - 1; i >= d.older; i-- {
		e := &d.entries[i]
		backend, _, _ := e.parts()
		k := key{e.groupName, backend}
		at, found := known[k]
		if !found && len(groups) < flight.MaxGroups {
			at, found = len(groups), true
			known[k] = at
			ranks := d.configs[e.groupName].ranks
			groups = append(groups, &groupCalls{ranks: ranks, Group: flight.Group{
				Name: oneLine(e.groupName), ID: e.groupID, Description: oneLine(e.description),
				Backend: oneLine(backend), Ranks: flight.RanksOf(ranks),
			}})
		}
		all[i] = trackedCall{entry: e, index: i, closer: i, groupIndex: at}
		if found && groups[at].ID == e.groupID {
			groups[at].calls = append(groups[at].calls, &all[i])
		}
	}
	for _, l := range groups {
		slices.Reverse(l.calls)
	}
	return groups
}

// findPending works out which calls are unfinished, and how far the group has got.
func (l *groupCalls) findPending(statuses []flight.Status) {
	l.Begun = l.calls[len(l.calls)-1].collectives
	l.mergeBatches()
	l.Finished = l.Begun
	overtaken := false
	for _, m := range slices.Backward(l.calls) {
		l.Exchanges = l.Exchanges || m.isExchange
		// A GPU runs a group's collectives in order. Gloo runs two at a time.
		m.pending = m.pending && (m.isExchange || !overtaken)
		overtaken = overtaken || !m.isExchange && m.completed
		if m.pending && !m.isExchange {
			l.Finished = m.collectives - 1
		}
	}
	if at := slices.IndexFunc(statuses, func(s flight.Status) bool { return s.ID == l.ID }); at >= 0 && l.Backend != flight.Gloo {
		l.clearFinishedParts(statuses[at])
	}
}

// mergeBatches gives the calls of a batch the state of the entry that closes it, since they have none of their own.
func (l *groupCalls) mergeBatches() {
	var calls []*trackedCall
	for _, m := range l.calls {
		// NCCL's watchdog also retires a call that has failed. Backends without events never say that one has completed.
		m.pending = !m.completed && (!m.retired || strings.HasSuffix(l.Backend, "ccl"))
		_, operation, _ := m.parts()
		m.isExchange = m.isExchange || operation == flight.Send || operation == flight.Recv
		closes := func(part *trackedCall) bool {
			return !part.inBatch && part.collectives == m.collectives && part.exchanges == m.exchanges
		}
		first := len(calls)
		for strings.HasSuffix(operation, "coalesced") && first > 0 && closes(calls[first-1]) {
			first--
		}
		batch := calls[first:]
		for _, part := range batch {
			part.inBatch, part.closer = true, m.index
			part.pending = m.pending
			part.started = m.started
			part.completed = m.completed
		}
		switch {
		case len(batch) > 0 && batch[0].isExchange:
			l.batched = true
			l.Miscounted = l.Miscounted || first > 0 && calls[first-1].collectives < m.collectives
		case operation == "coalesced" && len(batch) > 0:
			calls = calls[:first+1]
		case operation != "coalesced":
			m.inBatch = len(batch) > 0
			calls = append(calls[:first], m)
		}
	}
	l.calls = calls
}

// clearFinishedParts corrects a dump that has only the active calls. Such a dump omits the entry that closed a finished batch but
// keeps the batch's parts, which would then look unfinished.
func (l *groupCalls) clearFinishedParts(status flight.Status) {
	var overtaken []*trackedCall
	for i, m := range l.calls {
		switch {
		case !m.pending || m.inBatch || m.retired:
		case m.isExchange && m.exchanges <= status.Finished:
			overtaken = append(overtaken, m)
			l.batched = l.batched || i > 0 && l.calls[i-1].isExchange && l.calls[i-1].exchanges == m.exchanges
		case !m.isExchange && !l.Exchanges && m.collectives <= status.Finished && status.Finished <= l.Begun+maxLookBack:
			m.pending, l.Finished = false, status.Finished
			l.Begun = max(l.Begun, l.Finished)
		}
	}
	for _, m := range overtaken {
		m.pending = !l.batched && len(overtaken) <= maxOvertaken
	}
}

// worthKeeping returns the group's last finished calls and its first unfinished ones.
func (l *groupCalls) worthKeeping() (kept []*trackedCall) {
	finished, pending := 0, 0
	// If a group has stopped, its ranks may have disagreed a few calls earlier. A gloo group can stop with no call pending.
	mayHaveStopped := l.Finished < l.Begun || l.Backend == flight.Gloo
	for _, m := range slices.Backward(l.calls) {
		if !m.pending && (len(kept) == 0 || mayHaveStopped && !m.isExchange && finished < keptFinished) {
			m.needsStack = true
			kept = append(kept, m)
			finished++
		}
	}
	hasPendingCollective := false
	for _, m := range l.calls {
		if !m.pending {
			continue
		}
		inFirstBatch := pending > 0 && m.closer == kept[len(kept)-pending].closer
		if pending >= keptInBatch || pending >= keptPending && !inFirstBatch {
			continue
		}
		if m.isExchange {
			m.needsStack = pending < keptPending
		} else {
			m.needsStack = !hasPendingCollective // Later collectives only queue behind the first.
			hasPendingCollective = true
		}
		kept = append(kept, m)
		pending++
	}
	return kept
}

// isPartial reports whether the rank has made sends or receives on gloo, which records none. They show as gaps in a group's
// operation numbers, or as a group that has no status. Dumps from the hook list their groups' ranks and include the call
// that the rank waits in, so they are never partial.
func (d *Dump) isPartial(groups []*groupCalls) bool {
	return slices.ContainsFunc(groups, func(l *groupCalls) bool {
		if l.Backend != flight.Gloo || len(l.ranks) > 0 || len(l.calls) == 0 {
			return false
		}
		last := l.calls[len(l.calls)-1]
		return last.operations > last.collectives+1 || l.ID >= int64(len(d.statuses))
	})
}

// Event returns the log event that holds a record.
func Event(r *flight.Record, unixNano int64) *logspb.LogRecord {
	text, _ := json.Marshal(r) // It has only text and whole numbers.
	return &logspb.LogRecord{
		EventName: flight.EventName, TimeUnixNano: uint64(unixNano), SeverityNumber: logspb.SeverityNumber_SEVERITY_NUMBER_INFO,
		Attributes: []*commonpb.KeyValue{keyvalue.Of(flight.RecordKey, string(text))},
	}
}
