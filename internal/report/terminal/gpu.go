package terminal

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/analysis/gpu"
	"github.com/steplens/steplens/internal/analysis/training"
	"github.com/steplens/steplens/internal/support/words"
)

// These are the most rows that a terminal gets of each table. The JSON report has more.
const (
	maxGPURanks       = 8
	maxGPUPhases      = 5
	maxKernelKinds    = 6
	maxCollectiveRows = 6
)

// minGPUShare is the share of the steps from which something gets a row.
const minGPUShare = 0.005

func (p *page) gpu(r *training.Report) {
	g := r.GPU
	if g.Split != nil {
		p.split(g)
	} else if g.Memory != nil || r.MFU > 0 {
		p.heading("The GPU")
	}
	if m := g.Memory; m != nil {
		p.prose(2, fmt.Sprintf("Memory peaked at %s on rank %d, which left %s. The allocator retried %s.",
			words.Bytes(m.PeakBytes), m.Rank, words.Bytes(m.FreeBytes), words.Count(m.Retries, "time")))
	}
	if r.MFU > 0 {
		p.prose(2, fmt.Sprintf("Model FLOPs utilisation is about %s: an estimate, for %.3g GFLOP a token and a peak of %.0f TFLOP/s on each %s.",
			words.Percent(r.MFU), r.MFUBasis.FLOPsPerToken/1e9, r.MFUBasis.PeakFLOPs/1e12, r.GPUModel))
	}
	if g.Split != nil {
		p.idleCauses(g)
	}
	if g.Profiled != nil {
		p.kernels(g)
		p.collectives(g)
	}
}

func (p *page) split(g *gpu.Report) {
	title := "The GPU in the steps"
	if g.Source == "samples" {
		title += ", estimated from samples"
		if points := math.Round(200 * g.IdleError); points >= 2 {
			title += fmt.Sprintf(" to within %.0f points", points)
		}
	}
	p.heading(title)
	row := func(name string, s gpu.Split) []string {
		return []string{shorten(name, 32), words.Seconds(s.Seconds), words.Percent(s.Compute), words.Percent(s.Communication), words.Percent(s.Idle), splitBar(s)}
	}
	rows := [][]string{row("all", *g.Split)}
	if ranks := g.Ranks; len(ranks) > 1 {
		if len(ranks) > maxGPURanks {
			// Those that wait least for the others, and those that wait most.
			ranks = slices.SortedStableFunc(slices.Values(ranks), func(a, b gpu.RankSplit) int { return cmp.Compare(a.Communication, b.Communication) })
			ranks = slices.Delete(ranks, maxGPURanks-2, len(ranks)-2)
		}
		for _, r := range ranks {
			rows = append(rows, row(fmt.Sprint("rank ", r.Rank), r.Split))
		}
	}
	for i, phase := range g.Phases {
		if i < maxGPUPhases && phase.Seconds >= minGPUShare*g.Seconds && len(g.Phases) > 1 {
			rows = append(rows, row(phaseName(phase.Phase), phase.Split))
		}
	}
	if g.Source == "samples" && g.Profiled != nil {
		rows = append(rows, row(words.Count(g.Profiled.Steps, "profiled step"), g.Profiled.Split))
	}
	p.table(2, "lrrrrl", []string{"", "time", "█ compute", "▒ communication", "· idle", ""}, rows)
	if len(g.Ranks) > maxGPURanks {
		p.remark(faint, fmt.Sprintf("These are the ranks that communicate least and most; --json has all %s", words.Number(len(g.Ranks))))
	}
}

func phaseName(phase string) string {
	if phase == gpu.OwnTime {
		return "outside the phases"
	}
	return phase
}

func splitBar(s gpu.Split) string {
	const cells = 20
	compute, busy := int(math.Round(cells*s.Compute)), int(math.Round(cells*min(1, s.Compute+s.Communication)))
	return strings.Repeat("█", compute) + strings.Repeat("▒", max(0, busy-compute)) + strings.Repeat("·", max(0, cells-busy))
}

var causeTitles = map[gpu.Cause]string{
	gpu.Code: "your code", gpu.Launches: "late launches", gpu.Syncs: "after a sync", gpu.BetweenKernels: "between kernels",
	gpu.Peers: "other ranks", gpu.Profiler: "the profiler", gpu.Host: "the host, in a phase",
}

func (p *page) idleCauses(g *gpu.Report) {
	var rows [][]string
	for _, c := range g.IdleCauses {
		if c.Seconds < minGPUShare*g.Seconds {
			continue
		}
		where := ""
		if main := c.Sites[0]; c.Cause != gpu.BetweenKernels && main.Seconds >= c.Seconds/5 {
			parts := slices.DeleteFunc([]string{main.Operator, strings.TrimSpace(main.Function + " " + main.Place)}, func(s string) bool { return s == "" })
			if len(parts) < 2 && main.Phase != gpu.OwnTime {
				parts = append(parts, "in "+main.Phase)
			}
			where = shorten(strings.Join(parts, ", "), 48)
			if where != "" && main.Seconds < 0.9*c.Seconds {
				where += fmt.Sprintf(" (%s)", words.Seconds(main.Seconds))
			}
		}
		rows = append(rows, []string{cmp.Or(causeTitles[c.Cause], string(c.Cause)), words.Seconds(c.Seconds), words.Percent(c.Seconds / g.Seconds), where})
	}
	if len(rows) > 0 {
		p.heading("Why it was idle")
		p.table(2, "lrrl", nil, rows)
	}
}

func (p *page) kernels(g *gpu.Report) {
	var all float64
	for _, kind := range g.KernelKinds {
		all += kind.Seconds
	}
	var rows [][]string
	for _, kind := range g.KernelKinds[:min(len(g.KernelKinds), maxKernelKinds)] {
		longest := ""
		if at := slices.IndexFunc(g.Kernels, func(k gpu.Kernel) bool { return k.Kind == kind.Kind }); at >= 0 {
			longest = words.Cut(g.Kernels[at].Name, 60)
		}
		rows = append(rows, []string{kind.Kind, words.Seconds(kind.Seconds), words.Percent(kind.Seconds / all), longest})
	}
	if len(rows) > 0 {
		p.heading(fmt.Sprintf("Kernels in %s, with the longest of each kind", words.Count(g.Profiled.Steps, "profiled step")))
		p.table(2, "lrrl", nil, rows)
	}
}

func (p *page) collectives(g *gpu.Report) {
	var rows [][]string
	unsure := false
	for _, c := range g.Collectives[:min(len(g.Collectives), maxCollectiveRows)] {
		var size, bandwidth, atMost, atLeast string
		if c.MayIncludeWaiting {
			unsure = true
			atMost, atLeast = "≤ ", "≥ "
		}
		if c.Bytes > 0 {
			size = words.Bytes(int64(float64(c.Bytes) / c.Calls))
		}
		if c.BusBytesPerSecond > 0 {
			bandwidth = atLeast + words.Bandwidth(c.BusBytesPerSecond)
		}
		waiting := atLeast + words.Seconds(c.WaitingSeconds)
		if len(c.Ranks) == 1 {
			waiting = ""
		}
		rows = append(rows, []string{
			shorten(c.Operation, 16), shorten(strings.TrimSpace(c.Group+" "+c.Description), 16), words.Number(int64(math.Round(c.Calls))), size,
			words.Seconds(c.ExposedSeconds), atMost + words.Seconds(c.WireSeconds), waiting, bandwidth,
		})
	}
	if len(rows) == 0 {
		return
	}
	p.heading("Collectives")
	p.sparseTable(2, "llrrrrrr", []string{"operation", "group", "calls", "each", "exposed", "on the wire", "waiting", "bus bandwidth"}, rows)
	if unsure {
		p.remark(faint, "≤ may include waiting for a late rank")
	}
}
