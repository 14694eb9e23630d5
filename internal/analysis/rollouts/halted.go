package rollouts

// A synchronous job waits for its step's last rollout. If that never ends, the run sends no more spans, so the spans cannot
// show how long it has waited. Reports of open spans and metrics can. Without those, only the clock does.

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	table "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/words"
)

const (
	// longAnswerFactor replaces stuckFactor where a rollout may be generating, since one answer can take many times the
	// longest so far.
	longAnswerFactor = 5
	// minFinishedShare of a step must have finished. With less, the job was more likely killed than held up.
	minFinishedShare = 0.75
)

// findHalted reports the rollouts that the whole run is waiting for, and returns their batch, or nil.
func (a *analysis) findHalted() *batch {
	b, held, isLikely := a.heldRollouts()
	if len(held) == 0 {
		return nil
	}
	stage, isOpen := a.stageOfHeld(held)
	factor := int64(stuckFactor)
	if stage == nil || stage.Role == table.Generation || stage.Role == table.Dispatch {
		factor = longAnswerFactor
	}
	since := max(a.End, b.last)
	due := since + max(factor*a.longest, exportLag)
	silentUntil := a.Heard
	// Only the clock is left if the job sends no metrics and no reports of open spans. After a day of silence it is taken to
	// have ended.
	byClock := a.Heard == 0 && a.Now != 0 && a.Now-since < recentTime
	if byClock {
		silentUntil = a.Now
		a.Expires = time.Unix(0, max(due, a.Now+max(a.Now-since, exportLag)/10))
	}
	silence := words.Seconds(float64(silentUntil-since) / 1e9)
	switch named := words.LowerFirst(listRollouts(a.ids(held))); {
	case silentUntil >= due && isLikely:
	case silentUntil >= due:
		a.hint("No span has ended for %s, and %s never did. The job was killed in that step, or is stuck in it.", silence, named)
		return nil
	case isLikely && a.Heard == 0 && !byClock && !slices.ContainsFunc(held, a.isStuck):
		a.hint("The data ends while its last step waits for %s. If the job was not ended then, it is stuck there.", named)
		return nil
	default:
		return nil
	}

	f := finding.Finding{
		Kind: finding.Stuck, Rollouts: a.ids(held), Ongoing: true,
		Began: time.Unix(0, since).UTC(), Ended: time.Unix(0, silentUntil).UTC(),
	}
	var steps stepRange
	steps.add(b.step)
	f.Steps = steps.steps
	where := ""
	if stage != nil {
		f.Stage = stage.Name
		where = " in " + stage.Name
	}
	f.Summary = fmt.Sprintf("The run has stopped%s, and has waited %s for %s%s.",
		steps.in(), silence, words.LowerFirst(listRollouts(f.Rollouts)), where)
	f.Evidence = []string{fmt.Sprintf("%s of the step finished; the longest so far took %s.",
		words.Count(len(b.ends), "rollout"), words.Seconds(float64(a.longest)/1e9))}
	switch last := a.lastStage(held[0]); {
	case isOpen:
	case stage != nil:
		f.Evidence = append(f.Evidence, fmt.Sprintf("A span is sent when it ends. "+
			"The last was %s, and in every finished rollout %s comes next.", last, stage.Name))
	case last != "":
		f.Evidence = append(f.Evidence, fmt.Sprintf("It got through %s. A span is sent when it ends, so the open one is not known.", last))
	}
	if byClock {
		f.Evidence = append(f.Evidence, "The job sends no metrics and no reports of open spans, "+
			"so it would look the same if it had been killed then.")
	}
	f.Advice = fmt.Sprintf("Give %s a time limit. `steplens show %s` shows how far it got.", cmp.Or(f.Stage, "what comes next"), f.Rollouts[0])
	a.Findings = append(a.Findings, f)
	return b
}

// heldRollouts returns the last batch and its unfinished rollouts. IsLikely says that they seem to be all that holds it up.
func (a *analysis) heldRollouts() (last *batch, held []*table.Attempt, isLikely bool) {
	if a.rootless || a.longest == 0 {
		return nil, nil, false
	}
	last = slices.MaxFunc(a.batches, byStart)
	var before *batch
	for _, b := range a.batches {
		for _, e := range b.entries {
			switch attempt := a.attempt(e); {
			case e.ended || attempt.Resumed || len(attempt.Visits) == 0 && attempt.OpenStage == "" || a.Mistimed[attempt.ID]:
			case b == last:
				held = append(held, attempt)
			case a.isStuck(attempt):
				return nil, nil, false // This job goes on without such rollouts.
			}
		}
		if b != last && b.compared && (before == nil || b.start > before.start) {
			before = b
		}
	}
	// If some are known to be in a tool or a judge, the others are only waiting behind those.
	inner := slices.DeleteFunc(slices.Clone(held), func(attempt *table.Attempt) bool { return !a.waitsOutside(attempt) })
	if len(inner) > 0 {
		return last, inner, true
	}
	size := len(last.entries)
	if before != nil {
		size = max(size, len(before.entries))
	}
	// All may wait for one call that judges them together, or for their turns at it.
	stage, _ := a.stageOfHeld(held)
	allAwaitJudge := before != nil && len(last.entries) == size && stage != nil && stage.Role == table.Judging
	return last, held, float64(len(last.ends)) >= minFinishedShare*float64(size) || allAwaitJudge ||
		slices.ContainsFunc(held, a.isStuck) || stage != nil && before != nil && before.isSerial()
}

// isSerial reports whether the batch's rollouts ran one after another.
func (b *batch) isSerial() bool {
	for i := 1; i < len(b.entries); i++ {
		if b.entries[i].start < b.entries[i-1].end {
			return false
		}
	}
	return len(b.entries) > 1
}

// waitsOutside reports whether an attempt is known to be in a tool, a sandbox or a judge.
func (a *analysis) waitsOutside(attempt *table.Attempt) bool {
	stage := a.stageNamed(attempt.OpenStage)
	return stage != nil && (stage.Role == table.Tool || stage.Role == table.Sandbox || stage.Role == table.Judging)
}

func (a *analysis) stageNamed(name string) *table.Stage {
	if at := slices.IndexFunc(a.Stages, func(s table.Stage) bool { return s.Name == name }); at >= 0 {
		return &a.Stages[at]
	}
	return nil
}

// stageOfHeld returns the stage that all the attempts are in, or nil, and whether that was reported and not inferred.
func (a *analysis) stageOfHeld(held []*table.Attempt) (stage *table.Stage, isOpen bool) {
	for i, attempt := range held {
		own := a.stageNamed(attempt.OpenStage)
		isOpen = own != nil && own != a.rootStage()
		if !isOpen {
			own = a.nextStage(attempt)
		}
		if i > 0 && own != stage {
			return nil, false
		}
		stage = own
	}
	return stage, isOpen
}

// rootStage returns the stage of the spans that cover whole attempts, which begin first.
func (a *analysis) rootStage() *table.Stage {
	at := slices.IndexFunc(a.Attempts, func(attempt *table.Attempt) bool { return attempt.State != table.Running && len(attempt.Visits) > 0 })
	if at < 0 {
		return nil
	}
	return &a.Stages[a.Attempts[at].Visits[0].Stage]
}

// maxExamples bounds the completed attempts from which nextStage learns the order of the stages.
const maxExamples = 256

// nextStage returns the stage that comes after those of a running attempt in every completed one, or nil. It is also nil if a
// completed attempt went through one of those stages more often, since the running one may be in that again.
func (a *analysis) nextStage(running *table.Attempt) (next *table.Stage) {
	count := 0
	for _, attempt := range a.Attempts {
		if attempt.State != table.Completed || len(attempt.Visits) == 0 {
			continue
		}
		var own *table.Stage
		// The first visit is the root's. A stage that the running attempt lacks, but that began before one that it has, is
		// still open around that one, and so is not the next.
		for _, v := range attempt.Visits[1:] {
			switch at := slices.IndexFunc(running.Visits, func(seen table.Visit) bool { return seen.Stage == v.Stage }); {
			case at < 0:
				own = cmp.Or(own, &a.Stages[v.Stage])
			case running.Visits[at].Spans < v.Spans:
				return nil
			default:
				own = nil
			}
		}
		if own == nil || next != nil && own != next {
			return nil
		}
		next, count = own, count+1
		if count == maxExamples {
			break
		}
	}
	return next
}
