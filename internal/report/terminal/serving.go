package terminal

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/steplens/steplens/internal/analysis/serving"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/words"
)

// maxServingRows keeps a fleet's tables to a screen; the JSON report has every row.
const maxServingRows = 16

func servingHeadline(r *serving.Report) string {
	text := words.Count(r.Requests, "request")
	if r.Requests == 0 {
		text = words.Count(r.OutputTokens, "output token")
	}
	named := map[string]bool{}
	for _, replica := range r.Replicas {
		named[replica.Service+"\x00"+replica.Replica] = true
		if replica.Replica == "" {
			clear(named)
			break
		}
	}
	if len(named) > 0 {
		text += " on " + words.Count(len(named), "replica")
	}
	if r.Errors > 0 {
		text += fmt.Sprintf(", %s failed", words.Number(r.Errors))
	}
	if r.Cancelled > 0 {
		text += fmt.Sprintf(", %s cancelled", words.Number(r.Cancelled))
	}
	if r.TTFT != nil && r.Estimated {
		return text + ", median TTFT about " + words.Seconds(r.TTFT.P50)
	}
	if r.TTFT != nil {
		return text + ", median TTFT " + words.Seconds(r.TTFT.P50)
	}
	if r.E2E != nil {
		return text + ", median " + words.Seconds(r.E2E.P50)
	}
	return text
}

func (p *page) serving(r *serving.Report) {
	if r.Estimated {
		p.heading("Requests, from metrics: the percentiles and the max are estimates")
	} else {
		p.heading("Requests")
	}
	var rows [][]string
	for _, m := range []struct {
		name string
		dist *stats.Dist
	}{{"ttft", r.TTFT}, {"tpot", r.TPOT}, {"e2e", r.E2E}, {"queue", r.Queue}, {"kv_transfer", r.KVTransfer}, {"longest_gap", r.LongestGap}} {
		if m.dist != nil {
			rows = append(rows, slices.Insert(distRow(m.name, m.dist), 5, words.Seconds(m.dist.P99)))
		}
	}
	if len(rows) > 0 {
		p.table(2, distAlign+"r", slices.Insert(distHeader("latency"), 5, "p99"), rows)
		p.raw("")
	}
	p.servingTotals(r)
	p.servingTail("Slowest 1% end to end", r.SlowestE2E)
	p.servingTail("Slowest 1% to the first token", r.SlowestTTFT)
	p.servingCapacity(r.Capacity, r.Goodput != nil)
	p.servingGroups(r)
	p.servingTimeline(r.Timeline)
}

func (p *page) servingTotals(r *serving.Report) {
	const indent = 14
	fact := func(label string, items []string) {
		if len(items) > 0 {
			p.labelled(fmt.Sprintf("  %-*s", indent-2, label), indent, plain, strings.Join(items, ", "))
		}
	}
	var rates, reasons, causes []string
	for _, rate := range []struct {
		value float64
		of    string
	}{{r.RequestsPerSecond, "requests"}, {r.InputTokensPerSecond, "input tokens"}, {r.OutputTokensPerSecond, "output tokens"}} {
		if rate.value > 0 {
			rates = append(rates, serving.Rate(rate.value)+" "+rate.of+"/s")
		}
	}
	fact("throughput", rates)
	for _, reason := range largestFirst(r.FinishReasons, func(count int64) float64 { return float64(count) }) {
		reasons = append(reasons, words.Number(r.FinishReasons[reason])+" "+shorten(reason, 40))
	}
	fact("finished", reasons)
	const maxCauses = 5
	for _, cause := range r.Causes[:min(len(r.Causes), maxCauses)] {
		causes = append(causes, words.Number(cause.Count)+" "+shorten(cause.Cause, 60))
	}
	fact("failed", causes)
	if r.Goodput != nil {
		fact("goodput", []string{goodputText(r.Goodput, r.Errors)})
	}
}

func goodputText(g *serving.Goodput, failed int64) string {
	var limits, misses []string
	for _, name := range []string{"ttft", "tpot", "e2e"} {
		if limit, ok := g.Objectives[name]; ok {
			limits = append(limits, name+" ≤ "+words.Seconds(limit))
			if g.Missed[name] > 0 {
				misses = append(misses, words.Number(g.Missed[name])+" missed "+name)
			}
		}
	}
	if g.Share == nil {
		return "unknown: no request has the figures for " + words.List(limits)
	}
	// Rounding down keeps a few misses from reading as 100%.
	text := fmt.Sprintf("%.4g%% of requests met %s", float64(int64(*g.Share*1000))/10, words.List(limits))
	if g.Estimated {
		text = "at most about " + text
	}
	if g.RequestsPerSecond != nil {
		text += fmt.Sprintf(": %s requests/s", serving.Rate(*g.RequestsPerSecond))
	}
	if failed > 0 {
		misses = append(misses, words.Number(failed)+" failed")
	}
	if g.Abandoned > 0 {
		misses = append(misses, words.Number(g.Abandoned)+" were abandoned")
	}
	if len(misses) > 0 {
		text += "; " + words.List(misses)
	}
	return text
}

func (p *page) servingTail(title string, t *serving.Tail) {
	if t == nil {
		return
	}
	name := func(part string) string {
		if _, apart := t.Slowest.Parts["queue"]; part == "prefill" && !apart {
			return "queue and prefill"
		}
		return part
	}
	if t.Part != "" && len(t.Slowest.Parts) > 1 {
		title += ": mostly more " + name(t.Part)
	}
	p.heading(title)
	header := []string{"", "total"}
	rows := [][]string{{"median request", words.Seconds(t.Median.Seconds)}, {"slowest " + words.Number(t.Slowest.Requests), words.Seconds(t.Slowest.Seconds)}}
	column := func(title string, text func(b *serving.Breakdown) string) {
		if median, slowest := text(&t.Median), text(&t.Slowest); median != "" || slowest != "" {
			header = append(header, title)
			rows[0] = append(rows[0], cmp.Or(median, "-"))
			rows[1] = append(rows[1], cmp.Or(slowest, "-"))
		}
	}
	for _, part := range serving.PartNames() {
		column(name(part), func(b *serving.Breakdown) string {
			if seconds, ok := b.Parts[part]; ok {
				return words.Seconds(seconds)
			}
			return ""
		})
	}
	column("tokens in", func(b *serving.Breakdown) string { return rateOrNothing(b.InputTokens) })
	column("out", func(b *serving.Breakdown) string { return rateOrNothing(b.OutputTokens) })
	p.table(2, "l"+strings.Repeat("r", len(header)-1), header, rows)
	for _, e := range t.Examples {
		text := words.Seconds(e.Seconds)
		if e.RequestID != "" {
			text += "  request " + shorten(e.RequestID, 64)
		}
		if e.Replica != "" {
			text += " on " + shorten(e.Replica, 24)
		}
		// An id that is a small number is not unique, so the trace is what finds it.
		if len(e.RequestID) < 12 && e.TraceID != "" {
			text += "  trace " + e.TraceID
		}
		p.remark(faint, text)
	}
}

func (p *page) servingCapacity(c *serving.Capacity, hasLimits bool) {
	if c == nil {
		return
	}
	if hasLimits {
		p.heading("Capacity, in requests a second; the good ones met --slo")
	} else {
		p.heading("Capacity, in requests a second; the good ones were answered, and met no queue")
	}
	var rows [][]string
	for _, l := range c.Loads {
		rows = append(rows, []string{serving.Rate(l.Offered), serving.Rate(l.Served), serving.Rate(l.Goodput), words.Percent(l.Goodput / l.Offered), words.Seconds(l.Seconds)})
	}
	p.table(2, "rrrrr", []string{"offered", "served", "good", "share", "for"}, rows)
	p.prose(2, c.Verdict)
}

func rateOrNothing(value float64) string {
	if value == 0 {
		return ""
	}
	return serving.Rate(value)
}

// servingGroups compares models and replicas, where there are several.
func (p *page) servingGroups(r *serving.Report) {
	if len(r.Models) > 1 {
		p.heading("By model")
		var rows [][]string
		for _, m := range r.Models {
			rows = append(rows, figuresRow(shorten(cmp.Or(m.Model, "(unnamed)"), 28), &m.Figures, ""))
		}
		p.figuresTable("model", rows)
	}
	if len(r.Replicas) > 1 {
		p.heading("By replica")
		replicas := slices.Clone(r.Replicas)
		if len(replicas) > maxServingRows {
			// Those with a verdict must not be cut off.
			slices.SortStableFunc(replicas, func(a, b serving.Replica) int { return cmp.Compare(b.Verdict, a.Verdict) })
		}
		var rows [][]string
		for _, replica := range replicas {
			name := shorten(cmp.Or(replica.Replica, "(unnamed) "+replica.Service), 24)
			rows = append(rows, figuresRow(strings.TrimSpace(replica.Role+" "+name), &replica.Figures, replica.Verdict))
		}
		p.figuresTable("replica", rows)
	}
}

func figuresRow(name string, f *serving.Figures, verdict string) []string {
	median := func(d *stats.Dist) string {
		if d == nil {
			return ""
		}
		return words.Seconds(d.P50)
	}
	failed := ""
	if f.Errors > 0 {
		failed = words.Number(f.Errors)
	}
	return []string{
		name, words.Number(f.Requests), failed, median(f.TTFT), median(f.TPOT), median(f.E2E), median(f.Queue), median(f.KVTransfer),
		rateOrNothing(f.OutputTokensPerSecond), rateOrNothing(f.InFlight), verdict,
	}
}

// figuresTable leaves out the columns that no row has.
func (p *page) figuresTable(first string, rows [][]string) {
	more := len(rows) - maxServingRows
	rows = rows[:min(len(rows), maxServingRows)]
	header := []string{first, "requests", "failed", "p50 ttft", "tpot", "e2e", "queue", "kv", "tokens/s", "in flight", ""}
	align, header := dropEmptyColumns("lrrrrrrrrrl", header, rows)
	for _, row := range rows {
		for column := range row {
			if align[column] == 'r' {
				row[column] = cmp.Or(row[column], "-")
			}
		}
	}
	if !slices.Contains(header, "p50 ttft") {
		if at := slices.Index(header, "e2e"); at >= 0 {
			header[at] = "p50 e2e"
		}
	}
	p.table(2, align, header, rows)
	p.leftOut(more, "--json has")
}

func (p *page) servingTimeline(t *serving.Timeline) {
	if t == nil {
		return
	}
	p.heading(fmt.Sprintf("Over time, in intervals of %s from %s UTC", words.Seconds(t.IntervalSeconds), t.Intervals[0].Start.Format(time.DateTime)))
	draw := func(name string, text func(float64) string, values []float64) {
		if peak := slices.Max(values); peak > 0 {
			p.raw("  %-16s%s  up to %s", name, intervalBars(values, peak), text(peak))
		}
	}
	line := func(name string, text func(float64) string, of func(f *serving.Figures) float64) {
		values := make([]float64, len(t.Intervals))
		for i := range values {
			values[i] = of(&t.Intervals[i].Figures)
		}
		draw(name, text, values)
	}
	latency := func(name string, of func(f *serving.Figures) *stats.Dist) {
		line("p50 "+name, words.Seconds, func(f *serving.Figures) float64 { return cmp.Or(of(f), &stats.Dist{}).P50 })
	}
	line("requests/s", serving.Rate, func(f *serving.Figures) float64 { return f.RequestsPerSecond })
	line("output tokens/s", serving.Rate, func(f *serving.Figures) float64 { return f.OutputTokensPerSecond })
	latency("ttft", func(f *serving.Figures) *stats.Dist { return f.TTFT })
	latency("tpot", func(f *serving.Figures) *stats.Dist { return f.TPOT })
	latency("e2e", func(f *serving.Figures) *stats.Dist { return f.E2E })
	latency("queue", func(f *serving.Figures) *stats.Dist { return f.Queue })
	latency("kv_transfer", func(f *serving.Figures) *stats.Dist { return f.KVTransfer })
	gauge := func(name string, text func(float64) string, of func(*serving.Interval) *float64) {
		values := make([]float64, len(t.Intervals))
		for i := range values {
			values[i] = *cmp.Or(of(&t.Intervals[i]), new(0.0))
		}
		draw(name, text, values)
	}
	gauge("running", serving.Rate, func(i *serving.Interval) *float64 { return i.Running })
	if slices.ContainsFunc(t.Intervals, func(i serving.Interval) bool { return i.Waiting != nil && *i.Waiting >= 0.1 }) {
		gauge("waiting", serving.Rate, func(i *serving.Interval) *float64 { return i.Waiting })
	}
	gauge("KV cache use", words.Percent, func(i *serving.Interval) *float64 { return i.KVUsage })
	gauge("cache hits", words.Percent, func(i *serving.Interval) *float64 { return i.CacheHits })
	line("cancelled", func(n float64) string { return words.Number(int64(n)) }, func(f *serving.Figures) float64 { return float64(f.Cancelled) })
	line("failed", func(n float64) string { return words.Number(int64(n)) }, func(f *serving.Figures) float64 { return float64(f.Errors) })
}

// intervalBars draws values from zero to peak, with a space where there is nothing.
func intervalBars(values []float64, peak float64) string {
	heights := []rune("▁▂▃▄▅▆▇█")
	drawn := make([]rune, len(values))
	for i, value := range values {
		drawn[i] = ' '
		if value > 0 {
			drawn[i] = heights[min(int(value/peak*float64(len(heights))), len(heights)-1)]
		}
	}
	return string(drawn)
}
