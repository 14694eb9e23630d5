package clickhouse

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/storetest"
	"github.com/steplens/steplens/internal/testenv/engine"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(engine.Stopping(m)) }

func at(t *testing.T, url string) *Store {
	t.Helper()
	s, err := At(url, func(string) string { return "" })
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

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
