package cli

import (
	"context"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
)

const (
	// livePeriod is the shortest time between two looks at a running job.
	livePeriod = 2 * time.Second
	// liveRest is how many times longer than a look the pause after it is, so that looking takes 2% of a core.
	liveRest = 50
	// liveProof is how long a finding about speed must hold before it is printed. Looking again and
	// again at a few steps would otherwise find something in a healthy job.
	liveProof = 10 * time.Second
)

// printFindings prints each finding once, until ctx ends.
func (r *jobRun) printFindings(ctx context.Context) {
	var seen sightings
	hung := false
	for pause := livePeriod; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		began := time.Now()
		reports, err := r.build(ctx)
		// A large run gets more than its 2% of a core, so that a hang is told within minutes.
		pause = min(max(livePeriod, liveRest*time.Since(began)), max(time.Minute, 5*time.Since(began)))
		if err != nil { // The last report tells of an error that lasts.
			continue
		}
		var findings []finding.Finding
		for _, built := range reports {
			findings = append(findings, built.Findings...)
		}
		for _, f := range seen.news(findings, began) {
			r.notef("steplens: %s: %s", f.Kind, f.Summary)
		}
		if hung && !slices.ContainsFunc(findings, func(f finding.Finding) bool { return f.Kind.Urgent() }) {
			r.notef("steplens: that was a pause and not a hang: the job has gone on")
		}
		hung = slices.ContainsFunc(findings, func(f finding.Finding) bool { return f.Kind == finding.Hang })
	}
}

// sighting is a finding that has been in every look since some time, or has been printed.
type sighting struct {
	finding.Identity
	since, last time.Time
	// printed is the subject with which it was printed, or nil.
	printed *string
}

type sightings []*sighting

// news takes one look's findings, and returns those that are due to be printed.
func (s *sightings) news(findings []finding.Finding, now time.Time) (due []finding.Finding) {
	for _, f := range findings {
		id := f.Identity()
		at := slices.IndexFunc(*s, func(known *sighting) bool { return known.Matches(id) })
		if at < 0 {
			at, *s = len(*s), append(*s, &sighting{since: now})
		}
		known := (*s)[at]
		seenAlready := known.last.Equal(now)
		known.Identity, known.last = known.Widened(id), now
		// An urgent finding is printed at once, and so again if the blame moves as more ranks report.
		blameMoved := f.Kind.Urgent() && known.printed != nil && *known.printed != f.Subject() && !seenAlready
		if blameMoved || known.printed == nil && (f.Kind.Urgent() || now.Sub(known.since) >= liveProof) {
			due, known.printed = append(due, f), new(f.Subject())
		}
	}
	*s = slices.DeleteFunc(*s, func(known *sighting) bool { return known.printed == nil && !known.last.Equal(now) })
	return due
}
