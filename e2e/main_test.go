package e2e

import (
	"flag"
	"os"
	"runtime"
	"strconv"
	"testing"
)

// minSideBySide keeps two cores busy, as most tests spend half their time
// waiting for a job's sleeps or the server's timers. Those that a busy machine
// would fail, such as the healthy controls, are not parallel, and so run first and alone.
const minSideBySide = 4

func TestMain(m *testing.M) {
	// The command line is read later, and so still wins.
	if err := flag.Set("test.parallel", strconv.Itoa(max(runtime.GOMAXPROCS(0), minSideBySide))); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}
