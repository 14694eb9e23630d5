package runs

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
)

// allAndNamed is All. It also checks that Named agrees, for every name that a run or a process has.
func allAndNamed(t *testing.T, source record.Source) ([]*Run, error) {
	t.Helper()
	all, err := All(t.Context(), source, dialect.Builtin())
	describe := func(runs []*Run, id string) (lines []string) {
		for _, run := range runs {
			if id == "" || run.ID == id {
				lines = append(lines, fmt.Sprint(run.ID, run.Aliases, run.ProcessIDs()))
			}
		}
		return lines
	}
	for _, run := range all {
		for _, id := range append([]string{run.ID, run.DatedID, run.Processes[0].Service}, run.Aliases...) {
			if id == "" {
				continue
			}
			named, err := Named(t.Context(), source, dialect.Builtin(), []string{id})
			if got, want := describe(named, ""), describe(all, id); err != nil || !slices.Equal(got, want) {
				t.Errorf("the runs named %q are %q (%v), want %q", id, got, err, want)
			}
		}
	}
	return all, err
}

func TestARunIsNamedByAValueOfAnyType(t *testing.T) {
	var requests []record.Request
	for _, id := range []any{8812345, "8812345", 8812345.0, 7, -1, 0.5, true, math.NaN(), math.Inf(1), []string{"a"}} {
		requests = append(requests, alive(attributes{"run.id": id}, 0, 1))
	}
	if all, err := allAndNamed(t, recordtest.Load(requests...)); err != nil || len(all) != 8 {
		t.Errorf("got %d runs, %v", len(all), err)
	}
}

func TestTheProcessesOfOtherRunsAreNotRead(t *testing.T) {
	source := recordtest.Load(alive(attributes{"run.id": "first"}, 0, 1), alive(attributes{"slurm.job.id": 8812345}, 0, 1), alive(drawn(1, 0, 2), 0, 1))
	for _, id := range []string{"first", "8812345"} {
		if left := withOnly(source, []string{id}).Processes(); len(left) != 1 {
			t.Errorf("%d processes are read for %s", len(left), id)
		}
	}
}
