package runs

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
)

type attributes = recordtest.Attributes

func alive(resource attributes, fromSecond, toSecond time.Duration) record.Request {
	return recordtest.Spans(resource, recordtest.Span{Start: fromSecond * time.Second, End: toSecond * time.Second})
}

func drawn(id byte, rank, worldSize int) attributes {
	return attributes{"service.name": "nemo", "nemo.run.id": fmt.Sprintf("%012x", id), "dl.rank": rank, "dl.world_size": worldSize}
}

func with(resource attributes, key string, value any) attributes {
	resource[key] = value
	return resource
}

func service(name string, spans ...recordtest.Span) record.Request {
	return recordtest.Spans(attributes{"service.name": name}, spans...)
}

func TestGrouping(t *testing.T) {
	root := recordtest.Span{Trace: 1, ID: 1, End: 9}
	child := recordtest.Span{Trace: 1, ID: 2, Parent: 1, Start: 1, End: 2}
	unrelated := make([]recordtest.Span, 2*quickSearchSpans+1)
	for i := range unrelated {
		unrelated[i] = recordtest.Span{Trace: uint64(100 + i), ID: 1, Start: 1, End: 2}
	}
	for name, c := range map[string]struct {
		requests []record.Request
		want     []string // id, aliases and number of processes, the last active last
	}{
		"the preferred attribute names a run": {[]record.Request{
			alive(attributes{"steplens.run.id": "a", "nemo.run.id": "x"}, 0, 1), alive(attributes{"run.id": "a"}, 0, 1),
			alive(attributes{"slurm.job.id": 77, "nemo.run.id": ""}, 0, 2), alive(nil, 0, 3),
		}, []string{"a [] 2", "77 [] 1", "unknown_service [] 1"}},
		"drawn ids of one job merge under the earliest": {[]record.Request{
			alive(drawn(1, 0, 2), 1, 9), alive(drawn(2, 1, 2), 0, 9),
		}, []string{"000000000002 [000000000001] 2"}},
		"a rerun is another run": {[]record.Request{
			alive(drawn(1, 0, 2), 0, 9), alive(drawn(2, 1, 2), 10, 19),
		}, []string{"000000000001 [] 1", "000000000002 [] 1"}},
		"two jobs side by side keep their ranks": {[]record.Request{
			alive(drawn(1, 0, 2), 0, 50), alive(drawn(2, 1, 2), 1, 50), alive(drawn(3, 1, 2), 20, 60), alive(drawn(4, 0, 2), 21, 60),
		}, []string{"000000000001 [000000000002] 2", "000000000003 [000000000004] 2"}},
		"another world size or service is another job": {[]record.Request{
			alive(drawn(1, 0, 2), 0, 7), alive(drawn(2, 1, 4), 0, 8), alive(with(drawn(3, 1, 2), "service.name", "other"), 0, 9),
		}, []string{"000000000001 [] 1", "000000000002 [] 1", "000000000003 [] 1"}},
		"a chosen id never merges, even if it looks drawn": {[]record.Request{
			alive(drawn(1, 0, 4), 0, 7), alive(drawn(1, 1, 4), 0, 7), alive(drawn(2, 2, 4), 0, 8),
			alive(with(drawn(3, 3, 4), "steplens.run.id", "000000000003"), 0, 9),
		}, []string{"000000000001 [] 2", "000000000002 [] 1", "000000000003 [] 1"}},
		"a service spelled like an id stays apart": {[]record.Request{
			alive(attributes{"run.id": "a"}, 0, 1), alive(attributes{"service.name": "a"}, 0, 2),
		}, []string{"a [] 1", "service:a [] 1"}},
		"a router and its server are one": {[]record.Request{
			service("server", child), service("router", root), service("other", recordtest.Span{Trace: 2, ID: 2, Parent: 1, End: 1}),
		}, []string{"other [] 1", "router [server] 2"}},
		"one link among many spans is found": {[]record.Request{
			service("server", unrelated...), service("server", child), service("router", root),
		}, []string{"router [server] 2"}},
		"seeded jobs that repeat ids are not linked": {[]record.Request{
			service("a", root, child), service("b", root, child),
		}, []string{"a [] 1", "b [] 1"}},
		"a link does not merge a chosen id": {[]record.Request{
			service("server", child), recordtest.Spans(attributes{"run.id": "chosen"}, root),
		}, []string{"server [] 1", "chosen [] 1"}},
	} {
		all, err := allAndNamed(t, recordtest.Load(c.requests...))
		var got []string
		for _, run := range all {
			got = append(got, fmt.Sprintf("%s %v %d", run.ID, run.Aliases, len(run.Processes)))
		}
		if err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q (%v), want %q", name, got, err, c.want)
		}
	}
}

func TestFindKnowsAliases(t *testing.T) {
	source := recordtest.Load(alive(drawn(1, 0, 2), 0, 9), alive(drawn(2, 1, 2), 1, 9))
	if run, err := Find(t.Context(), source, dialect.Builtin(), "000000000002"); err != nil || run.ID != "000000000001" {
		t.Errorf("got %v, %v", run, err)
	}
	if _, err := Find(t.Context(), source, dialect.Builtin(), "nemo"); !errors.Is(err, ErrNotFound) {
		t.Errorf("got %v", err)
	}
}
