package terminal

import (
	"cmp"
	"fmt"
	"io"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/steplens/steplens/internal/analysis/rollouts"
	"github.com/steplens/steplens/internal/support/words"
)

// rowsPerTable is how many rollouts are held, to align their columns, before they are written.
const rowsPerTable = 5000

// Rollouts writes a line for each of a run's rollouts, and returns how many there were.
func Rollouts(w io.Writer, run string, list iter.Seq[rollouts.Rollout], style Style) (count int, err error) {
	var held []rollouts.Rollout
	flush := func() error {
		p := &page{style: style}
		if count == 0 {
			p.raw("%s", p.paint(bold, "run "+shorten(run, width)))
		}
		p.rolloutTable(0, held)
		count += len(held)
		held = held[:0]
		return p.writeTo(w)
	}
	for r := range list {
		held = append(held, r)
		if len(held) == rowsPerTable {
			if err := flush(); err != nil {
				return count, err
			}
		}
	}
	if len(held) > 0 {
		err = flush()
	}
	return count, err
}

var rolloutColumns = []string{"rollout", "step", "task", "group", "status", "attempts", "took", "reward", "worker", "turns", "in", "out", "finish", "stale", "why", "path"}

const rolloutAlign = "lrlllrrrlrrrlrll"

// rolloutCells returns a rollout's cell for each of rolloutColumns, or "" where nothing is known.
func rolloutCells(r rollouts.Rollout) []string {
	several := func(n int) string {
		if n > 1 {
			return words.Number(n)
		}
		return ""
	}
	workers := strings.Join(r.Workers[:min(len(r.Workers), 1)], "")
	if len(r.Workers) > 1 {
		workers += fmt.Sprintf(" +%d", len(r.Workers)-1)
	}
	why := cmp.Or(r.DropReason, r.FilterReason, r.Error)
	if r.OpenStage != "" {
		why = "in " + r.OpenStage
	}
	var path []string
	for _, v := range r.Path[:min(len(r.Path), maxRolloutStages)] {
		path = append(path, v.Stage)
		if v.Spans > 1 {
			path[len(path)-1] += fmt.Sprintf(" ×%d", v.Spans)
		}
	}
	if len(path) < len(r.Path) {
		path = append(path, "…")
	}
	return []string{
		r.ID, optional(r.Step, plainNumber), shorten(r.Task, 24), shorten(r.Group, 24), shorten(r.Status, 16), several(r.Attempts),
		optional(r.Seconds, words.Seconds), optional(r.Reward, func(x float32) string { return strconv.FormatFloat(float64(x), 'g', 4, 32) }),
		shorten(workers, 40), several(int(r.Turns)), optional(r.InputTokens, words.Number), optional(r.OutputTokens, words.Number),
		shorten(r.FinishReason, 16), optional(r.Staleness, plainNumber), shorten(why, 48), strings.Join(path, " > "),
	}
}

// maxPathLetters is the number of paths that get a letter, so that each is spelled out once and not on every line.
const maxPathLetters = 26

func (p *page) rolloutTable(indent int, list []rollouts.Rollout) {
	var rows [][]string
	var paths []string
	for _, r := range list {
		row := rolloutCells(r)
		path := &row[len(row)-1]
		if !slices.Contains(paths, *path) && len(paths) < maxPathLetters {
			paths = append(paths, *path)
		}
		if at := slices.Index(paths, *path); at >= 0 {
			*path = string(rune('A' + at))
		}
		rows = append(rows, row)
	}
	if len(rows) == 0 {
		return
	}
	p.sparseTable(indent, rolloutAlign, slices.Clone(rolloutColumns), rows)
	for at, path := range paths {
		p.labelled(fmt.Sprintf("%*spath %c: ", indent, "", 'A'+at), indent+8, faint, path)
	}
}
