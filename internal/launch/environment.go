package launch

import (
	"fmt"
	"maps"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"
)

// places are what the launcher has set up for the job.
type places struct {
	// These folders are empty if the hook could not be unpacked.
	hook, states  string
	endpoint, key string
	// profile asks for a trace among the states.
	profile bool
}

type environment map[string]string

func parseEnviron(environ []string) environment {
	env := environment{}
	for _, entry := range environ {
		if key, value, ok := strings.Cut(entry, "="); ok {
			env[key] = value
		}
	}
	return env
}

func (e environment) list() []string {
	var environ []string
	for _, key := range slices.Sorted(maps.Keys(e)) {
		environ = append(environ, key+"="+e[key])
	}
	return environ
}

// first returns the first value that is set. As in nemo-lens and OpenTelemetry, blank means unset.
func (e environment) first(keys ...string) string {
	for _, key := range keys {
		if value := strings.TrimSpace(e[key]); value != "" {
			return value
		}
	}
	return ""
}

// suggest sets a variable, unless the user has set it or one of the others that speak to the same matter.
func (e environment) suggest(key, value string, others ...string) bool {
	unset := e.first(append(others, key)...) == ""
	if unset {
		e[key] = value
	}
	return unset
}

// extend adds an item to a variable that lists them.
func (e environment) extend(key, item string) {
	e[key] = strings.TrimPrefix(strings.TrimRight(e.first(key), ", ")+","+item, ",")
}

// resourceAttribute returns a value from OTEL_RESOURCE_ATTRIBUTES.
func (e environment) resourceAttribute(key string) string {
	for item := range strings.SplitSeq(e["OTEL_RESOURCE_ATTRIBUTES"], ",") {
		if name, value, _ := strings.Cut(item, "="); strings.TrimSpace(name) == key {
			if plain, err := url.PathUnescape(value); err == nil {
				value = plain
			}
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// prepare turns on the job's telemetry and points it at the launcher, keeping
// whatever the user has set. It returns notes on settings that will hide something.
func (e environment) prepare(identity Identity, host string, at places, stall time.Duration) (notes []string) {
	defer e.noteChanges(maps.Clone(e))
	runID := identity.RunID
	e["_STEPLENS_ENDPOINT"], e["_STEPLENS_KEY"], e["_STEPLENS_HOST"], e["_STEPLENS_FOLDER"] = at.endpoint, at.key, host, at.states
	e["_STEPLENS_STALL_SECONDS"] = fmt.Sprint(stall.Seconds())
	// The job's `import steplens` finds this binary's package, which must call this binary.
	e["_STEPLENS_COMMAND"], _ = os.Executable()
	if at.profile {
		e["_STEPLENS_PROFILE"] = "1"
	}
	if theirs := e["PYTHONPATH"]; theirs != "" && at.hook != "" {
		at.hook += string(os.PathListSeparator) + theirs
	}
	if at.hook != "" {
		e["PYTHONPATH"] = at.hook
	}

	e.suggest("STEPLENS_RUN_ID", runID)
	for _, setting := range [][]string{
		{"RUN_ID", runID}, {"ENABLED", "1"}, {"SPAN_GROUPS", "per_step"},
		{"EXPORT_STRATEGY", "all_ranks", "NEMO_LENS_EXPORT_RANK", "MEGATRON_OTEL_EXPORT_RANK"},
	} {
		// Megatron's own variable beats nemo-lens's, so it would override the user's choice of that one.
		if e.suggest("NEMO_LENS_"+setting[0], setting[1], setting[2:]...) {
			e.suggest("MEGATRON_OTEL_"+setting[0], setting[1])
		}
	}

	for _, attribute := range identity.attributes(host) {
		if e.resourceAttribute(attribute[0]) == "" {
			e.extend("OTEL_RESOURCE_ATTRIBUTES", attribute[0]+"="+strings.ReplaceAll(url.QueryEscape(attribute[1]), "+", "%20"))
		}
	}
	// Python's SDK then counts its open spans, by which a hang is told from a job that was killed.
	e.suggest("OTEL_PYTHON_SDK_INTERNAL_METRICS_ENABLED", "true")
	if theirs := e.first("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"); theirs != "" {
		notes = append(notes, "an OTEL_EXPORTER_OTLP endpoint is set, so the job's own spans go there, and steplens gets only those of its hook")
	}
	// With an endpoint of the user's, the defaults that we would change are that endpoint's too.
	sendsHere := e.suggest("OTEL_EXPORTER_OTLP_ENDPOINT", at.endpoint)
	if sendsHere {
		e.addHeader(keyHeader + "=" + at.key)
	}
	if sendsHere && len(notes) == 0 {
		// The receiver takes gRPC as well, but Python's gRPC does not survive a loader's fork quietly.
		e.suggest("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
		// A killed process loses its last batch, which by default is 5 s long.
		e.suggest("OTEL_BSP_SCHEDULE_DELAY", "1000")
	}
	if e.first("http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY", "grpc_proxy") != "" {
		// Clients read the lower-case variable first, and then not the other.
		if theirs := e.first("no_proxy", "NO_PROXY"); theirs != "*" && !strings.Contains(theirs, "127.0.0.1") {
			e["no_proxy"] = theirs
			e.extend("no_proxy", "127.0.0.1")
		}
	}
	return notes
}

// addHeader gives a header to the exporters that have no endpoint of their own. A signal's own headers replace the common ones.
func (e environment) addHeader(header string) {
	const common = "OTEL_EXPORTER_OTLP_HEADERS"
	signals := []string{"OTEL_EXPORTER_OTLP_TRACES_", "OTEL_EXPORTER_OTLP_METRICS_", "OTEL_EXPORTER_OTLP_LOGS_"}
	ours := slices.DeleteFunc(slices.Clone(signals), func(signal string) bool { return e.first(signal+"ENDPOINT") != "" })
	for _, signal := range ours {
		if own := signal + "HEADERS"; e.first(own) != "" || len(ours) < len(signals) {
			e[own] = e.first(own, common)
			e.extend(own, header)
		}
	}
	if len(ours) == len(signals) {
		e.extend(common, header)
	}
}
