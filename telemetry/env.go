package telemetry

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A setting is a value with the variable or option that gave it, for errors to
// name. The zero setting is unset.
type setting struct {
	value, source string
}

func (s setting) invalid(want string) error {
	return fmt.Errorf("%s is %q: want %s", s.source, s.value, want)
}

// oneOf returns the value in lower case, if it is one of choices.
func (s setting) oneOf(choices ...string) (string, error) {
	if value := normalize(s.value); slices.Contains(choices, value) {
		return value, nil
	}
	return "", s.invalid("one of " + strings.Join(choices, ", "))
}

func normalize(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

// lookup returns the first of the variables that is set. Values are trimmed,
// and an empty one is unset.
func lookup(names ...string) setting {
	for _, name := range names {
		if value := strings.TrimSpace(os.Getenv(name)); value != "" {
			return setting{value, name}
		}
	}
	return setting{}
}

// A parser stores the settings that are set, and gathers the errors so that the
// user can mend them all at once.
type parser struct {
	errs []error
}

// check notes err, unless it is nil or has been noted: the three signals often
// share one bad variable.
func (p *parser) check(err error) {
	if err != nil && !slices.ContainsFunc(p.errs, func(e error) bool { return e.Error() == err.Error() }) {
		p.errs = append(p.errs, err)
	}
}

func (p *parser) setting(dst *setting, s setting) {
	if s.value != "" {
		*dst = s
	}
}

func (p *parser) text(dst *string, s setting) {
	if s.value != "" {
		*dst = s.value
	}
}

func (p *parser) boolean(dst *bool, s setting) {
	if s.value == "" {
		return
	}
	truths := []string{"1", "true", "yes", "on"}
	value, err := s.oneOf(append(truths, "0", "false", "no", "off")...)
	p.check(err)
	if err == nil {
		*dst = slices.Contains(truths, value)
	}
}

// standardBoolean reads an OTEL_* variable, which must be "true" or "false".
func (p *parser) standardBoolean(dst *bool, s setting) {
	parse(p, dst, s, "true or false", func(text string) (bool, bool) {
		return normalize(text) == "true", normalize(text) == "true" || normalize(text) == "false"
	})
}

func (p *parser) integer(dst *int, s setting) {
	parse(p, dst, s, "a whole number", func(text string) (int, bool) {
		n, err := strconv.Atoi(text)
		return n, err == nil
	})
}

func (p *parser) positive(dst *int, s setting) {
	parse(p, dst, s, "a whole number from 1 to 2147483647", func(text string) (int, bool) {
		n, err := strconv.ParseInt(text, 10, 32)
		return int(n), err == nil && n > 0
	})
}

// interval reads a time between exports. A ticker cannot have the interval 0, so that is a millisecond.
func (p *parser) interval(dst *time.Duration, s setting) { p.milliseconds(dst, s, 1) }

// timeout reads a limit, where 0 means none. The standard allows the largest 32-bit value, about 24 days, to stand for that.
func (p *parser) timeout(dst *time.Duration, s setting) { p.milliseconds(dst, s, math.MaxInt32) }

func (p *parser) milliseconds(dst *time.Duration, s setting, forZero int64) {
	parse(p, dst, s, "a whole number of milliseconds from 0 to 2147483647", func(text string) (time.Duration, bool) {
		n, err := strconv.ParseInt(text, 10, 32)
		return time.Duration(cmp.Or(n, forZero)) * time.Millisecond, err == nil && n >= 0
	})
}

func (p *parser) rate(dst *float64, s setting) {
	parse(p, dst, s, "a number from 0 to 1", func(text string) (float64, bool) {
		rate, err := strconv.ParseFloat(text, 64)
		return rate, err == nil && isRate(rate)
	})
}

func isRate(rate float64) bool { return rate >= 0 && rate <= 1 }

func parse[T any](p *parser, dst *T, s setting, want string, convert func(string) (T, bool)) {
	if s.value == "" {
		return
	}
	if value, ok := convert(s.value); ok {
		*dst = value
	} else {
		p.check(s.invalid(want))
	}
}
