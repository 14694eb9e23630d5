package steps

import (
	"cmp"
	"context"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/runs/gpustep"
	"github.com/steplens/steplens/internal/summary/samples"
	"github.com/steplens/steplens/internal/support/unknown"
)

// DeviceTime is the name of a span that only carries the GPU's time for one of the job's own spans, which was sent before that
// time was known. The two have the same start and end, and so are always in one stretch.
const DeviceTime = "steplens.device"

// takeDeviceTimes copies the time of each DeviceTime span to the span that it is for, and removes the carriers. The spans stay
// sorted.
func (n *names) takeDeviceTimes(spans []span) []span {
	carries := func(s span) bool { return s.role == dialect.RoleBackground && n.texts[s.id] == DeviceTime }
	if !slices.ContainsFunc(spans, carries) {
		return spans
	}
	for from, to := 0, 0; from < len(spans); from = to {
		for to < len(spans) && spans[to].start == spans[from].start {
			to++
		}
		// Few spans begin in one nanosecond, and looking at more would make a flood of them quadratic.
		alike := spans[from:min(to, from+16)]
		for _, carrier := range alike {
			if !carries(carrier) {
				continue
			}
			if at := slices.IndexFunc(alike, func(s span) bool { return s.end == carrier.end && !s.hasDeviceTime() && !carries(s) }); at >= 0 {
				alike[at].device = carrier.device
			}
		}
	}
	return slices.DeleteFunc(spans, carries)
}

// SignalIdle is the seconds of a step in which the GPU had nothing to do.
const SignalIdle = "gpu_idle_seconds"

// EachIdleShare visits each column for each half-open range of rows that a window of samples covers, with the share of its time
// in which the GPU was idle.
//
// CUDA events give the GPU's time in a phase exactly, and samples give only the idle share. Most phases are all idle or all busy,
// so few samples are needed. A window with no sample in a phase uses the share from all windows.
func (w *Worker) EachIdleShare(visit func(c *Column, from, to int, idle float64)) {
	var overall []samples.DeviceTally
	for _, window := range w.Samples {
		overall = samples.AddDevice(overall, window.Device)
	}
	if len(overall) == 0 {
		return
	}
	for _, window := range w.Samples {
		from, to := w.StepsBefore(window.Start), w.StepsBefore(window.End)
		for from < to {
			end := from
			for end < to && !w.Steps[end].WarmUp {
				end++
			}
			for i := 0; from < end && len(window.Device) > 0 && i < len(w.Columns); i++ {
				c := &w.Columns[i]
				phase := samples.PhaseOf(c.Name, c.Role)
				idle, known := samples.IdleShare(window.Device, phase)
				if !known {
					idle, known = samples.IdleShare(overall, phase)
				}
				if !known && (c.Role == dialect.RoleData || c.Role == dialect.RoleGC || c.Role == dialect.RoleCompile) {
					idle = 1
				}
				visit(c, from, end, idle)
			}
			from = end + 1
		}
	}
}

// estimateIdling gives a worker with samples of its GPU the signal SignalIdle.
func (w *Worker) estimateIdling() {
	var seconds []float32
	w.EachIdleShare(func(c *Column, from, to int, idle float64) {
		if seconds == nil {
			seconds = slices.Repeat([]float32{unknown.Float32}, len(w.Steps))
		}
		for row := from; row < to; row++ {
			if unknown.Is(seconds[row]) {
				seconds[row] = 0
			}
			seconds[row] += float32(idle) * c.Seconds[row]
		}
	})
	if seconds != nil {
		w.setSignal(SignalIdle, seconds)
	}
}

// readKernels fills in the workers' Profiled. Few runs have kernels, so they are read from the records and not from summaries.
func (r *reduction) readKernels(ctx context.Context, workers []*Worker, owners map[*Worker]*runs.Process) error {
	query := record.Query{
		Signal: record.Logs, Columns: record.Times | record.Names | record.Attributes, During: map[record.ProcessID]record.Interval{},
	}
	byProcess := map[record.ProcessID][]*Worker{}
	for _, w := range workers {
		if id := owners[w].ID; r.events[id] != nil && r.events[id].Kernels.From != 0 {
			byProcess[id] = append(byProcess[id], w)
			query.During[id] = r.events[id].Kernels
		}
	}
	for _, p := range r.run.Processes {
		if byProcess[p.ID] != nil {
			query.Processes = append(query.Processes, p.ID)
		}
	}
	if len(query.Processes) == 0 {
		return nil
	}
	roles := map[string]dialect.Role{}
	figures := record.NewPicker([]string{gpustep.FiguresKey})
	roleOf := func(name string) dialect.Role {
		if _, known := roles[name]; !known {
			roles[name] = r.dialect.Training.Role(name)
		}
		return roles[name]
	}
	err := r.source.Scan(ctx, query, func(b *record.Block) error {
		for i := range b.Len() {
			if b.Name.At(i) != gpustep.EventName {
				continue
			}
			step, valid := gpustep.Decode(figures.Pick(b, i)[0].Bytes(), roleOf)
			for _, w := range byProcess[b.Process] {
				if _, has := w.FindStep(step.Number); has && valid {
					w.Profiled = append(w.Profiled, step)
					break
				}
			}
		}
		return nil
	})
	for _, w := range workers {
		slices.SortStableFunc(w.Profiled, func(a, b gpustep.Step) int {
			return cmp.Or(cmp.Compare(a.Number, b.Number), cmp.Compare(a.Start, b.Start))
		})
		w.Profiled = slices.CompactFunc(w.Profiled, func(a, b gpustep.Step) bool { return a.Number == b.Number })
	}
	return err
}
