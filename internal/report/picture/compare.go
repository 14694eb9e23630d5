package picture

import (
	"github.com/steplens/steplens/internal/analysis/diff"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/support/stats"
)

// Comparison is two runs side by side.
type Comparison struct {
	Before      *Overview           `json:"before"`
	After       *Overview           `json:"after"`
	Measures    []diff.Measure      `json:"measures"`
	Budgets     *report.Budgets     `json:"budgets,omitempty"`
	Differences []report.Difference `json:"differences,omitempty"`
	Hints       []string            `json:"hints,omitempty"`
	// Courses have each headline that both runs have, from their start to their end.
	Courses []Course `json:"courses"`
}

// Course is one measure over two runs, as the mean of each of equal shares of a run.
type Course struct {
	Job    string `json:"job"`
	Name   string `json:"name"`
	Before Values `json:"before"`
	After  Values `json:"after"`
}

// coursePoints suits a chart that is half a screen wide.
const coursePoints = 200

// Compare sets one run against an earlier one.
func Compare(before, after *Album) *Comparison {
	d := report.Compare(before.Report, after.Report)
	c := &Comparison{before.Overview(), after.Overview(), append([]diff.Measure{}, d.Measures...), d.Budgets, d.Differences, d.Hints, []Course{}}
	for _, m := range d.Measures {
		from, to := before.series(m.Job, m.Name), after.series(m.Job, m.Name)
		if points := min(len(from), len(to), coursePoints); m.Headline && points > 1 {
			c.Courses = append(c.Courses, Course{m.Job, m.Name, shares(from, points), shares(to, points)})
		}
	}
	return c
}

func (a *Album) series(job, name string) []float64 {
	var all []stats.Series
	switch r := a.Report; {
	case job == "training" && r.Training != nil:
		all = r.Training.Longest.Series()
	case job == "rollouts" && r.Rollouts != nil:
		all = r.Rollouts.Series
	case job == "serving" && r.Serving != nil:
		all = r.Serving.Series
	}
	for _, s := range all {
		if s.Name == name {
			return s.Seconds
		}
	}
	return nil
}

func shares(values []float64, n int) (means Values) {
	for i := range n {
		means = append(means, band{i * len(values) / n, (i + 1) * len(values) / n}.mean(values))
	}
	return means
}
