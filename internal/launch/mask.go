package launch

import (
	"bytes"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	logspb "go.opentelemetry.io/proto/otlp/logs/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/support/secret"
)

// maskErrors hides the credentials in the errors, URLs and logs that the job's own OpenTelemetry SDK
// records. The launcher turned that SDK on, so it is responsible for what the SDK sends.
func maskErrors(request record.Request) record.Request {
	// Decoding costs more than all else that is done with a request, and most spans are the hook's, which have no such text.
	if request.Signal == record.Metrics || request.Signal == record.Traces && bytes.Contains(request.Proto, []byte(runs.HookScope)) {
		return request
	}
	var masked proto.Message
	traces, logs := &tracepb.TracesData{}, &logspb.LogsData{}
	switch {
	case request.Signal == record.Traces && proto.Unmarshal(request.Proto, traces) == nil:
		masked = maskSpans(traces)
	case request.Signal == record.Logs && proto.Unmarshal(request.Proto, logs) == nil:
		masked = maskLogs(logs)
	default:
		return request // The sink deals with a request that does not decode.
	}
	request.Proto, _ = proto.Marshal(masked) // What was just decoded can be encoded.
	return request
}

func maskSpans(traces *tracepb.TracesData) *tracepb.TracesData {
	for _, resource := range traces.ResourceSpans {
		for _, scope := range resource.ScopeSpans {
			for _, span := range scope.Spans {
				maskAttributes(span.Attributes)
				for _, event := range span.Events {
					maskAttributes(event.Attributes)
				}
				if span.Status != nil {
					span.Status.Message = secret.Mask(span.Status.Message)
				}
			}
		}
	}
	return traces
}

func maskLogs(logs *logspb.LogsData) *logspb.LogsData {
	for _, resource := range logs.ResourceLogs {
		for _, scope := range resource.ScopeLogs {
			for _, entry := range scope.LogRecords {
				maskAttributes(entry.Attributes)
				maskValue(entry.Body)
			}
		}
	}
	return logs
}

func maskAttributes(attributes []*commonpb.KeyValue) {
	for _, attribute := range attributes {
		if secret.MayBeIn(attribute.Key) {
			maskValue(attribute.Value)
		}
	}
}

func maskValue(value *commonpb.AnyValue) {
	if text, ok := value.GetValue().(*commonpb.AnyValue_StringValue); ok {
		text.StringValue = secret.Mask(text.StringValue)
	}
}
