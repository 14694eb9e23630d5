package training

import (
	"fmt"
	"regexp"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/summary/steps"
)

// workerDied matches what a DataLoader raises when SIGKILL, or something unknown, has ended one of its workers.
var workerDied = regexp.MustCompile(`DataLoader worker \(pid.*(is killed by signal: Killed|exited unexpectedly($|[^ ]))`)

// workerNoticeLag is how long a rank may take to notice that a worker of its loader has died, in nanoseconds.
const workerNoticeLag = 60e9

// explainByMemory names the cause if the kernel killed the process, or a worker of its loader, for memory. It does so only if the
// kernel's count of such kills rose.
func explainByMemory(f *finding.Finding, fate *steps.Fate, subject, when string) {
	const evidence = "The kernel's count of such kills rose at that moment."
	lostWorker := workerDied.MatchString(exceptionText(fate))
	switch {
	case lostWorker && fate.KilledNear(fate.Ended, workerNoticeLag):
		f.Summary = fmt.Sprintf("%s failed%s, because the kernel killed a worker of its loader when memory ran out.", subject, when)
		f.Cause = finding.CauseOutOfMemory
		f.Evidence = append([]string{evidence}, f.Evidence...)
		f.Advice = "Use fewer workers, less prefetching or smaller samples, or ask for more memory. " +
			"Each worker comes to hold its own copy of a dataset of Python objects."
	case lostWorker:
		f.Advice = "The worker's own error, if it had one, is earlier in the job's output. " +
			"If it was killed, look for the kernel's out-of-memory report in dmesg."
	case fate.Exception == nil && fate.Signal == "SIGKILL" && fate.KilledNear(fate.Ended, 0):
		f.Summary = fmt.Sprintf("%s was killed by the kernel%s, when host memory ran out.", subject, when)
		if len(f.Ranks) > 1 {
			f.Summary = fmt.Sprintf("%s were killed by the kernel%s, when host memory ran out.", subject, when)
		}
		f.Cause = finding.CauseOutOfMemory
		f.Evidence = append([]string{evidence}, f.Evidence...)
		f.Advice = "Ask for more memory, or use less: fewer loader workers, and nothing kept from step to step. " +
			"The kernel kills the largest process, which need not be the one that grew."
	}
}

// explainByData names the cause if the process left because its loader had ended before those of the others.
func explainByData(f *finding.Finding, fate *steps.Fate, deaths []*steps.Fate) {
	if fate.Failed() {
		return
	}
	for _, other := range deaths {
		if endedBefore(fate.Loader, other.Loader) {
			f.Cause, f.Advice = finding.CauseOutOfData, adviceOnUnevenData
			f.Evidence = append(f.Evidence, describeLoaders(fate, other))
			return
		}
	}
}
