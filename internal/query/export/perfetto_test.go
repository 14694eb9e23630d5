package export

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
)

type readEvent struct {
	Ph, Name string
	PID, TID int
	Ts, Dur  float64
	Args     map[string]any
}

func exportPerfetto(t *testing.T, spans ...recordtest.Span) []readEvent {
	return exportAs(t, recordtest.Attributes{"dl.rank": 3, "host.name": "node-a"}, spans...)
}

func exportAs(t *testing.T, resource recordtest.Attributes, spans ...recordtest.Span) []readEvent {
	source := recordtest.Load(recordtest.Spans(resource, spans...))
	all, _ := runs.All(t.Context(), source, dialect.Builtin())
	var out bytes.Buffer
	if err := Perfetto(t.Context(), &out, source, all[0]); err != nil {
		t.Fatal(err)
	}
	var trace struct{ TraceEvents []readEvent }
	if err := json.Unmarshal(out.Bytes(), &trace); err != nil {
		t.Fatalf("%v in %s", err, &out)
	}
	return trace.TraceEvents
}

func TestPerfettoNestsAChildUnderItsParent(t *testing.T) {
	events := exportPerfetto(t,
		recordtest.Span{ID: 2, Parent: 1, Name: `"forward"`, Start: 1500, End: 4000, Error: "boom", Events: []recordtest.Event{{Name: "retry", At: 2000}}},
		recordtest.Span{ID: 3, Name: "ends before it starts", Start: 9, End: 1},
		recordtest.Span{ID: 1, Name: "step", End: 5000},
	)
	if len(events) != 4 {
		t.Fatalf("got %+v", events)
	}
	name := events[0]
	child := events[1]
	instant := events[2]
	parent := events[3]
	if name.Args["name"] != "rank 3 node-a" || child.Name != `"forward"` || child.Ts != 1.5 || child.Dur != 2.5 || child.Args["error"] != "boom" ||
		instant.Ph != "i" || instant.Ts != 2 || child.TID != parent.TID {
		t.Errorf("got %+v", events)
	}
}

func TestPerfettoSpansOfOneThreadNeverCross(t *testing.T) {
	rng, spans := rand.New(rand.NewPCG(1, 1)), make([]recordtest.Span, 400)
	for i := range spans {
		start := time.Duration(rng.IntN(300)) * time.Microsecond
		spans[i] = recordtest.Span{ID: rng.Uint64N(50), Parent: rng.Uint64N(50), Start: start, End: start + time.Duration(rng.IntN(60))*time.Microsecond}
	}
	events := exportPerfetto(t, spans...)[1:]
	if len(events) != len(spans) {
		t.Fatalf("%d events", len(events))
	}
	for _, a := range events {
		for _, b := range events {
			if a.TID == b.TID && a.Ts < b.Ts && b.Ts < a.Ts+a.Dur && a.Ts+a.Dur < b.Ts+b.Dur {
				t.Fatalf("%+v crosses %+v", a, b)
			}
		}
	}
}

func TestPerfettoTellsProcessesOfOneServiceApart(t *testing.T) {
	events := exportAs(t, recordtest.Attributes{"service.name": "worker", "host.name": "node-a", "process.pid": 77}, recordtest.Span{ID: 1, End: 1})
	if name := events[0].Args["name"]; name != "worker node-a:77" {
		t.Errorf("the process is named %q", name)
	}
}
