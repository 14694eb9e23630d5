package rollouts

import (
	"fmt"
	"maps"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary"
	"github.com/steplens/steplens/internal/summary/codec"
	"github.com/steplens/steplens/internal/summary/openspan"
	"github.com/steplens/steplens/internal/support/unknown"
)

// Whether a span is a rollout's may depend on spans of other processes, so a summary has a row for every span.

// class is what a span says by itself of its rollout.
type class uint8

const (
	// named has its rollout's id, and bySession only its session's.
	named class = iota
	bySession
	// unnamed is a whole rollout that has no id.
	unnamed
	// agent is a whole rollout too, unless it lies within another.
	agent
)

// entry is a row as a summary has it. Its traits are an index of its section's.
type entry struct {
	row
	class class
	// mistyped counts its numbers that could not be read.
	mistyped uint8
}

// section is some entries, with the texts that they refer to.
type section struct {
	entries []entry
	traits  []textTraits
	// names has the text of each of the keys.
	keys  []Key
	names []string
}

// textTraits have their stage and worker as text, and not yet as the run's numbers.
type textTraits struct {
	traits
	stageName, workerName string
	// reported marks a row that was made from a report of an open span.
	reported bool
}

func (s *section) code(c *codec.Coder) {
	codec.Length(c, &s.entries)
	e := s.entries
	codec.TimeFields(c, e, func(e *entry) (_, _ *int64) { return &e.start, &e.end })
	codec.Field(c, e, func(e *entry) *Key { return &e.id })
	codec.Field(c, e, func(e *entry) *Key { return &e.group })
	codec.Field(c, e, func(e *entry) *uint64 { return &e.trace })
	codec.Field(c, e, func(e *entry) *uint32 { return &e.span })
	codec.Field(c, e, func(e *entry) *uint32 { return &e.parent })
	codec.Field(c, e, func(e *entry) *uint32 { return &e.instance })
	codec.Field(c, e, func(e *entry) *int32 { return &e.traits })
	codec.Field(c, e, func(e *entry) *int32 { return &e.step })
	codec.Field(c, e, func(e *entry) *int32 { return &e.modelStep })
	codec.Field(c, e, func(e *entry) *int32 { return &e.input })
	codec.Field(c, e, func(e *entry) *int32 { return &e.output })
	codec.FloatField(c, e, func(e *entry) *float32 { return &e.reward })
	codec.Field(c, e, func(e *entry) *class { return &e.class })
	codec.Field(c, e, func(e *entry) *uint8 { return &e.mistyped })
	codec.List(c, &s.traits, func(t *textTraits) {
		c.Text(&t.stageName, &t.workerName, &t.status, &t.task, &t.batch, &t.finish, &t.tool, &t.code, &t.error, &t.filterDecision,
			&t.filterReason, &t.dropReason)
		c.Flag(&t.root, &t.agent, &t.outcome, &t.failed, &t.raised, &t.excluded, &t.inferred, &t.open, &t.numbered, &t.soFar, &t.reported)
		codec.Number(c, &t.state)
		codec.Number(c, &t.role)
	})
	codec.List(c, &s.keys, func(k *Key) { codec.Number(c, k) })
	codec.List(c, &s.names, func(name *string) { c.Text(name) })
}

// stretch is the summary of one process's spans, or of its reports of open spans, in one interval.
type stretch struct {
	// own and rest are encoded sections. Own has the spans that name a rollout or are one. Rest has the others, and is decoded
	// only if the run has rollouts.
	own, rest []byte
	// steps are those of rest that mark a step.
	steps []stepSpan
	// mistimed are the ids that have a span which ended, at an impossible time.
	mistimed []Key
}

func (s *stretch) code(c *codec.Coder) {
	c.Bytes(&s.own)
	c.Bytes(&s.rest)
	codec.List(c, &s.steps, func(step *stepSpan) {
		codec.Number(c, &step.start, &step.end)
		codec.Number(c, &step.step)
	})
	codec.List(c, &s.mistimed, func(k *Key) { codec.Number(c, k) })
}

func kindOf(signal record.Signal, d *dialect.Dialect) summary.Kind {
	kind := summary.Kind{Name: "rollouts", Dialect: d, Signal: signal, Columns: record.AllColumns &^ record.Envelopes}
	if signal == record.Logs {
		kind.Name = "openrollouts"
	}
	kind.NewSummarizer = func() summary.Summarizer {
		names := &d.Rollouts
		s := &summarizer{
			reader: newReader(names), events: openspan.NewReader(), idPicker: record.NewPicker(names.ID),
			sessionPicker: record.NewPicker(names.Session),
			spanNames:     record.NewMemo(func(name string) *spanName { return new(readName(name, names)) }),
		}
		return s.begin
	}
	return kind
}

// summarizer is what the stretches of one goroutine share.
type summarizer struct {
	reader
	events                  openspan.Reader
	idPicker, sessionPicker *record.Picker
	spanNames               *record.Memo[*spanName]
	process                 *runs.Process
	spare                   summary.Spare[entry]
}

func (s *summarizer) begin(p *runs.Process) summary.Builder {
	if p != s.process {
		s.process = p
		s.beginProcess(p)
	}
	return &builder{summarizer: s, ownEntries: s.spare.Take(), open: map[Ref]int{}}
}

// builder collects the rows of a stretch.
type builder struct {
	*summarizer
	stretch
	ownEntries, restEntries []entry
	// open has the index in ownEntries of each span that was reported as open.
	open map[Ref]int
}

func (b *builder) Add(block *record.Block, from, to int) {
	for i := from; i < to; i++ {
		switch {
		case block.Signal == record.Logs:
			b.addOpen(block, i)
		case record.Timed(block.Start[i], block.End[i]):
			b.addSpan(block, i)
		case block.End[i] != 0:
			b.sift(block, i, b.spanNames.At(&block.Name, i))
			b.mistimed = append(b.mistimed, b.key(fieldID), KeyOf([]byte(b.processID)))
		}
	}
}

func (b *builder) addSpan(block *record.Block, i int) {
	name, e := b.spanNames.At(&block.Name, i), entry{}
	b.sift(block, i, name)
	b.mistyped = 0
	onlySession := b.read(&e.row, name, false)
	e.mistyped = uint8(b.mistyped)
	switch {
	case b.processID != "", name.scope > 0 && e.id != NoKey, b.idPicker.Any(block, i),
		block.ParentID[i] == 0 && b.sessionPicker.Any(block, i):
		if onlySession {
			e.class = bySession
		}
		*summary.Extend(&b.ownEntries) = e
	case name.unnamed || b.traits[e.traits].agent:
		e.id = b.remember(fmt.Appendf(nil, "%016x", block.SpanID[i]))
		e.class = unnamed
		if !name.unnamed {
			e.class = agent
		}
		*summary.Extend(&b.ownEntries) = e
	default:
		if name.step && e.step != unknown.Int {
			b.steps = append(b.steps, stepSpan{e.start, e.end, e.step})
		}
		*summary.Extend(&b.restEntries) = e
	}
}

// addOpen keeps the last report of each open span. Assembly drops those that did end.
func (b *builder) addOpen(block *record.Block, i int) {
	if !b.idPicker.Any(block, i) {
		return
	}
	report, ok := b.events.Read(block, i)
	if !ok {
		return
	}
	ref := RefOf(block.TraceID[i], block.SpanID[i])
	at, known := b.open[ref]
	if !known {
		at = len(b.ownEntries)
		b.ownEntries = append(b.ownEntries, entry{})
		b.open[ref] = at
	}
	if r := &b.ownEntries[at].row; report.Seen > r.end {
		name := new(readName(report.Name, b.names))
		b.sift(block, i, name)
		b.read(r, name, true)
		r.start = report.Start
		r.end = report.Seen
		r.parent = foldSpan(report.ParentID)
	}
}

func (b *builder) Finish() (head, body []byte) {
	b.own, b.rest = b.encode(b.ownEntries), b.encode(b.restEntries)
	b.spare.Give(b.ownEntries)
	slices.Sort(b.mistimed)
	b.mistimed = slices.Compact(b.mistimed)
	return nil, codec.Encode(b.code)
}

// encode returns the section of some entries, or nothing if there are none.
func (b *builder) encode(entries []entry) []byte {
	if len(entries) == 0 {
		return nil
	}
	s := section{entries: entries}
	places := map[int32]int32{}
	names := map[Key]string{}
	for i := range entries {
		e := &entries[i]
		place, known := places[e.traits]
		if !known {
			place = int32(len(s.traits))
			s.traits = append(s.traits, b.traits[e.traits])
			places[e.traits] = place
		}
		e.traits = place
		for _, key := range [...]Key{e.id, e.group} {
			if key.isHash() {
				names[key] = b.keyNames[key]
			}
		}
	}
	s.keys = slices.Collect(maps.Keys(names))
	for _, key := range s.keys {
		s.names = append(s.names, names[key])
	}
	return codec.Encode(s.code)
}
