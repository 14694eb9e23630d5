package flightdump_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/steplens/steplens/internal/receive/flightdump"
	"github.com/steplens/steplens/internal/runs/flight"
	"github.com/steplens/steplens/internal/testkit"
	sim "github.com/steplens/steplens/internal/testkit/sim/flightsim"
)

func hung(steps int) sim.Job {
	return sim.Job{Tensor: 2, Data: 2, Stages: 2, Steps: steps, Ring: 2000, Version: "2.10", Stacks: true, Faults: []sim.Fault{{Rank: 5, At: 1}}}
}

func recordOf(t *testing.T, content []byte) *flight.Record {
	t.Helper()
	if !flightdump.Starts(content[:min(len(content), 4096)]) {
		t.Fatal("it is not known for a dump")
	}
	dump, err := flightdump.Parse(content)
	if err != nil {
		t.Fatal(err)
	}
	r := dump.Record()
	for i := range r.Calls {
		r.Calls[i].At = (r.Calls[i].At + 500) / 1000 // JSON's numbers are not read to the nanosecond.
	}
	return r
}

// Only PyTorch's own pickles are shortened, so this also shows that nothing is lost by that.
func TestALongPickleReadsLikeItsJSON(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 12 {
		job := hung(60)
		job.Batched = r.IntN(2) == 0
		job.Faults = []sim.Fault{{Kind: sim.Kind(2 + r.IntN(5)), Rank: r.IntN(8), At: r.IntN(14)}}
		dump := dumpOf(job, r.IntN(8))
		text, _ := json.MarshalIndent(dump, "", " ")
		want, got := recordOf(t, text), recordOf(t, sim.Pickle(dump))
		for _, record := range []*flight.Record{want, got} {
			for i, c := range record.Calls {
				if c.IsExchange() {
					record.Calls[i].Number = 0 // It is a place in the ring.
				}
			}
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%+v:\n%s", job, diff)
		}
	}
}

func TestACallThatStoppedLongBeforeTheLastIsFound(t *testing.T) {
	dump := dumpOf(hung(60), 4)
	entries := dump["entries"].([]any)
	// The group's first unfinished call is moved to the ring's start, and its later ones go.
	at := slices.IndexFunc(entries, func(e any) bool { return e.(sim.Dump)["pg_id"] == 2 && e.(sim.Dump)["state"] != "completed" })
	stopped := entries[at]
	entries = slices.DeleteFunc(entries, func(e any) bool { return e.(sim.Dump)["pg_id"] == 2 })
	dump["entries"] = slices.Insert(entries, 100, stopped)
	r := recordOf(t, sim.Pickle(dump))
	if c := r.Calls[0]; !c.Pending || r.Groups[c.Group].Description != "DATA" {
		t.Errorf("got %+v", c)
	}
}

func TestPythonsOwnPicklesAreRead(t *testing.T) {
	original := sim.Pickle(dumpOf(hung(2), 4))
	for _, protocol := range []string{"2", "3", "4", "5"} {
		// All entries share one list, which Python then writes once.
		python := exec.Command(testkit.Python(t), "-c", `
import pickle, sys
dump, shared = pickle.load(sys.stdin.buffer), {}
for entry in dump["entries"]:
    entry["input_sizes"] = shared.setdefault(str(entry["input_sizes"]), entry["input_sizes"])
pickle.dump(dump, sys.stdout.buffer, int(sys.argv[1]))`, protocol)
		python.Stdin = bytes.NewReader(original)
		again, err := python.Output()
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(recordOf(t, original), recordOf(t, again)); diff != "" {
			t.Errorf("protocol %s:\n%s", protocol, diff)
		}
	}
}

func TestBadDumpsAreRefused(t *testing.T) {
	const start = "\x80\x02}(X\x09\x00\x00\x00pg_config"
	good := sim.Pickle(dumpOf(hung(1), 0))
	for name, c := range map[string]struct{ content, want string }{
		"a call of a function":  {start + "cos\nsystem\n(X\x02\x00\x00\x00lstRu.", "no instruction for plain data"},
		"nested without end":    {start + strings.Repeat("](", 1000), "nested more than 32"},
		"millions of lists":     {start + "](" + strings.Repeat("]", 3_000_000) + "eu.", "millions of values"},
		"the same, as JSON":     {`{"entries": [` + strings.Repeat("[],", 1_500_000) + "[]]}", "millions of values"},
		"too large":             {start + strings.Repeat("N", flightdump.MaxBytes), "over 32 MiB"},
		"a key without a value": {start + "u.", "damaged"},
		"two in one file":       {string(good) + string(good), "do not join"},
		"PyTorch 2.3":           {`{"version": "1.4", "pg_config": {}, "entries": [{"seq_id": 1}]}`, "older than 2.0"},
		"PyTorch 2.2":           {string(sim.Pickle([]any{sim.Dump{"profiling_name": "nccl:all_reduce"}})), "older than 2.0"},
		"a bare entry":          {`{"version": "2.4", "entries": [{"profiling_name": "nccl:all_reduce"}]}`, "an entry lacks"},
		"a billion ranks":       {`{"pg_config": {"0": {"ranks": "[0, 1000000000]"}}}`, "under 262,144"},
	} {
		if _, err := flightdump.Parse([]byte(c.content)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	text, _ := json.Marshal(dumpOf(hung(1), 0))
	for _, cut := range [][]byte{
		good[:len(good)/2], good[:len(good)-1], append(good[:len(good)/2:len(good)/2], make([]byte, 999)...),
		text[:len(text)/2], []byte(start + "X\xff\xff\xff\xffab"),
	} {
		if _, err := flightdump.Parse(cut); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("cut off at %d bytes: got %v", len(cut), err)
		}
	}
}

// checkParse requires that whatever is kept of a dump can be read again.
func checkParse(t *testing.T, content []byte) {
	dump, err := flightdump.Parse(content)
	if err != nil {
		return
	}
	dump.MayBeOf([]int{dump.SoleRank()})
	if stored, _ := json.Marshal(dump.Record()); flight.Decode(stored) == nil {
		t.Errorf("what is kept of it would not be read again: %s", stored)
	}
}

func smallDump() sim.Dump {
	job := hung(1)
	job.Batched, job.Ring = true, 6
	return dumpOf(job, 4)
}

func FuzzJSON(f *testing.F) {
	text, _ := json.Marshal(smallDump())
	f.Add(text)
	f.Add([]byte(`{"pg_config":{"0":{"ranks":[0,"1"]}},"pg_status":{"0":{"last_enqueued_collective":"2"}},"entries":[` +
		`{"process_group":["0",""],"collective_seq_id":2,"profiling_name":"gloo:send 0->1","input_sizes":[[1e18,9]]}]}`))
	f.Fuzz(checkParse)
}

func FuzzPickle(f *testing.F) {
	f.Add(sim.Pickle(smallDump()))
	// A ring of over 400 entries is shortened before it is unpickled.
	long := hung(60)
	long.Ring, long.Stacks = 401, false
	f.Add(sim.Pickle(dumpOf(long, 4)))
	// Python's protocol 4 has frames, short strings and references to earlier values.
	f.Add([]byte("\x80\x04\x95\x20\x00\x00\x00\x00\x00\x00\x00}\x94(\x8c\x09pg_config\x94}\x94\x8c\x07entries\x94]\x94u."))
	f.Fuzz(checkParse)
}
