// Package instrument holds what the packages of the instrumentation library
// share and do not export: their tracer, the way that they record a failure,
// and the id of the run. It imports the OpenTelemetry API only.
package instrument

import (
	"crypto/sha256"
	"reflect"
	"strings"
	"sync/atomic"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/trace"
)

// Scope is the instrumentation scope of all that the library emits.
const Scope = "github.com/steplens/steplens"

// Cache remembers a value that was derived from a global provider, for as long
// as that provider stays installed. Asking a provider for a tracer or an
// instrument takes a lock, which is too costly for every span. The zero value is
// ready, and safe for concurrent use.
type Cache[P, V any] struct {
	last atomic.Pointer[derived[V]]
}

type derived[V any] struct {
	provider any
	value    V
}

// Get returns derive(provider), computed anew only if the provider changed.
func (c *Cache[P, V]) Get(provider P, derive func(P) V) V {
	if d := c.last.Load(); d != nil && d.provider == any(provider) {
		return d.value
	}
	value := derive(provider)
	// The comparison above would panic on a provider that is not comparable.
	if reflect.ValueOf(provider).Comparable() {
		c.last.Store(&derived[V]{provider, value})
	}
	return value
}

var tracers Cache[trace.TracerProvider, trace.Tracer]

// Tracer returns the library's tracer from the global provider.
func Tracer() trace.Tracer {
	return tracers.Get(otel.GetTracerProvider(), func(p trace.TracerProvider) trace.Tracer {
		return p.Tracer(Scope)
	})
}

// Run names the run that a process belongs to. The zero Run names none.
type Run struct {
	ID string
	// Drawn says that nobody chose the id: it is random, as nemo-lens makes one,
	// and the server may join the run to others.
	Drawn bool
}

var currentRun atomic.Value

// SetRun records this process's run.
func SetRun(run Run) { currentRun.Store(run) }

// CurrentRun returns this process's run.
func CurrentRun() Run {
	run, _ := currentRun.Load().(Run)
	return run
}

// StableID derives an id from parts, the same in every process: the first 16
// bytes of the SHA-256 of the parts, each followed by a zero byte. All stable
// ids come from here. Changing it would split traces across versions.
func StableID(parts ...string) [16]byte {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00") + "\x00"))
	return [16]byte(sum[:16])
}

// ValidText replaces what is not UTF-8 in s, which neither OTLP nor baggage can
// carry.
func ValidText(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
