// Package serving is the serving analysis.
package serving

// Report is the serving section of a run's report.
type Report struct{}
