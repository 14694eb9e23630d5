package torchprofile

import (
	"encoding/json"
	"strings"
	"testing"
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
	f.Fuzz(func(t *testing.T, text string) {
		trace, offset, err := Parse(strings.NewReader(text))
		if offset > int64(len(text)) {
			t.Errorf("the offset is %d of %d bytes", offset, len(text))
		}
		if err == nil && strings.HasPrefix(text, "{") && !json.Valid([]byte(text[:offset])) {
			t.Error("it is taken, but is no JSON")
		}
		_, spans := trace.OTLP()
		earlier := map[string]bool{"": true}
		for _, span := range spans {
			if earlier[string(span.SpanId)] || !earlier[string(span.ParentSpanId)] || int64(span.EndTimeUnixNano-span.StartTimeUnixNano) < 0 {
				t.Errorf("a span that repeats, lacks its parent or runs backwards: %v", span)
			}
			earlier[string(span.SpanId)] = true
		}
	})
}
