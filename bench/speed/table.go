package main

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/steplens/steplens/internal/support/words"
)

// columns are a table's figures. One that is not positive was not measured.
var columns = []struct {
	title, unit string
	of          func(result) float64
}{
	{"spans", "millions", func(r result) float64 { return float64(r.spans) / 1e6 }},
	{"rate", "spans/s", func(r result) float64 { return float64(r.spans) / r.sending.Seconds() }},
	{"CPU", "µs/span", func(r result) float64 { return r.ingest.cpu.Seconds() * 1e6 / float64(r.spans) }},
	{"memory", "MiB", func(r result) float64 { return mebibytes(r.ingest) }},
	{"disk", "B/span", func(r result) float64 { return float64(r.diskBytes) / float64(r.spans) }},
	{"trace", "first ms", func(r result) float64 { return milliseconds(r.byJaeger.first) }},
	{"trace", "ms", func(r result) float64 { return milliseconds(r.byJaeger.median) }},
	{"viewer", "first ms", func(r result) float64 { return milliseconds(r.byViewer.first) }},
	{"viewer", "ms", func(r result) float64 { return milliseconds(r.byViewer.median) }},
	{"slow rank", "first s", func(r result) float64 { return r.slowRank[0].wall.Seconds() }},
	{"slow rank", "s", func(r result) float64 { return r.slowRank[1].wall.Seconds() }},
	{"its CPU", "s", func(r result) float64 { return r.slowRank[1].cpu.Seconds() }},
	{"its memory", "MiB", func(r result) float64 { return mebibytes(r.slowRank[1]) }},
	{"storing /", "its CPU", func(r result) float64 { return r.ingest.cpu.Seconds() / r.slowRank[1].cpu.Seconds() }},
	{"last 10m", "CPU s", func(r result) float64 { return r.lastMinutes.cpu.Seconds() }},
	{"live check", "CPU s", func(r result) float64 { return r.liveCheck.cpu.Seconds() }},
}

func mebibytes(u usage) float64 { return float64(u.peakBytes) / (1 << 20) }

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1e3 }

// printRow prints at once, since a table can take minutes.
func printRow(label string, cell func(column int) string) {
	var row strings.Builder
	for i := range columns {
		fmt.Fprintf(&row, " %10s", cell(i))
	}
	fmt.Printf("%-31s%s\n", label, row.String())
}

func printHead(title string, l load) {
	protocol := "OTLP/HTTP"
	if l.overGRPC {
		protocol = "OTLP/gRPC"
	}
	if l.inFlight > 0 {
		protocol += fmt.Sprintf(", %s at a time,", words.Number(l.inFlight))
	}
	fmt.Printf("\n%s: %s of %s, by %s on %s, %d spans to a request\n", title,
		words.Count(l.steps, "step"), words.Count(l.ranks, "rank"), protocol, words.Count(l.connections, "connection"), l.batch)
	printRow("", func(i int) string { return columns[i].title })
	printRow("", func(i int) string { return columns[i].unit })
}

func (s *result) print() {
	printRow(s.name, func(i int) string { return figure(columns[i].of(*s)) })
	if s.refusals > 0 {
		fmt.Printf("  (%s sent again)\n", words.Count(s.refusals, "request"))
	}
}

func printRatios(label string, over, under result) {
	printRow(label, func(i int) string { return figure(columns[i].of(over) / columns[i].of(under)) })
}

// figure has three significant digits, or all that are before the point.
func figure(x float64) string {
	switch {
	case !(x > 0) || math.IsInf(x, 0):
		return "-"
	case x >= 99.5:
		return words.Number(int64(math.Round(x)))
	}
	return strconv.FormatFloat(x, 'f', 2-int(math.Floor(math.Log10(x))), 64)
}
