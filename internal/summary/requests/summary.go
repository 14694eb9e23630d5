package requests

import (
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/summary"
	"github.com/steplens/steplens/internal/summary/codec"
	"github.com/steplens/steplens/internal/summary/rollouts"
)

// stretch is the summary of one process's spans that ended in one interval.
type stretch struct {
	entries []entry
	// ids has the entries' request ids, end to end.
	ids     []byte
	threads []thread
	stages  []stage
	fronts  []front
	// These are indexed by the labels of the entries and the threads.
	replicaKeys                         []replicaKey
	modelNames, finishNames, errorNames []string
}

// entry is a row as a summary has it, before it has been joined to any other.
type entry struct {
	Request
	// The ids are whole, since any row may be the slowest of some window.
	trace        [2]uint64
	span, parent uint64
	idBytes      int32
	// shared is the key that a root shares with its other leg, or a client's tracerKey.
	shared uint64
}

func rowsKind(d *dialect.Dialect) summary.Kind {
	return summary.Kind{
		Name: "requests", Dialect: d, Signal: record.Traces, Columns: record.AllColumns &^ record.Envelopes,
		NewSummarizer: func() summary.Summarizer { return newReader(d).begin },
	}
}

// code both writes and reads the summary, depending on the Coder.
func (s *stretch) code(c *codec.Coder) {
	codec.Length(c, &s.entries)
	e := s.entries
	codec.Field(c, e, func(e *entry) *int64 { return &e.Arrival })
	codec.Field(c, e, func(e *entry) *rollouts.Key { return &e.Rollout })
	codec.FloatField(c, e, func(e *entry) *float32 { return &e.TTFT })
	codec.FloatField(c, e, func(e *entry) *float32 { return &e.TPOT })
	codec.FloatField(c, e, func(e *entry) *float32 { return &e.E2E })
	codec.FloatField(c, e, func(e *entry) *float32 { return &e.Routing })
	codec.FloatField(c, e, func(e *entry) *float32 { return &e.Queue })
	codec.FloatField(c, e, func(e *entry) *float32 { return &e.Prefill })
	codec.FloatField(c, e, func(e *entry) *float32 { return &e.KVTransfer })
	codec.FloatField(c, e, func(e *entry) *float32 { return &e.FrontEnd })
	codec.FloatField(c, e, func(e *entry) *float32 { return &e.Gap })
	codec.FloatField(c, e, func(e *entry) *float32 { return &e.CutOff })
	codec.Field(c, e, func(e *entry) *Ending { return &e.Ending })
	codec.Field(c, e, func(e *entry) *int32 { return &e.CachedTokens })
	codec.Field(c, e, func(e *entry) *int32 { return &e.InputTokens })
	codec.Field(c, e, func(e *entry) *int32 { return &e.OutputTokens })
	codec.Field(c, e, func(e *entry) *Label { return &e.Replica })
	codec.Field(c, e, func(e *entry) *Label { return &e.Model })
	codec.Field(c, e, func(e *entry) *Label { return &e.Finish })
	codec.Field(c, e, func(e *entry) *Label { return &e.Error })
	codec.Field(c, e, func(e *entry) *Label { return &e.prefillServer })
	codec.Field(c, e, func(e *entry) *Role { return &e.Role })
	codec.Field(c, e, func(e *entry) *kind { return &e.kind })
	codec.Field(c, e, func(e *entry) *marks { return &e.marks })
	codec.Field(c, e, func(e *entry) *uint64 { return &e.trace[0] })
	codec.Field(c, e, func(e *entry) *uint64 { return &e.trace[1] })
	codec.Field(c, e, func(e *entry) *uint64 { return &e.span })
	codec.Field(c, e, func(e *entry) *uint64 { return &e.parent })
	codec.Field(c, e, func(e *entry) *uint64 { return &e.shared })
	codec.Field(c, e, func(e *entry) *int32 { return &e.idBytes })
	c.Bytes(&s.ids)

	codec.Length(c, &s.threads)
	codec.TimeFields(c, s.threads, func(t *thread) (_, _ *int64) { return &t.start, &t.end })
	codec.Field(c, s.threads, func(t *thread) *uint64 { return &t.self })
	codec.Field(c, s.threads, func(t *thread) *uint64 { return &t.parent })
	codec.Field(c, s.threads, func(t *thread) *int32 { return &t.rank })
	codec.Field(c, s.threads, func(t *thread) *Label { return &t.replica })
	codec.Field(c, s.threads, func(t *thread) *Label { return &t.cause })

	codec.Length(c, &s.stages)
	codec.Field(c, s.stages, func(s *stage) *uint64 { return &s.parent })
	codec.Field(c, s.stages, func(s *stage) *int64 { return &s.start })
	codec.FloatField(c, s.stages, func(s *stage) *float32 { return &s.seconds })
	codec.Field(c, s.stages, func(s *stage) *stageKind { return &s.kind })

	codec.Length(c, &s.fronts)
	codec.TimeFields(c, s.fronts, func(f *front) (_, _ *int64) { return &f.start, &f.end })
	codec.Field(c, s.fronts, func(f *front) *uint64 { return &f.self })
	codec.Field(c, s.fronts, func(f *front) *uint64 { return &f.parent })
	codec.Field(c, s.fronts, func(f *front) *Label { return &f.replica })

	codec.List(c, &s.replicaKeys, func(k *replicaKey) {
		c.Text(&k.name, &k.port, &k.service)
		codec.Number(c, &k.process)
	})
	for _, list := range []*[]string{&s.modelNames, &s.finishNames, &s.errorNames} {
		codec.List(c, list, func(text *string) { c.Text(text) })
	}
}

// relabel replaces each label by what a function for its list gives.
func (s *stretch) relabel(replica, model, finish, cause func(Label) Label) {
	for i := range s.entries {
		e := &s.entries[i]
		e.Replica = replica(e.Replica)
		e.prefillServer = replica(e.prefillServer)
		e.Model = model(e.Model)
		e.Finish = finish(e.Finish)
		e.Error = cause(e.Error)
	}
	for i := range s.threads {
		t := &s.threads[i]
		t.replica = replica(t.replica)
		t.cause = cause(t.cause)
	}
	for i := range s.fronts {
		s.fronts[i].replica = replica(s.fronts[i].replica)
	}
}

// translate returns a function that maps the labels of a list to those of a labeller. The labeller is given only the values
// whose labels are looked up.
func translate[T comparable](values []T, to *labeller[T]) func(Label) Label {
	known := make([]Label, len(values))
	return func(label Label) Label {
		if label == 0 || label == Overflow {
			return label
		}
		if known[label] == 0 {
			known[label] = to.label(values[label])
		}
		return known[label]
	}
}

func (r *builder) Finish() (head, body []byte) {
	from := r.labels
	own := newLabels()
	r.relabel(translate(from.replicas.values, own.replicas), translate(from.models.values, own.models),
		translate(from.finishes.values, own.finishes), translate(from.errors.values, own.errors))
	r.replicaKeys = own.replicas.values
	r.modelNames = own.models.values
	r.finishNames = own.finishes.values
	r.errorNames = own.errors.values
	defer r.spare.Give(r.entries)
	return nil, codec.Encode(r.code)
}
