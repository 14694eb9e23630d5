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
	// Courses has one for each headline measure that both runs have.
	Courses []Course `json:"courses"`
}

// Course is one measure from the start of two runs to their end. Each run is cut into the same number of equal parts.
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
	c := &Comparison{
		Before: before.Overview(), After: after.Overview(), Measures: append([]diff.Measure{}, d.Measures...),
		Budgets: d.Budgets, Differences: d.Differences, Hints: d.Hints, Courses: []Course{},
	}
	for _, m := range d.Measures {
		from, to := before.series(m.Job, m.Name), after.series(m.Job, m.Name)
		if points := min(len(from), len(to), coursePoints); m.Headline && points > 1 {
			c.Courses = append(c.Courses, Course{m.Job, m.Name, meansOfParts(from, points), meansOfParts(to, points)})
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

// meansOfParts cuts the values into n equal parts, and returns the mean of each.
func meansOfParts(values []float64, n int) (means Values) {
	for i := range n {
		means = append(means, band{i * len(values) / n, (i + 1) * len(values) / n}.mean(values))
	}
	return means
}
