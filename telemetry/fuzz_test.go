package telemetry

import (
	"net/url"
	"strings"
	"testing"
)

// A variable is understood, or the error names it.
func FuzzEnvironment(f *testing.F) {
	names := []string{
		"STEPLENS_ENABLED", "STEPLENS_EXPORT_STRATEGY", "STEPLENS_EXPORT_RANK", "STEPLENS_EXPORT_SAMPLE_RATE", "STEPLENS_SPAN_GROUPS",
		"RANK", "WORLD_SIZE", "LOCAL_RANK",
		"OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_PROTOCOL", "OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TIMEOUT", "OTEL_RESOURCE_ATTRIBUTES",
		"OTEL_BSP_MAX_QUEUE_SIZE", "OTEL_BSP_SCHEDULE_DELAY", "OTEL_METRIC_EXPORT_INTERVAL", "OTEL_PROPAGATORS", "OTEL_TRACES_SAMPLER",
	}
	for i := range names {
		for _, value := range []string{"1", "-9223372036854775808", "NaN", "a=b%2,c", "http://[::1]:4317/x"} {
			f.Add(uint8(i), value)
		}
	}
	f.Fuzz(func(t *testing.T, number uint8, value string) {
		name := names[int(number)%len(names)]
		if strings.Contains(value, "\x00") {
			return
		}
		t.Setenv("STEPLENS_ENABLED", "1")
		t.Setenv("RANK", "0")
		t.Setenv("WORLD_SIZE", "2")
		t.Setenv(name, value)
		if _, err := loadConfig(nil); err != nil && !strings.Contains(err.Error(), strings.TrimPrefix(name, "STEPLENS_")) {
			t.Errorf("%s=%q gives: %v", name, value, err)
		}
	})
}

func FuzzHeaders(f *testing.F) {
	f.Add("Basic a+b=, c%")
	f.Fuzz(func(t *testing.T, value string) {
		headers, err := parseHeaders(setting{value: " a = " + url.PathEscape(value) + " ,,b=c"})
		if err != nil || len(headers) != 2 || headers["a"] != value {
			t.Errorf("%q comes back as %q (%v)", value, headers, err)
		}
	})
}
