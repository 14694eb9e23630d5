package rollouts_test

import (
	"testing"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/testkit/sim/rolloutsim"
)

func BenchmarkReduce(b *testing.B) {
	store := &recordtest.Store{}
	if err := rolloutsim.Run(b.Context(), rolloutsim.Config{Steps: 100, Rollouts: 512}, store); err != nil {
		b.Fatal(err)
	}
	all, err := runs.All(b.Context(), store, dialect.Builtin())
	if err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		if _, err := rollouts.Reduce(b.Context(), store, all[0], dialect.Builtin(), runs.Filter{}); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N)/float64(all[0].Activity(record.Traces).Count), "ns/span")
}
