package steplens

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"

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
	name = strings.ToLower(name)
	if name == tracestateField {
		name = traceparentField
	}
	return f[name] != ""
}

// collect adds one value to f if name is a W3C field in any letter case.
// Repeated values are joined, which makes two traceparents that differ invalid.
func collect(f fields, name, value string) {
	name = strings.ToLower(name)
	value = strings.TrimSpace(value)
	switch {
	case name != traceparentField && name != tracestateField && name != baggageField, value == "":
	case f[name] == "":
		f[name] = value
	case f[name] != value:
		f[name] += "," + value
	}
}

// extract returns ctx with what f carries.
func extract(ctx context.Context, f fields) context.Context {
	// A receiver is to ignore the flags that it does not know, all but the lowest
	// two, but OpenTelemetry's propagator refuses the whole field for them.
	const hex = "0123456789abcdef"
	const flagsAt = len("00-") + 32 + len("-") + 16 + len("-") // after the version, the trace's id and the span's
	if parent := f[traceparentField]; len(parent) == flagsAt+2 {
		high := strings.IndexByte(hex, parent[flagsAt])
		low := strings.IndexByte(hex, parent[flagsAt+1])
		if high >= 0 && low >= 0 && high<<4|low > 3 {
			f[traceparentField] = parent[:flagsAt] + "0" + hex[low&3:][:1]
		}
	}
	return instrument.W3C.Extract(ctx, f)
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
	return extract(ctx, f)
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
	return extract(ctx, f)
}

// InjectEnv returns a copy of env, a list as [os.Environ] gives, with which a
// child process continues ctx and the run. It sets TRACEPARENT, TRACESTATE and
// BAGGAGE; NEMO_LENS_RUN_ID if the run has an id; and STEPLENS_RUN_ID too,
// unless that id was drawn at random.
func InjectEnv(ctx context.Context, env []string) []string {
	f := fieldsOf(ctx)
	if run := instrument.CurrentRun(); run.ID != "" {
		f["nemo_lens_run_id"] = run.ID
		if !run.Drawn {
			f["steplens_run_id"] = run.ID
		}
	}
	env = slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return name == strings.ToUpper(name) && supersedes(f, name)
	})
	for _, name := range slices.Sorted(maps.Keys(f)) {
		env = append(env, strings.ToUpper(name)+"="+f[name])
	}
	return env
}

// ExtractEnv is [ExtractMap] for an environment, as [os.Environ] gives it. It
// reads TRACEPARENT, TRACESTATE and BAGGAGE, in capitals only.
func ExtractEnv(ctx context.Context, env []string) context.Context {
	m := make(map[string]string, len(env))
	for _, entry := range env {
		if name, value, _ := strings.Cut(entry, "="); name == strings.ToUpper(name) {
			m[name] = value
		}
	}
	return ExtractMap(ctx, m)
}
