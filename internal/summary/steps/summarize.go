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
	// names are indexed by the ids that the lanes use.
	names []string
	lanes []lane
	// mixed says that spans which name no rank were taken to be of the one rank that the others name.
	mixed bool
	// foreign says that its spans are left out, since they have no rank and no name of training. They are a rollout worker's or a server's.
	foreign bool
}

// minForeignSpans are more than a trainer is likely to make without one name that is known.
const minForeignSpans = 1024

// lane is what a stretch has of one rank: sheets of steps that were summed up, and the spans that are in none.
type lane struct {
	// rank is the one that the spans name themselves, or unknown.Int.
	rank   int
	spans  []span
	sheets []*sheet
	// packedReadings are unpacked only for a reader that wants the signals.
	readings       readings
	figures        figures
	packedReadings []byte
}

func (s *stretch) head(c *codec.Coder) {
	c.Flag(&s.mixed)
	c.Flag(&s.foreign)
	codec.List(c, &s.names, func(name *string) { c.Text(name) })
	codec.List(c, &s.lanes, func(l *lane) {
		codec.Number(c, &l.rank)
		codec.Length(c, &l.spans)
		codec.TimeFields(c, l.spans, func(s *span) (_, _ *int64) { return &s.start, &s.end })
		codec.Field(c, l.spans, func(s *span) *int64 { return &s.number })
		codec.FloatField(c, l.spans, func(s *span) *float32 { return &s.device })
		codec.Field(c, l.spans, func(s *span) *nameID { return &s.id })
		codec.Field(c, l.spans, func(s *span) *dialect.Role { return &s.role })
		codec.Field(c, l.spans, func(s *span) *flags { return &s.flags })
		codec.List(c, &l.sheets, func(s **sheet) {
			if c.Reading() {
				*s = &sheet{}
			}
			(*s).head(c)
		})
	})
}

// body follows the head.
func (s *stretch) body(c *codec.Coder) {
	for i := range s.lanes {
		l := &s.lanes[i]
		for _, sheet := range l.sheets {
			c.Bytes(&sheet.steps)
			c.Bytes(&sheet.columns)
		}
		c.Bytes(&l.packedReadings)
	}
}

// rename replaces the id of every name that the lanes use.
func (s *stretch) rename(to func(nameID) nameID) {
	for _, l := range s.lanes {
		for i := range l.spans {
			l.spans[i].id = to(l.spans[i].id)
		}
		for _, sheet := range l.sheets {
			sheet.rename(to)
		}
	}
}

// spansKind makes sheets only if it is to sum up. Without them it is a kind of its own, which never has to be refused.
func spansKind(d *dialect.Dialect, sumUp bool) summary.Kind {
	name := "spans"
	if sumUp {
		name = "steps"
	}
	return summary.Kind{
		Name: name, Dialect: d, Signal: record.Traces, Columns: record.Times | record.Names | record.Attributes | record.Details, HasHead: true,
		NewSummarizer: func() summary.Summarizer {
			t := &d.Training
			s := &summarizer{
				dialect: t, sumUp: sumUp, marks: record.NewPicker(t.DeviceSeconds, t.Truncated), numbers: record.NewPicker(t.StepNumber),
				ranks: record.NewPicker(d.Process.Rank), signals: newSignalPicker(t), figures: record.NewPicker([]string{figureName}, []string{figureValue}),
				rollouts: record.NewPicker(d.Rollouts.ID),
			}
			return s.begin
		},
	}
}

// summarizer is what the stretches of one goroutine share.
type summarizer struct {
	dialect                                           *dialect.Training
	sumUp                                             bool
	marks, numbers, ranks, signals, figures, rollouts *record.Picker

	process *runs.Process
	names   *names
	labels  *record.Memo[label]

	sweep sweep
	// arranged and spare are memory to use again.
	arranged []span
	spare    summary.Spare[span]
	// places has one more than each name's index in the sheet that is being made, or zero.
	places [maxNames]int32
}

// sharedNames may be taken over from one process by the next. A flood of them must not use up another's.
const sharedNames = 256

func (s *summarizer) begin(p *runs.Process) summary.Builder {
	if s.names == nil || p != s.process && s.names.used > sharedNames {
		s.names = newNames(s.dialect)
		s.labels = record.NewMemo(s.names.label)
	}
	s.process = p
	return &builder{summarizer: s, ranked: p.Rank != unknown.Int, rest: lane{rank: unknown.Int, spans: s.spare.Take()}, byRank: map[int]*lane{}}
}

// builder collects the spans of a stretch.
type builder struct {
	*summarizer
	// ranked says that the process has a rank, so that those on its spans do not count.
	ranked bool
	byRank map[int]*lane
	rest   lane
}

func (b *builder) Add(block *record.Block, from, to int) {
	for i := from; i < to; i++ {
		if !record.Timed(block.Start[i], block.End[i]) {
			continue
		}
		into := &b.rest
		if !b.ranked && b.ranks.Any(block, i) {
			if rank, ok := b.ranks.Pick(block, i)[0].Int(); ok && rank >= 0 && rank <= math.MaxInt32 {
				if into = b.byRank[int(rank)]; into == nil {
					into = &lane{rank: int(rank)}
					b.byRank[into.rank] = into
				}
			}
		}
		// Decoding in place spares a copy, which would wait for the fields to be stored.
		s := summary.Extend(&into.spans)
		if b.decode(block, i, s); (s.role == dialect.RoleStep || s.role == dialect.RoleBackground) && b.signals.Any(block, i) {
			into.read(s.start, b.signals.Pick(block, i))
		} else if s.role == dialect.RoleBackground && b.figures.Any(block, i) {
			into.figures.read(s.start, b.figures.Pick(block, i))
			into.spans = into.spans[:len(into.spans)-1]
		}
	}
}

func (b *builder) decode(block *record.Block, i int, s *span) {
	l := b.labels.At(&block.Name, i)
	s.start, s.end, s.number, s.device, s.id, s.role = block.Start[i], block.End[i], noNumber, -1, l.id, l.role
	// Rollouts run side by side, so their stages are no phases, though they have the same names.
	if (s.role == dialect.RoleWork || s.role.InLoop()) && b.rollouts.Any(block, i) {
		s.role = dialect.RoleBackground
	}
	if b.marks.Any(block, i) {
		marks := b.marks.Pick(block, i)
		if seconds, ok := marks[0].Float(); ok && seconds >= 0 && seconds <= longestDeviceSeconds {
			s.device = float32(seconds)
		}
		if marks[1].True() {
			s.flags |= truncated
		}
	}
	if s.role == dialect.RoleStep || s.role == dialect.RoleCheckpoint {
		if n, ok := b.numbers.Pick(block, i)[0].Int(); ok && n >= 0 && n <= largestNumber {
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
		s.lanes = append(s.lanes, *b.byRank[rank])
	}
	if s.mixed = b.sumUp && len(s.lanes) == 1 && len(b.rest.spans) > 0; s.mixed {
		s.lanes[0].add(&b.rest)
	} else {
		s.lanes = append(s.lanes, b.rest)
	}
	if b.sumUp && !b.ranked && len(s.lanes) == 1 && len(s.lanes[0].spans) >= minForeignSpans &&
		!slices.ContainsFunc(s.lanes[0].spans, func(s span) bool {
			return s.role != dialect.RoleWork && s.role != dialect.RoleBackground && !s.role.InLoop()
		}) {
		s = stretch{foreign: true}
	}
	for i := range s.lanes {
		l := &s.lanes[i]
		l.packedReadings = codec.Encode(l.codeReadings)
		b.names.sort(l.spans)
		l.spans = b.names.takeDeviceTimes(l.spans)
		if b.sumUp {
			b.sumSteps(l)
		}
	}

	s.names = []string{unnamed: "", untraced: ""}
	ids := map[nameID]nameID{unnamed: unnamed, untraced: untraced}
	s.rename(func(id nameID) nameID {
		if _, known := ids[id]; !known {
			ids[id], s.names = nameID(len(s.names)), append(s.names, b.names.texts[id])
		}
		return ids[id]
	})
	head, body = codec.Encode(s.head), codec.Encode(s.body)
	b.spare.Give(b.rest.spans)
	return head, body
}

// add takes in a later stretch of the same rank, or the spans that name no rank.
func (l *lane) add(other *lane) {
	l.spans, l.sheets = append(l.spans, other.spans...), append(l.sheets, other.sheets...)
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
