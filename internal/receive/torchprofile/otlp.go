package torchprofile

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/steplens/steplens/internal/support/unknown"

	"github.com/zeebo/xxh3"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	logspb "go.opentelemetry.io/proto/otlp/logs/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/keyvalue"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/runs/gpustep"
)

// LostItsDate reports whether a trace that is cut off lacks its base time, which some versions write last.
func (t *Trace) LostItsDate() bool { return len(t.result().spans) == 0 || !t.isArray && !t.isDated() }

// MayBeForeign reports whether nothing shows that a trace is PyTorch's. Other programs write arrays of such events too.
func (t *Trace) MayBeForeign() bool { return t.isArray && len(t.result().spans) == 0 }

func (t *Trace) isDated() bool { return t.base+t.result().began >= record.EarliestUnixNano }

// origin is what to add to the trace's times to get Unix nanoseconds. An undated trace is moved to the year 2000, since
// reports leave out earlier times. All get the same offset, so traces from one clock stay aligned.
func (t *Trace) origin() int64 {
	if t.isDated() {
		return t.base
	}
	return record.EarliestUnixNano
}

// OTLP returns the rank's resource and spans, or no spans if the trace is not
// PyTorch's. file is the name of its file, if it has one. Ids come from the
// content, so that a second import adds nothing.
func (t *Trace) OTLP(file string) (resource []*commonpb.KeyValue, spans []*tracepb.Span) {
	line, base := t.result(), t.origin()
	if len(line.spans) == 0 {
		return nil, nil
	}
	resource = t.resource(t.name(file), line.spans)
	seed := xxh3.HashString(fmt.Sprint(base + line.began))
	for _, attribute := range resource {
		v := attribute.Value
		seed = xxh3.HashStringSeed(fmt.Sprint(attribute.Key, v.GetStringValue(), v.GetIntValue()), seed)
	}
	idle := map[int64]int64{}
	for _, step := range line.steps {
		for _, share := range step.Shares {
			idle[step.Start] += share.Idle
		}
	}

	var open []*tracepb.Span
	for i, s := range line.spans {
		hash := xxh3.Hash128Seed(binary.LittleEndian.AppendUint64(nil, uint64(i)), seed).Bytes()
		out := &tracepb.Span{
			TraceId: hash[:], SpanId: hash[8:], Name: s.name, Kind: tracepb.Span_SPAN_KIND_INTERNAL,
			StartTimeUnixNano: uint64(base + s.start), EndTimeUnixNano: uint64(base + s.end),
		}
		// A collective may outlast the span that it began in.
		async := strings.HasSuffix(s.name, asyncSuffix)
		until := max(out.EndTimeUnixNano, out.StartTimeUnixNano+1)
		if async {
			until = out.StartTimeUnixNano + 1
		}
		for len(open) > 0 && open[len(open)-1].EndTimeUnixNano < until {
			open = open[:len(open)-1]
		}
		if len(open) > 0 {
			out.TraceId, out.ParentSpanId = open[len(open)-1].TraceId, open[len(open)-1].SpanId
		}
		addSeconds := func(key string, nanoseconds int64) {
			out.Attributes = append(out.Attributes, keyvalue.Of(key, float64(nanoseconds)/1e9))
		}
		if isStep(s) {
			out.Attributes = append(out.Attributes, keyvalue.Of("dl.iteration", s.step))
		}
		if len(line.steps) > 0 && (!async || s.host != interval{}) {
			addSeconds("steplens.device.duration_seconds", s.length())
		}
		if s.host != (interval{}) {
			addSeconds("steplens.host.duration_seconds", s.host.length())
		}
		if isStep(s) && len(line.steps) > 0 {
			addSeconds("steplens.gpu.idle_seconds", idle[s.start])
		}
		spans = append(spans, out)
		if !async {
			open = append(open, out)
		}
	}
	// The id is the trace's own, and merges with those of its job's other traces.
	started := runs.Instant(base + line.began).Format("20060102-150405")
	return append(resource, keyvalue.Of("run.id", fmt.Sprintf("profile-%s-%08x", started, uint32(seed)))), spans
}

// Events yields an event for each step, if the trace has kernels. Each has the time at which its step began.
func (t *Trace) Events() iter.Seq[*logspb.LogRecord] {
	return func(yield func(*logspb.LogRecord) bool) {
		line := t.result()
		for i, step := range line.steps {
			step.Start += t.origin()
			// These hold only whole numbers and texts.
			figures, _ := json.Marshal(step)
			lanes, _ := json.Marshal(line.lanes[i])
			if !yield(&logspb.LogRecord{
				EventName: gpustep.EventName, TimeUnixNano: uint64(step.Start), SeverityNumber: logspb.SeverityNumber_SEVERITY_NUMBER_INFO,
				Attributes: []*commonpb.KeyValue{
					keyvalue.Of("dl.iteration", step.Number), keyvalue.Of(gpustep.FiguresKey, string(figures)),
					keyvalue.Of(gpustep.LanesKey, string(lanes)),
				},
			}) {
				return
			}
		}
	}
}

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
	isAsync := func(s span) bool { return strings.HasSuffix(s.name, asyncSuffix) }
	if rank >= 0 {
		list = append(list, keyvalue.Of("dl.rank", rank))
	} else if slices.ContainsFunc(all, isAsync) {
		list = append(list, keyvalue.Of(runs.ProfileName, name))
	}
	if t.worldSize > 0 {
		list = append(list, keyvalue.Of("dl.world_size", t.worldSize))
	}
	if t.host != "" {
		list = append(list, keyvalue.Of("host.name", t.host))
	}
	if pid, err := strconv.ParseInt(t.mainThread().id.pid, 10, 64); err == nil {
		list = append(list, keyvalue.Of("process.pid", pid))
	}
	if !t.isDated() {
		list = append(list, keyvalue.Of(runs.ProfileUndated, true))
	}
	if count := t.result().incomplete; count > 0 {
		list = append(list, keyvalue.Of(runs.ProfileIncomplete, int64(count)))
	}
	if line := t.result(); len(line.steps) > 0 {
		list = append(list, keyvalue.Of(runs.ProfileBegan, t.origin()+line.began))
		if !t.HasSteps() {
			list = append(list, keyvalue.Of(runs.ProfileUnmarked, true))
		}
	}
	if slices.ContainsFunc(t.annotations, func(a annotation) bool { return stepOf(a) != unknown.Int }) {
		first, last := stepRange(all)
		list = append(list, keyvalue.Of(runs.ProfileFirstStep, first), keyvalue.Of(runs.ProfileLastStep, last),
			keyvalue.Of(runs.ProfileFirstEvent, t.firstEvent))
	}
	return list
}

// stepRange returns the numbers of the first and the last step.
func stepRange(all []span) (first, last int64) {
	first, last = unknown.Int, unknown.Int
	for _, s := range all {
		if s.step == unknown.Int {
			continue
		}
		if first == unknown.Int {
			first = s.step
		}
		last = s.step
	}
	return first, last
}
