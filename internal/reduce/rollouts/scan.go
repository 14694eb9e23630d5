package rollouts

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
)

// The fields that a scanner picks. Those from fieldStage on go into traits.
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
	fieldCount
)

func newPicker(n *dialect.Rollouts) *record.Picker {
	return record.NewPicker([][]string{
		fieldID: n.ID, fieldSession: n.Session, fieldAttempt: n.Attempt, fieldGroup: n.Group,
		fieldStep: n.Step, fieldModelStep: n.ModelStep, fieldReward: n.Reward,
		fieldInput: n.InputTokens, fieldOutput: n.OutputTokens, fieldOutputSoFar: n.OutputSoFar,
		fieldStage: n.Stage, fieldStatus: n.Status, fieldTask: n.Task, fieldBatch: n.Batch, fieldWorker: n.Worker,
		fieldFinish: n.FinishReason, fieldFilterDecision: n.FilterDecision, fieldFilterReason: n.FilterReason,
		fieldDropReason: n.DropReason, fieldIncluded: n.Included, fieldTool: n.Tool, fieldRoot: n.Root,
		fieldInferred: n.Inferred, fieldTruncated: n.Truncated, fieldRaised: n.Raised,
		fieldErrorType: n.ErrorType, fieldErrorMessage: n.ErrorMessage,
	}...)
}

// scanner packs one goroutine's share of the spans into rows.
type scanner struct {
	*reduction
	picker, idPicker, sessionPicker *record.Picker
	spanNames                       *record.Memo[*spanName]
	// knownTraits spares most spans the vocabulary's lock. Its keys are made in signature.
	knownTraits map[string]int32
	signature   []byte

	shards [shardCount]rows
	// bySession have only a session's id, unnamed have no id at all, and heirs may inherit one.
	bySession, unnamed, heirs rows
	// withHeirs are the processes that have spans of no rollout of their own.
	withHeirs map[record.ProcessID]bool
	open      map[Ref]row

	keyNames   map[Key]string
	stepSpans  []stepSpan
	stepStarts map[int32]int64
	lastStep   stepSpan // spares most spans a look-up in stepStarts
	mistyped   int
}

func newScanner(r *reduction) *scanner {
	return &scanner{
		reduction: r, picker: newPicker(r.names), idPicker: record.NewPicker(r.names.ID), sessionPicker: record.NewPicker(r.names.Session),
		spanNames:   record.NewMemo(func(name string) *spanName { return new(r.readName(name)) }),
		knownTraits: map[string]int32{}, withHeirs: map[record.ProcessID]bool{}, open: map[Ref]row{},
		keyNames: map[Key]string{}, stepStarts: map[int32]int64{}, lastStep: stepSpan{step: Unknown},
	}
}

// namesRollout reports whether span i says by itself which rollout it is of.
func (s *scanner) namesRollout(b *record.Block, i int, p *process) bool {
	return p.id != "" || s.idPicker.Any(b, i) || b.ParentID[i] == 0 && s.sessionPicker.Any(b, i)
}

// spans takes the block's spans that name a rollout or mark a step.
func (s *scanner) spans(b *record.Block) {
	index, heirs := s.indexOf[b.Process], false
	p := &s.processes[index]
	var r row
	for i := range b.Len() {
		if !record.Timed(b.Start[i], b.End[i]) {
			continue
		}
		switch name := s.spanNames.At(&b.Name, i); {
		case s.namesRollout(b, i, p):
			s.deal(&r, s.read(&r, b, i, index, name, false))
		case name.unnamed:
			s.read(&r, b, i, index, name, false)
			r.id = s.key(fmt.Appendf(nil, "%016x", b.SpanID[i]))
			s.unnamed.add(&r)
		case name.step:
			if step := s.count(s.picker.Pick(b, i)[fieldStep]); step != Unknown {
				s.stepSpans = append(s.stepSpans, stepSpan{b.Start[i], b.End[i], step})
			}
			fallthrough
		default:
			heirs = true
		}
	}
	if heirs {
		s.withHeirs[b.Process] = true
	}
}

// deal puts a row in its shard.
func (s *scanner) deal(r *row, bySession bool) {
	switch {
	case r.id == NoKey:
		s.mistyped++
		return
	case bySession:
		s.bySession.add(r)
	default:
		s.shards[shardOf(r.id)].add(r)
	}
	if r.step != Unknown && (r.step != s.lastStep.step || r.start < s.lastStep.start) {
		s.lastStep = stepSpan{step: r.step, start: min(r.start, cmp.Or(s.stepStarts[r.step], r.start))}
		s.stepStarts[r.step] = s.lastStep.start
	}
}

// read fills a row from record i, and reports whether its id is only its session's.
func (s *scanner) read(r *row, b *record.Block, i int, process int32, name *spanName, open bool) (bySession bool) {
	values, p := s.picker.Pick(b, i), &s.processes[process]
	*r = row{
		id: s.keyOf(values[fieldID]), group: s.keyOf(values[fieldGroup]), process: process,
		trace: foldTrace(&b.TraceID[i]), span: foldSpan(b.SpanID[i]), parent: foldSpan(b.ParentID[i]),
		start: b.Start[i], end: b.End[i], reward: float32(math.NaN()),
		step: s.count(values[fieldStep]), modelStep: s.count(values[fieldModelStep]),
		input: s.count(values[fieldInput]), output: s.count(values[fieldOutput]),
	}
	t := flags{open: open, soFar: r.output == Unknown && values[fieldOutputSoFar].Present(), numbered: p.attempt != "" || values[fieldAttempt].Present()}
	if t.soFar {
		r.output = s.count(values[fieldOutputSoFar])
	}
	if v := values[fieldReward]; v.Present() {
		if reward, ok := v.Float(); ok && math.Abs(reward) <= math.MaxFloat32 {
			r.reward = float32(reward)
		} else {
			s.mistyped++
		}
	}
	if r.id == NoKey && p.id != "" {
		r.id = s.key([]byte(p.id))
	}
	if session := values[fieldSession]; session.Present() {
		key := bareKey(session)
		if r.instance = instanceOf(key); r.id == NoKey && r.parent == 0 {
			r.id = s.keyOf(session)
		}
		bySession = r.id == key
	}
	if v := values[fieldAttempt]; v.Present() {
		r.instance = instanceOf(bareKey(v))
	} else if t.numbered {
		r.instance = instanceOf(textKey([]byte(p.attempt)))
	}
	var detail record.SpanDetail
	if !open {
		detail = record.ReadSpanDetail(b.Detail.At(i))
	}
	r.traits = s.traitsOf(values, name, t, detail)
	return bySession
}

func instanceOf(key Key) uint32 { return foldSpan(uint64(key) + 1) }

// count reads a step or a number of tokens. Producers write -1 for unknown.
func (s *scanner) count(v record.Value) int32 {
	if !v.Present() {
		return Unknown
	}
	n, ok := v.Int()
	if !ok || n > math.MaxInt32 {
		s.mistyped++
	} else if n >= 0 {
		return int32(n)
	}
	return Unknown
}

// bareKey returns a value's key without remembering its text.
func bareKey(v record.Value) Key {
	switch v.Kind() {
	case record.Absent:
		return NoKey
	case record.String:
		if len(v.Bytes()) == 0 {
			return NoKey
		}
		return textKey(v.Bytes())
	}
	if n, ok := v.Int(); ok && n >= 0 {
		return Key(n)
	}
	return textKey([]byte(v.Text()))
}

func (s *scanner) keyOf(v record.Value) Key {
	key := bareKey(v)
	if key >= hashed && key != NoKey && s.keyNames[key] == "" {
		s.keyNames[key] = clip(v.Text())
	}
	return key
}

func (s *scanner) key(text []byte) Key {
	key := textKey(text)
	if key >= hashed && s.keyNames[key] == "" {
		s.keyNames[key] = clip(string(text))
	}
	return key
}

// longestText keeps an error that quotes a whole response from filling memory.
const longestText = 300

func clip(text string) string {
	if len(text) <= longestText {
		return text
	}
	return strings.ToValidUTF8(text[:longestText], "") + "…"
}

// flags are the traits that are not read from the fields of traits.
type flags struct{ open, soFar, numbered bool }

// mostKnownTraits bounds a scanner's cache where traits do not repeat.
const mostKnownTraits = 1 << 16

// traitsOf returns the index of a span's traits.
func (s *scanner) traitsOf(values []record.Value, name *spanName, f flags, detail record.SpanDetail) int32 {
	failed := detail.Status == record.StatusError
	signature := s.signature[:0]
	for _, flag := range [...]bool{f.open, f.soFar, f.numbered, failed, name.outcome} {
		if signature = append(signature, 0); flag {
			signature[len(signature)-1] = 1
		}
	}
	for field := fieldStage; field < fieldCount; field++ {
		if v := &values[field]; v.Present() {
			signature = appendValue(append(signature, byte(field)), *v)
		}
	}
	if len(values[fieldStage].Bytes()) == 0 {
		signature = append(append(signature, fieldCount), name.stage...)
	}
	var message string
	if failed {
		message = messageOf(detail)
		signature = binary.LittleEndian.AppendUint64(signature, xxh3.HashString(message))
	}
	s.signature = signature
	index, ok := s.knownTraits[string(signature)]
	if !ok {
		if index = s.newTraits(values, name, f, failed, message); len(s.knownTraits) < mostKnownTraits {
			s.knownTraits[string(signature)] = index
		}
	}
	return index
}

func appendValue(b []byte, v record.Value) []byte {
	switch v.Kind() {
	case record.String:
		return append(binary.AppendUvarint(b, uint64(len(v.Bytes()))<<2), v.Bytes()...)
	case record.Bool:
		if v.True() {
			return append(b, 1)
		}
		return append(b, 2)
	}
	return append(append(append(b, 3), label(v)...), 0)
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

func (s *scanner) newTraits(values []record.Value, name *spanName, f flags, failed bool, message string) int32 {
	text := func(field int) string { return label(values[field]) }
	t := traits{
		status: strings.ToLower(text(fieldStatus)), task: text(fieldTask), batch: text(fieldBatch),
		finish: text(fieldFinish), tool: text(fieldTool),
		filterDecision: text(fieldFilterDecision), filterReason: text(fieldFilterReason), dropReason: text(fieldDropReason),
		root: values[fieldRoot].True(), outcome: name.outcome, raised: values[fieldRaised].True(), inferred: values[fieldInferred].True(),
		open: f.open || values[fieldTruncated].True(), numbered: f.numbered, soFar: f.soFar,
	}
	t.state = s.stateOf(t.status)
	t.excluded = values[fieldIncluded].Present() && !values[fieldIncluded].True() || t.dropReason != "" || t.filterDecision == "drop"
	if t.failed = failed || t.raised || t.state == Failed; t.failed {
		t.error = cmp.Or(text(fieldErrorMessage), message, text(fieldErrorType))
	}
	return s.intern(t, cmp.Or(text(fieldStage), clip(name.stage)), text(fieldWorker))
}
