package report

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/steplens/steplens/internal/analysis/budget"
	"github.com/steplens/steplens/internal/analysis/diff"
	"github.com/steplens/steplens/internal/analysis/gpu"
	"github.com/steplens/steplens/internal/analysis/training"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/words"
)

// Spending is a run's budget with its throughput, as a comparison shows them.
type Spending struct {
	Seconds          float64                 `json:"seconds"`
	Parts            map[budget.Part]float64 `json:"parts"`
	Steps            int                     `json:"steps"`
	Goodput          float64                 `json:"goodput,omitempty"`
	TokensPerSecond  float64                 `json:"tokens_per_second,omitempty"`
	SamplesPerSecond float64                 `json:"samples_per_second,omitempty"`
	GPU              *gpu.Split              `json:"gpu,omitempty"`
}

// Budgets are the budgets of two training runs.
type Budgets struct {
	Before Spending `json:"before"`
	After  Spending `json:"after"`
}

// Difference is one way in which two runs were set up differently.
type Difference struct {
	Name   string `json:"name"`
	Before string `json:"before"`
	After  string `json:"after"`
}

// unlikeWork is the share by which two runs' steps must differ in size before only their throughput is judged.
const unlikeWork = 0.05

// work is how much a step trains on in each of two runs, in the best unit that both have. The unit is empty if they share none.
type work struct {
	unit          string
	before, after float64
}

func workOf(before, after *training.Report) work {
	switch {
	case before == nil || after == nil || before.Steps == 0 || after.Steps == 0:
	case before.Tokens > 0 && after.Tokens > 0:
		return work{"token", float64(before.Tokens) / float64(before.Steps), float64(after.Tokens) / float64(after.Steps)}
	case before.Samples > 0 && after.Samples > 0:
		return work{"sample", float64(before.Samples) / float64(before.Steps), float64(after.Samples) / float64(after.Steps)}
	}
	return work{}
}

func (w work) differs() bool { return w.unit != "" && math.Abs(w.after/w.before-1) > unlikeWork }

func trainingJob(before, after *Run) diff.Job {
	w := workOf(before.Training, after.Training)
	job := diff.Job{
		Name: "training", Headlines: []string{training.SeriesStep, training.SeriesWall, "per " + w.unit},
		Whole: func(string) string { return training.SeriesStep }, Before: before.trainingSide(), After: after.trainingSide(),
	}
	isBreak := func(s stats.Series) bool {
		return s.Name == training.SeriesCheckpoint || s.Name == training.SeriesEvaluation
	}
	hasBreaks := slices.ContainsFunc(job.Before.Series, isBreak) || slices.ContainsFunc(job.After.Series, isBreak)
	for side, perStep := range map[*diff.Side]float64{&job.Before: w.before, &job.After: w.after} {
		at := slices.IndexFunc(side.Series, func(s stats.Series) bool { return s.Name == training.SeriesWall })
		if at < 0 {
			continue
		}
		if wall := side.Series[at]; w.differs() {
			each := stats.Series{Name: "per " + w.unit, Error: wall.Error / perStep}
			for _, seconds := range wall.Seconds {
				each.Seconds = append(each.Seconds, seconds/perStep)
			}
			side.Series = slices.Insert(side.Series, at+1, each)
		}
		if !hasBreaks {
			side.Series = slices.Delete(side.Series, at, at+1)
		}
	}
	return job
}

func (r *Run) trainingSide() diff.Side {
	if r.Training == nil {
		return diff.Side{}
	}
	return diff.Side{Series: r.Training.Longest.Series(), Size: int64(r.Training.Steps)}
}

// addTraining adds the budgets and the differences in setup, and marks the measures that are waits.
func (d *Diff) addTraining(before, after *Run) {
	from, to := before.Training, after.Training
	if from == nil || to == nil {
		return
	}
	if from.Budget != nil && to.Budget != nil {
		d.Budgets = &Budgets{before.spending(), after.spending()}
	}
	waits, untraced := map[string]bool{}, map[string]bool{}
	for _, p := range slices.Concat(from.Longest.Phases(), to.Longest.Phases()) {
		waits[p.SeriesName()], untraced[p.SeriesName()] = waits[p.SeriesName()] || p.Waits, p.Untraced
	}
	w := workOf(from, to)
	for i := range d.Measures {
		m := &d.Measures[i]
		if m.Job != "training" {
			continue
		}
		m.Matters = m.Matters && (!w.differs() || m.Name == "per "+w.unit)
		m.Waits, m.Untraced = waits[m.Name], untraced[m.Name]
		switch {
		case m.Waits && m.Verdict == diff.Worse:
			m.Behind = to.Longest.Behind(from.Longest, *m.AfterSeconds-*m.BeforeSeconds)
		case m.Waits && m.Verdict == diff.Better:
			m.Behind = from.Longest.Behind(to.Longest, *m.BeforeSeconds-*m.AfterSeconds)
			if m.Behind != nil {
				m.Behind.BeforeSeconds, m.Behind.AfterSeconds = m.Behind.AfterSeconds, m.Behind.BeforeSeconds
			}
		}
	}
	if w.differs() {
		d.Hints = append(d.Hints, fmt.Sprintf("A step had %s before, and %s after. "+
			"So the time per %s is the one to go by, and the only one that --fail-over judges.",
			words.Count(int64(math.Round(w.before)), w.unit), words.Number(int64(math.Round(w.after))), w.unit))
	}

	d.note("ranks", strconv.Itoa(max(from.Ranks, from.WorldSize)), strconv.Itoa(max(to.Ranks, to.WorldSize)))
	if from.Versions == nil || to.Versions == nil {
		d.note("GPU", from.GPUModel, to.GPUModel)
		return
	}
	d.note("GPU", cmp.Or(from.GPUModel, "none"), cmp.Or(to.GPUModel, "none"))
	both := maps.Clone(from.Versions)
	maps.Copy(both, to.Versions)
	for _, name := range slices.Sorted(maps.Keys(both)) {
		d.note(name, cmp.Or(from.Versions[name], "none"), cmp.Or(to.Versions[name], "none"))
	}
}

func (r *Run) spending() Spending {
	t := r.Training
	s := Spending{r.Budget.Seconds, r.Budget.Parts, t.Steps, t.Goodput.Share, t.TokensPerSecond, t.SamplesPerSecond, nil}
	if t.GPU != nil {
		s.GPU = t.GPU.Split
	}
	return s
}

// note lists a difference, unless either side is unknown.
func (d *Diff) note(name, before, after string) {
	if before != after && before != "" && after != "" {
		d.Differences = append(d.Differences, Difference{name, before, after})
	}
}
