package web

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/report/picture"
	"github.com/steplens/steplens/internal/runs"
)

type runList struct {
	// Total counts the runs that match, and Stored all of them.
	Total     int         `json:"total"`
	Stored    int         `json:"stored"`
	Runs      []listedRun `json:"runs"`
	Receivers Receivers   `json:"receivers"`
	DataFlag  string      `json:"data_flag,omitempty"`
	Warnings  []string    `json:"warnings,omitempty"`
}

type listedRun struct {
	report.Summary
	// The verdict is nil unless it was asked for. It takes an analysis, which the summary does not.
	*verdict
}

type verdict struct {
	Findings []findingBrief `json:"findings"`
	// Judged and Hints say what having no findings is worth.
	Judged bool     `json:"judged"`
	Hints  []string `json:"hints,omitempty"`
}

type findingBrief struct {
	Kind    finding.Kind `json:"kind"`
	Summary string       `json:"summary"`
}

func (v *viewerRoutes) runs(c *call) (any, error) {
	offset, limit := c.page()
	text := strings.ToLower(c.text("text"))
	withVerdicts := c.flag("findings")
	if c.err != nil {
		return nil, c.err
	}
	list := runList{Stored: len(c.view.Runs), Runs: []listedRun{}, Receivers: v.Receivers, DataFlag: v.DataFlag}
	for _, warning := range c.view.Warnings {
		list.Warnings = append(list.Warnings, warning.Error())
	}
	matches := func(id string) bool { return strings.Contains(strings.ToLower(id), text) }
	for _, run := range slices.Backward(c.view.Runs) {
		if !matches(run.ID) && !slices.ContainsFunc(run.Aliases, matches) {
			continue
		}
		list.Total++
		if list.Total <= offset || list.Total > offset+limit {
			continue
		}
		listed := listedRun{Summary: report.Summarize(run)}
		listed.Aliases = nil
		if withVerdicts {
			listed.verdict = v.verdictOf(c, run)
		}
		list.Runs = append(list.Runs, listed)
	}
	return list, c.Err()
}

// verdictOf gives a failure as the reason why the run was not judged, so that one damaged run does not hide the others' findings.
func (v *viewerRoutes) verdictOf(c *call, run *runs.Run) *verdict {
	brief := &verdict{Findings: []findingBrief{}}
	whole, err := v.Data.Verdict(c, c.view, run)
	if err != nil {
		brief.Hints = []string{fmt.Sprintf("The analysis failed: %v.", err)}
		return brief
	}
	brief.Judged = whole.Judged
	brief.Hints = whole.Hints
	for _, f := range whole.Findings {
		brief.Findings = append(brief.Findings, findingBrief{f.Kind, f.Summary})
	}
	return brief
}

// version changes when a page would. For one run it goes by the report, which may lag behind the records, and may change with time alone.
func (v *viewerRoutes) version(c *call) (any, error) {
	recordsOf := func(s report.Summary) int64 { return s.Spans + s.MetricPoints + s.Logs }
	if c.text("run") == "" {
		var records int64
		for _, run := range c.view.Runs {
			records += recordsOf(report.Summarize(run))
		}
		return map[string]string{"version": fmt.Sprintf("%d-%d", len(c.view.Runs), records)}, nil
	}
	album, _, err := v.album(c, "run")
	if err != nil {
		return nil, err
	}
	r := album.Report
	conclusions := crc32.ChecksumIEEE(fmt.Append(nil, finding.Keys(r.Findings), r.Hints))
	return map[string]string{"version": fmt.Sprintf("%d-%08x", recordsOf(r.Summary), conclusions)}, nil
}

type linkedOverview struct {
	*picture.Overview
	// Linked is the present key of the finding that the request names. It is empty if the run has no such finding.
	Linked string `json:"linked,omitempty"`
}

func (v *viewerRoutes) overview(c *call) (any, error) {
	album, _, err := v.album(c, "run")
	if err != nil {
		return nil, err
	}
	reply := linkedOverview{Overview: album.Overview()}
	if at := finding.Find(album.Report.Findings, c.text("finding")); at >= 0 {
		reply.Linked = reply.Findings[at].Key
	}
	return reply, nil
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
		Steps: c.numberRange("steps"), Ranks: c.numberRange("ranks"), Window: c.numberRange("window"),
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
		Status: c.text("status"), Group: c.text("group"), Worker: c.text("worker"), Step: c.integer("step"), Round: c.count("round", 0),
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
