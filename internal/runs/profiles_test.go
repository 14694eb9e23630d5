package runs

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/support/unknown"
)

// trace is a profiler trace of ten steps of a second each.
type trace struct {
	// name is that of a trace without a rank.
	name             string
	host             string
	rank, pid        int
	step, firstEvent int
	second           time.Duration
}

func (tr trace) request(id int) record.Request {
	resource := attributes{
		"service.name": ProfilerService, "run.id": fmt.Sprint(id), "steplens.run.provisional": true,
		"host.name": tr.host, "process.pid": tr.pid,
		ProfileFirstStep: tr.step, ProfileLastStep: tr.step + 9, ProfileFirstEvent: tr.firstEvent,
	}
	if tr.name == "" {
		resource["dl.rank"] = tr.rank
	} else {
		resource[ProfileName] = tr.name
	}
	return alive(resource, tr.second, tr.second+10)
}

func named(names ...string) (traces []trace) {
	for i, name := range names {
		traces = append(traces, trace{name: name, pid: 9000 + i})
	}
	return traces
}

func TestProfilesOfOneJob(t *testing.T) {
	const none = unknown.Int
	for name, c := range map[string]struct {
		traces []trace
		want   [][]int // each run's ranks
	}{
		"cycles of two ranks": {[]trace{
			{pid: 9000}, {rank: 1, pid: 9001}, {pid: 9000, step: 100, second: 100}, {rank: 1, pid: 9001, step: 100, second: 100},
		}, [][]int{{0, 0, 1, 1}}},
		"a job between another's cycles": {[]trace{
			{pid: 9000}, {pid: 9000, step: 100, second: 100}, {rank: 1, pid: 9101, second: 50}, {pid: 9100, second: 51},
		}, [][]int{{0, 1}, {0, 0}}},
		"a rank that lacks the first cycle": {[]trace{
			{pid: 9000}, {pid: 9000, step: 100, second: 100}, {rank: 1, pid: 9001, step: 100, second: 99},
		}, [][]int{{0, 0, 1}}},
		"a cycle twice":               {[]trace{{pid: 9000}, {pid: 9000}, {pid: 9000, step: 100, second: 100}}, [][]int{{0}, {0, 0}}},
		"a job twice":                 {[]trace{{pid: 9000}, {pid: 9000}, {rank: 1, pid: 9001}, {rank: 1, pid: 9001}}, [][]int{{0, 1}, {0, 1}}},
		"cycles a day apart":          {[]trace{{pid: 9000}, {pid: 9000, step: 86_400, second: 86_400}}, [][]int{{0, 0}}},
		"too few steps for that time": {[]trace{{pid: 9000}, {pid: 9000, step: 100, second: 86_400}}, [][]int{{0}, {0}}},
		"steps that begin again":      {[]trace{{pid: 9000}, {pid: 9000, second: 100}}, [][]int{{0}, {0}}},
		"another process":             {[]trace{{pid: 9000}, {pid: 9001, step: 100, second: 100}}, [][]int{{0}, {0}}},
		"another host":                {[]trace{{pid: 9000}, {host: "b", pid: 9000, step: 100, second: 100}}, [][]int{{0}, {0}}},
		"cycles in a container":       {[]trace{{pid: 7, firstEvent: 1}, {pid: 7, firstEvent: 1537, step: 100, second: 100}}, [][]int{{0, 0}}},
		"a rerun in a container":      {[]trace{{pid: 7, firstEvent: 1}, {pid: 7, firstEvent: 1, step: 100, second: 100}}, [][]int{{0}, {0}}},

		"numbered files":      {named("trace_0", "trace_2", "trace_10"), [][]int{{0, 2, 10}}},
		"a number they share": {named("gpt2_0", "gpt2_1"), [][]int{{0, 1}}},
		"one file":            {named("trace_0"), [][]int{{none}}},
		"counted from 1":      {named("trace_1", "trace_2"), [][]int{{none}, {none}}},
		"two numbers":         {named("node0_gpu0", "node1_gpu1"), [][]int{{none}, {none}}},
		"other words":         {named("base_0", "tuned_1"), [][]int{{none}, {none}}},
		"two jobs at once":    {named("trace_0", "trace_1", "trace_0", "trace_1"), [][]int{{none}, {none}, {none}, {none}}},
		"two jobs in turn": {append(named("trace_0", "trace_1"), trace{name: "trace_0", pid: 5, second: 60}, trace{name: "trace_1", pid: 6, second: 60}),
			[][]int{{0, 1}, {0, 1}}},
		"not in step":     {[]trace{{name: "trace_0", pid: 1}, {name: "trace_1", pid: 2, second: 5}}, [][]int{{none}, {none}}},
		"numbered cycles": {[]trace{{name: "trace_0", pid: 9000}, {name: "trace_1", pid: 9000, step: 20, second: 20}}, [][]int{{none, none}}},
		"cycles of numbered workers": {append(named("w0", "w1"),
			trace{name: "w0", pid: 9000, step: 20, second: 20}, trace{name: "w1", pid: 9001, step: 20, second: 20}),
			[][]int{{0, 0, 1, 1}}},
	} {
		var requests []record.Request
		for i, tr := range c.traces {
			requests = append(requests, tr.request(i))
		}
		all, err := allAndNamed(t, recordtest.Load(requests...))
		var got [][]int
		for _, run := range all {
			var ranks []int
			for _, p := range run.Processes {
				ranks = append(ranks, p.Rank)
			}
			slices.Sort(ranks)
			got = append(got, ranks)
		}
		if err != nil || !slices.EqualFunc(got, c.want, slices.Equal) {
			t.Errorf("%s: got %v (%v), want %v", name, got, err, c.want)
		}
	}
}
