package runs

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
)

// trial is a job of two ranks in the Slurm allocation 7. It takes ten steps of a second.
type trial struct {
	second, firstStep int
	// launchers has one for each node, or none.
	launchers []string
	// exit is what its ranks say at the end, unless it is nil.
	exit     attributes
	resource attributes
	noSteps  bool
}

var (
	cleanly = attributes{}
	crashed = attributes{"exception.type": "ValueError"}
)

// requestsOf puts the name of a test in each resource, since what is read of a process is cached.
func requestsOf(name string, trials ...trial) (requests []record.Request) {
	for n, c := range trials {
		for rank := range 2 {
			resource := attributes{"slurm.job.id": "7", "service.name": "train", "test": name, "dl.rank": rank, "dl.world_size": 2, "trial": n}
			if len(c.launchers) > 0 {
				node := rank % len(c.launchers)
				resource[LaunchID] = c.launchers[node]
				resource["host.name"] = fmt.Sprint("node", node)
			}
			if len(c.launchers) > 0 && c.resource["steplens.run.id"] == nil {
				resource[LaunchInherited] = "true"
			}
			maps.Copy(resource, c.resource)
			// Which rank begins first differs from job to job.
			at := time.Duration(c.second)*time.Second + time.Duration((rank+n)%2)*100*time.Millisecond + time.Duration(n)*time.Millisecond
			var spans []recordtest.Span
			for step := range 10 {
				span := recordtest.Span{Name: "step", Start: at, End: at + time.Second, Attributes: attributes{"dl.iteration": c.firstStep + step}}
				if c.noSteps {
					span.Name = "llm_request"
				}
				spans = append(spans, span)
				at = span.End
			}
			// The later steps arrive first.
			requests = append(requests, recordtest.Spans(resource, spans[5:]...), recordtest.Spans(resource, spans[:5]...))
			if c.exit != nil {
				requests = append(requests, recordtest.Logs(resource, recordtest.Event{Name: "steplens.process.exit", At: at, Attributes: c.exit}))
			}
		}
	}
	return requests
}

func by(launchers ...string) []string { return launchers }

func TestOnlyAJobThatResumesContinuesARun(t *testing.T) {
	chosen := attributes{"steplens.run.id": "mine"}
	noID := attributes{"slurm.job.id": ""}
	first := trial{launchers: by("a"), exit: cleanly}
	for name, c := range map[string]struct {
		trials []trial
		want   string // each run's trials, once for each rank
	}{
		"two finished jobs":         {[]trial{first, {second: 60, launchers: by("b"), exit: cleanly}}, "[0 0] [1 1]"},
		"without the launcher":      {[]trial{{firstStep: 1}, {second: 60, firstStep: 1}}, "[0 0] [1 1]"},
		"a new try after a crash":   {[]trial{{launchers: by("a"), exit: crashed}, {second: 60, launchers: by("b")}}, "[0 0] [1 1]"},
		"a resumption":              {[]trial{first, {second: 60, firstStep: 5, launchers: by("b")}}, "[0 0 1 1]"},
		"one without the launcher":  {[]trial{{}, {second: 60, firstStep: 5}}, "[0 0 1 1]"},
		"twice from one checkpoint": {[]trial{{firstStep: 5, exit: crashed}, {second: 60, firstStep: 5}}, "[0 0 1 1]"},
		"two tunings of one model":  {[]trial{{firstStep: 5, exit: cleanly}, {second: 60, firstStep: 5}}, "[0 0] [1 1]"},
		"two tunings, ends unknown": {[]trial{{firstStep: 5}, {second: 60, firstStep: 5}}, "[0 0] [1 1]"},
		"killed twice":              {[]trial{{}, {second: 60, firstStep: 5}, {second: 120, firstStep: 5}}, "[0 0 1 1 2 2]"},
		"an earlier trial resumes":  {[]trial{{}, {second: 60}, {second: 120, firstStep: 10}, {second: 180, firstStep: 10}}, "[0 0 3 3] [1 1 2 2]"},
		"another script":            {[]trial{first, {second: 60, firstStep: 5, resource: attributes{"service.name": "tune"}}}, "[0 0] [1 1]"},
		"the second job resumes":    {[]trial{{}, {second: 60}, {second: 120, firstStep: 5}}, "[0 0] [1 1 2 2]"},
		"a requeue from the start":  {[]trial{first, {second: 60, launchers: by("b"), resource: attributes{LaunchRequeues: "1"}}}, "[0 0 1 1]"},
		"an elastic restart":        {[]trial{{launchers: by("a"), exit: crashed}, {second: 60, launchers: by("a")}}, "[0 0 1 1]"},
		"a script of two jobs":      {[]trial{first, {second: 60, launchers: by("a")}}, "[0 0] [1 1]"},
		"side by side":              {[]trial{first, {launchers: by("b")}}, "[0 0] [1 1]"},
		"side by side on two nodes": {[]trial{
			{launchers: by("a", "b"), resource: attributes{LaunchStep: "0"}}, {launchers: by("c", "d"), resource: attributes{LaunchStep: "1"}},
		}, "[0 0] [1 1]"},
		"a trainer and its server":    {[]trial{first, {launchers: by("b"), noSteps: true}}, "[0 0 1 1]"},
		"a server that starts again":  {[]trial{{noSteps: true}, {second: 60, noSteps: true}}, "[0 0 1 1]"},
		"a service that is run twice": {[]trial{{resource: noID}, {second: 60, resource: noID}}, "[0 0] [1 1]"},
		"a service that resumes":      {[]trial{{resource: noID}, {second: 60, firstStep: 5, resource: noID}}, "[0 0 1 1]"},
		"a service without steps":     {[]trial{{resource: noID, noSteps: true}, {second: 60, resource: noID, noSteps: true}}, "[0 0 1 1]"},
		"a chosen id after a crash":   {[]trial{{resource: chosen, exit: crashed}, {second: 60, resource: chosen}}, "[0 0 1 1]"},
		"a chosen id after a kill":    {[]trial{{resource: chosen}, {second: 60, resource: chosen, exit: cleanly}}, "[0 0 1 1]"},
		"a chosen id, resumed":        {[]trial{{resource: chosen, exit: cleanly}, {second: 60, firstStep: 10, resource: chosen}}, "[0 0 1 1]"},
		"a chosen id, used again":     {[]trial{{resource: chosen, exit: cleanly}, {second: 60, resource: chosen}}, "[0 0] [1 1]"},
	} {
		all, err := allAndNamed(t, recordtest.Load(requestsOf(name, c.trials...)...))
		var got [][]int64
		for _, run := range all {
			var trials []int64
			for _, p := range run.Processes {
				n, _ := p.Attribute("trial").Int()
				trials = append(trials, n)
			}
			got = append(got, slices.Sorted(slices.Values(trials)))
		}
		slices.SortFunc(got, slices.Compare)
		if err != nil || fmt.Sprint(got) != "["+c.want+"]" {
			t.Errorf("%s: got %v (%v), want %s", name, got, err, c.want)
		}
	}
}

func TestALaterJobIsFoundByItsOwnID(t *testing.T) {
	source := recordtest.Load(requestsOf(t.Name(), trial{}, trial{second: 61})...)
	for id, want := range map[string]string{"7": "0", "7-0301-120101": "1"} {
		run, err := Find(t.Context(), source, dialect.Builtin(), id)
		if err != nil || run.Processes[0].Attribute("trial").Text() != want {
			t.Fatalf("%s: got %+v, %v", id, run, err)
		}
		of, err := Of(t.Context(), source, dialect.Builtin(), map[record.ProcessID]bool{run.Processes[0].ID: true})
		if err != nil || len(of) != 1 || of[0].ID != id {
			t.Errorf("a process of %s is in %+v, %v", id, of, err)
		}
	}
	// The name still finds it once the first job has been removed.
	source = recordtest.Load(requestsOf(t.Name()+" alone", trial{second: 61})...)
	if _, err := Find(t.Context(), source, dialect.Builtin(), "7-0301-120101"); err != nil {
		t.Error(err)
	}
}

func TestAHostWithAWrongClockStaysInItsJob(t *testing.T) {
	rank := func(n int) attributes {
		return attributes{"slurm.job.id": "7", LaunchID: fmt.Sprint(n), "host.name": fmt.Sprint(n), "dl.rank": n, "dl.world_size": 2}
	}
	all, err := All(t.Context(), recordtest.Load(alive(rank(0), 0, 10), alive(rank(1), 3600, 3610)), dialect.Builtin())
	if err != nil || len(all) != 1 {
		t.Errorf("got %d runs, %v", len(all), err)
	}
}

func TestTheRanksOfAServiceStayTogetherWhateverTheirClocksSay(t *testing.T) {
	rank := func(n int, start time.Duration) record.Request {
		return recordtest.Spans(attributes{"service.name": t.Name(), "dl.rank": n},
			recordtest.Span{Name: "step", Start: start, End: start + time.Second, Attributes: attributes{"dl.iteration": 0}})
	}
	all, err := allAndNamed(t, recordtest.Load(rank(0, 0), rank(1, time.Hour)))
	if err != nil || len(all) != 1 {
		t.Errorf("got %d runs, %v", len(all), err)
	}
}

func TestFutureDatesDoNotMakeARunTheLatest(t *testing.T) {
	const hour, year = 3600, 365 * 24 * 3600
	now := time.Since(recordtest.Epoch) / time.Second
	named := func(id string, seconds ...time.Duration) (requests []record.Request) {
		for _, second := range seconds {
			requests = append(requests, alive(attributes{"run.id": id}, now+second, now+second+1))
		}
		return requests
	}
	source := recordtest.Load(slices.Concat(
		named("all in the future", 10*year, 10*year+5),
		named("old, with one in ten years", -300*hour, -200*hour, 10*year),
		named("old, with one later today", -150*hour, -100*hour, 5*hour),
		named("old, with a stray process", slices.Repeat([]time.Duration{-50 * hour}, 10)...),
		[]record.Request{alive(attributes{"run.id": "old, with a stray process", "process.pid": 1}, now+20*hour, now+20*hour)},
		named("yesterday", -25*hour, -24*hour),
		named("long, with one in ten years", -400*hour, -hour, 10*year),
		named("with a clock that is ahead", -hour/4, hour/4, 2*hour),
	)...)
	all, err := All(t.Context(), source, dialect.Builtin())
	var got []string
	for _, run := range all {
		got = append(got, fmt.Sprint(run.ID, ": ", run.Activity(record.Traces).Untimed))
	}
	want := []string{
		"all in the future: 0", "old, with one in ten years: 1", "old, with one later today: 1",
		"old, with a stray process: 1", "yesterday: 0", "long, with one in ten years: 1", "with a clock that is ahead: 0",
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
}
