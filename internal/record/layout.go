package record

import "google.golang.org/protobuf/encoding/protowire"

// Field numbers that the three signals share.
const (
	fieldResourceGroup = 1 // in a request
	fieldResource      = 1 // in ResourceSpans and the like
	fieldScopeGroup    = 2 // likewise
	fieldRecords       = 2 // in ScopeSpans and the like; for metrics, the metrics
	fieldMetricName    = 1
	fieldPoints        = 1 // in a metric's data
	fieldAttributes    = 1 // in Resource
	fieldKey           = 1 // in KeyValue
	fieldValue         = 2
	// Early versions of OTLP had the scopes here, in messages of the same wire form.
	fieldRetiredScopeGroup = 1000
)

// The fields of an Envelope, each holding what is left of a message without its records.
const (
	envelopeResourceGroup protowire.Number = iota + 1
	envelopeScopeGroup
	envelopeMetric
	envelopeData // a message with one field, numbered as in Metric
)

// fieldOccurrence is our own field in a log record's Detail. It tells apart
// identical records of one batch, which would otherwise be taken for a retry.
const fieldOccurrence = protowire.MaxValidNumber

// layout says which fields of a record's message have a column. Zero means none.
type layout struct {
	traceID, spanID, parentID, name, start, end, attributes protowire.Number
}

var (
	spanLayout = layout{traceID: 1, spanID: 2, parentID: 4, name: 5, start: 7, end: 8, attributes: 9}
	logLayout  = layout{start: 1, attributes: 6, traceID: 9, spanID: 10, end: 11, name: 12}
	// pointLayouts is keyed by the number of Metric's data field.
	pointLayouts = map[protowire.Number]*layout{
		5:  {start: 2, end: 3, attributes: 7}, // gauge
		7:  {start: 2, end: 3, attributes: 7}, // sum
		9:  {start: 2, end: 3, attributes: 9}, // histogram
		10: {start: 2, end: 3, attributes: 1}, // exponential histogram
		11: {start: 2, end: 3, attributes: 7}, // summary
	}
)
