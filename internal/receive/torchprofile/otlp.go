package torchprofile

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/zeebo/xxh3"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/keyvalue"
	"github.com/steplens/steplens/internal/runs"
)

// LostItsDate reports whether a trace that is cut off lacks its base time, which some versions write last.
func (t *Trace) LostItsDate() bool {
	all := t.spans()
	return len(all) == 0 || !t.isArray && !t.isDated(all[0].start)
}

// MayBeForeign reports whether nothing shows that a trace is PyTorch's. Other programs write arrays of such events too.
func (t *Trace) MayBeForeign() bool { return t.isArray && len(t.spans()) == 0 }

func (t *Trace) isDated(at int64) bool { return t.base+at >= record.EarliestUnixNano }

// OTLP returns the rank's resource and spans, or no spans if the trace is not
// PyTorch's. file is the name of its file, if it has one. Ids come from the
// content, so that a second import adds nothing.
func (t *Trace) OTLP(file string) (resource []*commonpb.KeyValue, spans []*tracepb.Span) {
	all := t.spans()
	if len(all) == 0 {
		return nil, nil
	}
	// The profiler opens one more step after the last, and closes it when it stops.
	if last := len(all) - 1; last > 0 && all[last].step != none && !t.workedIn(all[last].interval) {
		all = all[:last]
	}
	base := t.base
	if !t.isDated(all[0].start) {
		// Reports leave out earlier times. Traces from one clock keep their distance.
		base = record.EarliestUnixNano
	}
	resource = t.resource(t.name(file), all)
	seed := xxh3.HashString(fmt.Sprint(base + all[0].start))
	for _, attribute := range resource {
		v := attribute.Value
		seed = xxh3.HashStringSeed(fmt.Sprint(attribute.Key, v.GetStringValue(), v.GetIntValue()), seed)
	}

	var open []*tracepb.Span
	for i, s := range all {
		hash := xxh3.Hash128Seed(binary.LittleEndian.AppendUint64(nil, uint64(i)), seed).Bytes()
		out := &tracepb.Span{
			TraceId: hash[:], SpanId: hash[8:], Name: s.name, Kind: tracepb.Span_SPAN_KIND_INTERNAL,
			StartTimeUnixNano: uint64(base + s.start), EndTimeUnixNano: uint64(base + s.end),
		}
		for len(open) > 0 && open[len(open)-1].EndTimeUnixNano < max(out.EndTimeUnixNano, out.StartTimeUnixNano+1) {
			open = open[:len(open)-1]
		}
		if len(open) > 0 {
			out.TraceId, out.ParentSpanId = open[len(open)-1].TraceId, open[len(open)-1].SpanId
		}
		if s.step != none {
			out.Attributes = append(out.Attributes, keyvalue.Of("dl.iteration", s.step))
		}
		if s.device != none {
			out.Attributes = append(out.Attributes, keyvalue.Of("steplens.device.duration_seconds", float64(s.device)/1e9))
		}
		spans = append(spans, out)
		if !strings.HasSuffix(s.name, asyncSuffix) {
			open = append(open, out)
		}
	}
	// The id is the trace's own, and merges with those of its job's other traces.
	started := runs.Instant(base + all[0].start).Format("20060102-150405")
	return append(resource, keyvalue.Of("run.id", fmt.Sprintf("profile-%s-%08x", started, uint32(seed)))), spans
}

func (t *Trace) workedIn(step interval) bool { return within(union(t.operators), step) != nil }

// resource says all that is known of the process, other than its run.
func (t *Trace) resource(name string, all []span) []*commonpb.KeyValue {
	list := []*commonpb.KeyValue{
		keyvalue.Of("service.name", runs.ProfilerService),
		keyvalue.Of("steplens.run.provisional", true),
	}
	rank := t.rank
	if rank < 0 {
		rank = rankIn(name)
	}
	isCollective := func(s span) bool { return strings.HasSuffix(s.name, asyncSuffix) }
	if rank >= 0 {
		list = append(list, keyvalue.Of("dl.rank", rank))
	} else if slices.ContainsFunc(all, isCollective) {
		list = append(list, keyvalue.Of(runs.ProfileName, name))
	}
	if t.worldSize > 0 {
		list = append(list, keyvalue.Of("dl.world_size", t.worldSize))
	}
	if t.host != "" {
		list = append(list, keyvalue.Of("host.name", t.host))
	}
	if pid, err := strconv.ParseInt(t.mainThread().pid, 10, 64); err == nil {
		list = append(list, keyvalue.Of("process.pid", pid))
	}
	if !t.isDated(all[0].start) {
		list = append(list, keyvalue.Of(runs.ProfileUndated, true))
	}
	if slices.ContainsFunc(t.annotations, func(a annotation) bool { return stepOf(a) != none }) {
		first, last := stepRange(all)
		list = append(list, keyvalue.Of(runs.ProfileFirstStep, first), keyvalue.Of(runs.ProfileLastStep, last),
			keyvalue.Of(runs.ProfileFirstEvent, t.firstEvent))
	}
	return list
}

// stepRange returns the numbers of the first and the last step.
func stepRange(all []span) (first, last int64) {
	first, last = none, none
	for _, s := range all {
		if s.step == none {
			continue
		}
		if first == none {
			first = s.step
		}
		last = s.step
	}
	return first, last
}
