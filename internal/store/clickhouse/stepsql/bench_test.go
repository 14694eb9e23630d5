package stepsql_test

import (
	"flag"
	"fmt"
	"os"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/testkit/engine"
	"github.com/steplens/steplens/internal/testkit/sim/trainingsim"
)

var (
	benchRanks = flag.Int("fold.ranks", 256, "the ranks of the benchmark's job")
	benchSteps = flag.Int("fold.steps", 1000, "the steps of the benchmark's job")
)

// BenchmarkReduce gives the CPU of the server and of this process for each span, with and without folding. It needs Linux.
func BenchmarkReduce(b *testing.B) {
	e := engine.Own(b)
	check(b, e.Start())
	job := trainingsim.New(trainingsim.Job{Seed: 1, Ranks: *benchRanks, Steps: *benchSteps, SaveEvery: 500, SaveSeconds: 1}).Source()
	snapshot := load(b, e.URL("bench"), func(w store.Writer) {
		for _, p := range job.Processes() {
			query := record.Query{Signal: record.Traces, Processes: []record.ProcessID{p.ID}}
			check(b, job.Scan(b.Context(), query, func(block *record.Block) error { return appendInPieces(b, w, block) }))
		}
	})
	check(b, snapshot.Records.Conn.Exec(b.Context(), "OPTIMIZE TABLE records FINAL"))
	all, err := runs.All(b.Context(), snapshot, dialect.Builtin())
	check(b, err)

	var tables [2]*steps.Table
	for i, source := range []record.Source{unfolded{snapshot}, &metered{Snapshot: snapshot}} {
		b.Run([]string{"scan", "fold"}[i], func(b *testing.B) {
			server := fmt.Sprint("/proc/", e.Process().Pid)
			check(b, os.WriteFile(server+"/clear_refs", []byte("5"), 0)) // It forgets its peak memory.
			resident, serverBefore, ownBefore := kibibytes(b, server, "VmRSS:"), serverSeconds(b, server), ownSeconds(b)
			for b.Loop() {
				tables[i], err = steps.Reduce(b.Context(), source, all[0], dialect.Builtin(), runs.Filter{})
				check(b, err)
			}
			spans := float64(b.N) * float64(all[0].Activity(record.Traces).Count)
			b.ReportMetric((serverSeconds(b, server)-serverBefore)*1e9/spans, "server-ns/span")
			b.ReportMetric((ownSeconds(b)-ownBefore)*1e9/spans, "own-ns/span")
			b.ReportMetric((kibibytes(b, server, "VmHWM:")-resident)/1024, "server-MiB-more")
			b.ReportMetric(spans/float64(b.N), "spans")
		})
	}
	if tables[0] != nil && tables[1] != nil && !reflect.DeepEqual(tables[0], tables[1]) {
		b.Error("the tables differ")
	}
}

// appendInPieces stores a simulator's block, which lacks ids and envelopes and may be larger than any request.
func appendInPieces(b *testing.B, w store.Writer, block *record.Block) (err error) {
	const piece = 1 << 14
	for from := 0; from < block.Len() && err == nil; from += piece {
		part, to := *block, min(from+piece, block.Len())
		n := to - from
		part.TraceID, part.SpanID, part.ParentID = make([][16]byte, n), make([]uint64, n), make([]uint64, n)
		part.Envelope = record.Strings{Index: make([]int32, n), Dict: &record.Dictionary{Values: []string{""}}}
		part.Start, part.End, part.Name.Index, part.Keys.Index = block.Start[from:to], block.End[from:to], block.Name.Index[from:to], block.Keys.Index[from:to]
		part.Values.Offsets, part.Detail.Offsets = block.Values.Offsets[from:to+1], block.Detail.Offsets[from:to+1]
		part.SetLen(n)
		err = w.Append(b.Context(), []*record.Block{&part}, false)
	}
	return err
}

// numberAfter reads the n-th field after a word in a file.
func numberAfter(b *testing.B, path, word string, n int) (number float64) {
	text, err := os.ReadFile(path)
	check(b, err)
	_, rest, _ := strings.Cut(string(text), word)
	_, err = fmt.Sscan(strings.Fields(rest)[n], &number)
	check(b, err)
	return number
}

func kibibytes(b *testing.B, process, field string) float64 {
	return numberAfter(b, process+"/status", field, 0)
}

func serverSeconds(b *testing.B, process string) float64 {
	const user, system, ticksPerSecond = 11, 12, 100
	return (numberAfter(b, process+"/stat", ")", user) + numberAfter(b, process+"/stat", ")", system)) / ticksPerSecond
}

func ownSeconds(b *testing.B) float64 {
	var usage syscall.Rusage
	check(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}
