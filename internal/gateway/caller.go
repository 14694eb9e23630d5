package gateway

import (
	"context"
	"encoding/json"
	"net/http"

	"go.opentelemetry.io/otel/trace"

	"github.com/steplens/steplens"
)

// carrierMember is where XTuner's agents put their trace context, for clients that drop headers.
const carrierMember = "_xtuner_trace_carrier"

// takeCarrier takes the trace context out of a body that is held whole. Strict servers would refuse the member.
func (c *call) takeCarrier() {
	request := parseObject(c.upload.head)
	if request == nil {
		return
	}
	_ = json.Unmarshal(request[carrierMember], &c.carrier) // Bad context is ignored, as it is in a header.
	delete(request, carrierMember)
	c.upload = uploadOf(encode(request))
}

// callersContext returns ctx with the trace context of the headers, or else of the body.
func (c *call) callersContext(ctx context.Context, header http.Header) context.Context {
	ctx = steplens.ExtractHeader(ctx, header)
	if c.carrier != nil && !trace.SpanContextFromContext(ctx).IsValid() {
		ctx = steplens.ExtractMap(ctx, c.carrier)
	}
	caller := trace.SpanContextFromContext(ctx)
	c.carrier = nil
	c.unsampled = caller.IsValid() && !caller.IsSampled()
	return ctx
}

// passSampling gives an upstream the caller's choice not to sample. The servers'
// spans may go to a store that can afford only the traces which the callers chose.
func (c *call) passSampling(ctx context.Context, header http.Header) {
	if c.unsampled && c.PassSampling {
		own := trace.SpanContextFromContext(ctx)
		steplens.InjectHeader(trace.ContextWithSpanContext(ctx, own.WithTraceFlags(own.TraceFlags().WithSampled(false))), header)
	}
}
