package headroom

import (
	"math"
	"runtime"
	"runtime/debug"
	"testing"
)

func TestLimit(t *testing.T) {
	for name, c := range map[string]struct{ inUse, allowed, want int64 }{
		"usually":               {100, math.MaxInt64, 768},
		"with much in use":      {1000, math.MaxInt64, 1500},
		"in a small cgroup":     {100, 400, 300},
		"with much in a cgroup": {1000, 1200, 1080},
	} {
		if got := limitFor(768, c.inUse, c.allowed); got != c.want {
			t.Errorf("%s: %d, want %d", name, got, c.want)
		}
	}
}

func TestTheLimitFollowsWhatIsInUse(t *testing.T) {
	t.Setenv("GOMEMLIMIT", "")
	const usual = 16 << 20
	Keep(usual)
	await := func(what string, reached func(limit int64) bool) {
		for collections := 0; !reached(debug.SetMemoryLimit(-1)); collections++ {
			runtime.GC()
			if collections == 10_000 {
				t.Fatalf("%s, the limit stays at %d", what, debug.SetMemoryLimit(-1))
			}
		}
	}
	held := make([]byte, 2*usual)
	await("with much in use", func(limit int64) bool { return limit >= 3*usual })
	runtime.KeepAlive(held)
	await("after that", func(limit int64) bool { return limit == usual })
}
