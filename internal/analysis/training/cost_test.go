//go:build unix

package training_test

import (
	"fmt"
	"runtime"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/steplens/steplens/internal/analysis/training"
	"github.com/steplens/steplens/internal/summary/steps"
	sim "github.com/steplens/steplens/internal/testkit/sim/trainingsim"
)

// withStraggler returns the table of a job in which one rank is slow for the middle third.
func withStraggler(ranks, count int) *steps.Table {
	job := longJob(count)
	job.Ranks = ranks
	job.RanksPerHost = min(ranks/2, 8)
	job.SaveEvery = 400
	job.SaveSeconds = 1
	job.Faults = []sim.Fault{slowRank(1, count/3, 2*count/3)}
	return sim.New(job).Table()
}

func sizeBytes(table *steps.Table) (size int) {
	for _, w := range table.Workers {
		size += len(w.Steps) * (int(unsafe.Sizeof(steps.Step{})) + 4*len(w.Columns))
	}
	return size
}

func TestAWideRunIsAnalyzedWithoutCopyingIt(t *testing.T) {
	table := withStraggler(512, 400)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	training.Analyze(table)
	runtime.ReadMemStats(&after)
	if allocated := int(after.TotalAlloc - before.TotalAlloc); allocated > sizeBytes(table) {
		t.Errorf("allocated %d bytes for a table of %d", allocated, sizeBytes(table))
	}
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkAnalyze also gives the time of all cores together, and the table's size to set B/op against.
func BenchmarkAnalyze(b *testing.B) {
	for _, size := range [][2]int{{1024, 977}, {8, 100_000}} {
		b.Run(fmt.Sprintf("%d ranks, %d steps", size[0], size[1]), func(b *testing.B) {
			table := withStraggler(size[0], size[1])
			b.ReportAllocs()
			before := cpuTime(b)
			for b.Loop() {
				if _, diagnosis := training.Analyze(table); len(diagnosis.Findings) != 1 {
					b.Fatalf("got %+v", diagnosis.Findings)
				}
			}
			b.ReportMetric(float64((cpuTime(b)-before).Milliseconds())/float64(b.N), "cpu-ms/op")
			b.ReportMetric(float64(sizeBytes(table)), "table-B")
		})
	}
}
