package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/report/terminal"
	"github.com/steplens/steplens/internal/runs"
)

// completeRuns offers the stored runs' ids to the shell. Whatever goes wrong only leaves it with none.
func completeRuns(data *dataFlags, directive cobra.ShellCompDirective) cobra.CompletionFunc {
	return func(command *cobra.Command, _ []string, typed string) (ids []cobra.Completion, _ cobra.ShellCompDirective) {
		s, err := data.locate()
		if err != nil {
			return nil, directive
		}
		defer s.Close()
		snapshot, err := s.Snapshot(command.Context())
		if err != nil {
			return nil, directive
		}
		defer snapshot.Close()
		all, _ := runs.All(command.Context(), snapshot, dialect.Builtin())
		for _, run := range slices.Backward(all) {
			// Ids are untrusted, and some shells expand what they are offered.
			if strings.HasPrefix(run.ID, typed) && run.ID == terminal.Clean(run.ID) && !strings.ContainsAny(run.ID, "$`<>(){}") {
				ids = append(ids, run.ID)
			}
		}
		return ids, directive
	}
}
