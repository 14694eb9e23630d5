package clickhouse

import (
	"flag"
	"testing"

	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/storetest"
	"github.com/steplens/steplens/internal/testkit/engine"
)

// The reductions' own tests run on two shards in any case.
var full = flag.Bool("full", false, "also report on every capture from two shards")

func databases(newURL func(testing.TB) string) storetest.NewPlace {
	return func(t *testing.T) func() store.Store {
		url := newURL(t)
		return func() store.Store { return at(t, url) }
	}
}

func TestContract(t *testing.T) { storetest.Run(t, databases(engine.URL)) }

func TestContractOnTwoShards(t *testing.T) { storetest.Run(t, databases(engine.ShardedURL)) }

func TestEveryCaptureGivesTheSameReport(t *testing.T) {
	storetest.RunCaptures(t, databases(engine.URL))
	if *full {
		storetest.RunCaptures(t, databases(engine.ShardedURL))
	}
}
