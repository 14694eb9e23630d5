package torchprofile

import (
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"

	"github.com/zeebo/xxh3"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/steplens/steplens/internal/keyvalue"
	"github.com/steplens/steplens/internal/model"
	"github.com/steplens/steplens/internal/record"
)

// Dated reports whether the trace's times are known. Some versions write their base last, so a cut loses it.
func (t *Trace) Dated() bool {
	return len(t.annotations) > 0 && record.Timed(t.base+t.annotations[0].start, t.base+t.annotations[0].start)
}

// OTLP returns the rank's resource and spans, or no spans if the trace has no
// annotation. Ids come from the content, so that a second import adds nothing.
func (t *Trace) OTLP() (resource []*commonpb.KeyValue, spans []*tracepb.Span) {
	all := t.spans()
	if len(all) == 0 {
		return nil, nil
	}
	start, pid := t.base+all[0].start, strings.Trim(t.mainThread().pid, `"`)
	seed := xxh3.HashString(fmt.Sprint(start, t.Rank, pid))

	var open []*tracepb.Span
	for i, s := range all {
		hash := xxh3.Hash128Seed(binary.LittleEndian.AppendUint64(nil, uint64(i)), seed).Bytes()
		out := &tracepb.Span{
			TraceId: hash[:], SpanId: hash[8:], Name: s.name, Kind: tracepb.Span_SPAN_KIND_INTERNAL,
			StartTimeUnixNano: uint64(t.base + s.start), EndTimeUnixNano: uint64(t.base + s.end),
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
		// The profiler opens one more step after the last, and closes it when it stops.
		if s.step != none && i > 0 && i == len(all)-1 && !t.workedIn(s.interval) {
			continue
		}
		if spans = append(spans, out); !strings.HasSuffix(s.name, asyncSuffix) {
			open = append(open, out)
		}
	}
	return t.resource(start, pid, seed), spans
}

func (t *Trace) workedIn(step interval) bool { return within(union(t.operators), step) != nil }

// resource gives the file an id of its own, which merges with those of the ranks that ran beside it.
func (t *Trace) resource(start int64, pid string, seed uint64) []*commonpb.KeyValue {
	list := []*commonpb.KeyValue{
		keyvalue.Of("service.name", "pytorch-profiler"),
		keyvalue.Of("run.id", fmt.Sprintf("profile-%s-%04x", model.Instant(start).Format("20060102-150405"), uint16(seed))),
		keyvalue.Of("steplens.run.provisional", true),
	}
	if t.Rank != model.Unknown {
		list = append(list, keyvalue.Of("dl.rank", t.Rank))
	}
	if t.worldSize != model.Unknown {
		list = append(list, keyvalue.Of("dl.world_size", t.worldSize))
	}
	if t.host != "" {
		list = append(list, keyvalue.Of("host.name", t.host))
	}
	if n, err := strconv.ParseInt(pid, 10, 64); err == nil {
		list = append(list, keyvalue.Of("process.pid", n))
	}
	return list
}
