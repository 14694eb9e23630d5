package main

import (
	"bytes"
	"slices"
	"testing"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/runs"
)

func TestALoadIsTheSameEachTimeAndHasItsSlowRank(t *testing.T) {
	l := newLoad(16*30*spansPerStep, 16)
	l.batch = 64
	var sent [2][]record.Request
	for i := range sent {
		j := newJob(l)
		for _, steps := range []int{3, l.steps} {
			err := j.runTo(steps, func(_ int, request []byte) error {
				sent[i] = append(sent[i], record.Request{Signal: record.Traces, Proto: request})
				return nil
			})
			if err != nil {
				t.Fatal(err)
			}
		}
	}
	if !slices.EqualFunc(sent[0], sent[1], func(a, b record.Request) bool { return bytes.Equal(a.Proto, b.Proto) }) {
		t.Error("two receivers would get different spans")
	}

	source, d := recordtest.Load(sent[0]...), dialect.Builtin()
	all, err := runs.All(t.Context(), source, d)
	if err != nil || len(all) != 1 {
		t.Fatalf("%d runs, error %v", len(all), err)
	}
	r, err := report.Build(t.Context(), source, all[0], report.Options{Dialect: d})
	if err != nil {
		t.Fatal(err)
	}
	if r.Spans != int64(l.spans(l.steps)) || len(r.Findings) != 1 || r.Findings[0].Kind != finding.Straggler || !slices.Equal(r.Findings[0].Ranks, []int{l.slowRank()}) {
		t.Errorf("%d spans, with findings %+v; want rank %d", r.Spans, r.Findings, l.slowRank())
	}
}
