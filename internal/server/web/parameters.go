package web

import (
	"cmp"
	"fmt"
	"math"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/steplens/steplens/internal/report/picture"
)

// badParameter is an error that the request is to blame for.
type badParameter string

func (e badParameter) Error() string { return string(e) }

// parameterNouns name the parameters in messages. The viewer shows those to readers, who see its labels and not its addresses.
var parameterNouns = map[string]string{
	"min_seconds": "shortest duration", "max_seconds": "longest duration", "min_reward": "lowest reward", "max_reward": "highest reward",
	"before": "earlier run", "after": "later run", "offset": "first row", "limit": "number of rows", "sort": "column to sort by",
	"at": "start time", "seconds": "duration", "window": "time window", "relative": "comparison with peers", "findings": "choice of findings",
}

// parameters reads a query string, and keeps the first error. An empty parameter counts as left out.
type parameters struct {
	values url.Values
	err    error
}

func (p *parameters) refuse(name, want string) {
	noun := cmp.Or(parameterNouns[name], name)
	switch text := p.text(name); {
	case p.err != nil:
	case text == "":
		p.err = badParameter(fmt.Sprintf("the %s is missing; give %s", noun, want))
	default:
		p.err = badParameter(fmt.Sprintf("the %s cannot be %.80q; give %s", noun, text, want))
	}
}

func (p *parameters) text(name string) string { return p.values.Get(name) }

// parse returns nil for a parameter that is left out or bad.
func parse[T any](p *parameters, name, want string, read func(string) (T, bool)) *T {
	text := strings.TrimSpace(p.text(name))
	if text == "" {
		return nil
	}
	value, ok := read(text)
	if !ok {
		p.refuse(name, want)
		return nil
	}
	return &value
}

func or[T any](value *T, otherwise T) T {
	if value == nil {
		return otherwise
	}
	return *value
}

func readInteger(text string) (int64, bool) {
	n, err := strconv.ParseInt(text, 10, 64)
	return n, err == nil
}

func (p *parameters) integer(name string) *int64 {
	return parse(p, name, "a whole number", readInteger)
}

func (p *parameters) bounded(name string, low, high, otherwise int) int {
	return or(parse(p, name, fmt.Sprintf("a whole number from %d to %d", low, high), func(text string) (int, bool) {
		n, err := strconv.Atoi(text)
		return n, err == nil && low <= n && n <= high
	}), otherwise)
}

func (p *parameters) count(name string, otherwise int) int {
	return p.bounded(name, 0, math.MaxInt32/2, otherwise)
}

// pixels allows a picture as wide as a 4K screen.
func (p *parameters) pixels(name string, otherwise int) int {
	return p.bounded(name, 16, 4096, otherwise)
}

// page allows as many rows as the tallest screen could want at once.
func (p *parameters) page() (offset, limit int) {
	return p.count("offset", 0), p.bounded("limit", 1, 500, 50)
}

func (p *parameters) number(name string) *float64 {
	return parse(p, name, "a number", func(text string) (float64, bool) {
		n, err := strconv.ParseFloat(text, 64)
		return n, err == nil && !math.IsNaN(n) && !math.IsInf(n, 0)
	})
}

func (p *parameters) flag(name string) bool {
	return or(parse(p, name, "true or false", func(text string) (bool, bool) {
		value, err := strconv.ParseBool(text)
		return value, err == nil
	}), false)
}

func (p *parameters) choice(name string, choices []string) string {
	return or(parse(p, name, "one of "+strings.Join(choices, ", "), func(text string) (string, bool) {
		return text, slices.Contains(choices, text)
	}), "")
}

var rangePattern = regexp.MustCompile(`^(-?\d+)(?:\s*(?:\.\.|-|–)\s*(-?\d+))?$`)

// numberRange takes 20..59, or as a reader types it, 20-59 or one number.
func (p *parameters) numberRange(name string) *picture.Range {
	return parse(p, name, "one number, or a first and a last, such as 20-59", func(text string) (picture.Range, bool) {
		match := rangePattern.FindStringSubmatch(text)
		if match == nil {
			return picture.Range{}, false
		}
		first, firstOK := readInteger(match[1])
		last, lastOK := readInteger(cmp.Or(match[2], match[1]))
		return picture.Range{first, last}, firstOK && lastOK && first <= last
	})
}

func (p *parameters) instant(name string) time.Time {
	return or(parse(p, name, "an instant in RFC 3339 or Unix nanoseconds", func(text string) (time.Time, bool) {
		if unixNano, ok := readInteger(text); ok {
			return time.Unix(0, unixNano).UTC(), true
		}
		at, err := time.Parse(time.RFC3339Nano, text)
		return at, err == nil
	}), time.Time{})
}
