// Package headroom sets the Go runtime's memory limit.
//
// A fixed limit is wrong both ways: in a smaller container the process is killed
// with a heap full of garbage, and once more is in use than the limit, it does
// little but collect. So the limit follows both the cgroup and what is in use.
//
// One call of automemlimit can give only a fixed limit, or none outside a cgroup. With none,
// the abuse test of compressed bombs took the server to 1,442 MiB, against 805. With a fixed
// 768 MiB, analysing 3.2 million rollouts took 8.1 s of CPU, against 3.5.
package headroom

import (
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"sync/atomic"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

var (
	usual   atomic.Int64
	started sync.Once
)

// Keep holds the runtime to usualBytes while that leaves it room to work, from
// now until the process ends. A later call replaces the size. GOMEMLIMIT wins.
func Keep(usualBytes int64) {
	if os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	usual.Store(usualBytes)
	started.Do(func() {
		allowed := int64(math.MaxInt64)
		if bytes, err := memlimit.FromCgroup(); err == nil && bytes > 0 { // Otherwise there is no known bound.
			allowed = int64(min(bytes, math.MaxInt64))
		}
		adjust(allowed)
	})
}

// adjust sets the limit, and has itself called again after the next collection.
func adjust(allowed int64) {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}, {Name: "/gc/gomemlimit:bytes"}}
	metrics.Read(samples)
	heap, stacks := samples[0].Value.Uint64(), samples[1].Value.Uint64()
	current := samples[2].Value.Uint64()
	// Setting it stops the world, so it is set only when it changes.
	if limit := limitFor(usual.Load(), int64(heap+stacks), allowed); uint64(limit) != current {
		debug.SetMemoryLimit(limit)
	}
	runtime.AddCleanup(new(*byte), adjust, allowed)
}

// limitFor leaves a quarter of a cgroup, or under strain a tenth, to the program's code, DuckDB and the kernel's sockets.
func limitFor(usual, inUse, allowed int64) int64 {
	return min(max(min(usual, allowed/4*3), inUse/2*3), allowed/10*9)
}
