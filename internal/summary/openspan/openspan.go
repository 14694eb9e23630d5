// Package openspan reads the log event by which steplens's own producers report a span that has not ended.
package openspan

import (
	"strconv"

	"github.com/steplens/steplens/internal/record"
)

// Report is what one event says of its span. The record has the span's own ids and attributes.
type Report struct {
	Name string
	// ParentID is zero if there is none.
	ParentID uint64
	// Start is the span's, and Seen the event's time, in Unix nanoseconds.
	Start, Seen int64
}

// Reader is not safe for concurrent use.
type Reader struct{ picker *record.Picker }

// NewReader returns a Reader.
func NewReader() Reader {
	return Reader{
		record.NewPicker([]string{"steplens.span.name"}, []string{"steplens.span.start_unix_nano"},
			[]string{"steplens.span.parent_id"}, []string{"event.name"}),
	}
}

// EventName returns the name of log record i, which older SDKs give as an attribute.
func (r Reader) EventName(b *record.Block, i int) string {
	if name := b.Name.At(i); name != "" || !r.picker.Any(b, i) {
		return name
	}
	return r.picker.Pick(b, i)[3].Text()
}

// Read reads log record i, if it reports an open span with possible times.
func (r Reader) Read(b *record.Block, i int) (report Report, ok bool) {
	if r.EventName(b, i) != "steplens.span.open" {
		return report, false
	}
	values := r.picker.Pick(b, i)
	report.Name = values[0].Text()
	report.Seen = b.Time(i)
	report.Start, _ = values[1].Int()
	if values[2].Present() {
		report.ParentID, _ = strconv.ParseUint(values[2].Text(), 16, 64) // With a bad one, the span is a top.
	}
	return report, record.Timed(report.Start, report.Seen)
}
