package telemetry

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestGPUCount(t *testing.T) {
	devices := t.TempDir()
	if _, known := gpuCount(devices); known {
		t.Error("a count is known with no device and no variable")
	}
	for _, name := range []string{"nvidia0", "nvidia11", "nvidiactl", "nvidia-uvm"} {
		if err := os.WriteFile(filepath.Join(devices, name), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if count, _ := gpuCount(devices); count != 2 {
		t.Errorf("%d devices, want 2", count)
	}
	for visible, want := range map[string]int{"": 0, "-1": 0, "NoDevFiles": 0, "0, 1, 2,": 3, "0,-1,2": 1} {
		t.Setenv("CUDA_VISIBLE_DEVICES", visible)
		if count, known := gpuCount(devices); count != want || !known {
			t.Errorf("%q: %d, %v; want %d", visible, count, known, want)
		}
	}
}

// This reads the configuration only: nothing is dialled.
func TestDestinations(t *testing.T) {
	const http = "PROTOCOL=http/protobuf "
	for name, c := range map[string]struct {
		env  string // of variables that begin with OTEL_EXPORTER_OTLP_
		opts []Option
		want string // the URLs of traces and of logs, or an error
	}{
		"default":         {"", nil, "http://127.0.0.1:4317 http://127.0.0.1:4317"},
		"default of HTTP": {http, nil, "http://127.0.0.1:4318/v1/traces http://127.0.0.1:4318/v1/logs"},
		"base path":       {http + "ENDPOINT=https://c.example/otlp/", nil, "https://c.example/otlp/v1/traces https://c.example/otlp/v1/logs"},
		"bare":            {"ENDPOINT=c.example:1", nil, "https://c.example:1 https://c.example:1"},
		"bare, insecure":  {"ENDPOINT=c.example:1 INSECURE=true", nil, "http://c.example:1 http://c.example:1"},
		"https stands":    {"ENDPOINT=https://c.example:1 INSECURE=true", nil, "https://c.example:1 https://c.example:1"},
		"bare loopback":   {"ENDPOINT=[::1]:1", nil, "http://[::1]:1 http://[::1]:1"},
		"events follow":   {"TRACES_PROTOCOL=http/protobuf TRACES_ENDPOINT=http://c.example/v1/traces", nil, "http://c.example/v1/traces http://c.example/v1/logs"},
		"logs go apart":   {"TRACES_ENDPOINT=http://a.example LOGS_ENDPOINT=http://b.example", nil, "http://a.example http://b.example"},
		"option wins":     {"TRACES_ENDPOINT=http://a.example", []Option{WithEndpoint("http://b.example")}, "http://b.example http://b.example"},
		"events, otlp": {"TRACES_ENDPOINT=http://a.example",
			[]Option{everySignal(func(d *destination) { d.choose(setting{exporterOTLP, "STEPLENS_EXPORTER"}) })}, "http://a.example http://a.example"},
		"odd path":         {http + "TRACES_ENDPOINT=http://a.example/spans", nil, "http://a.example/spans "},
		"odd path, base":   {http + "TRACES_ENDPOINT=http://a.example/spans ENDPOINT=http://b.example", nil, "http://a.example/spans http://b.example/v1/logs"},
		"empty options":    {http + "ENDPOINT=http://a.example", []Option{WithEndpoint(""), WithProtocol(" ")}, "http://a.example/v1/traces http://a.example/v1/logs"},
		"TLS and no https": {"ENDPOINT=http://c.example", []Option{WithTLS(&tls.Config{})}, "OTEL_EXPORTER_OTLP_ENDPOINT is not https"},
	} {
		t.Run(name, func(t *testing.T) {
			for assignment := range strings.FieldsSeq(c.env) {
				name, value, _ := strings.Cut(assignment, "=")
				t.Setenv("OTEL_EXPORTER_OTLP_"+name, value)
			}
			cfg, err := loadConfig(append(c.opts, WithEnabled(true)))
			got := cfg.spanDest.url + " " + cfg.logDest.url
			if err != nil {
				got, _, _ = strings.Cut(err.Error(), ",")
			}
			if got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}
