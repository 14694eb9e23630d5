package render

import "github.com/steplens/steplens/internal/analysis/rollouts"

func rolloutsHeadline(r *rollouts.Report) string { return "" }

func (p *page) rollouts(r *rollouts.Report) {}
