package record

import (
	"bytes"
	"encoding/binary"
)

// Request joins the records from one index up to another into an OTLP request
// again. The block must have all its columns.
func (b *Block) Request(from, to int) Request {
	var request, group, groupRest []byte
	for from < to {
		next := from + 1
		for next < to && b.Envelope.Index[next] == b.Envelope.Index[from] &&
			(b.Signal != Metrics || b.Name.Index[next] == b.Name.Index[from]) {
			next++
		}
		envelope := []byte(b.Envelope.At(from))
		if rest := field(envelope, envelopeResourceGroup); group == nil || !bytes.Equal(rest, groupRest) {
			if group != nil {
				request = AppendField(request, fieldResourceGroup, group)
			}
			group, groupRest = AppendField(bytes.Clone(rest), fieldResource, b.Resource), rest
		}
		group = AppendField(group, fieldScopeGroup, b.scopeGroup(envelope, from, next))
		from = next
	}
	return Request{b.Signal, AppendField(request, fieldResourceGroup, group)}
}

// scopeGroup joins records that share an envelope and, if they are points, a metric.
func (b *Block) scopeGroup(envelope []byte, from, to int) []byte {
	scope := bytes.Clone(field(envelope, envelopeScopeGroup))
	if b.Signal != Metrics {
		columns := &spanLayout
		if b.Signal == Logs {
			columns = &logLayout
		}
		for i := from; i < to; i++ {
			scope = AppendField(scope, fieldRecords, b.message(i, columns))
		}
		return scope
	}
	data := fieldReader{rest: field(envelope, envelopeData)}
	data.next()
	points := bytes.Clone(data.bytes)
	for i := from; i < to; i++ {
		points = AppendField(points, fieldPoints, b.message(i, pointLayouts[data.number]))
	}
	metric := AppendField(bytes.Clone(field(envelope, envelopeMetric)), fieldMetricName, b.Name.At(from))
	return AppendField(scope, fieldRecords, AppendField(metric, data.number, points))
}

func (b *Block) message(i int, columns *layout) []byte {
	var m []byte
	if b.TraceID[i] != [16]byte{} {
		m = AppendField(m, columns.traceID, b.TraceID[i][:])
	}
	if b.SpanID[i] != 0 {
		m = AppendField(m, columns.spanID, binary.BigEndian.AppendUint64(nil, b.SpanID[i]))
	}
	if b.ParentID[i] != 0 {
		m = AppendField(m, columns.parentID, binary.BigEndian.AppendUint64(nil, b.ParentID[i]))
	}
	if columns.name != 0 {
		m = AppendField(m, columns.name, b.Name.At(i))
	}
	m = appendFixed64Field(appendFixed64Field(m, columns.start, uint64(b.Start[i])), columns.end, uint64(b.End[i]))
	for key, value := range b.Attributes(i) {
		m = AppendField(m, columns.attributes, AppendField(AppendField(nil, fieldKey, key), fieldValue, value.appendProto(nil)))
	}
	return append(m, b.Detail.At(i)...)
}
