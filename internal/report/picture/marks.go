package picture

import "github.com/steplens/steplens/internal/analysis/finding"

// marks is what a picture points out. Its Finding is the one that the picture is for, and is zero if it is for the whole run.
type marks struct {
	finding.Finding
	ranks                       map[int]bool
	rollouts, workers, replicas map[string]bool
}

func newMarks(findings ...finding.Finding) marks {
	m := marks{ranks: map[int]bool{}, rollouts: map[string]bool{}, workers: map[string]bool{}, replicas: map[string]bool{}}
	for _, f := range findings {
		m.Finding = f
		for _, rank := range f.Ranks {
			m.ranks[rank] = true
		}
		for _, id := range f.Rollouts {
			m.rollouts[id] = true
		}
		m.workers[f.Worker] = true
		m.replicas[f.Replica] = true
	}
	delete(m.workers, "")
	delete(m.replicas, "")
	return m
}

func (a *Album) marksOf(key string) (marks, error) {
	findings := a.Report.Findings
	if key == "" {
		m := newMarks(findings...)
		m.Finding = finding.Finding{}
		return m, nil
	}
	at := finding.Find(findings, key)
	if at < 0 {
		return marks{}, absent("that finding is not among this run's findings")
	}
	return newMarks(findings[at]), nil
}

// findingsOf returns the finding that a picture is for, or else all of the run's.
func (a *Album) findingsOf(m marks) []finding.Finding {
	if m.Kind == "" {
		return a.Report.Findings
	}
	return []finding.Finding{m.Finding}
}

func (m marks) steps() *Range { return (*Range)(m.Steps) }

// stopped reports whether the finding is about how the job ended.
func (m marks) stopped() bool { return m.Kind.Urgent() }
