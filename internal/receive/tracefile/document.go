package tracefile

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/otlpjson"
)

// format is one kind of JSON document, other than OTLP's own.
type format struct {
	matches func(object) bool
	read    func(*converter, object) error
	// isExport says that it is written to files of its own, not to logs.
	isExport bool
}

// formats are tried in order. A new one also needs a mark below.
var formats = []format{
	{isConsoleSpan, (*converter).consoleSpan, false},
	{isConsoleLog, (*converter).consoleLog, false},
	{isConsoleMetrics, (*converter).consoleMetrics, false},
	{isJaegerTrace, (*converter).jaegerTrace, true},
	{isJaegerReply, (*converter).jaegerReply, true},
}

const (
	// markBytes is how far into a document its mark is looked for.
	markBytes = 64 << 10
	otlpKey   = `"resource(Spans|Metrics|Logs|_spans|_metrics|_logs)"\s*:`
	tempoKey  = `"batches"\s*:` + otlpjson.TempoBatches
)

var (
	// mark shows that a document is telemetry when it cannot be decoded.
	mark = regexp.MustCompile(`^\{\s*` + otlpKey + `|` + otlpKey + `\s*\[|` + tempoKey +
		`|"context":\s*\{\s*"trace_id":\s*"0x|"severity_number":[^{}]*"severity_text"` +
		`|"traceID"\s*:\s*"\w*",\s*"spans"|"processes"\s*:\s*\{\s*"p\d`)

	// documentStart matches only at the very start of a document.
	documentStart = regexp.MustCompile(`\{\s*(("(result|trace)":\s*\{\s*)?` + otlpKey + `|` + tempoKey +
		`|"name": "[^"\n]*",\s*"context":|"body": |"data":\s*\[\s*\{\s*"traceID")`)
)

func isMarked(text []byte) bool { return mark.Match(text[:min(len(text), markBytes)]) }

func startsDocument(text []byte) bool {
	if len(text) < len(`{"body": `) {
		return false
	}
	at := documentStart.FindIndex(text[:min(len(text), maxPrefix)])
	return at != nil && at[0] == 0
}

// mayStartRecord reports whether cut-off text, too short to have a mark, starts as a record does.
func mayStartRecord(text []byte) bool {
	key := string(bytes.TrimSpace(text[1:]))
	return slices.ContainsFunc([]string{`"name"`, `"body"`, `"resource`}, func(first string) bool {
		return strings.HasPrefix(key, first) || strings.HasPrefix(first, key)
	})
}

// isOTLP recognises the way that nearly all OTLP JSON starts.
func isOTLP(text []byte) bool {
	key, ok := bytes.CutPrefix(text, []byte(`{"resource`))
	return ok && (bytes.HasPrefix(key, []byte(`Spans"`)) || bytes.HasPrefix(key, []byte(`Metrics"`)) || bytes.HasPrefix(key, []byte(`Logs"`)))
}

// hasOTLPField recognises a piece from the middle of OTLP JSON.
func hasOTLPField(text []byte) bool {
	return bytes.Contains(text, []byte(`imeUnixNano":`)) || bytes.Contains(text, []byte(`time_unix_nano":`))
}

// document reads an object whose brackets balance, and reports whether it is telemetry.
func (r *reader) document(doc *openDocument) (isTelemetry bool, err error) {
	var fault error
	if doc.lines > 0 { // one line has been checked already
		_, fault = otlpjson.ValueLen(doc.text)
	}
	if fault == nil {
		root := members(value{Raw: doc.text})
		for _, f := range formats {
			if f.matches(root) {
				return true, r.convert(doc, f, root)
			}
		}
		if isProfileEvent(root) {
			return false, r.damage(r.at(doc.first, errProfileInText))
		}
	}
	var requests []record.Request
	if fault == nil && bytes.Contains(doc.text, []byte(`"resource`)) {
		requests, fault = otlpjson.ToProto(doc.text)
	}
	switch {
	case fault != nil && r.isTelemetry(doc):
		doc.fault = fault
		if doc.firstStrayLine > 0 && doc.firstStrayLine < doc.lineAt(offsetOf(fault)) {
			return true, r.damage(r.at(doc.firstStrayLine, errNotJSON))
		}
		return true, r.damage(r.faultInDocument(doc, fault))
	case len(requests) == 0:
		return false, nil
	}
	if err := r.noteTelemetry(doc, true); err != nil {
		return true, err
	}
	return true, r.ingestAll(requests, doc.first)
}

func (r *reader) convert(doc *openDocument, f format, root object) error {
	if err := r.noteTelemetry(doc, f.isExport); err != nil {
		return err
	}
	return f.read(&converter{reader: r, doc: doc}, root)
}
