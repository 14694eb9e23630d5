package steplens

import (
	"context"
	"fmt"

	"go.opentelemetry.io/otel/baggage"

	"github.com/steplens/steplens/internal/instrument"
)

// WithBaggage returns ctx with a value that travels wherever the context is
// injected, to other parties too: it is no place for a secret. The key should
// be an HTTP token, such as "job.owner"; the value may be any UTF-8. Baggage
// holds 64 values and 8,192 encoded bytes; more is an error, and changes nothing.
func WithBaggage(ctx context.Context, key, value string) (context.Context, error) {
	// Only NewMember insists on a key that the baggage header can carry.
	if _, err := baggage.NewMember(key, ""); err != nil {
		return ctx, fmt.Errorf("set baggage: %w", err)
	}
	member, err := baggage.NewMemberRaw(key, value)
	if err != nil {
		return ctx, fmt.Errorf("set baggage %q: %w", key, err)
	}
	bag, err := baggage.FromContext(ctx).SetMember(member)
	if err != nil {
		return ctx, fmt.Errorf("set baggage %q: %w", key, err)
	}
	if !instrument.BaggageFits(bag) {
		return ctx, fmt.Errorf("set baggage %q: it would be over %d values or %d bytes, which is all that a receiver takes",
			key, instrument.MaxBaggageMembers, instrument.MaxBaggageBytes)
	}
	return baggage.ContextWithBaggage(ctx, bag), nil
}

// Baggage returns the baggage value of that key in ctx, or "".
func Baggage(ctx context.Context, key string) string {
	return baggage.FromContext(ctx).Member(key).Value()
}
