package web

import (
	"fmt"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/report/picture"
)

type runList struct {
	// Total counts the runs that match, and Stored all of them.
	Total     int         `json:"total"`
	Stored    int         `json:"stored"`
	Runs      []listedRun `json:"runs"`
	Receivers Receivers   `json:"receivers"`
	Warnings  []string    `json:"warnings,omitempty"`
}

type listedRun struct {
	report.Summary
	// Findings is nil unless they were asked for. They take an analysis, which the rest does not.
	Findings []findingBrief `json:"findings,omitzero"`
}

type findingBrief struct {
	Kind    finding.Kind `json:"kind"`
	Summary string       `json:"summary"`
}

func (v *viewerRoutes) runs(c *call) (any, error) {
	offset, limit := c.page()
	text, analyse := strings.ToLower(c.text("text")), c.flag("findings")
	if c.err != nil {
		return nil, c.err
	}
	list := runList{Stored: len(c.view.Runs), Runs: []listedRun{}, Receivers: v.Receivers}
	for _, warning := range c.view.Warnings {
		list.Warnings = append(list.Warnings, warning.Error())
	}
	for _, run := range slices.Backward(c.view.Runs) {
		if !slices.ContainsFunc(append([]string{run.ID}, run.Aliases...), func(id string) bool { return strings.Contains(strings.ToLower(id), text) }) {
			continue
		}
		if list.Total++; list.Total <= offset || list.Total > offset+limit {
			continue
		}
		listed := listedRun{Summary: report.Summarize(run)}
		if listed.Aliases = nil; analyse {
			findings, err := v.Data.Findings(c, c.view, run)
			if err != nil {
				return nil, err
			}
			listed.Findings = []findingBrief{}
			for _, f := range findings {
				listed.Findings = append(listed.Findings, findingBrief{f.Kind, f.Summary})
			}
		}
		list.Runs = append(list.Runs, listed)
	}
	return list, nil
}

// version changes when a page would. It goes by a run's report, which may lag behind its records.
func (v *viewerRoutes) version(c *call) (any, error) {
	var summaries []report.Summary
	if c.text("run") != "" {
		album, _, err := v.album(c, "run")
		if err != nil {
			return nil, err
		}
		summaries = append(summaries, album.Report.Summary)
	} else {
		for _, run := range c.view.Runs {
			summaries = append(summaries, report.Summarize(run))
		}
	}
	records := int64(0)
	for _, s := range summaries {
		records += s.Spans + s.MetricPoints + s.Logs
	}
	return map[string]string{"version": fmt.Sprintf("%d-%d", len(summaries), records)}, nil
}

func (v *viewerRoutes) overview(c *call) (any, error) {
	album, _, err := v.album(c, "run")
	if err != nil {
		return nil, err
	}
	return album.Overview(), nil
}

func (v *viewerRoutes) compare(c *call) (any, error) {
	before, _, err := v.album(c, "before")
	if err != nil {
		return nil, err
	}
	after, _, err := v.album(c, "after")
	if err != nil {
		return nil, err
	}
	return picture.Compare(before, after), nil
}

func (v *viewerRoutes) draw(c *call, name string) (any, error) {
	options := picture.Options{
		Width: c.pixels("width", picture.DefaultWidth), Height: c.pixels("height", picture.DefaultHeight),
		Finding: c.text("finding"), Measure: c.text("measure"), Round: c.count("round", 0), End: c.text("step") == "end",
		Steps: c.span("steps"), Ranks: c.span("ranks"), Window: c.span("window"),
	}
	if !options.End {
		options.Step = c.integer("step")
	}
	if c.text("relative") != "" {
		options.Relative = new(c.flag("relative"))
	}
	album, run, err := v.album(c, "run")
	if err != nil {
		return nil, err
	}
	return album.Draw(c, picture.Stored{Source: c.view.Source, Run: run, Dialect: v.Data.Dialect}, name, options)
}

func (v *viewerRoutes) rollouts(c *call) (any, error) {
	query := picture.RolloutQuery{
		Status: c.text("status"), Group: c.text("group"), Worker: c.text("worker"), Step: c.integer("step"),
		MinReward: c.number("min_reward"), MaxReward: c.number("max_reward"),
		MinSeconds: c.number("min_seconds"), MaxSeconds: c.number("max_seconds"),
		Sort: c.choice("sort", picture.RolloutSorts), Descending: c.choice("order", orders) != "asc",
	}
	query.Offset, query.Limit = c.page()
	album, _, err := v.album(c, "run")
	if err != nil {
		return nil, err
	}
	return album.Rollouts(query)
}
