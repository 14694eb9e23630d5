// Package parallel spreads work that cannot fail over the cores.
package parallel

import (
	"runtime"
	"sync"
	"sync/atomic"
)

// maxWorkers bounds memory on a large machine, since each worker has scratch space of its own.
const maxWorkers = 8

// Each calls a function for every number below n, and waits for them all. Each
// worker gets its function from newWorker, and so can reuse memory between calls.
func Each(n int, newWorker func() func(i int)) {
	var workers sync.WaitGroup
	var next atomic.Int64
	for range min(runtime.GOMAXPROCS(0), maxWorkers, n) {
		workers.Go(func() {
			work := newWorker()
			for i := next.Add(1) - 1; i < int64(n); i = next.Add(1) - 1 {
				work(int(i))
			}
		})
	}
	workers.Wait()
}

// Do runs the jobs side by side, and waits for them all.
func Do(jobs ...func()) {
	Each(len(jobs), func() func(int) { return func(i int) { jobs[i]() } })
}
