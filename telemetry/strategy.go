package telemetry

import (
	"crypto/md5"
	"math/big"
	"strconv"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// A Strategy reports whether a process exports. [Setup] asks it once. A process
// that does not export builds no SDK, and has all its span groups off.
type Strategy func(Process) bool

// Process is what a [Strategy] decides on.
type Process struct {
	Rank, WorldSize int
	// LocalRank is the rank among those of this node, or 0 if no launcher gave it.
	LocalRank int
	// ExportRank and SampleRate are the values of [WithExportRank] and
	// [WithSampleRate], or of their variables.
	ExportRank int
	SampleRate float64
}

func builtinStrategies() map[string]Strategy {
	return map[string]Strategy{
		"all_ranks":           func(Process) bool { return true },
		"first_rank_per_node": func(p Process) bool { return p.LocalRank == 0 },
		"sampled":             func(p Process) bool { return isSampled(p.Rank, p.SampleRate) },
		"single_rank": func(p Process) bool {
			return p.Rank == p.ExportRank || p.ExportRank < 0 && p.Rank == p.WorldSize-1
		},
	}
}

// isSampled is the rule of nemo-lens, so that the Python and the Go processes
// of a job choose the same ranks. MD5 only spreads the ranks; it guards nothing.
func isSampled(rank int, rate float64) bool {
	const buckets = 10000
	sum := md5.Sum([]byte(strconv.Itoa(rank)))
	bucket := new(big.Int).SetBytes(sum[:])
	bucket.Mod(bucket, big.NewInt(buckets))
	return float64(bucket.Int64())/buckets < rate
}

// RankSampler returns a sampler that keeps all spans of the ranks which the
// strategy "sampled" chooses at that rate, and none of the others, whatever
// their parents. It is for programs that build their own SDK; see also
// [WithRankSampler].
func RankSampler(rank int, rate float64) sdktrace.Sampler {
	if isSampled(rank, rate) {
		return sdktrace.AlwaysSample()
	}
	return sdktrace.NeverSample()
}
