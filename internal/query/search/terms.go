package search

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/steplens/steplens/internal/record"
)

// Term is one condition of a search, such as dl.iteration=41.
type Term struct {
	// typed is the term as it was written, and isWord says that it had no operator.
	typed  string
	isWord bool

	key   string
	field field
	// operator is =, ~, <, <=, > or >=. The first two may be negated.
	operator string
	negated  bool
	text     string
	// number is the text's value, if isNumber. For a duration it is seconds.
	number   float64
	isNumber bool
}

// field is what a term is about: one of the columns of the SQL view spans, or an attribute.
type field uint8

const (
	fieldAttribute field = iota
	fieldName
	fieldDuration
	fieldStatus
	fieldRank
	fieldHost
	fieldService
	fieldRun
	fieldTraceID
	fieldSpanID
	fieldParentID
)

var fields = map[string]field{
	"name": fieldName, "duration": fieldDuration, "duration_seconds": fieldDuration, "status": fieldStatus,
	"rank": fieldRank, "host": fieldHost, "service": fieldService, "run": fieldRun,
	"trace_id": fieldTraceID, "span_id": fieldSpanID, "parent_span_id": fieldParentID,
}

// attributePrefix lets a search name an attribute whose key is also a field's.
const attributePrefix = "attributes."

// maxTerms bounds the work for each span.
const maxTerms = 16

const (
	quotedPattern = "\"[^\"]*\"|'[^']*'|`[^`]*`|“[^”]*”|‘[^’]*’"
	quoteMarks    = "\"'`“‘"
	// A plain value or word ends at a space, and a word or key also at an operator.
	plainValuePattern = `[^\s` + quoteMarks + `]\S*`
	plainWordPattern  = `[^\s=<>~!` + quoteMarks + `][^\s=<>~!]*`

	termForms = "write terms such as key=value, key~part or key>3, with quotes around a value that has spaces"
)

var (
	wordPattern     = regexp.MustCompile(`^(?:` + quotedPattern + `|` + plainWordPattern + `)`)
	operatorPattern = regexp.MustCompile(`^\s*([=<>~!]+)\s*`)
	valuePattern    = regexp.MustCompile(`^(?:` + quotedPattern + `|` + plainValuePattern + `)`)
	// spacedUnit matches a unit that stands apart from its number, as in "2 s".
	spacedUnit   = regexp.MustCompile(`^\s+(\pL+)(?:\s|,|$)`)
	durationPart = regexp.MustCompile(`^\s*(\d+\.?\d*|\.\d+)\s*(\pL+)`)
)

// operators maps each spelling to a Term's operator, with ! before a negated one.
var operators = map[string]string{
	"=": "=", "==": "=", "===": "=", "!=": "!=", "!==": "!=", "<>": "!=", "~": "~", "!~": "!~", "<": "<", "<=": "<=", ">": ">", ">=": ">=",
}

// ParseSearch reads terms such as: name=forward rank=5 duration>100ms error.type~"timed out".
// A word by itself is a part of the span's name. An error says what to write instead.
func ParseSearch(text string) (terms []Term, err error) {
	const separators = " \t\r\n,"
	for rest := strings.TrimLeft(text, separators); rest != ""; rest = strings.TrimLeft(rest, separators) {
		var t Term
		t, rest, err = cutTerm(rest)
		if err != nil {
			return nil, err
		}
		if t.isWord {
			switch strings.ToLower(t.typed) {
			case "and", "&&", "&":
				continue
			case "or", "||", "|", "not", "in", "like", "is", "between":
				return nil, fmt.Errorf("a search has no %q, since all of its terms must hold; %s, or use steplens sql", t.typed, termForms)
			}
		}
		terms = append(terms, t)
	}
	switch {
	case len(terms) == 0:
		return nil, errors.New("the search is empty; " + termForms)
	case len(terms) > maxTerms:
		return nil, fmt.Errorf("a search may have up to %d terms", maxTerms)
	}
	return terms, nil
}

// cutTerm reads the term with which a text begins.
func cutTerm(text string) (t Term, rest string, err error) {
	word := wordPattern.FindString(text)
	if word == "" {
		return t, "", fmt.Errorf("cannot read %q; %s", text, termForms)
	}
	rest = text[len(word):]
	between := operatorPattern.FindStringSubmatch(rest)
	if between == nil {
		return Term{typed: word, isWord: true, key: "name", field: fieldName, operator: "~", text: unquote(word)}, rest, nil
	}
	operator, ok := operators[between[1]]
	if !ok {
		return t, "", fmt.Errorf("there is no operator %s; use =, !=, <, <=, > or >=, or ~ or !~ for a part of the text", between[1])
	}
	rest = rest[len(between[0]):]
	value := valuePattern.FindString(rest)
	if value == "" {
		return t, "", fmt.Errorf("the value of %s is missing, or its quote is not closed; %s", word, termForms)
	}
	rest = rest[len(value):]

	t.key, t.text = unquote(word), unquote(value)
	t.field = fields[strings.ToLower(t.key)]
	t.operator, t.negated = strings.CutPrefix(operator, "!")
	if unit := spacedUnit.FindStringSubmatch(rest); t.field == fieldDuration && unit != nil && secondsIn(unit[1]) > 0 {
		t.text += unit[1]
		rest = rest[len(unit[0]):]
	}
	t.typed = strings.TrimRight(text[:len(text)-len(rest)], " ,")
	err = t.readValue()
	return t, rest, err
}

// unquote removes a text's quotes, or else a comma that only separates it from the next term.
func unquote(text string) string {
	if runes := []rune(text); strings.ContainsRune(quoteMarks, runes[0]) {
		return string(runes[1 : len(runes)-1])
	}
	return strings.TrimSuffix(text, ",")
}

// readValue reads the term's text as its field requires.
func (t *Term) readValue() error {
	number, err := strconv.ParseFloat(t.text, 64)
	t.number = number
	t.isNumber = err == nil && !math.IsNaN(number) && !math.IsInf(number, 0)
	switch t.field {
	case fieldDuration:
		if !t.isNumber {
			t.number, t.isNumber = parseSeconds(t.text)
		}
		if !t.isNumber || t.operator == "~" {
			return fmt.Errorf("cannot read %s; write a length in ns, us, ms, s, min, h or d, such as duration>250ms", t.typed)
		}
	case fieldRank:
		if !t.isNumber || t.operator == "~" {
			return fmt.Errorf("cannot read %s; write one number, such as rank=5, or for a range rank>=0 rank<4", t.typed)
		}
	case fieldStatus:
		t.text = strings.TrimPrefix(strings.ToLower(t.text), "status_code_")
		if t.isOrdering() || t.operator == "=" && !slices.Contains([]string{"error", "ok", "unset"}, t.text) {
			return fmt.Errorf("cannot read %s; write status=error, status=ok or status=unset, or %sstatus=… for an attribute of that name",
				t.typed, attributePrefix)
		}
	case fieldAttribute:
		if t.isOrdering() && !t.isNumber {
			return fmt.Errorf("cannot read %s; %s needs a plain number, in the attribute's own unit. Only duration takes a unit", t.typed, t.operator)
		}
	default:
		if t.isOrdering() {
			return fmt.Errorf("cannot read %s; %s is text, so compare it with =, != or ~", t.typed, t.key)
		}
	}
	return nil
}

// parseSeconds reads a length of time such as 250ms, 2min or 1h30m.
func parseSeconds(text string) (seconds float64, ok bool) {
	for ok = text != ""; ok && text != ""; {
		part := durationPart.FindStringSubmatch(text)
		if part == nil {
			return 0, false
		}
		count, _ := strconv.ParseFloat(part[1], 64) // The pattern matches only numbers.
		// Whole nanoseconds make 100ms equal to a span of that length.
		seconds += math.Round(count*secondsIn(part[2])*1e9) / 1e9
		ok = secondsIn(part[2]) > 0
		text = text[len(part[0]):]
	}
	return seconds, ok
}

// secondsIn returns the length of a unit of time, or zero if it is none.
func secondsIn(unit string) float64 {
	switch strings.ToLower(unit) {
	case "ns", "nanosecond", "nanoseconds":
		return 1e-9
	case "us", "µs", "μs", "usec", "microsecond", "microseconds":
		return 1e-6
	case "ms", "msec", "millisecond", "milliseconds":
		return 1e-3
	case "s", "sec", "secs", "second", "seconds":
		return 1
	case "m", "min", "mins", "minute", "minutes":
		return 60
	case "h", "hr", "hrs", "hour", "hours":
		return 3600
	case "d", "day", "days":
		return 24 * 3600
	}
	return 0
}

func (t *Term) isOrdering() bool { return t.operator[0] == '<' || t.operator[0] == '>' }

// attributeKeys lists the attributes that the term is about, the preferred one first.
func (t *Term) attributeKeys() []string {
	if t.field != fieldAttribute {
		return nil
	}
	if short, ok := strings.CutPrefix(t.key, attributePrefix); ok {
		return []string{t.key, short}
	}
	return []string{t.key}
}

func (t *Term) holdsOfText(text string) bool { return t.matchesText([]byte(text)) != t.negated }

func (t *Term) holdsOfNumber(n float64) bool { return t.matchesNumber(n) != t.negated }

// holdsOfValue is false for an absent value even if the term is negated, as with SQL's NULL.
func (t *Term) holdsOfValue(v record.Value) bool {
	return v.Present() && t.matchesValue(v) != t.negated
}

// The methods below leave the negation to those above.

func (t *Term) matchesText(text []byte) bool {
	if t.operator == "~" {
		return bytes.Contains(bytes.ToLower(text), []byte(strings.ToLower(t.text)))
	}
	return t.operator == "=" && string(text) == t.text
}

func (t *Term) matchesNumber(n float64) bool {
	switch {
	case n < t.number:
		return t.operator[0] == '<'
	case n > t.number:
		return t.operator[0] == '>'
	}
	return strings.HasSuffix(t.operator, "=")
}

func (t *Term) matchesValue(v record.Value) bool {
	// Past this, a float64 cannot tell neighbouring ids apart.
	const maxExact = 1 << 53
	if t.isOrdering() || t.isNumber && t.operator == "=" && math.Abs(t.number) < maxExact {
		if n, ok := v.Float(); ok {
			return t.matchesNumber(n)
		}
	}
	for item := range v.Items() {
		if t.matchesValue(item) {
			return true
		}
	}
	text := v.Bytes()
	if v.Kind() != record.String {
		text = []byte(v.Text())
	}
	// Python writes True and nan, and JSON true and NaN.
	if t.operator == "=" && (v.Kind() == record.Double || strings.EqualFold(t.text, "true") || strings.EqualFold(t.text, "false")) {
		return strings.EqualFold(string(text), t.text)
	}
	return t.matchesText(text)
}
