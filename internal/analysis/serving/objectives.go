package serving

import (
	"fmt"
	"strings"
	"time"
)

// Objectives are the limits of --slo. Zero means no limit. A pointer to it is a flag's value.
type Objectives struct {
	TTFT, TPOT, E2E time.Duration
}

type objective struct {
	name  string
	limit *time.Duration
}

func (o *Objectives) each() [3]objective {
	return [...]objective{{"ttft", &o.TTFT}, {"tpot", &o.TPOT}, {"e2e", &o.E2E}}
}

// Set adds limits written as "ttft=500ms,tpot=50ms". It changes nothing if it fails.
func (o *Objectives) Set(text string) error {
	next := *o
	for item := range strings.SplitSeq(text, ",") {
		name, value, _ := strings.Cut(item, "=")
		name = strings.ToLower(strings.TrimSpace(name))
		value = strings.TrimSpace(value)
		var into *time.Duration
		for _, known := range next.each() {
			if known.name == name {
				into = known.limit
			}
		}
		if into == nil {
			return fmt.Errorf("%q is not ttft, tpot or e2e; write limits like ttft=500ms,tpot=50ms", name)
		}
		limit, err := time.ParseDuration(value)
		if err != nil || limit <= 0 {
			return fmt.Errorf("%s needs a positive length of time with its unit, such as %s=500ms, not %q", name, name, value)
		}
		*into = limit
	}
	*o = next
	return nil
}

// String writes the limits as Set reads them.
func (o *Objectives) String() string {
	var items []string
	for _, known := range o.each() {
		if *known.limit > 0 {
			items = append(items, known.name+"="+known.limit.String())
		}
	}
	return strings.Join(items, ",")
}

// Type names the flag's value in help.
func (*Objectives) Type() string { return "LIMITS" }
