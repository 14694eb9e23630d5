package steplens

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/propagation"

	"github.com/steplens/steplens/internal/instrument"
)

const (
	traceparentField = "traceparent"
	tracestateField  = "tracestate"
	baggageField     = "baggage"
)

// fields are the W3C fields, by their names in lower case.
type fields = propagation.MapCarrier

func fieldsOf(ctx context.Context) fields {
	f := fields{}
	instrument.W3C.Inject(ctx, f)
	return f
}

// supersedes reports whether f makes the field of that name, in any letter
// case, stale. A tracestate goes with its traceparent.
func supersedes(f fields, name string) bool {
	if name = strings.ToLower(name); name == tracestateField {
		name = traceparentField
	}
	return f[name] != ""
}

// collect adds one value to f if name is a W3C field in any letter case.
// Repeated lists are joined; of several traceparents the first counts.
func collect(f fields, name, value string) {
	name, value = strings.ToLower(name), strings.TrimSpace(value)
	switch {
	case name != traceparentField && name != tracestateField && name != baggageField, value == "":
	case f[name] == "":
		f[name] = value
	case name != traceparentField:
		f[name] += "," + value
	}
}

// InjectMap returns the span and the baggage of ctx as a new map, to be sent in
// a message or a task's arguments.
func InjectMap(ctx context.Context) map[string]string { return fieldsOf(ctx) }

// ExtractMap returns ctx with the span and the baggage that m carries, under
// keys of any letter case. What is missing or malformed leaves ctx as it is.
func ExtractMap(ctx context.Context, m map[string]string) context.Context {
	f := fields{}
	for _, name := range slices.Sorted(maps.Keys(m)) {
		collect(f, name, m[name])
	}
	return instrument.W3C.Extract(ctx, f)
}

// InjectHeader writes the span and the baggage of ctx to h, in place of those
// that h carried in any letter case. What ctx lacks, h keeps.
func InjectHeader(ctx context.Context, h http.Header) {
	f := fieldsOf(ctx)
	if len(f) == 0 {
		return
	}
	maps.DeleteFunc(h, func(name string, _ []string) bool { return supersedes(f, name) })
	for name, value := range f {
		h.Set(name, value)
	}
}

// ExtractHeader is [ExtractMap] for HTTP headers, canonical or not. gRPC
// metadata converts to an [http.Header].
func ExtractHeader(ctx context.Context, h http.Header) context.Context {
	f := fields{}
	for name, values := range h {
		// Most headers are not ours, and lowering their names would allocate.
		if strings.EqualFold(name, traceparentField) || strings.EqualFold(name, tracestateField) ||
			strings.EqualFold(name, baggageField) {
			for _, value := range values {
				collect(f, name, value)
			}
		}
	}
	return instrument.W3C.Extract(ctx, f)
}

// InjectEnv returns a copy of env, a list as [os.Environ] gives, with which a
// child process continues ctx and the run. It sets TRACEPARENT, TRACESTATE and
// BAGGAGE; NEMO_LENS_RUN_ID if the run has an id; and STEPLENS_RUN_ID too,
// unless that id was drawn at random.
func InjectEnv(ctx context.Context, env []string) []string {
	f := fieldsOf(ctx)
	if run := instrument.CurrentRun(); run.ID != "" {
		if f["nemo_lens_run_id"] = run.ID; !run.Drawn {
			f["steplens_run_id"] = run.ID
		}
	}
	env = slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return supersedes(f, name)
	})
	for _, name := range slices.Sorted(maps.Keys(f)) {
		env = append(env, strings.ToUpper(name)+"="+f[name])
	}
	return env
}

// ExtractEnv is [ExtractMap] for an environment, as [os.Environ] gives it.
func ExtractEnv(ctx context.Context, env []string) context.Context {
	m := make(map[string]string, len(env))
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		m[name] = value
	}
	return ExtractMap(ctx, m)
}

// WithBaggage returns ctx with a value that travels wherever the context is
// injected, to other parties too: it is no place for a secret. The key should
// be an HTTP token, such as "job.owner"; the value may be any UTF-8.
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
	return baggage.ContextWithBaggage(ctx, bag), nil
}

// Baggage returns the baggage value of that key in ctx, or "".
func Baggage(ctx context.Context, key string) string {
	return baggage.FromContext(ctx).Member(key).Value()
}

// Handler returns a handler that serves each request with the span and the
// baggage of its headers in its context. It starts no span.
func Handler(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(w, r.WithContext(ExtractHeader(r.Context(), r.Header)))
	})
}

// Transport returns a transport that sends the span and the baggage of each
// request's context in its headers. A nil base is [http.DefaultTransport].
func Transport(base http.RoundTripper) http.RoundTripper {
	if base == nil {
		base = http.DefaultTransport
	}
	return transport{base}
}

type transport struct{ base http.RoundTripper }

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) {
	// A transport may not change the request that it is given.
	if r = r.Clone(r.Context()); r.Header == nil {
		r.Header = http.Header{}
	}
	InjectHeader(r.Context(), r.Header)
	return t.base.RoundTrip(r)
}

// CloseIdleConnections lets the method of that name on http.Client reach base.
func (t transport) CloseIdleConnections() {
	if base, ok := t.base.(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
}
