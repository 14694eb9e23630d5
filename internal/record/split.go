package record

import (
	"encoding/binary"
	"errors"
	"fmt"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
)

// Splitter turns requests into blocks, straight from the wire and reusing its
// buffers. The zero value is ready. It is not safe for concurrent use.
type Splitter struct {
	signal    Signal
	blocks    []*Block
	used      int
	byProcess map[ProcessID]*builder
	builders  []*builder
	outcome   Outcome
	// These count towards the request's limits.
	records, groups, envelopeBytes int

	*builder
	envelope     int32
	keys, detail []byte
	// identical counts the log records of the current scope by fingerprint.
	identical map[Fingerprint]uint64
}

type builder struct {
	block                     Block
	names, keySets, envelopes interner
}

// Split returns one block for each process of the request that has records,
// and how many records it had to reject. The blocks are valid until the next
// call, and only as long as the request's bytes.
func (s *Splitter) Split(request Request) ([]*Block, Outcome, error) {
	if len(request.Proto) > MaxRequestBytes {
		return nil, Outcome{}, ErrTooLarge
	}
	err := s.request(request)
	if errors.Is(err, errInvalidText) {
		request.Proto, err = requestSchemas[request.Signal].mend(request.Proto, 0)
		if err == nil {
			err = s.request(request)
		}
	}
	if err != nil {
		return nil, Outcome{}, err
	}
	s.blocks = s.blocks[:0]
	for _, b := range s.builders[:s.used] {
		if b.block.rows > 0 {
			s.blocks = append(s.blocks, &b.block)
		}
	}
	return s.blocks, s.outcome, nil
}

func (s *Splitter) request(request Request) error {
	s.signal = request.Signal
	s.outcome = Outcome{}
	s.used, s.records, s.groups, s.envelopeBytes = 0, 0, 0, 0
	s.byProcess = map[ProcessID]*builder{}
	root := requestSchemas[request.Signal]
	f := fieldReader{rest: request.Proto}
	for f.next() {
		var err error
		if f.delimited(fieldResourceGroup) {
			err = s.resourceGroup(root.field(fieldResourceGroup).message, f.bytes)
		} else {
			err = root.checkField(&f, 0)
		}
		if err != nil {
			return err
		}
	}
	return root.ended(&f)
}

// remainder returns, checked and in canonical form, the fields of a resource, scope or metric for which wanted returns
// false.
func (s *Splitter) remainder(of *schema, message []byte, depth int, wanted func(*fieldReader) bool) (rest []byte, err error) {
	s.groups++
	if s.groups > maxGroups {
		return nil, errTooManyGroups
	}
	f := fieldReader{rest: message}
	for f.next() {
		if wanted(&f) {
			continue
		}
		if err := of.checkField(&f, depth); err != nil {
			return nil, err
		}
		if len(rest)+len(f.raw) > maxScopeBytes {
			return nil, errScopeTooLarge
		}
		rest = append(rest, f.raw...)
	}
	return of.appendCanonical(nil, rest), of.ended(&f)
}

func (s *Splitter) resourceGroup(group *schema, message []byte) error {
	var resource []byte
	scopeField := protowire.Number(fieldRetiredScopeGroup)
	rest, err := s.remainder(group, message, 1, func(f *fieldReader) bool {
		switch {
		case f.delimited(fieldResource):
			resource = f.bytes
		case f.delimited(fieldScopeGroup):
			scopeField = fieldScopeGroup
		default:
			return f.delimited(fieldRetiredScopeGroup)
		}
		return true
	})
	if err != nil {
		return err
	}
	if err := group.field(fieldResource).message.check(resource, 2); err != nil {
		return err
	}
	s.useProcess(withoutCommandLine(resource))
	if s.used > maxProcesses {
		return errTooManyProcesses
	}
	envelope := AppendField(nil, envelopeResourceGroup, rest)
	for f := (fieldReader{rest: message}); err == nil && f.next(); {
		if f.delimited(scopeField) {
			err = s.scopeGroup(group.field(fieldScopeGroup).message, f.bytes, envelope)
		}
	}
	return err
}

// useProcess makes the block of a resource the current one, and starts it if it is new.
func (s *Splitter) useProcess(resource []byte) {
	id := identify(resource)
	s.builder = s.byProcess[id]
	if s.builder != nil {
		return
	}
	if s.used == len(s.builders) {
		s.builders = append(s.builders, &builder{})
	}
	s.builder = s.builders[s.used]
	s.byProcess[id] = s.builder
	s.used++

	b := &s.block
	b.Signal = s.signal
	b.Process = id
	b.Resource = resource
	b.rows = 0
	b.TraceID = b.TraceID[:0]
	b.SpanID = b.SpanID[:0]
	b.ParentID = b.ParentID[:0]
	b.Start = b.Start[:0]
	b.End = b.End[:0]
	b.Values.reset()
	b.Detail.reset()
	s.names.start(&b.Name)
	s.keySets.start(&b.Keys)
	s.envelopes.start(&b.Envelope)
}

func (s *Splitter) scopeGroup(group *schema, message, envelope []byte) error {
	rest, err := s.remainder(group, message, 2, func(f *fieldReader) bool { return f.delimited(fieldRecords) })
	if err != nil {
		return err
	}
	envelope = AppendField(envelope, envelopeScopeGroup, rest)
	of, columns := group.field(fieldRecords).message, &spanLayout
	if s.signal == Logs {
		columns, s.identical = &logLayout, map[Fingerprint]uint64{}
	}
	if s.signal != Metrics {
		err = s.useEnvelope(envelope)
	}
	for f := (fieldReader{rest: message}); err == nil && f.next(); {
		switch {
		case !f.delimited(fieldRecords):
		case s.signal == Metrics:
			err = s.metric(of, f.bytes, envelope)
		default:
			err = s.record(of, columns, f.bytes, nil, 3)
		}
	}
	return err
}

func (s *Splitter) useEnvelope(envelope []byte) error {
	s.envelopeBytes += len(envelope)
	if s.envelopeBytes > MaxRequestBytes {
		return errScopeTooLarge
	}
	s.envelope = s.envelopes.intern(envelope)
	return nil
}

func (s *Splitter) metric(metric *schema, message, envelope []byte) error {
	var name, data []byte
	var kind protowire.Number
	rest, err := s.remainder(metric, message, 3, func(f *fieldReader) bool {
		switch {
		case f.delimited(fieldMetricName):
			name = f.bytes
		case pointLayouts[f.number] != nil && f.typ == protowire.BytesType:
			kind, data = f.number, f.bytes
		default:
			return false
		}
		return true
	})
	if err != nil || kind == 0 {
		return err
	}
	of := metric.field(kind).message
	dataRest, err := s.remainder(of, data, 4, func(f *fieldReader) bool { return f.delimited(fieldPoints) })
	if err == nil {
		envelope = AppendField(envelope, envelopeMetric, rest)
		err = s.useEnvelope(AppendField(envelope, envelopeData, AppendField(nil, kind, dataRest)))
	}
	for f := (fieldReader{rest: data}); err == nil && f.next(); {
		if f.delimited(fieldPoints) {
			err = s.record(of.field(fieldPoints).message, pointLayouts[kind], f.bytes, name, 5)
		}
	}
	return err
}

// record adds one span, point or log record to the current block.
func (s *Splitter) record(of *schema, columns *layout, message, name []byte, depth int) error {
	b := &s.block
	s.records++
	if s.records > maxRecords {
		return errTooManyRecords
	}
	s.keys, s.detail = s.keys[:0], s.detail[:0]
	var traceID, spanID, parentID []byte
	var start, end uint64
	f := fieldReader{rest: message}
	for f.next() {
		switch {
		case f.delimited(columns.attributes):
			if err := s.attribute(of.field(f.number).message, f.bytes, depth+1); err != nil {
				return err
			}
		case f.delimited(columns.traceID):
			traceID = f.bytes
		case f.delimited(columns.spanID):
			spanID = f.bytes
		case f.delimited(columns.parentID):
			parentID = f.bytes
		case f.delimited(columns.name):
			name = f.bytes
		case f.number == columns.start && f.typ == protowire.Fixed64Type:
			start = f.scalar
		case f.number == columns.end && f.typ == protowire.Fixed64Type:
			end = f.scalar
		default:
			if err := of.checkField(&f, depth); err != nil {
				return err
			}
			s.detail = append(s.detail, f.raw...)
		}
	}
	if err := of.ended(&f); err != nil {
		return err
	}
	if reason := checkIDs(s.signal, traceID, spanID, parentID, s.detail); reason != "" {
		b.Values.dropOpenRow()
		s.outcome.Rejected++
		if s.outcome.Reason == "" {
			s.outcome.Reason = fmt.Sprintf("%s %.80q %s", of.name, name, reason)
		}
		return nil
	}

	var trace [16]byte
	copy(trace[:], traceID)
	b.TraceID = append(b.TraceID, trace)
	b.SpanID = append(b.SpanID, spanNumber(spanID))
	b.ParentID = append(b.ParentID, spanNumber(parentID))
	b.Start = append(b.Start, int64(start))
	b.End = append(b.End, int64(end))
	if s.names.add(name) && !utf8.Valid(name) || s.keySets.add(s.keys) && !validKeys(s.keys) {
		return errInvalidText
	}
	b.Envelope.Index = append(b.Envelope.Index, s.envelope)
	if s.signal == Traces {
		b.Detail.Data = append(b.Detail.Data, s.detail...)
	} else {
		b.Detail.Data = of.appendCanonical(b.Detail.Data, s.detail)
	}
	b.Values.endRow()
	b.Detail.endRow()
	b.rows++
	if s.signal == Logs {
		s.numberIfIdentical()
	}
	return nil
}

// numberIfIdentical numbers the last log record if its scope already has an equal one, so that it is not taken for a repeat.
func (s *Splitter) numberIfIdentical() {
	b := &s.block
	fingerprint := b.Fingerprint(b.rows - 1)
	if earlier := s.identical[fingerprint]; earlier > 0 {
		b.Detail.Data = appendVarintField(b.Detail.Data, fieldOccurrence, earlier)
		b.Detail.Offsets[b.rows] = uint32(len(b.Detail.Data))
	}
	s.identical[fingerprint]++
}

func spanNumber(id []byte) uint64 {
	if len(id) == 0 {
		return 0
	}
	return binary.BigEndian.Uint64(id)
}

// checkIDs says what is wrong with a record's ids, if anything. Empty ids are
// allowed. Those of links are checked too, or the record could not be exported.
func checkIDs(signal Signal, traceID, spanID, parentID, detail []byte) string {
	if n := len(traceID); n != 0 && n != 16 {
		return fmt.Sprintf("has a trace id of %d bytes, not 16", n)
	}
	for _, n := range [...]int{len(spanID), len(parentID)} {
		if n != 0 && n != 8 {
			return fmt.Sprintf("has a span id of %d bytes, not 8", n)
		}
	}
	for f := (fieldReader{rest: detail}); signal == Traces && f.next(); {
		if f.delimited(fieldSpanLinks) {
			if reason := checkIDs(Logs, field(f.bytes, spanLayout.traceID), field(f.bytes, spanLayout.spanID), nil, nil); reason != "" {
				return "has a link that " + reason
			}
		}
	}
	return ""
}
