package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/steplens/steplens/internal/query/lookup"
	"github.com/steplens/steplens/internal/report/terminal"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/support/words"
)

func (a *app) showCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "show [flags] ID [PATH...]",
		Short: "Print one trace, rollout or request as a tree",
		Long: `Print one trace, rollout or request as a tree, with its critical path marked.

ID is a rollout's id, a request's id, or a trace id or its first four digits or
more. It is sought in every stored run, or with PATHs in those files. If several
things have it, they are listed, and --run or --pick chooses one.`,
		Example: "  steplens show 186\n  steplens show 4bf92f35 traces/ --attributes",
		Args:    arguments(1, math.MaxInt, "the id of a trace, a rollout or a request"),
	}
	data := addDataFlags(command)
	var options terminal.TreeOptions
	run := command.Flags().String("run", "", "look only in `RUN`")
	pick := command.Flags().Int("pick", 0, "of several matches, show number `N`")
	command.Flags().BoolVar(&options.All, "all", false, "do not fold the short spans of a large tree")
	command.Flags().BoolVar(&options.Attributes, "attributes", false, "print each span's attributes and events")
	asJSON := command.Flags().Bool("json", false, "print JSON, with every span and attribute")
	command.RunE = func(command *cobra.Command, args []string) error {
		ctx, id := command.Context(), strings.TrimSpace(args[0])
		switch {
		case id == "":
			return misusef("the id is empty")
		case *pick < 1 && command.Flags().Changed("pick"):
			return misusef("--pick counts from 1")
		}
		selected, err := a.selectSearched(ctx, data, *run, args[1:])
		if err != nil {
			return err
		}
		defer selected.close()
		finder := lookup.Finder{Source: selected.source, Runs: selected.runs, Dialect: data.dialect}
		matches, err := finder.Find(ctx, id)
		if err != nil {
			return err
		}
		match, err := pickMatch(matches, *pick, id, selected.runs)
		if err != nil {
			return err
		}
		tree, err := finder.Arrange(ctx, match)
		if err != nil {
			return err
		}
		if *asJSON {
			return a.printJSON(tree)
		}
		return terminal.Tree(a.Out, tree, options, styleOf(a.Out))
	}
	return command
}

// selectSearched selects one run if it is named, and otherwise all: those in the paths, or else those stored.
func (a *app) selectSearched(ctx context.Context, f *dataFlags, id string, paths []string) (*selection, error) {
	switch {
	case len(paths) > 0:
		selected, err := a.selectFiles(ctx, f, paths)
		if err != nil || id == "" {
			return selected, err
		}
		run, err := findRun(ctx, selected.source, f.dialect, id)
		if err != nil {
			selected.close()
			return nil, err
		}
		selected.runs = []*runs.Run{run}
		return selected, nil
	case id != "":
		return a.selectStored(ctx, f, id)
	}
	a.noteUnreadInput()
	snapshot, err := a.openSnapshot(ctx, f)
	if err != nil {
		return nil, err
	}
	all, err := runs.All(ctx, snapshot, f.dialect)
	if err != nil {
		snapshot.Close()
		return nil, err
	}
	return &selection{source: snapshot, runs: all}, nil
}

// maxChoices keeps a list of matches to one screen.
const maxChoices = 20

func pickMatch(matches []*lookup.Match, pick int, id string, searched []*runs.Run) (*lookup.Match, error) {
	switch {
	case len(matches) == 0:
		where := words.Count(len(searched), "run")
		if len(searched) == 1 {
			where = "run " + strconv.Quote(searched[0].ID)
		}
		return nil, fmt.Errorf("no trace, rollout or request in %s has the id %q; 'steplens report' and 'steplens rollouts' give ids", where, id)
	case 1 <= pick && pick <= len(matches):
		return matches[pick-1], nil
	case pick == 0 && len(matches) == 1:
		return matches[0], nil
	}
	how := "--pick N"
	if slices.ContainsFunc(matches, func(m *lookup.Match) bool { return m.Run != matches[0].Run }) {
		how += " or --run RUN"
	}
	lines := []string{fmt.Sprintf("%q matches %s; choose with %s", id, words.Count(len(matches), "thing"), how)}
	for i, m := range matches[:min(len(matches), maxChoices)] {
		lines = append(lines, fmt.Sprintf("%2d  %s", i+1, terminal.Clean(terminal.Match(m))))
	}
	if len(matches) > maxChoices {
		lines = append(lines, fmt.Sprintf("and %s later ones", words.Number(len(matches)-maxChoices)))
	}
	return nil, errors.New(strings.Join(lines, "\n"))
}
