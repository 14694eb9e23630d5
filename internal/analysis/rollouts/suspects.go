package rollouts

import (
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/support/words"
)

// Suspect is a worker that its requests have shown to be slow. Requests tell more than the rollouts' own spans, since they
// have the time to the first token. From and To are Unix nanoseconds.
type Suspect struct {
	Worker   string
	Ratio    float64
	From, To int64
}

// addSuspects takes one worker's repairs and workloads. It adds a repair for each period in which the worker is a suspect,
// unless one of its repairs already covers a part of that period.
func (t *workerTest) addSuspects(repairs []*repair, workloads []*workload, suspects []Suspect) []*repair {
	for _, suspect := range suspects {
		var batches fault
		var slow []*workload
		for _, w := range workloads {
			charged := slices.ContainsFunc(repairs, func(r *repair) bool {
				return r.batches[0].ordinal <= w.batch.ordinal && w.batch.ordinal <= r.batches[len(r.batches)-1].ordinal
			})
			if t.Workers[w.worker].Name != suspect.Worker || w.batch.last < suspect.From || w.batch.start > suspect.To {
				continue
			}
			if charged {
				slow = nil
				break
			}
			if w.rawExcess > 0 {
				batches = append(batches, w.batch)
				slow = append(slow, w)
			}
		}
		if len(slow) == 0 {
			continue
		}
		r := workerRepair(batches, slow)
		r.finding = t.finding(finding.SlowWorker, batches)
		f := &r.finding
		f.Worker = suspect.Worker
		f.Stage = t.slowestStage(slow, r)
		f.Ratio = suspect.Ratio
		f.Advice = adviceOnWorker
		f.Summary = fmt.Sprintf("Worker %s took %s as long as its peers%s", suspect.Worker, words.Times(suspect.Ratio), batches.steps().in())
		repairs = append(repairs, r)
	}
	return repairs
}
