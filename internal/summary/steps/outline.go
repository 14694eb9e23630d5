package steps

import (
	"cmp"
	"context"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
)

// With a Folder, a process is read in two goes. First comes its outline: steps,
// interruptions, job spans and truncated spans. That shows which steps have
// nothing unusual about them, and the Folder sums those up, or returns their
// spans. Outline and loose spans then take the same path as a scan's.

const (
	// batchProcesses bounds the sheets of a batch where processes have few spans each.
	batchProcesses = 1024
	// mostBatches at once keep a Folder busy while the outlines of others are read.
	mostBatches = 4
)

func inOutline(role dialect.Role) bool { return role == dialect.RoleStep || marksTraining(role) }

// asPhase is the role of a span within a step, where another step is plain work.
func asPhase(role dialect.Role) dialect.Role {
	if role == dialect.RoleStep {
		return dialect.RoleWork
	}
	return role
}

// foldAll reduces what processes it can through the folder, and returns the others.
func (r *reader) foldAll(ctx context.Context, folder Folder, processes []*runs.Process) (rest []*runs.Process, err error) {
	done := map[record.ProcessID]bool{}
	from, spans, limit := 0, int64(0), folder.FoldSpans()
	for i, p := range processes {
		spans += spansOf(p)
		if i+1 == len(processes) || spans+spansOf(processes[i+1]) > limit || i+1-from == batchProcesses {
			if err := r.foldBatch(ctx, folder, processes[from:i+1], done); err != nil {
				return nil, err
			}
			from, spans = i+1, 0
		}
	}
	return slices.DeleteFunc(slices.Clone(processes), func(p *runs.Process) bool { return done[p.ID] }), nil
}

func (r *reader) foldBatch(ctx context.Context, folder Folder, processes []*runs.Process, done map[record.ProcessID]bool) error {
	processes, err := r.withoutRanksOnSpans(ctx, processes)
	if err != nil || len(processes) == 0 {
		return err
	}
	b := &batch{}
	if ok, err := r.listNames(ctx, b, idsOf(processes)); !ok || err != nil {
		return err
	}
	outlines, err := r.readOutlines(ctx, b, processes)
	if err != nil {
		return err
	}
	var folds []*fold
	for _, p := range processes {
		outline, activity := outlines[p.ID], p.Activity[record.Traces]
		if !r.trains(p, p.Rank, outline, activity.Count > activity.Untimed) {
			done[p.ID] = true
		} else if f := r.plan(b, p, outline); f != nil {
			folds = append(folds, f)
		}
	}
	if len(folds) == 0 {
		return nil
	}
	// A process with more spans than a plan should cover is alone in its batch.
	for part := range b.parts(1 + int(spansOf(processes[0])/folder.FoldSpans())) {
		if err := folder.Fold(ctx, &part.Plan, part.take); err != nil {
			return err
		}
	}
	for _, f := range folds {
		done[f.process.ID] = !f.refused && r.reduceRank(f.process, f.process.Rank, f.spans, f)
	}
	return nil
}

func spansOf(p *runs.Process) int64 { return p.Activity[record.Traces].Count }

func idsOf(processes []*runs.Process) []record.ProcessID {
	ids := make([]record.ProcessID, len(processes))
	for i, p := range processes {
		ids[i] = p.ID
	}
	return ids
}

// withoutRanksOnSpans leaves out the processes that may be several ranks.
func (r *reader) withoutRanksOnSpans(ctx context.Context, processes []*runs.Process) ([]*runs.Process, error) {
	ranked := func(p *runs.Process) bool { return p.Rank != runs.Unknown }
	unranked := slices.DeleteFunc(slices.Clone(processes), ranked)
	if len(unranked) == 0 {
		return processes, nil
	}
	onSpans, err := r.source.Mentions(ctx, idsOf(unranked), nil, func(key string) bool { return slices.Contains(r.dialect.Process.Rank, key) })
	return slices.DeleteFunc(slices.Clone(processes), func(p *runs.Process) bool { return onSpans && !ranked(p) }), err
}

// listNames fills in a plan's names and keys, and reports whether every name has an id.
func (r *reader) listNames(ctx context.Context, b *batch, ids []record.ProcessID) (bool, error) {
	t := &r.dialect.Training
	labels, keys := map[string]label{}, map[string]bool{}
	tooMany, err := r.source.Mentions(ctx, ids, func(text string) bool {
		labels[text] = r.names.label(text)
		return labels[text].id == unnamed
	}, func(key string) bool {
		if slices.Contains(t.DeviceSeconds, key) || slices.Contains(t.Truncated, key) {
			keys[key] = true
		}
		return false
	})
	if tooMany || err != nil {
		return false, err
	}
	absent := func(key string) bool { return !keys[key] }
	b.DeviceSeconds = slices.DeleteFunc(slices.Clone(t.DeviceSeconds), absent)
	b.Truncated = slices.DeleteFunc(slices.Clone(t.Truncated), absent)

	b.labels = []label{Between: {id: untraced}, TheStep: {role: dialect.RoleStep}}
	for text, l := range labels {
		if inOutline(l.role) {
			b.outlineNames = append(b.outlineNames, text)
		}
		if l.role == dialect.RoleStep || !inOutline(l.role) {
			b.labels = append(b.labels, l)
		}
	}
	slices.SortFunc(b.labels[TheStep+1:], func(x, y label) int {
		return cmp.Or(cmp.Compare(depth(asPhase(x.role)), depth(asPhase(y.role))), cmp.Compare(r.names.texts[x.id], r.names.texts[y.id]))
	})
	for _, l := range b.labels {
		b.Names = append(b.Names, Name{r.names.texts[l.id], l.role, r.names.binned(l.id)})
	}
	return true, nil
}

func (r *reader) readOutlines(ctx context.Context, b *batch, processes []*runs.Process) (map[record.ProcessID][]span, error) {
	// A star in a name makes a pattern of it, which still matches the name.
	need := &record.Need{
		Only: record.Choice{Names: b.outlineNames},
		Keys: slices.Concat(r.dialect.Training.StepNumber, b.DeviceSeconds, b.Truncated),
	}
	if len(b.Truncated) > 0 {
		need.Only.Marks = []record.Mark{{Keys: b.Truncated}}
	}
	outlines := map[record.ProcessID][]span{}
	query := record.Query{Signal: record.Traces, Processes: idsOf(processes), Columns: spanColumns, Need: need}
	return outlines, r.source.Scan(ctx, query, func(block *record.Block) error {
		outline := outlines[block.Process]
		for i := range block.Len() {
			var s span
			if r.decode(block, i, &s) && (inOutline(s.role) || s.is(marked)) {
				outline = append(outline, s)
			}
		}
		outlines[block.Process] = outline
		return nil
	})
}
