package jaeger

import (
	"cmp"
	"encoding/hex"
	"encoding/json"
	"maps"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// params reads a request's query string, and keeps the first error. A
// parameter may have several spellings, and an empty one counts as missing.
type params struct {
	values url.Values
	err    error
}

func paramsOf(r *http.Request) *params { return &params{values: r.URL.Query()} }

func (p *params) fail(format string, args ...any) { p.err = cmp.Or(p.err, badRequest(format, args...)) }

func (p *params) text(names ...string) string {
	return parse(p, names, "", "", func(text string) (string, error) { return text, nil })
}

func (p *params) required(name string) string {
	value := p.text(name)
	if value == "" {
		p.fail("parameter '%s' is required", name)
	}
	return value
}

func parse[T any](p *params, names []string, fallback T, want string, read func(string) (T, error)) T {
	for _, name := range names {
		if text := p.values.Get(name); text != "" {
			value, err := read(text)
			if err != nil {
				p.fail("parameter '%s' is %.80q; want %s", name, text, want)
			}
			return value
		}
	}
	return fallback
}

func (p *params) flag(names ...string) bool {
	return parse(p, names, false, "true or false", strconv.ParseBool)
}

func (p *params) duration(names ...string) time.Duration {
	return parse(p, names, 0, "a duration such as 1.5s or 100ms", time.ParseDuration)
}

// limit reads a number of traces. Zero means the default, as it does in Jaeger's stores on disk.
func (p *params) limit(names ...string) int {
	n := parse(p, names, 0, "a number of traces", func(text string) (uint64, error) { return strconv.ParseUint(text, 10, 31) })
	return min(cmp.Or(int(n), defaultTraces), maxTraces)
}

// nanoseconds reads a whole number of units, and gives nanoseconds.
func (p *params) nanoseconds(name string, unit time.Duration, fallback int64) int64 {
	return parse(p, []string{name}, fallback, "a whole number in units of "+unit.String(), func(text string) (int64, error) {
		n, err := strconv.ParseInt(text, 10, 64)
		maxUnits := math.MaxInt64 / int64(unit)
		return min(max(n, -maxUnits), maxUnits) * int64(unit), err
	})
}

// instant reads RFC 3339, and gives Unix nanoseconds.
func (p *params) instant(fallback int64, names ...string) int64 {
	return parse(p, names, fallback, "an RFC 3339 time", func(text string) (int64, error) {
		// Grafana does not escape the plus of a time zone, which then reads as a space.
		t, err := time.Parse(time.RFC3339Nano, strings.ReplaceAll(text, " ", "+"))
		return int64(t.Sub(time.Unix(0, 0))), err // Unlike UnixNano, Sub does not wrap round.
	})
}

// tags reads parameters that each hold a JSON object of strings.
func (p *params) tags(names ...string) map[string]string {
	tags := map[string]string{}
	for _, name := range names {
		for _, text := range p.values[name] {
			var more map[string]string
			if err := json.Unmarshal([]byte(text), &more); err != nil {
				p.fail(`parameter '%s' is %.80q; want a JSON object of strings, such as {"error":"true"}`, name, text)
			}
			maps.Copy(tags, more)
		}
	}
	return tags
}

// traceID reads hex digits, of which the leading zeros may be left out.
func (p *params) traceID(text string) (id traceID) {
	digits := 2 * len(id)
	if text != "" && len(text) <= digits {
		if _, err := hex.Decode(id[:], []byte(strings.Repeat("0", digits-len(text))+text)); err == nil {
			return id
		}
	}
	p.fail("the trace id is %.80q; want up to 32 hex digits", text)
	return id
}
