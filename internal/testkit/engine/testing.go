package engine

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/steplens/steplens/internal/testkit"
)

// Program returns the engine that `make clickhouse` installed. Without one a test is skipped, or in CI fails.
func Program(t testing.TB) string {
	t.Helper()
	return testkit.Tool(t, "STEPLENS_TEST_CLICKHOUSE", "clickhouse", "clickhouse")
}

// Own returns an engine of the test's own, to configure, start and kill.
func Own(t testing.TB) *Engine {
	t.Helper()
	e, err := New(Program(t), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(e.Kill)
	return e
}

// shared are two engines that know each other as the cluster "pair". Each starts when it is first needed.
var shared struct {
	sync.Mutex
	folder    string
	engines   [2]*Engine
	databases atomic.Int64
}

// URL returns that of a new database, in an engine that the test binary shares. Its TestMain must use Stopping.
func URL(t testing.TB) string {
	t.Helper()
	return sharedURL(t, 1)
}

// ShardedURL is URL for a database with two shards.
func ShardedURL(t testing.TB) string {
	t.Helper()
	return sharedURL(t, 2) + "?cluster=pair"
}

func sharedURL(t testing.TB, engines int) string {
	t.Helper()
	program := Program(t)
	shared.Lock()
	defer shared.Unlock()
	var err error
	if shared.folder == "" {
		err = prepareShared(program)
	}
	for i := 0; i < engines && err == nil; i++ {
		if shared.engines[i].process == nil {
			err = shared.engines[i].Start()
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	return shared.engines[0].URL(fmt.Sprintf("test_%d", shared.databases.Add(1)))
}

func prepareShared(program string) (err error) {
	shared.folder, err = os.MkdirTemp("", "steplens-clickhouse-")
	for i := 0; i < len(shared.engines) && err == nil; i++ {
		shared.engines[i], err = New(program, filepath.Join(shared.folder, fmt.Sprint(i)))
	}
	if err != nil {
		return err
	}
	cluster := Cluster("pair", shared.engines[:]...)
	return errors.Join(shared.engines[0].Configure(cluster), shared.engines[1].Configure(cluster))
}

// stopShared ends the shared engines, and removes their data.
func stopShared() {
	shared.Lock()
	defer shared.Unlock()
	for _, e := range shared.engines {
		if e != nil {
			e.Kill()
		}
	}
	os.RemoveAll(shared.folder)
}

// Stopping returns tests that stop the shared engines after they have run, for goleak.VerifyTestMain.
func Stopping(m *testing.M) interface{ Run() int } { return stopping{m} }

type stopping struct{ *testing.M }

func (s stopping) Run() int {
	defer stopShared()
	return s.M.Run()
}
