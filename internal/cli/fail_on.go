package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/report"
)

// failOnFlag is the kinds of finding that fail a command.
type failOnFlag []finding.Kind

const anyKind = "any"

func addFailOnFlag(command *cobra.Command) *failOnFlag {
	f := &failOnFlag{}
	command.Flags().Var(f, "fail-on", "exit with 1 if there is a finding of these kinds, such as slow_code,diverged, or of any")
	_ = command.RegisterFlagCompletionFunc("fail-on", cobra.FixedCompletions(kindNames(), cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
	return f
}

func kindNames() []string {
	names := []string{anyKind}
	for _, kind := range finding.Kinds() {
		names = append(names, string(kind))
	}
	return names
}

func (f *failOnFlag) Set(text string) error {
	for name := range strings.SplitSeq(text, ",") {
		name = strings.TrimSpace(name)
		switch {
		case name == anyKind:
			*f = append(*f, finding.Kinds()...)
		case slices.Contains(finding.Kinds(), finding.Kind(name)):
			*f = append(*f, finding.Kind(name))
		default:
			return fmt.Errorf("no kind of finding is named %q; want some of %s", name, strings.Join(kindNames(), ", "))
		}
	}
	return nil
}

func (*failOnFlag) String() string { return "" }
func (*failOnFlag) Type() string   { return "any|KIND,..." }

// check returns why some reports fail. So that a gate never passes for lack of data, they also fail if none could be judged.
func (f failOnFlag) check(reports []*report.Run) error {
	var reasons []string
	for _, r := range reports {
		for _, found := range r.Findings {
			if slices.Contains(f, found.Kind) {
				reasons = append(reasons, fmt.Sprintf("%s: %s", found.Kind, found.Summary))
			}
		}
	}
	switch {
	case len(reasons) > 0:
		return fmt.Errorf("--fail-on:\n%s", strings.Join(reasons, "\n"))
	case len(f) > 0 && !slices.ContainsFunc(reports, func(r *report.Run) bool { return r.Judged }):
		return errors.New("--fail-on: there were too few steps, rollouts or requests to judge")
	}
	return nil
}
