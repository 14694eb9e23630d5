package training

import (
	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/summary/steps"
)

// FindStops returns only the hang and the crashes that Analyze would find, and does not compare the ranks' speeds.
func FindStops(table *steps.Table) []finding.Finding {
	j := &job{table: table}
	j.attempts = groupAttempts(j.chooseWorkers())
	j.findHang()
	j.findCrashes()
	return j.Findings
}
