package flightdump

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/steplens/steplens/internal/runs/flight"
)

// Dump is one rank's flight-recorder dump.
type Dump struct {
	configs  map[string]config
	statuses []flight.Status
	entries  []entry
	// older is how many of the first entries are only a sample of the ring's start, which a shortened pickle kept. They
	// serve only to tell whether a call is new.
	older int
}

// config describes a process group. Its ranks are in the order by which sends and receives number them.
type config struct {
	description string
	ranks       []int
}

// entry is one call in the ring.
type entry struct {
	// groupID is local to this rank, and groupName is the same on all ranks.
	groupID                int64
	groupName, description string
	// name is such as "nccl:all_reduce" or "nccl:send 0->3".
	name string
	// The counts of the group's collectives, of its sends and receives, and of both.
	collectives, exchanges, operations int64
	at, timeoutMillis                  int64
	isExchange                         bool
	started, completed, retired        bool
	// These are read only for the few entries that are kept.
	sizes, outputSizes, types, frames any
}

const (
	// maxEntries is how many of the latest entries are read. No more fit in MaxBytes.
	maxEntries = 200_000
	// maxListedRanks bounds the members of all of a rank's groups together. It allows a hundred groups of 100,000 ranks.
	maxListedRanks = 10_000_000
)

var (
	errNoDump   = errors.New("it has neither entries nor pg_config")
	errBadEntry = errors.New("an entry lacks its process_group, collective_seq_id or profiling_name")
	errBadRanks = errors.New("pg_config has a group whose ranks are no list of numbers under 262,144")
)

func readDump(root any) (*Dump, error) {
	d := &Dump{configs: map[string]config{}}
	entries, configs := items(field(root, "entries")), field(root, "pg_config")
	switch {
	case items(root) != nil, strings.HasPrefix(rawText(field(root, "version")), "1."):
		return nil, errTooOld
	case entries == nil && configs == nil:
		return nil, errNoDump
	}
	listed := 0
	for name, group := range fields(configs) {
		ranks, ok := readRanks(field(group, "ranks"))
		listed += len(ranks)
		if !ok || listed > maxListedRanks {
			return nil, errBadRanks
		}
		d.configs[rawText(name)] = config{rawText(field(group, "desc")), ranks}
	}
	for key, status := range fields(field(root, "pg_status")) {
		if id, ok := number(key); ok {
			begun := countOf(field(status, "last_enqueued_collective"))
			finished := countOf(field(status, "last_completed_collective"))
			d.statuses = append(d.statuses, flight.Status{ID: id, Begun: begun, Finished: finished})
		}
	}
	slices.SortFunc(d.statuses, func(a, b flight.Status) int { return cmp.Compare(a.ID, b.ID) })

	entries = entries[max(0, len(entries)-maxEntries):]
	d.entries = make([]entry, len(entries))
	for i, value := range entries {
		if !d.entries[i].read(value) {
			return nil, errBadEntry
		}
	}
	return d, nil
}

// readRanks takes text such as "[0, 1]", as PyTorch writes it, or a list.
func readRanks(value any) (ranks []int, ok bool) {
	add := func(n int64, ok bool) bool {
		ranks = append(ranks, int(n))
		return ok && n >= 0 && n < flight.MaxRanks && len(ranks) <= flight.MaxRanks
	}
	text, _ := value.(string)
	for item := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == ' ' || r == '[' || r == ']' }) {
		if n, err := strconv.ParseInt(item, 10, 32); !add(n, err == nil) {
			return nil, false
		}
	}
	for _, item := range items(value) {
		if !add(number(item)) {
			return nil, false
		}
	}
	return ranks, true
}

// read fills in the entry, and reports whether it has the fields that every format since 2.0 gives.
func (e *entry) read(value any) bool {
	numbered, grouped := false, false
	for key, v := range fields(value) {
		switch key {
		case "pg_id":
			e.groupID = countOf(v)
		case "process_group":
			if pair := items(v); len(pair) == 2 {
				e.groupName = rawText(pair[0])
				e.description = rawText(pair[1])
				grouped = true
			}
		case "profiling_name":
			e.name = rawText(v)
		case "collective_seq_id":
			_, numbered = number(v)
			e.collectives = countOf(v)
		case "p2p_seq_id":
			e.exchanges = countOf(v)
		case "op_id":
			e.operations = countOf(v)
		case "time_created_ns":
			e.at = countOf(v)
		case "is_p2p":
			e.isExchange = v == true
		case "state":
			e.started, e.completed = v == "started", v == "completed"
		case "retired":
			e.retired = v == true
		case "input_sizes":
			e.sizes = v
		case "output_sizes":
			e.outputSizes = v
		case "timeout_ms":
			e.timeoutMillis = countOf(v)
		case "input_dtypes":
			e.types = v
		case "frames":
			e.frames = v
		}
	}
	return numbered && grouped && e.name != ""
}

// parts splits a name such as "nccl:send 0->3".
func (e *entry) parts() (backend, operation, ends string) {
	backend, operation, found := strings.Cut(e.name, ":")
	if !found {
		backend, operation = "", e.name
	}
	operation, ends, _ = strings.Cut(operation, " ")
	return backend, operation, ends
}
