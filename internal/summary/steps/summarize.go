package steps

import (
	"maps"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary"
	"github.com/steplens/steplens/internal/summary/codec"
	"github.com/steplens/steplens/internal/support/unknown"
)

// stretch is the summary of one process's spans that ended in one interval.
type stretch struct {
	// names are indexed by the ids that the ranks use.
	names []string
	ranks []rankData
	// rankAssumed says that the spans without a rank were given the one rank that the other spans name.
	rankAssumed bool
	// notTraining says that the spans were left out, since they have no rank and no name of training, like those of a rollout
	// worker or a server.
	notTraining bool
}

// minNotTrainingSpans is more spans than a trainer is likely to send without one known name.
const minNotTrainingSpans = 1024

// rankData is what a stretch has of one rank: segments, and the spans that are in none.
type rankData struct {
	// rank is the one that the spans name themselves, or unknown.Int.
	rank     int
	spans    []span
	segments []*segment
	// packedReadings are unpacked only for a reader that wants the signals.
	readings       readings
	figures        figures
	packedReadings []byte
}

func (s *stretch) head(c *codec.Coder) {
	c.Flag(&s.rankAssumed)
	c.Flag(&s.notTraining)
	codec.List(c, &s.names, func(name *string) { c.Text(name) })
	codec.List(c, &s.ranks, func(l *rankData) {
		codec.Number(c, &l.rank)
		codec.Length(c, &l.spans)
		codec.TimeFields(c, l.spans, func(s *span) (_, _ *int64) { return &s.start, &s.end })
		codec.Field(c, l.spans, func(s *span) *int64 { return &s.number })
		codec.FloatField(c, l.spans, func(s *span) *float32 { return &s.device })
		codec.Field(c, l.spans, func(s *span) *nameID { return &s.id })
		codec.Field(c, l.spans, func(s *span) *dialect.Role { return &s.role })
		codec.Field(c, l.spans, func(s *span) *flags { return &s.flags })
		codec.List(c, &l.segments, func(s **segment) {
			if c.Reading() {
				*s = &segment{}
			}
			(*s).head(c)
		})
	})
}

// body follows the head.
func (s *stretch) body(c *codec.Coder) {
	for i := range s.ranks {
		l := &s.ranks[i]
		for _, segment := range l.segments {
			c.Bytes(&segment.steps)
			c.Bytes(&segment.columns)
		}
		c.Bytes(&l.packedReadings)
	}
}

// rename replaces the id of every name that the ranks use.
func (s *stretch) rename(to func(nameID) nameID) {
	for _, l := range s.ranks {
		for i := range l.spans {
			l.spans[i].id = to(l.spans[i].id)
		}
		for _, segment := range l.segments {
			segment.rename(to)
		}
	}
}

// spansKind returns the kind of summary with segments, or the one without. The second assumes nothing, and so is never
// contradicted.
func spansKind(d *dialect.Dialect, withSegments bool) summary.Kind {
	name := "spans"
	if withSegments {
		name = "steps"
	}
	return summary.Kind{
		Name: name, Dialect: d, Signal: record.Traces, Columns: record.Times | record.Names | record.Attributes | record.Details, HasHead: true,
		NewSummarizer: func() summary.Summarizer {
			t := &d.Training
			s := &summarizer{
				dialect:      t,
				withSegments: withSegments,
				marks:        record.NewPicker(t.DeviceSeconds, t.Truncated),
				numbers:      record.NewPicker(t.StepNumber),
				ranks:        record.NewPicker(d.Process.Rank),
				signals:      newSignalPicker(t),
				figures:      record.NewPicker([]string{figureName}, []string{figureValue}),
				rollouts:     record.NewPicker(d.Rollouts.ID),
			}
			return s.begin
		},
	}
}

// summarizer is what the stretches of one goroutine share.
type summarizer struct {
	dialect                                           *dialect.Training
	withSegments                                      bool
	marks, numbers, ranks, signals, figures, rollouts *record.Picker

	process *runs.Process
	names   *names
	labels  *record.Memo[label]

	sweep sweep
	// separated and spare are buffers to reuse.
	separated []span
	spare     summary.Spare[span]
	// places has one more than each name's index in the segment that is being made, or zero.
	places [maxNames]int32
}

// maxSharedNames is the most names that the next process takes over, so that one process's flood of names does not use up
// another's.
const maxSharedNames = 256

func (s *summarizer) begin(p *runs.Process) summary.Builder {
	if s.names == nil || p != s.process && s.names.used > maxSharedNames {
		s.names = newNames(s.dialect)
		s.labels = record.NewMemo(s.names.label)
	}
	s.process = p
	return &builder{
		summarizer: s, ranked: p.Rank != unknown.Int, rest: rankData{rank: unknown.Int, spans: s.spare.Take()}, byRank: map[int]*rankData{},
	}
}

// builder collects the spans of a stretch.
type builder struct {
	*summarizer
	// ranked says that the process has a rank, so that those on its spans do not count.
	ranked bool
	byRank map[int]*rankData
	rest   rankData
}

func (b *builder) Add(block *record.Block, from, to int) {
	for i := from; i < to; i++ {
		if !record.Timed(block.Start[i], block.End[i]) {
			continue
		}
		into := &b.rest
		if !b.ranked && b.ranks.Any(block, i) {
			if rank, ok := b.ranks.Pick(block, i)[0].Int(); ok && rank >= 0 && rank <= math.MaxInt32 {
				into = b.byRank[int(rank)]
				if into == nil {
					into = &rankData{rank: int(rank)}
					b.byRank[into.rank] = into
				}
			}
		}
		// Decoding in place saves a copy of the span, which is slow right after its fields were written.
		s := summary.Extend(&into.spans)
		b.decode(block, i, s)
		if (s.role == dialect.RoleStep || s.role == dialect.RoleBackground) && b.signals.Any(block, i) {
			into.read(s.start, b.signals.Pick(block, i))
		} else if s.role == dialect.RoleBackground && b.figures.Any(block, i) {
			into.figures.read(s.start, b.figures.Pick(block, i))
			into.spans = into.spans[:len(into.spans)-1]
		}
	}
}

func (b *builder) decode(block *record.Block, i int, s *span) {
	l := b.labels.At(&block.Name, i)
	s.start, s.end = block.Start[i], block.End[i]
	s.id, s.role = l.id, l.role
	s.number, s.device = unknown.Int, unknown.Float32
	// Rollouts run side by side, so their stages are no phases, though they have the same names.
	if (s.role == dialect.RoleWork || s.role.InLoop()) && b.rollouts.Any(block, i) {
		s.role = dialect.RoleBackground
	}
	if b.marks.Any(block, i) {
		marks := b.marks.Pick(block, i)
		if seconds, ok := marks[0].Float(); ok && seconds >= 0 && seconds <= maxDeviceSeconds {
			s.device = float32(seconds)
		}
		if marks[1].True() {
			s.flags |= truncated
		}
	}
	if s.role == dialect.RoleStep || s.role == dialect.RoleCheckpoint {
		if n, ok := b.numbers.Pick(block, i)[0].Int(); ok && n >= 0 && n <= maxStepNumber {
			s.number = n
		}
		if s.role == dialect.RoleStep && record.ReadSpanDetail(block.Detail.At(i)).Status == record.StatusError {
			s.flags |= failed
		}
	}
}

func (b *builder) Finish() (head, body []byte) {
	var s stretch
	for _, rank := range slices.Sorted(maps.Keys(b.byRank)) {
		s.ranks = append(s.ranks, *b.byRank[rank])
	}
	s.rankAssumed = b.withSegments && len(s.ranks) == 1 && len(b.rest.spans) > 0
	if s.rankAssumed {
		s.ranks[0].add(&b.rest)
	} else {
		s.ranks = append(s.ranks, b.rest)
	}
	if b.withSegments && !b.ranked && len(s.ranks) == 1 && len(s.ranks[0].spans) >= minNotTrainingSpans &&
		!slices.ContainsFunc(s.ranks[0].spans, func(s span) bool {
			return s.role != dialect.RoleWork && s.role != dialect.RoleBackground && !s.role.InLoop()
		}) {
		s = stretch{notTraining: true}
	}
	for i := range s.ranks {
		l := &s.ranks[i]
		l.packedReadings = codec.Encode(l.codeReadings)
		b.names.sort(l.spans)
		l.spans = b.names.takeDeviceTimes(l.spans)
		if b.withSegments {
			b.makeSegments(l)
		}
	}

	s.names = []string{unnamed: "", untraced: ""}
	ids := map[nameID]nameID{unnamed: unnamed, untraced: untraced}
	s.rename(func(id nameID) nameID {
		if _, known := ids[id]; !known {
			ids[id] = nameID(len(s.names))
			s.names = append(s.names, b.names.texts[id])
		}
		return ids[id]
	})
	head, body = codec.Encode(s.head), codec.Encode(s.body)
	b.spare.Give(b.rest.spans)
	return head, body
}

// add takes in a later stretch of the same rank, or the spans that name no rank.
func (l *rankData) add(other *rankData) {
	l.spans = append(l.spans, other.spans...)
	l.segments = append(l.segments, other.segments...)
	for name, readings := range other.figures {
		l.figures.add(name, readings...)
	}
	for signal, readings := range other.readings {
		if signal == len(l.readings) {
			l.readings = append(l.readings, readings)
		} else {
			l.readings[signal] = append(l.readings[signal], readings...)
		}
	}
}
