package instrument

import (
	"errors"
	"fmt"
	"regexp"
	"runtime"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/steplens/steplens/internal/support/secret"
)

// Failure describes an error or a panic, in the terms of the conventions.
// Its methods hide the credentials in its message.
type Failure struct {
	Type, Message, Stack string
}

// ErrorFailure describes err, which must not be nil. It survives an error
// whose methods panic, such as a nil pointer in an interface.
func ErrorFailure(err error) (f Failure) {
	f = Failure{Type: fmt.Sprintf("%T", err), Message: fmt.Sprint(err)}
	defer func() { _ = recover() }()
	f.Type = semconv.ErrorType(err).Value.AsString()
	return f
}

// PanicFailure describes a recovered value. Called while the deferred function
// still runs, it has the stack of the panic.
func PanicFailure(recovered any) Failure {
	return Failure{Type: "panic", Message: fmt.Sprint(recovered), Stack: panicStack()}
}

// panicHandlers matches the functions that lie on the stack above the one that panicked: the runtime's, and those of the library
// that recovered the panic and raised it again.
var panicHandlers = regexp.MustCompile(`^(runtime|` + regexp.QuoteMeta(Scope) + `(/telemetry|/rollout|/serving|/internal/instrument)?)\.`)

// maxFrames is as many as the runtime prints, with room for those functions.
const maxFrames = 128

// panicStack returns the stack from the function that panicked. A report shows only the first frames, and each enclosing span
// adds two above that function.
func panicStack() string {
	var stack strings.Builder
	callers := make([]uintptr, maxFrames)
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers)])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if stack.Len() > 0 || !panicHandlers.MatchString(frame.Function) {
			fmt.Fprintf(&stack, "%s(...)\n\t%s:%d\n", frame.Function, frame.File, frame.Line)
		}
	}
	return stack.String()
}

// Attributes returns the exception.* attributes.
func (f Failure) Attributes() []attribute.KeyValue {
	attrs := []attribute.KeyValue{semconv.ExceptionType(f.Type), semconv.ExceptionMessage(secret.Mask(f.Message))}
	if f.Stack != "" {
		attrs = append(attrs, semconv.ExceptionStacktrace(f.Stack))
	}
	return attrs
}

// Record marks span as failed.
func (f Failure) Record(span trace.Span) {
	span.AddEvent(semconv.ExceptionEventName, trace.WithAttributes(f.Attributes()...))
	span.SetAttributes(semconv.ErrorTypeKey.String(f.Type))
	span.SetStatus(codes.Error, secret.Mask(f.Message))
}

// Is is [errors.Is], but survives an error whose methods panic.
func Is(err, target error) bool {
	defer func() { _ = recover() }()
	return errors.Is(err, target)
}
