package jaeger

import (
	"iter"
	"strconv"

	"github.com/steplens/steplens/internal/record"
)

// Tags that the classic form makes from fields of a span.
const (
	tagError         = "error"
	tagKind          = "span.kind"
	tagStatus        = "otel.status_code"
	tagStatusMessage = "otel.status_description"
	tagScopeName     = "otel.scope.name"
	tagScopeVersion  = "otel.scope.version"
	tagTraceState    = "w3c.tracestate"
	fieldEvent       = "event"
)

func statusName(code record.StatusCode) string {
	return map[record.StatusCode]string{record.StatusOK: "OK", record.StatusError: "ERROR"}[code]
}

// tagTest tells whether a span has some tags: as attributes of its own, of its
// resource, of its scope or of an event, or as the classic form shows its fields.
type tagTest struct {
	wanted []wantedTag
	picker *record.Picker
	// Sets of tags have a bit for each index of wanted.
	ofScope   *record.Memo[uint64]
	ofProcess uint64
	process   record.ProcessID
	// block and row are the span under test, from which ofScope reads a new scope.
	block *record.Block
	row   int
}

type wantedTag struct {
	key, text string
	// number is the text as an integer, if it is one as Jaeger would write it.
	number    int64
	isNumber  bool
	fromField func(record.SpanDetail) bool
}

func newTagTest(tags map[string]string) *tagTest {
	t := &tagTest{}
	var fields [][]string
	for key, text := range tags {
		number, _ := strconv.ParseInt(text, 10, 64) // Text that is no number fails the comparison below.
		t.wanted = append(t.wanted, wantedTag{key, text, number, strconv.FormatInt(number, 10) == text, fieldTest(key, text)})
		fields = append(fields, []string{key})
	}
	t.picker = record.NewPicker(fields...)
	t.ofScope = record.NewMemo(func(string) (have uint64) {
		scope := spanAt(t.block, t.row).scope.GetScope()
		shown := scopeTags(scope)
		for _, attribute := range scope.GetAttributes() {
			shown = append(shown, tag{Key: attribute.Key, Value: textOf(attribute.Value)})
		}
		for _, tag := range shown {
			for i, w := range t.wanted {
				if w.key == tag.Key && tag.Value == w.text {
					have |= 1 << i
				}
			}
		}
		return have
	})
	return t
}

func fieldTest(key, text string) func(record.SpanDetail) bool {
	switch key {
	case tagError:
		return func(d record.SpanDetail) bool { return strconv.FormatBool(d.Status == record.StatusError) == text }
	case tagKind:
		return func(d record.SpanDetail) bool { return kindName(d.Kind) == text }
	case tagStatus:
		return func(d record.SpanDetail) bool { return statusName(d.Status) == text }
	case tagStatusMessage:
		return func(d record.SpanDetail) bool { return string(d.Message) == text }
	}
	return func(record.SpanDetail) bool { return false }
}

func (t *tagTest) columns() record.Columns {
	if len(t.wanted) == 0 {
		return 0
	}
	return record.AllColumns
}

func (t *tagTest) passes(b *record.Block, row int) bool {
	if len(t.wanted) == 0 {
		return true
	}
	if t.block == nil || t.process != b.Process {
		t.process, t.ofProcess = b.Process, 0
		for i, w := range t.wanted {
			if w.among((&record.Process{Resource: b.Resource}).Attributes()) {
				t.ofProcess |= 1 << i
			}
		}
	}
	t.block, t.row = b, row
	have, own := t.ofProcess|t.ofScope.At(&b.Envelope, row), t.picker.Pick(b, row)
	for i := range t.wanted {
		if w := &t.wanted[i]; have&(1<<i) == 0 && !w.is(own[i]) && !w.inDetail(record.ReadSpanDetail(b.Detail.At(row))) {
			return false
		}
	}
	return true
}

func (w *wantedTag) is(v record.Value) bool {
	switch v.Kind() {
	case record.Absent:
		return false
	case record.String:
		return string(v.Bytes()) == w.text
	case record.Int:
		n, _ := v.Int()
		return w.isNumber && n == w.number
	}
	return v.Text() == w.text
}

func (w *wantedTag) among(attributes iter.Seq2[string, record.Value]) bool {
	for key, value := range attributes {
		if key == w.key && w.is(value) {
			return true
		}
	}
	return false
}

func (w *wantedTag) inDetail(d record.SpanDetail) bool {
	return w.fromField(d) || d.HasEvents && w.inEvents(d)
}

func (w *wantedTag) inEvents(d record.SpanDetail) bool {
	for event := range d.Events() {
		if w.key == fieldEvent && string(event.Name) == w.text || w.among(event.Attributes()) {
			return true
		}
	}
	return false
}
