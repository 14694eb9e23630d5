package torchprofile

import (
	"encoding/json"
	"io"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/runs/gpustep"
	"github.com/steplens/steplens/internal/testkit/sim/gpusim"
)

func FuzzParse(f *testing.F) {
	f.Add(`{"distributedInfo":{"rank":1,"world_size":2},"baseTimeNanoseconds":1780000000000000000,"traceEvents":[
{"ph":"X","cat":"user_annotation","name":"ProfilerStep#3","pid":1,"tid":1,"ts":0,"dur":100.5},
{"ph":"X","cat":"user_annotation","name":"DistributedDataParallel.forward","pid":1,"tid":1,"ts":1,"dur":9},
{"ph":"X","cat":"cpu_op","name":"autograd::engine::evaluate_function","pid":1,"tid":2,"ts":20,"dur":1e1},
{"ph":"X","cat":"user_annotation","name":"nccl:all_reduce","pid":1,"tid":2,"ts":21,"dur":2},
{"ph":"X","cat":"cuda_runtime","ts":22,"dur":1,"args":{"correlation":7}},
{"ph":"X","cat":"kernel","name":"ncclDevKernel_AllReduce","ts":30,"dur":40,"args":{"correlation":7,"stream":2}},
{"ph":"X","cat":"user_annotation","name":"Optimizer.step#SGD.step","pid":1,"tid":1,"ts":80,"dur":9}]}`)
	traces, _ := gpusim.Job{Ranks: 2, Steps: 2, Reads: 2, Stacks: true}.Traces()
	f.Add(traces[0])
	f.Add(`[{"ph":"X","cat":"cpu_op","ts":"5","dur":"1"}] {"a":{},"traceEvents":[]} rest`)
	f.Fuzz(func(t *testing.T, text string) {
		traces := NewStream(strings.NewReader(text))
		for traces.Next() {
			trace, err := traces.Trace()
			checkSpans(t, trace)
			if err != nil {
				return
			}
		}
		offset, lines := traces.Offset(), traces.Lines()
		rest, err := io.ReadAll(traces)
		if err != nil || int(offset)+len(rest) != len(text) || lines > strings.Count(text[:offset], "\n") {
			t.Errorf("%d bytes and %d lines were read, and %d bytes are left of %d: %v", offset, lines, len(rest), len(text), err)
		}
		if offset == 0 && string(rest) != text {
			t.Errorf("text without a trace became %q", rest)
		}
	})
}

func checkSpans(t *testing.T, trace *Trace) {
	_, spans := trace.OTLP("")
	for event := range trace.Events() {
		if _, sound := gpustep.Decode([]byte(event.Attributes[1].Value.GetStringValue()), dialect.Builtin().Training.Role); !sound &&
			trace.result().spans[0].end < 1<<49 && trace.kernels[len(trace.kernels)-1].end < 1<<40 {
			t.Errorf("an event that would be left out: %v", event)
		}
	}
	earlier := map[string]bool{"": true}
	for _, span := range spans {
		if earlier[string(span.SpanId)] || !earlier[string(span.ParentSpanId)] || int64(span.EndTimeUnixNano-span.StartTimeUnixNano) < 0 {
			t.Errorf("a span that repeats, lacks its parent or runs backwards: %v", span)
		}
		earlier[string(span.SpanId)] = true
	}
}

// Errors give offsets in the file, so mending must never move a byte. It must also leave valid JSON as it is.
func FuzzMendNames(f *testing.F) {
	for _, name := range []string{"plain", `f("a", "b")`, `torch\cuda\memory.py(2): use`, `escaped \"well\"`} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		text := asKinetoWrites(name)
		mended, err := io.ReadAll(mendNames(strings.NewReader(text)))
		isValid := utf8.ValidString(name) && json.Valid([]byte(`"`+name+`"`))
		if err != nil || len(mended) != len(text) || isValid && string(mended) != text {
			t.Errorf("%q became %q (%v)", text, mended, err)
		}
	})
}
