package rollouts

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
	"strings"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/support/secret"
	"github.com/steplens/steplens/internal/support/unknown"
	"github.com/steplens/steplens/internal/support/words"
)

// The fields that a reader picks. Those from fieldStage on go into traits.
const (
	fieldID = iota
	fieldSession
	fieldAttempt
	fieldGroup
	fieldStep
	fieldModelStep
	fieldReward
	fieldInput
	fieldOutput
	fieldOutputSoFar

	fieldStage
	fieldStatus
	fieldTask
	fieldBatch
	fieldWorker
	fieldFinish
	fieldFilterDecision
	fieldFilterReason
	fieldDropReason
	fieldIncluded
	fieldTool
	fieldRoot
	fieldInferred
	fieldTruncated
	fieldRaised
	fieldErrorType
	fieldErrorMessage
	fieldKind
	fieldFunction
	fieldCount
)

func fieldsOf(n *dialect.Rollouts) [][]string {
	return [][]string{
		fieldID: n.ID, fieldSession: n.Session, fieldAttempt: n.Attempt, fieldGroup: n.Group,
		fieldStep: n.Step, fieldModelStep: n.ModelStep, fieldReward: n.Reward,
		fieldInput: n.InputTokens, fieldOutput: n.OutputTokens, fieldOutputSoFar: n.OutputSoFar,
		fieldStage: n.Stage, fieldStatus: n.Status, fieldTask: n.Task, fieldBatch: n.Batch, fieldWorker: n.Worker,
		fieldFinish: n.FinishReason, fieldFilterDecision: n.FilterDecision, fieldFilterReason: n.FilterReason,
		fieldDropReason: n.DropReason, fieldIncluded: n.Included, fieldTool: n.Tool, fieldRoot: n.Root,
		fieldInferred: n.Inferred, fieldTruncated: n.Truncated, fieldRaised: n.Raised,
		fieldErrorType: n.ErrorType, fieldErrorMessage: n.ErrorMessage, fieldKind: n.Kinds.Attribute, fieldFunction: n.Function,
	}
}

// fieldReader reads the fields of a record. The sieve is quick, and reads values of the usual types. The picker is slower, and
// reads other types, and the labels of traits that are new.
type fieldReader struct {
	sieve  *record.Sieve
	picker *record.Picker
	// idParts reads the attributes that make up an id. It is nil except in one of the dialect's scopes.
	idParts *record.Picker
}

func newFieldReader(names *dialect.Rollouts) fieldReader {
	fields := fieldsOf(names)
	return fieldReader{sieve: record.NewSieve(fieldStage, fields...), picker: record.NewPicker(fields...)}
}

// reader packs records into rows.
type reader struct {
	names *dialect.Rollouts
	// byScope is indexed by spanName.scope, and fieldReader is that of the record being read.
	byScope []fieldReader
	fieldReader
	// processID and processAttempt come from the resource, for producers that have a resource for each attempt.
	processID, processAttempt string

	// block and index locate the record being read, and kinds has the types of its fields.
	block *record.Block
	index int
	kinds []record.Kind

	// traits are those of the process so far. knownTraits has their indexes, and lastSignature spares most spans a look-up.
	traits                   []textTraits
	knownTraits              map[string]int32
	signature, lastSignature []byte
	lastTraits               int32
	// knownNames has the hashes of the span names that the traits were made from.
	knownNames map[uint64]bool
	// plainDetail is the last Detail that had no error.
	plainDetail []byte

	keyNames map[Key]string
	mistyped int
}

func newReader(names *dialect.Rollouts) reader {
	r := reader{names: names, byScope: []fieldReader{newFieldReader(names)}}
	for i := range names.Scopes {
		scope := &names.Scopes[i]
		fields := newFieldReader(names.Within(scope))
		var parts [][]string
		for _, key := range scope.IDParts {
			parts = append(parts, []string{key})
		}
		fields.idParts = record.NewPicker(parts...)
		r.byScope = append(r.byScope, fields)
	}
	return r
}

func (s *reader) beginProcess(p *runs.Process) {
	s.processID = p.Attribute(s.names.ID...).Text()
	s.processAttempt = p.Attribute(s.names.Attempt...).Text()
	s.traits = nil
	s.knownTraits = map[string]int32{}
	s.knownNames = map[uint64]bool{}
	s.lastSignature = nil
	s.keyNames = map[Key]string{}
}

// damaged is the kinds of a record whose values cannot be read.
var damaged = make([]record.Kind, fieldStage)

// sift makes record i the one being read.
func (s *reader) sift(b *record.Block, i int, name *spanName) {
	s.block = b
	s.index = i
	s.fieldReader = s.byScope[name.scope]
	s.kinds, s.signature = s.sieve.Sift(b, i, s.signature[:0])
	if s.kinds == nil {
		s.kinds = damaged
	}
}

func (s *reader) has(field int) bool { return s.kinds[field] != record.Absent }

func (s *reader) value(field int) record.Value { return s.picker.Pick(s.block, s.index)[field] }

// read fills a row from the record, and reports whether its id is only its session's.
func (s *reader) read(r *row, name *spanName, open bool) (bySession bool) {
	b, i := s.block, s.index
	r.id = s.namedKey(fieldID)
	r.group = s.namedKey(fieldGroup)
	r.instance = 0
	r.trace = record.TraceKey(&b.TraceID[i])
	r.span = foldSpan(b.SpanID[i])
	r.parent = foldSpan(b.ParentID[i])
	r.start = b.Start[i]
	r.end = b.End[i]
	r.reward = s.reward()
	r.step = s.count(fieldStep)
	r.modelStep = s.count(fieldModelStep)
	r.input = s.count(fieldInput)
	r.output = s.count(fieldOutput)
	var f flags
	if r.output == unknown.Int && s.has(fieldOutputSoFar) {
		r.output = s.count(fieldOutputSoFar)
		f |= flagSoFar
	}
	if r.id == NoKey && s.idParts != nil {
		r.id = s.idOfParts()
	}
	if r.id == NoKey && s.processID != "" {
		r.id = s.remember([]byte(s.processID))
	}
	if s.has(fieldSession) {
		session := s.key(fieldSession)
		r.instance = instanceOf(session)
		if r.id == NoKey && r.parent == 0 {
			r.id = s.namedKey(fieldSession)
		}
		bySession = r.id == session
	}
	if s.has(fieldAttempt) {
		r.instance = instanceOf(s.key(fieldAttempt))
		f |= flagNumbered
	} else if s.processAttempt != "" {
		r.instance = instanceOf(KeyOf([]byte(s.processAttempt)))
		f |= flagNumbered
	}
	var message string
	if open {
		f |= flagOpen
	} else if raw := b.Detail.At(i); !bytes.Equal(raw, s.plainDetail) {
		if detail := record.ReadSpanDetail(raw); detail.Status == record.StatusError {
			f |= flagFailed
			message = messageOf(detail)
		} else {
			s.plainDetail = append(s.plainDetail[:0], raw...)
		}
	}
	r.traits = s.traitsOf(name, f, message)
	return bySession
}

func (s *reader) idOfParts() Key {
	var parts []string
	for _, value := range s.idParts.Pick(s.block, s.index) {
		if text := value.Text(); text != "" {
			parts = append(parts, text)
		}
	}
	return s.remember([]byte(strings.Join(parts, "-")))
}

func instanceOf(key Key) uint32 { return foldSpan(uint64(key) + 1) }

// count reads a step or a number of tokens. Producers write -1 or an empty text for unknown, and any negative number counts as
// that.
func (s *reader) count(field int) int32 {
	if s.kinds[field] == record.Absent || s.kinds[field] == record.String && len(s.sieve.Bytes[field]) == 0 {
		return unknown.Int
	}
	n, ok := int64(s.sieve.Bits[field]), true
	if s.kinds[field] != record.Int {
		n, ok = s.value(field).Int()
	}
	if !ok || n > math.MaxInt32 {
		s.mistyped++
	} else if n >= 0 {
		return int32(n)
	}
	return unknown.Int
}

func (s *reader) reward() float32 {
	if !s.has(fieldReward) {
		return unknown.Float32
	}
	reward := math.Float64frombits(s.sieve.Bits[fieldReward])
	ok := true
	if s.kinds[fieldReward] != record.Double {
		reward, ok = s.value(fieldReward).Float()
	}
	if ok && math.Abs(reward) <= math.MaxFloat32 {
		return float32(reward)
	}
	s.mistyped++
	return unknown.Float32
}

// key reads an id.
func (s *reader) key(field int) Key {
	switch kind := s.kinds[field]; {
	case kind == record.Int && int64(s.sieve.Bits[field]) >= 0:
		return Key(s.sieve.Bits[field])
	case kind == record.Absent:
		return NoKey
	}
	return KeyOf(s.text(field))
}

func (s *reader) text(field int) []byte {
	if s.kinds[field] == record.String {
		return s.sieve.Bytes[field]
	}
	return []byte(s.value(field).Text())
}

// namedKey reads an id that a report may have to print.
func (s *reader) namedKey(field int) Key {
	key := s.key(field)
	if key.isHash() && s.keyNames[key] == "" {
		s.keyNames[key] = clip(string(s.text(field)))
	}
	return key
}

// remember returns the key of an id, and keeps its text.
func (s *reader) remember(id []byte) Key {
	key := KeyOf(id)
	if key.isHash() && s.keyNames[key] == "" {
		s.keyNames[key] = clip(string(id))
	}
	return key
}

// maxTextLength keeps an error that quotes a whole response from filling memory.
const maxTextLength = 300

func clip(text string) string { return words.Cut(text, maxTextLength) }

// flags are the traits that no label gives.
type flags uint8

const (
	flagOpen flags = 1 << iota
	flagSoFar
	flagNumbered
	flagFailed
)

// traitsOf returns the index of the record's traits.
func (s *reader) traitsOf(name *spanName, f flags, message string) int32 {
	// The vocabulary would pool so many stages anyway. Doing it here keeps names that hold ids from filling memory.
	if len(s.knownNames) >= maxStages && !name.outcome && !s.knownNames[name.hash] {
		name = &spanName{stage: OtherStages, scope: name.scope, hash: uint64(name.scope)}
	}
	s.signature = append(binary.LittleEndian.AppendUint64(append(s.signature, byte(f)), name.hash), message...)
	if bytes.Equal(s.signature, s.lastSignature) {
		return s.lastTraits
	}
	index, ok := s.knownTraits[string(s.signature)]
	if !ok {
		s.knownNames[name.hash] = true
		index = int32(len(s.traits))
		s.traits = append(s.traits, s.newTraits(name, f, message))
		if len(s.signature) <= 4*maxTextLength {
			s.knownTraits[string(s.signature)] = index
		}
	}
	s.signature, s.lastSignature = s.lastSignature, s.signature
	s.lastTraits = index
	return index
}

// label reads a value as text, and an array as its first item.
func label(v record.Value) string {
	for item := range v.Items() {
		return clip(item.Text())
	}
	return clip(v.Text())
}

// messageOf returns the message of a span's error status, or else of its exception.
func messageOf(detail record.SpanDetail) string {
	if len(detail.Message) > 0 {
		return clip(string(detail.Message))
	}
	for event := range detail.Events() {
		for key, value := range event.Attributes() {
			if key == "exception.message" && bytes.Equal(event.Name, []byte("exception")) {
				return label(value)
			}
		}
	}
	return ""
}

func (s *reader) newTraits(name *spanName, f flags, message string) textTraits {
	values := s.picker.Pick(s.block, s.index)
	text := func(field int) string { return label(values[field]) }
	t := traits{
		status: strings.ToLower(text(fieldStatus)), task: text(fieldTask), batch: text(fieldBatch),
		finish: text(fieldFinish), tool: text(fieldTool), code: text(fieldFunction),
		filterDecision: text(fieldFilterDecision), filterReason: text(fieldFilterReason), dropReason: text(fieldDropReason),
		root: values[fieldRoot].True(), outcome: name.outcome, raised: values[fieldRaised].True(), inferred: values[fieldInferred].True(),
		open: f&flagOpen != 0 || values[fieldTruncated].True(), numbered: f&flagNumbered != 0, soFar: f&flagSoFar != 0,
	}
	// The producers in a scope have their own words for a status, which become the usual ones.
	t.state = stateOf(t.status, s.names)
	if name.scope > 0 {
		t.status = cmp.Or(map[State]string{Completed: "completed", Failed: "failed"}[t.state], t.status)
	}
	t.excluded = values[fieldIncluded].Present() && !values[fieldIncluded].True() || t.dropReason != "" || t.filterDecision == "drop"
	if s.names.Statuses.Cancelled.Has(text(fieldErrorType)) {
		t.state = Unfinished
		t.status = "aborted"
		t.raised = false
	} else if f&flagFailed != 0 || t.raised || t.state == Failed {
		t.failed = true
		t.error = secret.Mask(cmp.Or(text(fieldErrorMessage), message, text(fieldErrorType)))
	}
	switch kind, kinds := text(fieldKind), &s.names.Kinds; {
	case kinds.Agent.Has(kind):
		t.agent = true
	case kinds.Generation.Has(kind):
		t.role = Generation
	case kinds.Tool.Has(kind):
		t.role = Tool
	}
	return textTraits{t, cmp.Or(text(fieldStage), clip(name.stage)), text(fieldWorker), f&flagOpen != 0}
}
