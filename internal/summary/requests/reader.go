package requests

import (
	"bytes"
	"cmp"
	"strings"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/support/secret"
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
	fieldTTFT
	fieldTPOT
	fieldE2E
	fieldQueue
	fieldKVTransfer
)

func fieldsOf(n *dialect.Serving) [][]string {
	return [][]string{
		fieldID: n.RequestID, fieldLegID: n.LegID, fieldModel: n.Model, fieldInput: n.InputTokens, fieldOutput: n.OutputTokens,
		fieldFinish: n.FinishReasons, fieldError: n.ErrorType, fieldAddress: n.ServerAddress, fieldPort: n.ServerPort,
		fieldTTFT: n.TTFT, fieldTPOT: n.TPOT, fieldE2E: n.E2E, fieldQueue: n.Queue, fieldKVTransfer: n.KVTransfer,
	}
}

// The attributes by which a span is known if its name is not.
const (
	markCall = iota
	markRoot
	markThread
)

func marksOf(n *dialect.Serving) [][]string {
	return [][]string{markCall: n.Calls.Attribute, markRoot: n.Roots.Attribute, markThread: n.Threads.Label}
}

// meaning is what a span's name says of it.
type meaning struct {
	kind  kind
	role  Role
	stage stageKind
}

// origin is what a process's resource says of its requests.
type origin struct{ replica, model Label }

// reader turns one share of a run's spans into rows.
type reader struct {
	names   *dialect.Serving
	filter  runs.Filter
	narrows bool
	origins map[record.ProcessID]origin

	meanings                                     *record.Memo[meaning]
	marks, fields, threadFields                  *record.Picker
	models, finishes, errors, replicas, fronting *textCache
	detail                                       record.SpanDetail
	rawDetail, scratch                           []byte

	spans         spans
	threads       []thread
	stages        []stage
	byE2E, byTTFT slowest
	byError       map[Label]*example
	kinds         [routerSpan + 1]int
	withParent    int
	anyLegs       bool
	unreadable    int
	// misread is set while reading a span that has an unusable value.
	misread bool
	// wouldShowFailures is set by a span of a producer that also writes one for a failure.
	wouldShowFailures bool
}

func newReader(names *dialect.Serving, filter runs.Filter, origins map[record.ProcessID]origin, l *labels) *reader {
	threads := &names.Threads
	return &reader{
		names: names, filter: filter, narrows: filter.Narrows(), origins: origins, byError: map[Label]*example{},
		meanings:     record.NewMemo(func(name string) meaning { return meaningOf(name, names) }),
		marks:        record.NewPicker(marksOf(names)...),
		fields:       record.NewPicker(fieldsOf(names)...),
		threadFields: record.NewPicker(threadFieldsOf(threads)...),

		models:   newTextCache(func(text string) Label { return l.models.label(cut(text)) }),
		finishes: newTextCache(func(text string) Label { return l.finishes.label(cut(firstReason(text))) }),
		errors:   newTextCache(func(text string) Label { return l.errors.label(secret.Mask(cut(text))) }),
		replicas: newTextCache(func(text string) Label {
			name, port, _ := strings.Cut(text, portSeparator)
			return l.replicas.label(replicaKey{name: cut(name), port: cut(port)})
		}),
		fronting: newTextCache(func(label string) Label {
			if threads.FrontLabels.Match(label) {
				return 1
			}
			return 0
		}),
	}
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

func (r *reader) block(b *record.Block) error {
	from := r.origins[b.Process]
	for i := range b.Len() {
		if !record.Timed(b.Start[i], b.End[i]) {
			continue
		}
		m := r.meanings.At(&b.Name, i)
		switch {
		case m.stage != noStage:
			r.stage(b, i, m.stage)
		case m.kind != noSpan:
			r.request(b, i, m, from)
		case r.marks.Any(b, i):
			switch marks := r.marks.Pick(b, i); {
			case listed(r.names.Calls.Values, marks[markCall].Bytes()):
				r.request(b, i, meaning{kind: callSpan, role: m.role}, from)
			case listed(r.names.Roots.Values, marks[markRoot].Bytes()):
				r.request(b, i, meaning{kind: rootSpan, role: m.role}, from)
			case marks[markThread].Present():
				r.thread(b, i)
			}
		}
	}
	return nil
}

func listed(names dialect.Keys, text []byte) bool {
	for _, name := range names {
		if name == string(text) {
			return true
		}
	}
	return false
}

func (r *reader) request(b *record.Block, i int, m meaning, from origin) {
	values, detail := r.fields.Pick(b, i), r.detailOf(b, i)
	trace := &b.TraceID[i]
	link := &link{self: record.SpanKey(trace, b.SpanID[i]), parent: record.SpanKey(trace, b.ParentID[i])}

	r.misread = false
	row := &Request{
		kind: m.kind, Role: m.role, Arrival: b.Start[i], Replica: from.replica,
		TTFT: r.seconds(&values[fieldTTFT]), TPOT: r.seconds(&values[fieldTPOT]), E2E: r.seconds(&values[fieldE2E]),
		Queue: r.seconds(&values[fieldQueue]), Routing: unknown, Prefill: unknown, KVTransfer: unknown,
		InputTokens: r.tokens(&values[fieldInput]), OutputTokens: r.tokens(&values[fieldOutput]),
		Model: cmp.Or(r.models.of(values[fieldModel].Bytes()), from.model),
	}
	r.transfer(row, &values[fieldKVTransfer])
	if r.misread {
		r.unreadable++
	}
	r.place(row, link, values, detail)
	if detail.HasEvents {
		r.events(row, link, detail)
	}
	// A router's span may end before generation begins, and a root leaves out what it does not know.
	if !values[fieldE2E].Present() && (row.kind == serverSpan || row.kind == callSpan) {
		row.E2E = float32(float64(b.End[i]-b.Start[i]) / 1e9)
	}
	// With several sequences in one span, the tokens are their sum and give no rate.
	if sequences := r.finish(row, &values[fieldFinish]); !Known(row.TPOT) && sequences <= 1 {
		row.TPOT = timePerToken(row)
	}
	if row.kind != rootSpan {
		row.Prefill = restOfFirstToken(row)
	}
	if detail.Status == record.StatusError || values[fieldError].Present() {
		row.Error = r.cause(values[fieldError], detail)
	}
	r.kinds[row.kind]++
	if link.parent != 0 {
		r.withParent++
	}
	r.anyLegs = r.anyLegs || row.Role != Whole || row.kind == routerSpan
	r.wouldShowFailures = r.wouldShowFailures || row.kind != serverSpan || detail.Status != record.StatusUnset ||
		values[fieldFinish].Kind() == record.Composite
	r.remember(r.spans.add(row, *link), trace, b.SpanID[i], &values[fieldID])
}

// detailOf spares reading a span's detail if it is the last one's, as it nearly always is.
func (r *reader) detailOf(b *record.Block, i int) *record.SpanDetail {
	if raw := b.Detail.At(i); !bytes.Equal(raw, r.rawDetail) {
		r.rawDetail = append(r.rawDetail[:0], raw...)
		r.detail = record.ReadSpanDetail(r.rawDetail)
	}
	return &r.detail
}

// place settles where a request was served, and by what key its other spans are found.
func (r *reader) place(row *Request, link *link, values []record.Value, detail *record.SpanDetail) {
	address := values[fieldAddress].Bytes()
	if row.kind == callSpan {
		row.marks |= clientCall
	} else if row.kind == serverSpan && (len(address) > 0 || detail.Kind == record.KindClient) {
		row.kind = callSpan
	}
	switch row.kind {
	case callSpan, routerSpan:
		if row.Replica = 0; len(address) > 0 {
			r.scratch = appendText(append(append(r.scratch[:0], address...), portSeparator...), values[fieldPort])
			row.Replica = r.replicas.of(r.scratch)
		}
	case serverSpan:
		if values[fieldID].Kind() == record.Int {
			row.marks |= localID
		}
		link.shared = idKey(&values[fieldID], row.Replica)
	case rootSpan:
		link.shared = idKey(&values[fieldLegID], 0)
	}
}

// events reads what tells a router and a decode leg. A router's Routing holds
// its lead, the time until it chose a decode server, until its legs are joined.
func (r *reader) events(row *Request, link *link, detail *record.SpanDetail) {
	names := &r.names.Events
	var prefillServer, decodeServer Label
	for event := range detail.Events() {
		switch {
		case listed(names.KVTransfer, event.Name):
			row.Role = cmp.Or(row.Role, Decode)
		case listed(names.PrefillSelected, event.Name):
			row.kind, prefillServer = routerSpan, r.server(event)
		case listed(names.DecodeSelected, event.Name):
			row.kind, decodeServer = routerSpan, r.server(event)
			if record.Timed(row.Arrival, event.UnixNano) {
				row.Routing = float32(float64(event.UnixNano-row.Arrival) / 1e9)
			}
		}
	}
	if row.kind == routerSpan {
		row.Role, row.Replica, link.shared = Whole, cmp.Or(decodeServer, prefillServer), uint64(prefillServer)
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

func (r *reader) remember(row *Request, trace *[16]byte, span uint64, id *record.Value) {
	if r.narrows && !r.filter.KeepsStart(row.Arrival) {
		return
	}
	e := example{row: row, arrival: row.Arrival, trace: *trace, span: span}
	if row.Error == 0 {
		r.byE2E.offer(row.E2E, &e, id)
		r.byTTFT.offer(row.TTFT, &e, id)
		return
	}
	if r.byError[row.Error] == nil {
		r.byError[row.Error] = &example{}
	}
	r.byError[row.Error].replaceBy(&e, id)
}

func timePerToken(row *Request) float32 {
	if row.OutputTokens < 2 || row.E2E < row.TTFT {
		return unknown
	}
	return (row.E2E - row.TTFT) / float32(row.OutputTokens-1)
}

// restOfFirstToken is the time to the first token that the other known parts leave.
func restOfFirstToken(row *Request) float32 {
	return max(row.TTFT-OrZero(row.Routing)-OrZero(row.Queue)-OrZero(row.KVTransfer), 0)
}
