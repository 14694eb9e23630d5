package webhook

import (
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/server/monitor"
)

// identity is a finding's, with its run's. It is kept on disk.
type identity struct {
	// Processes are some of its run's. Unlike the run's name, they stay the same when runs merge.
	Processes []record.ProcessID `json:"processes"`
	finding.Identity
}

// keptProcesses are enough for one to remain when retention trims a run.
const keptProcesses = 8

func identify(run *monitor.Run, f finding.Finding) identity {
	return identity{slices.Clone(run.ProcessIDs[:min(len(run.ProcessIDs), keptProcesses)]), f.Identity()}
}

func (id *identity) isOf(run *monitor.Run) bool {
	return slices.ContainsFunc(id.Processes, func(process record.ProcessID) bool {
		_, found := slices.BinarySearch(run.ProcessIDs, process)
		return found
	})
}
