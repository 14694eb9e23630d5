package telemetry

import (
	"net/url"
	"os"
	"strings"
)

// The SDK and its exporters read some variables themselves, and cannot be told
// not to. They pass over a bad value, or log it without its name.

// checkTracingEnv checks the variables of samplers and of span limits.
func checkTracingEnv(p *parser) {
	if sampler := lookup("OTEL_TRACES_SAMPLER"); sampler.value != "" {
		name, err := sampler.oneOf("always_on", "always_off", "traceidratio",
			"parentbased_always_on", "parentbased_always_off", "parentbased_traceidratio")
		p.check(err)
		if strings.HasSuffix(name, "traceidratio") {
			p.rate(new(float64), lookup("OTEL_TRACES_SAMPLER_ARG"))
		}
	}
	for _, limit := range []string{
		"ATTRIBUTE_COUNT", "ATTRIBUTE_VALUE_LENGTH", "SPAN_ATTRIBUTE_COUNT", "SPAN_ATTRIBUTE_VALUE_LENGTH",
		"SPAN_EVENT_COUNT", "SPAN_LINK_COUNT", "EVENT_ATTRIBUTE_COUNT", "LINK_ATTRIBUTE_COUNT",
	} {
		p.integer(new(int), lookup("OTEL_"+limit+"_LIMIT"))
	}
}

// spellOutEndpoints gives an endpoint such as 127.0.0.1:4317 its scheme, until
// restore is called. Each exporter would log it as an "invalid URL", and then
// use the URL that we pass. The variable means the same all the while.
func (c *config) spellOutEndpoints() (restore func()) {
	was := map[string]string{}
	for _, d := range c.destinations() {
		for _, name := range []string{otlpPrefix + strings.ToUpper(d.signal) + "_ENDPOINT", otlpPrefix + "ENDPOINT"} {
			given := destination{endpoint: lookup(name), insecure: d.insecure, tls: d.tls}
			if _, err := url.Parse(given.endpoint.value); err == nil {
				continue
			}
			if u, err := given.parseEndpoint(); err == nil {
				was[name] = os.Getenv(name)
				_ = os.Setenv(name, u.String()) // at worst the exporters complain
			}
		}
	}
	return func() {
		for name, value := range was {
			_ = os.Setenv(name, value) // it has held that value before
		}
	}
}
