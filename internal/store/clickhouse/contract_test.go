package clickhouse

import (
	"testing"

	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/storetest"
	"github.com/steplens/steplens/internal/testenv/engine"
)

func TestContract(t *testing.T) {
	for name, newURL := range map[string]func(testing.TB) string{"OneServer": engine.URL, "TwoShards": engine.ShardedURL} {
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, func(t *testing.T) func() store.Store {
				url := newURL(t)
				return func() store.Store { return at(t, url) }
			})
		})
	}
}
