package requests

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary"
	"github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/secret"
	"github.com/steplens/steplens/internal/support/unknown"
)

// The fields of a request's span, in the order given to its Picker.
const (
	fieldID = iota
	fieldLegID
	fieldModel
	fieldInput
	fieldOutput
	fieldFinish
	fieldError
	fieldAddress
	fieldPort
	fieldURL
	fieldTTFT
	fieldTPOT
	fieldE2E
	fieldQueue
	fieldKVTransfer
	fieldRollout
	fieldCached
	fieldReasoning
	fieldLeg
	fieldPrefill
	fieldGap
)

func fieldsOf(d *dialect.Dialect) [][]string {
	n := &d.Serving
	return [][]string{
		fieldID: n.RequestID, fieldLegID: n.LegID, fieldModel: n.Model, fieldInput: n.InputTokens, fieldOutput: n.OutputTokens,
		fieldFinish: n.FinishReasons, fieldError: n.ErrorType, fieldAddress: n.ServerAddress, fieldPort: n.ServerPort, fieldURL: n.ServerURL,
		fieldTTFT: n.TTFT, fieldTPOT: n.TPOT, fieldE2E: n.E2E, fieldQueue: n.Queue, fieldKVTransfer: n.KVTransfer, fieldRollout: d.Rollouts.ID,
		fieldCached: n.CachedTokens, fieldReasoning: n.ReasoningTokens, fieldLeg: n.Leg, fieldPrefill: n.Prefill, fieldGap: n.LongestGap,
	}
}

// The attributes by which a span is known if its name is not.
const (
	markCall = iota
	markRoot
	markThread
	markFront
)

func marksOf(n *dialect.Serving) [][]string {
	return [][]string{markCall: n.Calls.Attribute, markRoot: n.Roots.Attribute, markThread: n.Threads.Label, markFront: n.FrontEnds.Attribute}
}

// meaning is what a span's name says of it.
type meaning struct {
	kind  kind
	role  Role
	stage stageKind
}

// origin is what a process's resource says of all its requests.
type origin struct{ replica, model Label }

// reader turns spans into rows, one process after another.
type reader struct {
	names *dialect.Serving

	meanings                    *record.Memo[meaning]
	marks, fields, threadFields *record.Picker
	// fronting gives 1 for the label of a thread that names the replica, and endings gives a finish reason's Ending.
	fronting, endings *textCache
	// scales has each field's factor to seconds, for a set of attributes.
	scales             *record.Memo[[]float64]
	detail             record.SpanDetail
	rawDetail, scratch []byte
	// misread is set while reading a span that has an unusable value.
	misread bool
	spare   summary.Spare[entry]

	// The rest belongs to the process that is being read, and is reset by begin.
	process                                  *runs.Process
	origin                                   origin
	labels                                   *labels
	models, finishes, errors, replicas, urls *textCache
}

func newReader(d *dialect.Dialect) *reader {
	names, threads := &d.Serving, &d.Serving.Threads
	return &reader{
		names:        names,
		meanings:     record.NewMemo(func(name string) meaning { return meaningOf(name, names) }),
		marks:        record.NewPicker(marksOf(names)...),
		fields:       record.NewPicker(fieldsOf(d)...),
		scales:       record.NewMemo(func(keys string) []float64 { return scalesOf(keys, d) }),
		threadFields: record.NewPicker(threadFieldsOf(threads)...),
		endings:      newTextCache(func(reason string) Label { return Label(endingOf(firstReason(reason), names)) }),
		fronting: newTextCache(func(label string) Label {
			if threads.FrontLabels.Match(label) {
				return 1
			}
			return 0
		}),
	}
}

func (r *reader) begin(p *runs.Process) summary.Builder {
	if p != r.process {
		l := newLabels()
		r.process = p
		r.labels = l
		r.origin = originOf(p, r.names, l)
		r.models = newTextCache(func(text string) Label { return l.models.label(cut(text)) })
		r.finishes = newTextCache(func(text string) Label { return l.finishes.label(cut(firstReason(text))) })
		r.errors = newTextCache(func(text string) Label { return l.errors.label(secret.Mask(cut(text))) })
		r.replicas = newTextCache(func(text string) Label {
			name, port, _ := strings.Cut(text, portSeparator)
			return l.replicas.label(replicaKey{name: cut(name), port: cut(port)})
		})
		r.urls = newTextCache(func(text string) Label {
			if server, err := url.Parse(text); err == nil && server.Hostname() != "" {
				return l.replicas.label(replicaKey{name: cut(server.Hostname()), port: cut(server.Port())})
			}
			return 0
		})
	}
	return &builder{reader: r, stretch: stretch{entries: r.spare.Take()}}
}

func originOf(p *runs.Process, names *dialect.Serving, l *labels) origin {
	key := replicaKey{name: cut(cmp.Or(p.Instance, p.Host)), service: cut(p.Service)}
	if key.name == "" {
		key.process = p.ID
	} else if p.Instance == "" && p.PID != unknown.Int {
		key.name = fmt.Sprintf("%s:%d", key.name, p.PID)
	}
	return origin{l.replicas.label(key), l.models.label(cut(p.Attribute(names.Model...).Text()))}
}

// builder collects the rows of a stretch.
type builder struct {
	*reader
	stretch
}

// portSeparator cannot be a colon, which addresses and SGLang's names hold.
const portSeparator = "\x00"

func meaningOf(name string, names *dialect.Serving) meaning {
	stages := &names.Stages
	m := [...]meaning{
		{}, {kind: serverSpan}, {kind: routerSpan}, {stage: queueStage}, {stage: prefillStage}, {stage: transferStage}, {stage: decodeQueueStage},
	}[1+dialect.Best(name, names.RequestSpans, names.RouterSpans, stages.Queue, stages.Prefill, stages.KVTransfer, stages.DecodeQueue)]
	m.role = Role(1 + dialect.Best(name, names.PrefillLegs, names.DecodeLegs))
	return m
}

func (r *builder) Add(b *record.Block, from, to int) {
	for i := from; i < to; i++ {
		if !record.Timed(b.Start[i], b.End[i]) {
			continue
		}
		m := r.meanings.At(&b.Name, i)
		switch {
		case m.stage != noStage:
			r.stage(b, i, m.stage)
		case m.kind != noSpan:
			r.request(b, i, m)
		case r.marks.Any(b, i):
			switch marks := r.marks.Pick(b, i); {
			case listed(r.names.Calls.Values, marks[markCall].Bytes()):
				r.request(b, i, meaning{kind: callSpan, role: m.role})
			case listed(r.names.Roots.Values, marks[markRoot].Bytes()):
				r.request(b, i, meaning{kind: rootSpan, role: m.role})
			case marks[markThread].Present():
				r.thread(b, i)
			case listed(r.names.FrontEnds.Values, marks[markFront].Bytes()):
				r.front(b, i)
			}
		}
	}
}

// listed is Keys.Has for bytes, without an allocation.
func listed(names dialect.Keys, text []byte) bool {
	return slices.ContainsFunc(names, func(name string) bool { return name == string(text) })
}

// request adds the row of a span that is a request, a leg or a call.
func (r *builder) request(b *record.Block, i int, m meaning) {
	values := r.fields.Pick(b, i)
	detail := r.detailOf(b, i)
	e := summary.Extend(&r.entries)
	e.trace = [2]uint64{binary.LittleEndian.Uint64(b.TraceID[i][:]), binary.LittleEndian.Uint64(b.TraceID[i][8:])}
	e.span, e.parent = b.SpanID[i], b.ParentID[i]
	idStart := len(r.ids)
	r.ids = appendText(r.ids, values[fieldID])
	e.idBytes = int32(len(r.ids) - idStart)

	r.misread = false
	r.scratch = appendText(r.scratch[:0], values[fieldRollout])
	row := &e.Request
	scales := r.scales.At(&b.Keys, i)
	seconds := func(field int) float32 { return r.seconds(&values[field], scales[field]) }
	*row = Request{
		kind: m.kind, Role: m.role, Arrival: b.Start[i], Replica: r.origin.replica, Rollout: rollouts.KeyOf(r.scratch),
		TTFT: seconds(fieldTTFT), TPOT: seconds(fieldTPOT), E2E: seconds(fieldE2E), Gap: OrZero(seconds(fieldGap)),
		Queue: seconds(fieldQueue), Routing: unknown.Float32, Prefill: unknown.Float32, KVTransfer: unknown.Float32,
		InputTokens: r.tokens(&values[fieldInput]), CachedTokens: r.tokens(&values[fieldCached]), OutputTokens: r.tokens(&values[fieldOutput]),
		Model: cmp.Or(r.models.of(values[fieldModel].Bytes()), r.origin.model),
	}
	if leg := values[fieldLeg].Bytes(); len(leg) > 0 {
		row.Role = cmp.Or(row.Role, rolesByName[string(leg)])
	}
	r.transfer(row, &values[fieldKVTransfer], scales[fieldKVTransfer])
	prefill := seconds(fieldPrefill)
	reasoning := r.tokens(&values[fieldReasoning])
	// For a request that it never scheduled, vLLM subtracts timestamps that are still zero, so those latencies mean nothing.
	if row.TTFT == 0 && row.OutputTokens == 0 && row.E2E > 0 {
		row.Ending = Aborted
		row.TTFT = unknown.Float32
		row.Queue = unknown.Float32
	} else if r.misread {
		row.marks |= unreadable
	}
	if r.names.Probes.Match(string(r.ids[idStart:])) {
		row.marks |= probe
	}
	r.place(e, values, detail)
	if row.marks&clientCall != 0 {
		e.shared = tracerKey(r.process.ID, b.Name.At(i))
	}
	if detail.HasEvents {
		r.events(e, detail)
	}
	// A router's span may end before generation begins, and a root leaves out what it does not know.
	if !values[fieldE2E].Present() && (row.kind == serverSpan || row.kind == callSpan) {
		row.E2E = secondsBetween(b.Start[i], b.End[i])
	}
	// With several sequences in one span, the tokens are their sum and give no rate.
	if sequences := r.finish(row, &values[fieldFinish]); sequences <= 1 {
		row.TPOT = timePerToken(row, reasoning)
	}
	if row.kind != rootSpan {
		row.Prefill = restOfFirstToken(row)
	}
	if row.kind == serverSpan && prefill > 0 && prefill < row.Prefill {
		row.FrontEnd = row.Prefill - prefill
		row.Prefill = prefill
		row.marks |= timedPrefill
	}
	if row.Ending != Answered {
		row.cutOff(secondsBetween(b.Start[i], b.End[i]))
	}
	if detail.Status == record.StatusError || values[fieldError].Present() {
		row.Error = r.cause(values[fieldError], detail)
	}
	if row.kind != serverSpan || detail.Status != record.StatusUnset || values[fieldFinish].Kind() == record.Composite {
		row.marks |= showsFailures
	}
}

// detailOf decodes a span's detail. It reuses the last result if the bytes are the same, as they nearly always are.
func (r *reader) detailOf(b *record.Block, i int) *record.SpanDetail {
	if raw := b.Detail.At(i); !bytes.Equal(raw, r.rawDetail) {
		r.rawDetail = append(r.rawDetail[:0], raw...)
		r.detail = record.ReadSpanDetail(r.rawDetail)
	}
	return &r.detail
}

// place sets the replica at which a call was served, and the key by which a request's other spans are found.
func (r *reader) place(row *entry, values []record.Value, detail *record.SpanDetail) {
	r.scratch = appendText(r.scratch[:0], values[fieldAddress])
	address := r.scratch
	if row.kind == callSpan {
		row.marks |= clientCall
	} else if row.kind == serverSpan && (len(address) > 0 || detail.Kind == record.KindClient) {
		row.kind = callSpan
	}
	switch row.kind {
	case callSpan, routerSpan:
		row.Replica = 0
		if len(address) > 0 {
			r.scratch = appendText(append(address, portSeparator...), values[fieldPort])
			row.Replica = r.replicas.of(r.scratch)
		} else {
			row.Replica = r.urls.of(values[fieldURL].Bytes())
		}
	case serverSpan:
		if values[fieldID].Kind() == record.Int {
			row.marks |= localID
		}
	case rootSpan:
		row.shared = idKey(appendText(r.scratch[:0], values[fieldLegID]), 0)
	}
}

// events reads the first token's time, and the events that mark a router or a decode leg. Until a router's legs are joined, its
// Routing holds the time until it chose a decode server.
func (r *reader) events(row *entry, detail *record.SpanDetail) {
	names := &r.names.Events
	var prefillServer, decodeServer Label
	for event := range detail.Events() {
		switch {
		case listed(names.Token, event.Name):
			if !Known(row.TTFT) && record.Timed(row.Arrival, event.UnixNano) {
				row.TTFT = secondsBetween(row.Arrival, event.UnixNano)
			}
		case listed(names.KVTransfer, event.Name):
			row.Role = cmp.Or(row.Role, Decode)
		case listed(names.PrefillSelected, event.Name):
			row.kind = routerSpan
			prefillServer = r.server(event)
		case listed(names.DecodeSelected, event.Name):
			row.kind = routerSpan
			decodeServer = r.server(event)
			if record.Timed(row.Arrival, event.UnixNano) {
				row.Routing = secondsBetween(row.Arrival, event.UnixNano)
			}
		}
	}
	if row.kind == routerSpan {
		row.Role = Whole
		row.Replica = cmp.Or(decodeServer, prefillServer)
		row.prefillServer = prefillServer
	}
}

func (r *reader) server(event record.Event) Label {
	for key, value := range event.Attributes() {
		if r.names.Events.Server.Has(key) {
			return r.replicas.of(value.Bytes())
		}
	}
	return 0
}

var rolesByName = map[string]Role{"prefill": Prefill, "decode": Decode}

// detach sets the times of a request that was cut off, given the length of its span. If the span has an end-to-end time, that
// ran to the last output, so the rest of the span was a silence.
func (r *Request) cutOff(seconds float32) {
	r.CutOff = max(seconds, OrZero(r.E2E))
	if Known(r.TTFT) {
		r.Gap = max(r.Gap, r.CutOff-either(r.E2E, r.CutOff))
	}
}

// timePerToken returns a request's TPOT without the reasoning tokens that were not streamed. Reasoning counts as not streamed if
// the first token came late enough for it to have been made before.
func timePerToken(row *Request, reasoning int32) float32 {
	if row.OutputTokens < 2 || !(row.E2E >= row.TTFT) {
		return row.TPOT
	}
	if shown := row.OutputTokens - reasoning; reasoning > 0 && shown >= 2 {
		if each := (row.E2E - row.TTFT) / float32(shown-1); row.TTFT >= float32(reasoning)*each/2 {
			return each
		}
	}
	return either(row.TPOT, (row.E2E-row.TTFT)/float32(row.OutputTokens-1))
}

// restOfFirstToken is the time to the first token that the other known parts leave.
func restOfFirstToken(row *Request) float32 {
	return max(row.TTFT-OrZero(row.Routing)-OrZero(row.Queue)-OrZero(row.KVTransfer)-row.FrontEnd-row.Behind, 0)
}
