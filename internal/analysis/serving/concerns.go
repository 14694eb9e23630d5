package serving

import (
	"slices"
	"strconv"
	"strings"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/summary/requests"
)

// Concerns returns a function that reports whether any of the findings is about a request.
func (r *Report) Concerns(findings ...finding.Finding) func(*requests.Request) bool {
	var tests []func(*request) bool
	for _, f := range findings {
		shows := r.analysis.symptomOf(f)
		if shows == nil {
			continue
		}
		p := period{f.Began.UnixNano(), f.Ended.UnixNano()}
		tests = append(tests, func(row *request) bool { return p.has(row.Arrival) && shows.holds(row) })
	}
	return func(row *request) bool {
		return slices.ContainsFunc(tests, func(test func(*request) bool) bool { return test(row) })
	}
}

// symptomOf returns the test for the requests that a finding is about, or nil if it is about none.
func (a *analysis) symptomOf(f finding.Finding) test {
	isThere := func(row *request) bool { return f.Replica == "" || a.Replicas[row.Replica].Name == f.Replica }
	there := func(shows test) test {
		return func(row *request) (bool, bool) {
			symptom, known := shows(row)
			return symptom && isThere(row), known
		}
	}
	switch f.Kind {
	case finding.Queueing:
		byReplica := make([]*waits, len(a.Replicas))
		for _, w := range a.waits {
			byReplica[w.served[0].Replica] = w
		}
		var episodes []queueEpisode
		for _, q := range a.queues {
			episodes = append(episodes, q.episodes...)
		}
		return there(func(row *request) (bool, bool) {
			w := byReplica[row.Replica]
			if w == nil {
				return false, false
			}
			waited, known := w.queued(row)
			return waited && slices.ContainsFunc(episodes, func(e queueEpisode) bool {
				return (e.waits == w || e.waits == nil) && e.has(row.Arrival)
			}), known
		})
	case finding.Errors:
		causes := make([]bool, len(a.Errors))
		for label, cause := range a.Errors {
			causes[label] = label > 0 && strings.Contains(f.Summary, strconv.Quote(cause))
		}
		return there(func(row *request) (bool, bool) { return causes[row.Error], true })
	case finding.Abandoned:
		return there(a.gaveUp)
	case finding.FrontEnd:
		return slowFront
	case finding.KVTransfer:
		return there(transferJudge{prefillKnown: true}.large)
	case finding.SLO:
		return a.limits.misses
	}
	if f.Replica == "" {
		return nil
	}
	return func(row *request) (bool, bool) { return isThere(row), true }
}
