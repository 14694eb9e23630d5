package report_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/receive/tracefile"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/runs"
	sim "github.com/steplens/steplens/internal/testkit/sim/flightsim"
)

// dumped is a job of eight ranks in one group, so that only the files' names say whose each dump is.
type dumped struct {
	name       func(rank int) string
	fault      sim.Fault
	age        time.Duration
	onlyActive bool
}

func named(format string) func(int) string {
	return func(rank int) string {
		return strings.NewReplacer("RANK", fmt.Sprint(rank), "NODE", fmt.Sprint(rank/4), "LOCAL",
			fmt.Sprint(rank%4), "PID", fmt.Sprint(900+7*rank)).Replace(format)
	}
}

func (d dumped) write(t *testing.T, dir string) {
	job := sim.Job{Tensor: 1, Data: 8, Stages: 1, Steps: 3, Ring: 100, Version: "2.10", OnlyActive: d.onlyActive, Faults: []sim.Fault{d.fault}}
	for rank, dump := range job.Dumps() {
		maps.DeleteFunc(dump["pg_config"].(sim.Dump), func(_ string, group any) bool {
			return !strings.Contains(group.(sim.Dump)["ranks"].(string), ",")
		})
		for _, entry := range dump["entries"].([]any) {
			entry.(sim.Dump)["time_created_ns"] = entry.(sim.Dump)["time_created_ns"].(int) - int(d.age)
		}
		path := filepath.Join(dir, d.name(rank))
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, sim.Pickle(dump), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestDumpsAreSortedIntoRanksAndRunsByTheirNames(t *testing.T) {
	stuck, other := sim.Fault{Rank: 6}, sim.Fault{Rank: 1}
	hosts := func(rank int) string { return fmt.Sprintf("%c/trace_%d", 'a'+rank, rank) }
	for name, c := range map[string]struct {
		jobs []dumped
		want string
	}{
		"as PyTorch names them":         {[]dumped{{name: named("comm_lib_trace_rank_RANK"), fault: stuck}}, "8:[6]"},
		"with dots":                     {[]dumped{{name: named("hostNODE.cluster.trace_RANK"), fault: stuck}}, "8:[6]"},
		"with a local rank":             {[]dumped{{name: named("rankRANK_local_rankLOCAL.pkl"), fault: stuck}}, "8:[6]"},
		"with an attempt and a process": {[]dumped{{name: named("trace_RANK_attempt_0_PID"), fault: stuck}}, "8:[6]"},
		"a folder for each rank":        {[]dumped{{name: named("rankRANK/step_3.pkl"), fault: stuck}}, "8:[6]"},
		"the culprit's has no time":     {[]dumped{{name: hosts, fault: stuck, onlyActive: true}}, "8:[6]"},
		"numbered anew on each node":    {[]dumped{{name: named("nodeNODE/trace_LOCAL"), fault: stuck}}, "rank in the whole job"},
		"not numbered":                  {[]dumped{{name: func(int) string { return "trace" }, fault: stuck}}, "end its name with its rank"},
		"two jobs in one folder": {
			[]dumped{{named("job1001_rank_RANK"), other, 20 * time.Minute, true}, {named("job1002_rank_RANK"), stuck, 0, true}}, "8:[1] 8:[6]",
		},
		"a dead rank's is from yesterday": {
			[]dumped{{name: named("rank_RANK"), fault: other, age: 24 * time.Hour},
				{name: named("rank_RANK"), fault: sim.Fault{Kind: sim.Dead, Rank: 6}}}, "8:[6]",
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			store := &recordtest.Store{}
			for _, job := range c.jobs {
				job.write(t, dir)
			}
			if _, err := tracefile.Read(t.Context(), []string{dir}, store, tracefile.Options{}); err != nil {
				if !strings.Contains(err.Error(), c.want) {
					t.Error(err)
				}
				return
			}
			all, _ := runs.All(t.Context(), store, dialect.Builtin())
			var got []string
			for _, run := range all {
				r, err := report.Build(t.Context(), store, run, report.Options{Dialect: dialect.Builtin()})
				if err != nil || len(r.Findings) != 1 {
					t.Fatalf("%v, with %+v", err, r)
				}
				got = append(got, fmt.Sprint(r.Dumps, ":", r.Findings[0].Ranks))
			}
			if strings.Join(got, " ") != c.want {
				t.Errorf("got %q", got)
			}
		})
	}
}
