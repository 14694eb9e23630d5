package cli

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// choiceFlag is a flag with a few allowed values, the first of which is its default.
type choiceFlag struct {
	value   string
	choices []string
}

func addChoiceFlag(command *cobra.Command, name, usage string, choices ...string) *string {
	f := &choiceFlag{choices[0], choices}
	command.Flags().Var(f, name, usage)
	_ = command.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
	return &f.value
}

func (f *choiceFlag) Set(text string) error {
	if !slices.Contains(f.choices, text) {
		return errors.New("want " + strings.Join(f.choices, " or "))
	}
	f.value = text
	return nil
}

func (f *choiceFlag) String() string { return f.value }
func (f *choiceFlag) Type() string   { return strings.Join(f.choices, "|") }
