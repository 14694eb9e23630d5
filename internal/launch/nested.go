package launch

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
)

// A script that is run under the launcher may use the launcher itself. The inner one must not take
// the outer one's settings for the user's, and passes its telemetry on, so that both can report.

// changesVariable holds, as JSON, each variable that the launcher changed: its value before and after.
const changesVariable = "_STEPLENS_CHANGES"

// Outer is the launcher that this process runs under. The zero value is none.
type Outer struct {
	// Endpoint is its OTLP/HTTP port, and Key the bearer token for that.
	Endpoint, Key string
}

// Unwrap returns the environment as it would be without an outer launcher, and that launcher if it is still running on this host.
func Unwrap(environ []string) ([]string, Outer) {
	env := parseEnviron(environ)
	var changes map[string][2]string
	if json.Unmarshal([]byte(env[changesVariable]), &changes) != nil {
		return environ, Outer{}
	}
	var outer Outer
	host, _ := os.Hostname()
	if _, err := os.Stat(env["_STEPLENS_FOLDER"]); err == nil && env["_STEPLENS_HOST"] == host {
		outer = Outer{env["_STEPLENS_ENDPOINT"], env["_STEPLENS_KEY"]}
	}
	delete(env, changesVariable)
	for key, change := range changes {
		before, after := change[0], change[1]
		if env[key] == after {
			env[key] = before
		} else {
			// The script has set it since, or added to a list.
			items := slices.DeleteFunc(strings.Split(env[key], ","), func(item string) bool {
				return slices.Contains(strings.Split(after, ","), item) && !slices.Contains(strings.Split(before, ","), item)
			})
			env[key] = strings.Join(items, ",")
		}
		if env[key] == "" {
			delete(env, key)
		}
	}
	return env.list(), outer
}

// noteChanges records how the environment differs from an earlier one, for Unwrap.
func (e environment) noteChanges(before environment) {
	changes := map[string][2]string{}
	for key := range e {
		if e[key] != before[key] {
			changes[key] = [2]string{before[key], e[key]}
		}
	}
	text, _ := json.Marshal(changes) // Strings always encode.
	e[changesVariable] = string(text)
}
