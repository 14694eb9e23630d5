package tracefile_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/testkit/sim/flightsim"
)

// dumpFiles has a pickle for each of a job's eight ranks, by the file's name, and rank 2's dump as JSON.
func dumpFiles(faults ...flightsim.Fault) (files map[string]string, asJSON string) {
	files = map[string]string{}
	job := flightsim.Job{Tensor: 1, Data: 8, Stages: 1, Steps: 3, Ring: 100, Version: "2.10", Faults: faults}
	for rank, dump := range job.Dumps() {
		files[fmt.Sprint("trace_rank_", rank)] = string(flightsim.Pickle(dump))
		if rank == 2 {
			text, _ := json.Marshal(dump)
			asJSON = string(text)
		}
	}
	return files, asJSON
}

func TestOneDamagedDumpDoesNotHideTheOthers(t *testing.T) {
	const name = "trace_rank_2"
	for how, damage := range map[string]func(pickle, text string) string{
		"bytes overwritten": func(pickle, _ string) string { return pickle[:len(pickle)-40] + strings.Repeat("\xff", 40) },
		"broken JSON":       func(_, text string) string { return strings.Replace(text, `"pg_id":`, `"pg_id";`, 1) },
		"gzip's checksum":   func(pickle, _ string) string { return gz(pickle)[:len(gz(pickle))-8] + "12345678" },
		"all zeros":         func(pickle, _ string) string { return strings.Repeat("\x00", len(pickle)) },
	} {
		for _, hangs := range []bool{true, false} {
			files, text := dumpFiles()
			if hangs {
				files, text = dumpFiles(flightsim.Fault{Rank: 6})
			}
			files[name] = damage(files[name], text)
			reports, warnings, err := reportFiles(t, files)
			if err != nil || len(reports) != 1 || len(warnings) != 1 {
				t.Fatalf("%s: %d runs, warnings %v, error %v", how, len(reports), warnings, err)
			}
			wantAll(t, warnings[0].Error(), name+": this flight-recorder dump cannot be read", "no evidence against the rank")
			found := reports[0].Findings
			if hangs && (len(found) != 1 || !slices.Equal(found[0].Ranks, []int{6})) || !hangs && len(found) > 0 {
				t.Errorf("%s, in a job that hangs (%v): %+v", how, hangs, found)
			}
		}
	}
}

func TestADamagedDumpWithNoSoundOneBesideItIsAnError(t *testing.T) {
	_, text := dumpFiles()
	_, err := read(t, strings.Replace(text, `"pg_id":`, `"pg_id";`, 1))
	if err == nil || !strings.Contains(err.Error(), "this flight-recorder dump cannot be read") {
		t.Errorf("error %v", err)
	}
}
