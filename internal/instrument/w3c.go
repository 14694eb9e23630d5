package instrument

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/propagation"
)

// W3C carries context as the fields traceparent, tracestate and baggage. The
// library uses it and not the global propagator, so that a process which has set
// nothing up still passes context on.
var W3C = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, boundedBaggage{})

// The limits of the baggage that W3C obliges a receiver to take.
const (
	MaxBaggageMembers = 64
	MaxBaggageBytes   = 8192
)

// BaggageFits reports whether every receiver takes all of bag.
func BaggageFits(bag baggage.Baggage) bool {
	return bag.Len() <= MaxBaggageMembers && len(bag.String()) <= MaxBaggageBytes
}

// boundedBaggage sends no more than a receiver takes. OpenTelemetry's propagator
// sends all, and on receiving too much drops all, a rollout's identity included.
type boundedBaggage struct{ propagation.Baggage }

func (b boundedBaggage) Inject(ctx context.Context, carrier propagation.TextMapCarrier) {
	bag := baggage.FromContext(ctx)
	text := bag.String()
	if bag.Len() > MaxBaggageMembers || len(text) > MaxBaggageBytes {
		text = whatFits(strings.Split(text, ","))
	}
	if text != "" {
		carrier.Set(b.Fields()[0], text)
	}
}

// whatFits returns the members that fit within the limits, as a header. The library's own come before the others, and among
// each the short ones first.
func whatFits(members []string) string {
	rank := func(member string) int {
		if strings.HasPrefix(member, "steplens.") {
			return len(member)
		}
		return len(member) + MaxBaggageBytes
	}
	slices.SortFunc(members, func(a, b string) int { return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a, b)) })
	var kept []string
	room := MaxBaggageBytes
	for _, member := range members {
		if len(member) <= room && len(kept) < MaxBaggageMembers {
			kept = append(kept, member)
			room = room - len(member) - len(",")
		}
	}
	return strings.Join(kept, ",")
}
