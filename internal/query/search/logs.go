package search

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/samples"
)

// Severities are OpenTelemetry's, the lowest first. Each has four numbers.
var Severities = []string{"trace", "debug", "info", "warn", "error", "fatal"}

// LogQuery filters logs. What is left out does not filter.
type LogQuery struct {
	Rank *int64
	// Severity is the lowest of Severities to keep.
	Severity string
	// Text is sought in the body, the event's name and the attributes' values, in any letter case.
	Text          string
	NewestFirst   bool
	Offset, Limit int

	// span, unless it is nil, keeps the records that were made within that span.
	span *chosenSpan
}

// Logs is one page of log records.
type Logs struct {
	Total int   `json:"total"`
	Logs  []Log `json:"logs"`
}

// Log is a log record.
type Log struct {
	Origin
	Time       time.Time   `json:"time,omitzero"`
	Severity   string      `json:"severity,omitempty"`
	Event      string      `json:"event,omitempty"`
	Body       string      `json:"body,omitempty"`
	Attributes []Attribute `json:"attributes"`
	TraceID    string      `json:"trace_id,omitempty"`
	SpanID     string      `json:"span_id,omitempty"`
}

// Logs returns a page of the records that match, in order of time. It scans
// twice, so as to hold only the times of the matches and the records of the page.
func (s Scope) Logs(ctx context.Context, q LogQuery) (*Logs, error) {
	processes, senders := s.senders(record.Logs, mayHaveRank(q.Rank))
	query := record.Query{Signal: record.Logs, Processes: processes, Columns: record.AllColumns &^ record.Envelopes}
	if q.span != nil {
		query.Traces = [][16]byte{q.span.trace}
	}
	senderOf := func(b *record.Block, i int) runs.Sender {
		return senders[b.Process].SenderOf(b.Attributes(i), s.Dialect)
	}
	// A match is known by its place in a scan, which is the same each time.
	type match struct{ time, place int64 }
	var matches []match
	place, keeps := int64(0), q.test(senderOf)
	err := s.Source.Scan(ctx, query, func(b *record.Block) error {
		for i := range b.Len() {
			place++
			if keeps(b, i) {
				matches = append(matches, match{b.Time(i), place})
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(matches, func(a, b match) int { return cmp.Or(cmp.Compare(a.time, b.time), cmp.Compare(a.place, b.place)) })
	if q.NewestFirst {
		slices.Reverse(matches)
	}
	page := matches[min(q.Offset, len(matches)):min(q.Offset+q.Limit, len(matches))]
	logs, wanted := &Logs{Total: len(matches), Logs: make([]Log, len(page))}, map[int64]*Log{}
	if len(page) == 0 {
		return logs, nil
	}
	for i, m := range page {
		wanted[m.place] = &logs.Logs[i]
	}
	place = 0
	return logs, s.Source.Scan(ctx, query, func(b *record.Block) error {
		for i := range b.Len() {
			place++
			if log := wanted[place]; log != nil {
				*log = readLog(b, i, senders[b.Process].origin(senderOf(b, i).Rank))
			}
		}
		return nil
	})
}

func (q LogQuery) test(senderOf func(*record.Block, int) runs.Sender) func(*record.Block, int) bool {
	minSeverity, text := slices.Index(Severities, q.Severity), strings.ToLower(q.Text)
	has := func(s string) bool { return strings.Contains(strings.ToLower(s), text) }
	return func(b *record.Block, i int) bool {
		switch {
		case q.span != nil && (!q.span.hasIDs(b, i) || !q.span.owns(senderOf(b, i), b.Time(i))),
			q.Rank != nil && (*q.Rank < 0 || int64(senderOf(b, i).Rank) != *q.Rank),
			minSeverity >= 0 && slices.Index(Severities, severityOf(b, i)) < minSeverity:
			return false
		}
		// Stack samples are numbers for flame graphs, and would bury the rest. Their name finds them.
		if b.Name.At(i) == samples.EventName {
			return text == samples.EventName
		}
		if text == "" || has(record.LogBody(b.Detail.At(i)).Text()) || has(b.Name.At(i)) {
			return true
		}
		for _, value := range b.Attributes(i) {
			if has(value.Text()) {
				return true
			}
		}
		return false
	}
}

// severityOf goes by the number, and without one by the text. It is empty if neither is known.
func severityOf(b *record.Block, i int) string {
	number, text := record.LogSeverity(b.Detail.At(i))
	if level := (number - 1) / 4; number > 0 && level < len(Severities) {
		return Severities[level]
	}
	text = strings.Replace(strings.ToLower(text), "critical", "fatal", 1)
	for _, severity := range Severities {
		if strings.HasPrefix(text, severity) {
			return severity
		}
	}
	return ""
}

func readLog(b *record.Block, i int, from Origin) Log {
	log := Log{
		Origin: from, Time: runs.Instant(b.Time(i)), Severity: severityOf(b, i), Event: clip(b.Name.At(i)),
		Body: clip(record.LogBody(b.Detail.At(i)).Text()), Attributes: attributesOf(b.Attributes(i)),
	}
	if b.TraceID[i] != [16]byte{} {
		log.TraceID = hex.EncodeToString(b.TraceID[i][:])
		log.SpanID = fmt.Sprintf("%016x", b.SpanID[i])
	}
	return log
}
