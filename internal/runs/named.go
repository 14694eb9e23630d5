package runs

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
)

// Named returns those of All whose ID is one of the ids. Unlike Find, it does not know aliases.
func Named(ctx context.Context, source record.Source, d *dialect.Dialect, ids []string) ([]*Run, error) {
	given := slices.Clone(ids)
	for _, id := range ids {
		if match := datedIDPattern.FindStringSubmatch(id); match != nil {
			given = append(given, match[1])
		}
	}
	// Which services are one run, and what that is called, is known only from all of them.
	needsAll := slices.ContainsFunc(given, func(id string) bool { return id == unnamedService || strings.HasPrefix(id, servicePrefix) })
	found, err := collect(ctx, withOnly(source, given), d, func(run *Run) bool {
		if !slices.Contains(given, run.ID) {
			return false
		}
		_, id := Describe(run.Processes[0].Process, d)
		needsAll = needsAll || id == ""
		return id != ""
	})
	if err == nil && needsAll {
		found, err = All(ctx, source, d)
	}
	return slices.DeleteFunc(found, func(run *Run) bool { return !slices.Contains(ids, run.ID) }), err
}

// withOnly leaves out most of the processes that have no bearing on the runs with some given ids.
// Searching a resource's bytes takes a small part of the time that reading its attributes does.
func withOnly(source record.Source, ids []string) record.Source {
	var wanted [][]byte
	for _, id := range ids {
		// A run whose id nobody chose takes in processes that have other ids.
		if randomID.MatchString(id) {
			return source
		}
		wanted = append(wanted, encodingsOf(id)...)
	}
	some := someProcesses{Source: source}
	for _, p := range source.Processes() {
		if !slices.ContainsFunc(wanted, func(encoding []byte) bool { return bytes.Contains(p.Resource, encoding) }) {
			continue
		}
		if bytes.Contains(p.Resource, []byte(provisionalID)) {
			return source
		}
		some.processes = append(some.processes, p)
	}
	return some
}

// encodingsOf returns byte strings of which a resource has at least one, if any of its values has that record.Value.Text.
func encodingsOf(text string) [][]byte {
	encodings := [][]byte{[]byte(text)}
	if decoded, err := base64.StdEncoding.DecodeString(text); err == nil {
		encodings = append(encodings, decoded)
	}
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		// An encoder may pad a varint, which changes its last byte.
		varint := binary.AppendUvarint(nil, uint64(n))
		encodings = append(encodings, varint[:len(varint)-1])
	}
	f, err := strconv.ParseFloat(text, 64)
	switch {
	case err == nil && !math.IsNaN(f):
		encodings = append(encodings, binary.LittleEndian.AppendUint64(nil, math.Float64bits(f)))
	case err == nil || json.Valid([]byte(text)):
		return [][]byte{nil} // NaN, a boolean or a list could be in any resource.
	}
	return encodings
}

// someProcesses is a source that lists only some of its processes.
type someProcesses struct {
	record.Source
	processes []*record.Process
}

func (s someProcesses) Processes() []*record.Process { return s.processes }
