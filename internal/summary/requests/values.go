package requests

import (
	"cmp"
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/zeebo/xxh3"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/support/unknown"
)

// maxSeconds is a year. A greater latency is a timestamp or garbage.
const maxSeconds = 366 * 24 * 3600

// producersUnknown is how TensorRT-LLM says that it does not know.
const producersUnknown = -1

// scalesOf returns each field's factor to seconds, for spans with some attribute keys. A field is read from the first of its
// attributes that the span has, so that attribute's unit applies.
func scalesOf(keys string, d *dialect.Dialect) (scales []float64) {
	present := maps.Collect(record.EachKey(keys))
	for _, names := range fieldsOf(d) {
		scale := 1.0
		for _, name := range slices.Backward(names) {
			if _, ok := present[name]; ok {
				scale = d.Serving.Scale(name)
			}
		}
		scales = append(scales, scale)
	}
	return scales
}

// secondsBetween takes two instants in Unix nanoseconds.
func secondsBetween(from, to int64) float32 { return float32(float64(to-from) / 1e9) }

// seconds reads a latency. One that is impossible is unknown, and sets misread.
func (r *reader) seconds(value *record.Value, scale float64) float32 {
	if !value.Present() {
		return unknown.Float32
	}
	seconds, ok := value.Float()
	if ok && seconds >= 0 && seconds*scale <= maxSeconds {
		return float32(math.Abs(seconds * scale)) // Abs drops the sign of a negative zero.
	}
	r.misread = r.misread || seconds != producersUnknown
	return unknown.Float32
}

func (r *reader) tokens(value *record.Value) int32 {
	if !value.Present() {
		return unknown.Int
	}
	n, ok := value.Int()
	if ok && n >= 0 && n <= math.MaxInt32 {
		return int32(n)
	}
	r.misread = r.misread || n != producersUnknown
	return unknown.Int
}

// transfer reads the time of a KV transfer, and takes it out of the queue time, which includes it. Zero means that there was no
// transfer, and a negative time that one began and never ended.
func (r *reader) transfer(row *Request, value *record.Value, scale float64) {
	seconds, ok := value.Float()
	if ok && seconds <= 0 || !value.Present() {
		return
	}
	row.KVTransfer = r.seconds(value, scale)
	if Known(row.KVTransfer) {
		row.Queue = max(row.Queue-row.KVTransfer, 0)
		row.Role = cmp.Or(row.Role, Decode)
	}
}

// spanKeys returns the keys of a span and of its parent.
func spanKeys(b *record.Block, i int) (self, parent uint64) {
	return record.SpanKey(&b.TraceID[i], b.SpanID[i]), record.SpanKey(&b.TraceID[i], b.ParentID[i])
}

// idKey hashes an id within a replica, and is zero if there is none.
func idKey(id []byte, replica Label) uint64 {
	if len(id) == 0 {
		return 0
	}
	return record.Mix(xxh3.Hash(id) + uint64(replica))
}

// appendText is Value.Text without an allocation for the common kinds.
func appendText(to []byte, value record.Value) []byte {
	switch value.Kind() {
	case record.Absent, record.String:
		return append(to, value.Bytes()...)
	case record.Int:
		n, _ := value.Int()
		return strconv.AppendInt(to, n, 10)
	}
	return append(to, value.Text()...)
}

// finish reads the first finish reason and the ending. It returns the number of reasons if the value is an array, and else zero.
func (r *reader) finish(row *Request, value *record.Value) (reasons int) {
	if value.Kind() != record.Composite {
		row.Finish = r.finishes.of(value.Bytes())
		row.Ending = max(row.Ending, Ending(r.endings.of(value.Bytes())))
		return 0
	}
	for item := range value.Items() {
		row.Ending = max(row.Ending, Ending(r.endings.of(item.Bytes())))
		reasons++
		if reasons == 1 {
			row.Finish = r.finishes.of(item.Bytes())
		}
	}
	return reasons
}

func endingOf(reason string, names *dialect.Serving) Ending {
	switch {
	case names.CancelledReasons.Has(reason):
		return ClientLeft
	case names.AbortedReasons.Has(reason):
		return Aborted
	}
	return Answered
}

// cause labels a failure by its type, or else by its status's message.
func (r *reader) cause(errorType record.Value, detail *record.SpanDetail) Label {
	r.scratch = appendText(r.scratch[:0], errorType)
	if len(r.scratch) == 0 {
		if detail.Status != record.StatusError {
			return 0
		}
		r.scratch = append(r.scratch, detail.Message...)
	}
	if len(r.scratch) == 0 {
		r.scratch = append(r.scratch, "no reason given"...)
	}
	return r.errors.of(r.scratch)
}

// firstReason reads a finish reason that may be a list in JSON, as the servers write it.
func firstReason(text string) string {
	var reasons []any
	if json.Unmarshal([]byte(text), &reasons) != nil {
		return text
	}
	for _, reason := range reasons {
		if word, ok := reason.(string); ok {
			return word
		}
	}
	return ""
}
