package training

import (
	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/summary/steps"
)

// FindStops returns only the hang and the crashes that Analyze would find, and does not compare the ranks' speeds.
func FindStops(table *steps.Table) []finding.Finding {
	j := &job{table: endsOf(table)}
	j.attempts = groupAttempts(j.chooseWorkers())
	j.findStops()
	return j.Findings
}

// findStops finds the job's hangs and crashes. It uses all workers, even those that a filter has left without steps.
func (j *job) findStops() {
	whole := *j
	if j.table.Ends != nil {
		whole.table = endsOf(j.table)
		whole.attempts = groupAttempts(whole.chooseWorkers())
	}
	whole.findHangs()
	whole.findHangInDumps()
	whole.findCrashes()
	j.Diagnosis = whole.Diagnosis
}

// endsOf returns a table whose workers are the given table's Ends, or that table itself if it has none.
func endsOf(table *steps.Table) *steps.Table {
	if table.Ends == nil {
		return table
	}
	return &steps.Table{Workers: table.Ends, Fates: table.Fates, Dumps: table.Dumps, Since: table.Since}
}
