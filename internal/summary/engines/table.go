// Package engines reduces model servers' metrics to a series of ticks for each engine.
// A tick is the time from one scrape to the next.
//
// A summary has the points of the metrics that the dialect names, as they came (summary.go). Reduce
// sorts them among the engines (reduce.go), and turns totals into what happened in each tick (ticks.go).
package engines

import (
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/requests"
)

// Quantity is a thing that a metric gives.
type Quantity uint8

// The quantities up to Prefill are in the order of dialect.ServingMetrics.
const (
	Running Quantity = iota
	Waiting
	KVUsage
	startTime

	Preemptions
	CacheHits
	CacheQueries
	InputTokens
	computedTokens
	OutputTokens
	Finished
	Aborted
	Responses
	PrefillSeconds
	DecodeSeconds
	Steps

	TTFT
	TPOT
	E2E
	Queue
	Prefill

	// Failed is a part of Finished. ClientErrors and ServerErrors are parts of Responses.
	Failed
	ClientErrors
	ServerErrors
	up
	quantities
)

func (q Quantity) isGauge() bool     { return q <= startTime || q == up }
func (q Quantity) isHistogram() bool { return q >= TTFT && q <= Prefill }

// Engine is one scheduler with its queue and its cache. If a server has several and gives only their joint latencies, they are
// one Engine.
type Engine struct {
	// Target names the server, and Name also tells its engines apart. Address is host:port, or empty.
	Name, Target, Address, Model string
	// Server may be nil.
	Server *dialect.Server
	Role   requests.Role
	// Ticks follow each other without a gap. The first has no length, and only gauges.
	Ticks []Tick
	// Reasons counts the finished requests by reason.
	Reasons map[string]float64

	// Restarts counts the times that its counters began again.
	Restarts int
	// DownSeconds is the time in which it could not be scraped, and Down says that it could not at the end.
	DownSeconds float64
	Down        bool
	// SinceStart means that there was only one scrape. The second tick then holds the totals since the server started, and has
	// no length if that start is unknown.
	SinceStart bool
	// Mixed means that several servers answered in turn at one address, as behind a balancer. It then has no ticks.
	Mixed bool
	// Joined means that it had too many scrapes for a tick each, so that a tick covers several.
	Joined bool

	has uint32
}

// Has reports whether the server gives a quantity.
func (e *Engine) Has(q Quantity) bool { return e.has&(1<<q) != 0 }

// provide notes that the server gives a quantity.
func (e *Engine) provide(q Quantity) { e.has |= 1 << q }

// Tick is the time from one scrape to the next, in Unix nanoseconds.
type Tick struct {
	Start, End int64
	// Values has each gauge at the end, and what each counter gained. For a histogram that is its count.
	Values [quantities]float32
	// Histograms is indexed by the quantity less TTFT.
	Histograms [Prefill - TTFT + 1]Histogram
	// IsGap marks a tick that is far longer than the others. Its counts are right, but when in it they happened is unknown.
	IsGap bool
}

// Seconds is the tick's length.
func (t *Tick) Seconds() float64 { return float64(t.End-t.Start) / 1e9 }

// Of returns a quantity's value in the tick.
func (t *Tick) Of(q Quantity) float64 { return float64(t.Values[q]) }

// Histogram returns the observations of a latency, from TTFT to Prefill.
func (t *Tick) Histogram(q Quantity) *Histogram { return &t.Histograms[q-TTFT] }

// Histogram has the seconds that were observed in a tick.
type Histogram struct {
	Sum     float32
	Buckets []Bucket
}

// Bucket is a number of observations that lie between two bounds. The bounds are estimates, narrowed from the server's own by
// the histogram's sum.
type Bucket struct{ Low, High, Count float32 }
