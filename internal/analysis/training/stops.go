package training

import (
	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/summary/steps"
)

// FindStops returns only the hang and the crashes that Analyze would find, and does not compare the ranks' speeds.
func FindStops(table *steps.Table) []finding.Finding {
	j := &job{table: table}
	j.attempts = groupAttempts(j.chooseWorkers())
	j.findStops()
	return j.Findings
}

// findStops judges how the job ended by all its workers, also where a filter has left some of them no step.
func (j *job) findStops() {
	whole := *j
	if j.table.Ends != nil {
		whole.table = &steps.Table{Workers: j.table.Ends, Fates: j.table.Fates, Since: j.table.Since}
		whole.attempts = groupAttempts(whole.chooseWorkers())
	}
	whole.findHang()
	whole.findCrashes()
	j.Diagnosis = whole.Diagnosis
}
