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

// jobSetup is what the launcher has set up for the job.
type jobSetup struct {
	// hook is the folder of the Python package, and states the one for its processes' files. Both are empty if unpacking failed.
	hook, states string
	// endpoint is the URL of the launcher's port, and key what a request to it must have.
	endpoint, key string
	// profile asks the hook to leave a profiler trace in states.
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

// setDefault sets a variable, unless the user has set it or one of the others, and reports whether it did.
func (e environment) setDefault(key, value string, others ...string) bool {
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
func (e environment) prepare(identity Identity, host string, setup jobSetup, stall time.Duration) (notes []string) {
	defer e.noteChanges(maps.Clone(e))
	e["_STEPLENS_ENDPOINT"] = setup.endpoint
	e["_STEPLENS_KEY"] = setup.key
	e["_STEPLENS_HOST"] = host
	e["_STEPLENS_FOLDER"] = setup.states
	e["_STEPLENS_STALL_SECONDS"] = fmt.Sprint(stall.Seconds())
	// The job's `import steplens` finds this binary's package, which must call this binary.
	e["_STEPLENS_COMMAND"], _ = os.Executable()
	if setup.profile {
		e["_STEPLENS_PROFILE"] = "1"
	}
	if setup.hook != "" {
		path := setup.hook
		if theirs := e["PYTHONPATH"]; theirs != "" {
			path += string(os.PathListSeparator) + theirs
		}
		e["PYTHONPATH"] = path
	}

	e.setDefault("STEPLENS_RUN_ID", identity.RunID)
	e.enableNemoLens(identity.RunID)
	for _, a := range identity.attributes(host) {
		if e.resourceAttribute(a.key) == "" {
			e.extend("OTEL_RESOURCE_ATTRIBUTES", a.key+"="+strings.ReplaceAll(url.QueryEscape(a.value), "+", "%20"))
		}
	}
	// Python's SDK then counts its open spans, by which a hang is told from a job that was killed.
	e.setDefault("OTEL_PYTHON_SDK_INTERNAL_METRICS_ENABLED", "true")
	if e.first("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT") != "" {
		notes = append(notes, "an OTEL_EXPORTER_OTLP endpoint is set, so the job's own spans go there, and steplens gets only those of its hook")
	} else {
		// These would apply to an endpoint of the user's too, so they are set only without one.
		// The receiver takes gRPC as well, but Python's gRPC does not survive a loader's fork quietly.
		e.setDefault("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
		// A killed process loses its last batch, which by default is 5 s long.
		e.setDefault("OTEL_BSP_SCHEDULE_DELAY", "1000")
	}
	if e.setDefault("OTEL_EXPORTER_OTLP_ENDPOINT", setup.endpoint) {
		e.addHeader(keyHeader + "=" + setup.key)
	}
	e.bypassProxyForLoopback()
	return notes
}

// enableNemoLens turns on the tracing of nemo-lens and Megatron, for each step of each rank.
func (e environment) enableNemoLens(runID string) {
	set := func(name, value string, others ...string) {
		// Megatron's own variable beats nemo-lens's, so it would override the user's choice of that one.
		if e.setDefault("NEMO_LENS_"+name, value, others...) {
			e.setDefault("MEGATRON_OTEL_"+name, value)
		}
	}
	set("RUN_ID", runID)
	set("ENABLED", "1")
	set("SPAN_GROUPS", "per_step")
	set("EXPORT_STRATEGY", "all_ranks", "NEMO_LENS_EXPORT_RANK", "MEGATRON_OTEL_EXPORT_RANK")
}

func (e environment) bypassProxyForLoopback() {
	if e.first("http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY", "grpc_proxy") == "" {
		return
	}
	// Clients read the lower-case variable first, and then not the other.
	if theirs := e.first("no_proxy", "NO_PROXY"); theirs != "*" && !strings.Contains(theirs, "127.0.0.1") {
		e["no_proxy"] = theirs
		e.extend("no_proxy", "127.0.0.1")
	}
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
