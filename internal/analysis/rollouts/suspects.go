package rollouts

import (
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/support/words"
)

// Suspect is a worker that its requests have shown to be slow. They tell more than the rollouts' own spans, since
// they have the time to the first token. Instants are Unix nanoseconds.
type Suspect struct {
	Worker   string
	Ratio    float64
	From, To int64
}

// addSuspects adds to the repairs of one worker those for the times at which it is suspected and was not found slow.
func (t *workerTest) addSuspects(repairs []*repair, workloads []*workload, suspects []Suspect) []*repair {
	for _, suspect := range suspects {
		var batches fault
		var slow []*workload
		for _, s := range workloads {
			charged := slices.ContainsFunc(repairs, func(r *repair) bool {
				return r.batches[0].turn <= s.batch.turn && s.batch.turn <= r.batches[len(r.batches)-1].turn
			})
			if t.Workers[s.worker].Name != suspect.Worker || s.batch.last < suspect.From || s.batch.start > suspect.To {
				continue
			}
			if charged {
				slow = nil
				break
			}
			if s.rawExcess > 0 {
				batches, slow = append(batches, s.batch), append(slow, s)
			}
		}
		if len(slow) == 0 {
			continue
		}
		r := workerRepair(batches, slow)
		r.finding = t.finding(finding.SlowWorker, batches)
		f := &r.finding
		f.Worker, f.Stage, f.Ratio, f.Advice = suspect.Worker, t.slowestStage(slow, r), suspect.Ratio, adviceOnWorker
		f.Summary = fmt.Sprintf("Worker %s took %s as long as its peers%s", suspect.Worker, words.Times(suspect.Ratio), batches.steps().in())
		repairs = append(repairs, r)
	}
	return repairs
}
