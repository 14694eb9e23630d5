package steps

import (
	"context"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
)

// GPU sums up the launcher's readings of one rank's GPU over some time.
type GPU struct {
	Index                                       int64
	UUID, Model                                 string
	ClockMHz, MaxClockMHz, Celsius, MemoryBytes Mean
	// Others counts the processes on it besides the ranks that train there, and BusyOthers those of them that ran kernels.
	Others, BusyOthers Mean
	// Throttled is the share of readings in which something held the clock down, and Reasons what did.
	Throttled Mean
	Reasons   []string
}

// Mean is a mean of readings, of which there may be none.
type Mean struct {
	Sum   float64
	Count int
}

// Value returns the mean, which is unknown if there are no readings.
func (m Mean) Value() float64 { return m.Sum / float64(m.Count) }

// maxReasons is more than NVML has.
const maxReasons = 16

// ReadGPUs returns the GPUs of the run's ranks, as they were between two instants.
func ReadGPUs(ctx context.Context, source record.Source, run *runs.Run, from, to int64) (map[int]*GPU, error) {
	query := record.Query{Signal: record.Metrics, Columns: record.Times | record.Names | record.Attributes | record.Details}
	for _, p := range run.Processes {
		if p.Service == "steplens-run" {
			query.Processes = append(query.Processes, p.ID)
		}
	}
	gpus := map[int]*GPU{}
	if len(query.Processes) == 0 {
		return gpus, nil
	}
	picker := record.NewPicker([]string{"dl.rank"}, []string{"steplens.gpu.index"}, []string{"hw.id"}, []string{"hw.model"},
		[]string{"steplens.gpu.throttle_reasons"})
	return gpus, source.Scan(ctx, query.Within(record.Interval{From: from, Through: to}), func(b *record.Block) error {
		for i := range b.Len() {
			if at := b.Time(i); at < from || at > to {
				continue
			}
			fields := picker.Pick(b, i)
			rank, ranked := fields[0].Int()
			value, finite := record.PointNumber(b.Detail.At(i)).Float()
			if !ranked || !finite {
				continue
			}
			g := gpus[int(rank)]
			if g == nil {
				g = &GPU{UUID: fields[2].Text(), Model: fields[3].Text()}
				g.Index, _ = fields[1].Int()
				gpus[int(rank)] = g
			}
			// After a restart on another GPU, the two are not mixed.
			if string(fields[2].Bytes()) == g.UUID {
				g.add(b.Name.At(i), value, fields[4].Text())
			}
		}
		return nil
	})
}

func (g *GPU) add(metric string, value float64, reasons string) {
	var mean *Mean
	switch metric {
	case "steplens.gpu.clock":
		mean = &g.ClockMHz
	case "steplens.gpu.clock.limit":
		mean = &g.MaxClockMHz
	case "steplens.gpu.other_processes":
		mean = &g.Others
	case "steplens.gpu.other_busy_processes":
		mean = &g.BusyOthers
	case "hw.temperature":
		mean = &g.Celsius
	case "hw.gpu.memory.usage":
		mean = &g.MemoryBytes
	case "steplens.gpu.throttled":
		mean = &g.Throttled
	default:
		return
	}
	mean.Sum += value
	mean.Count++
	for reason := range strings.SplitSeq(reasons, ",") {
		if reason != "" && !slices.Contains(g.Reasons, reason) && len(g.Reasons) < maxReasons {
			g.Reasons = append(g.Reasons, reason)
		}
	}
}
