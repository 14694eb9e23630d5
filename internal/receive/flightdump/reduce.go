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
	// keptFinished and keptPending are as many calls of each group as are kept: the last that finished, and the first that did not.
	keptFinished, keptPending = 6, 8
	// keptInBatch is as many sends and receives as are kept of the first batch that is unfinished, since any one may be what it lacks.
	keptInBatch = 1024
	// maxExplained calls get a stack.
	maxExplained = 128
	// maxLookedBack is as many entries as are searched for one like a call: several steps of any job.
	maxLookedBack = 2000
	// maxOvertaken is more sends and receives than a rank leaves waiting while later ones finish.
	maxOvertaken = 4
)

// lane is one group's entries.
type lane struct {
	flight.Group
	ranks []int
	// calls are in order. The entry that closes a batch of sends and receives is not among them.
	calls []*marked
	// batched says that some were made in batches.
	batched bool
}

// marked is an entry with what has been worked out about it.
type marked struct {
	*entry
	index int
	lane  int
	// inBatch says that its state is that of a later entry, which closed its batch.
	inBatch, pending bool
	// closer is the index of that entry, or its own.
	closer int
	// explained says that it is worth a stack.
	explained bool
}

// Record returns what is kept of the dump.
func (d *Dump) Record() *flight.Record {
	r := &flight.Record{Statuses: d.statuses}
	for _, c := range d.configs {
		if len(c.ranks) > 0 {
			r.WorldSize = max(r.WorldSize, slices.Max(c.ranks)+1)
		}
	}
	lanes := d.lanes()
	var kept []*marked
	for _, l := range lanes {
		l.settle(d.statuses)
		r.Groups, kept = append(r.Groups, l.Group), append(kept, l.worthKeeping()...)
	}
	r.Partial = d.isPartial(lanes)
	// If they are too many, those that explain something stay, and then the latest.
	slices.SortFunc(kept, func(a, b *marked) int {
		if a.explained != b.explained && a.explained {
			return -1
		} else if a.explained != b.explained {
			return 1
		}
		return cmp.Compare(b.index, a.index)
	})
	kept = kept[:min(len(kept), flight.MaxCalls)]
	for _, m := range kept[min(len(kept), maxExplained):] {
		m.explained = false
	}
	slices.SortFunc(kept, func(a, b *marked) int { return cmp.Compare(a.index, b.index) })
	for _, m := range kept {
		c := m.call(lanes[m.lane].ranks)
		if c.Group, c.Pending = m.lane, m.pending; c.IsExchange() {
			c.Number = int64(m.closer)
		} else if m.inBatch {
			c.Shape, c.Elements = "", unknown.Int // Its parts are in no order that ranks must share.
		}
		if m.explained {
			d.explain(r, &c, m)
		}
		r.Calls, r.TimeoutSeconds = append(r.Calls, c), max(r.TimeoutSeconds, float64(m.timeoutMillis)/1000)
	}
	return r
}

func (d *Dump) explain(r *flight.Record, c *flight.Call, m *marked) {
	c.New = true
	for i := m.index - 1; i >= max(0, m.index-maxLookedBack) && c.New; i-- {
		c.New = !m.isLike(&d.entries[i])
	}
	if stack := m.stack(); stack != "" {
		if c.Stack = slices.Index(r.Stacks, stack) + 1; c.Stack == 0 {
			r.Stacks = append(r.Stacks, stack)
			c.Stack = len(r.Stacks)
		}
	}
}

// lanes sorts the entries by group. If there are too many groups, those that were used last stay.
// A job that has made its groups anew has their names twice, and the later counts.
func (d *Dump) lanes() (lanes []*lane) {
	type key struct {
		name, backend string
	}
	known, all := map[key]int{}, make([]marked, len(d.entries))
	for i := len(d.entries) - 1; i >= d.older; i-- {
		e := &d.entries[i]
		backend, _, _ := e.parts()
		k := key{e.groupName, backend}
		at, found := known[k]
		if !found && len(lanes) < flight.MaxGroups {
			at, found, known[k] = len(lanes), true, len(lanes)
			ranks := d.configs[e.groupName].ranks
			lanes = append(lanes, &lane{ranks: ranks, Group: flight.Group{
				Name: lineOf(e.groupName), ID: e.groupID, Description: lineOf(e.description), Backend: lineOf(backend), Ranks: flight.RanksOf(ranks),
			}})
		}
		if all[i] = (marked{entry: e, index: i, closer: i, lane: at}); found && lanes[at].ID == e.groupID {
			lanes[at].calls = append(lanes[at].calls, &all[i])
		}
	}
	for _, l := range lanes {
		slices.Reverse(l.calls)
	}
	return lanes
}

// settle works out which calls are unfinished, and how far the group has got.
func (l *lane) settle(statuses []flight.Status) {
	l.Begun = l.calls[len(l.calls)-1].collectives
	l.foldBatches()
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
		l.dropLeftovers(statuses[at])
	}
}

// foldBatches gives the calls of a batch the state of the entry that closes it, since they have none of their own.
func (l *lane) foldBatches() {
	var calls []*marked
	for _, m := range l.calls {
		// NCCL's watchdog also retires a call that has failed. Backends without events never say that one has completed.
		m.pending = !m.completed && (!m.retired || strings.HasSuffix(l.Backend, "ccl"))
		_, operation, _ := m.parts()
		m.isExchange = m.isExchange || operation == flight.Send || operation == flight.Recv
		first := len(calls)
		for first > 0 && !calls[first-1].inBatch && calls[first-1].collectives == m.collectives && calls[first-1].exchanges == m.exchanges &&
			strings.HasSuffix(operation, "coalesced") {
			first--
		}
		batch := calls[first:]
		for _, part := range batch {
			part.inBatch, part.closer = true, m.index
			part.pending, part.started, part.completed = m.pending, m.started, m.completed
		}
		switch {
		case len(batch) > 0 && batch[0].isExchange:
			l.batched, l.Miscounted = true, l.Miscounted || first > 0 && calls[first-1].collectives < m.collectives
		case operation == "coalesced" && len(batch) > 0:
			calls = calls[:first+1]
		case operation != "coalesced":
			m.inBatch, calls = len(batch) > 0, append(calls[:first], m)
		}
	}
	l.calls = calls
}

// dropLeftovers is for a dump of only the active calls. That leaves out the entry which closed a finished batch, and keeps its parts.
func (l *lane) dropLeftovers(status flight.Status) {
	var overtaken []*marked
	for i, m := range l.calls {
		switch {
		case !m.pending || m.inBatch || m.retired:
		case m.isExchange && m.exchanges <= status.Finished:
			overtaken = append(overtaken, m)
			l.batched = l.batched || i > 0 && l.calls[i-1].isExchange && l.calls[i-1].exchanges == m.exchanges
		case !m.isExchange && !l.Exchanges && m.collectives <= status.Finished && status.Finished <= l.Begun+maxLookedBack:
			m.pending, l.Finished = false, status.Finished
			l.Begun = max(l.Begun, l.Finished)
		}
	}
	for _, m := range overtaken {
		m.pending = !l.batched && len(overtaken) <= maxOvertaken
	}
}

func (l *lane) worthKeeping() (kept []*marked) {
	finished, pending := 0, 0
	// Where a group has stopped, its ranks may have disagreed some calls before. One of gloo's may have, with none pending.
	mayHaveStopped := l.Finished < l.Begun || l.Backend == flight.Gloo
	for _, m := range slices.Backward(l.calls) {
		if !m.pending && (len(kept) == 0 || mayHaveStopped && !m.isExchange && finished < keptFinished) {
			m.explained, kept, finished = true, append(kept, m), finished+1
		}
	}
	waitsAlready := false
	for _, m := range l.calls {
		if m.pending && (pending < keptPending || pending < keptInBatch && m.closer == kept[len(kept)-pending].closer) {
			// Later collectives only queue behind the first.
			m.explained, kept, pending = m.isExchange && pending < keptPending || !m.isExchange && !waitsAlready, append(kept, m), pending+1
			waitsAlready = waitsAlready || !m.isExchange
		}
	}
	return kept
}

// isPartial reports whether gloo has made sends and receives: they skip numbers, or have a group that shows nowhere.
// The hook adds the one that its rank waits in, and lists the groups, which gloo does not.
func (d *Dump) isPartial(lanes []*lane) bool {
	return slices.ContainsFunc(lanes, func(l *lane) bool {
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
