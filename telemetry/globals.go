package telemetry

import (
	"fmt"
	"reflect"
	"strings"

	"go.opentelemetry.io/contrib/propagators/autoprop"
	"go.opentelemetry.io/otel"
	lognoop "go.opentelemetry.io/otel/log/noop"
	metricnoop "go.opentelemetry.io/otel/metric/noop"
	"go.opentelemetry.io/otel/propagation"
	tracenoop "go.opentelemetry.io/otel/trace/noop"

	"github.com/steplens/steplens"
	"github.com/steplens/steplens/internal/instrument"
)

// checkGlobals refuses to replace a provider that the program, or a library of
// it, has installed: its telemetry would silently go elsewhere.
func checkGlobals(c *config) error {
	for _, global := range []struct {
		wanted   bool
		provider any
		option   string
	}{
		{c.wantsTraces(), otel.GetTracerProvider(), "WithTraces"},
		{c.wantsMetrics(), otel.GetMeterProvider(), "WithMetrics"},
		{c.logs && c.wantsLogRecords(), otel.GetLoggerProvider(), "WithLogs"},
	} {
		if global.wanted && isForeign(global.provider) {
			return fmt.Errorf("%w (%T): remove it, or keep it and pass %s(false)", ErrForeignProvider, global.provider, global.option)
		}
	}
	return nil
}

func hasForeignTracer() bool { return isForeign(otel.GetTracerProvider()) }

// isForeign reports whether provider is anything but one of the API's own
// placeholders. The API has no call that tells, and the default's type is
// internal, so this goes by the package.
func isForeign(provider any) bool {
	t := reflect.TypeOf(provider)
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	pkg, ok := strings.CutPrefix(t.PkgPath(), "go.opentelemetry.io/otel/")
	return !ok || pkg != "internal/global" && pkg != "trace" && !strings.HasSuffix(pkg, "/noop")
}

func (t *Telemetry) installGlobals() {
	p := t.pipeline
	if p.tracers != nil {
		otel.SetTracerProvider(p.tracers)
	}
	if p.meters != nil {
		otel.SetMeterProvider(p.meters)
	}
	if t.bridged {
		otel.SetLoggerProvider(p.loggers)
	}
}

// environmentPropagator returns the formats that OTEL_PROPAGATORS lists, or W3C's.
func environmentPropagator() (propagation.TextMapPropagator, error) {
	list := lookup("OTEL_PROPAGATORS")
	names := strings.Fields(strings.ReplaceAll(normalize(list.value), ",", " "))
	if len(names) == 0 {
		return instrument.W3C, nil
	}
	propagator, err := autoprop.TextMapPropagator(names...)
	if err != nil {
		return nil, list.invalid("some of tracecontext, baggage, b3, b3multi, jaeger, xray, ottrace, separated by commas, or none")
	}
	return propagator, nil
}

// installPropagator lets other instrumentation, such as otelhttp, pass context
// on, also on a rank that does not export. A program's own choice stands.
func installPropagator(propagator propagation.TextMapPropagator) {
	if len(otel.GetTextMapPropagator().Fields()) == 0 {
		otel.SetTextMapPropagator(propagator)
	}
}

// removeGlobals takes back those of the providers that are still installed.
func (t *Telemetry) removeGlobals() {
	p := t.pipeline
	if p == nil {
		return
	}
	if otel.GetTracerProvider() == p.tracers {
		_ = steplens.SetGroups("") // cannot fail
		otel.SetTracerProvider(tracenoop.NewTracerProvider())
	}
	if otel.GetMeterProvider() == p.meters {
		otel.SetMeterProvider(metricnoop.NewMeterProvider())
	}
	if otel.GetLoggerProvider() == p.loggers {
		otel.SetLoggerProvider(lognoop.NewLoggerProvider())
	}
}
