package main

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// flagGroup is a heading in a command's help.
type flagGroup string

const (
	groupOwn    flagGroup = "Flags"
	groupInput  flagGroup = "What to fetch"
	groupOutput flagGroup = "Output"
	groupTarget flagGroup = "Which cache"
	groupGlobal flagGroup = "Global Flags"
	groupServer flagGroup = "The server's flags, for when the command runs its own cache"

	// inGroup annotates a flag with its heading.
	inGroup = "help-group"
)

var flagGroups = []flagGroup{groupOwn, groupInput, groupOutput, groupTarget, groupGlobal, groupServer}

// add puts all flags that register adds under the heading, so a new flag is
// listed with those that it is registered with. Any other goes under groupOwn.
func (g flagGroup) add(cmd *cobra.Command, register func(*cobra.Command)) {
	earlier := map[string]bool{}
	cmd.Flags().VisitAll(func(f *pflag.Flag) { earlier[f.Name] = true })
	register(cmd)
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if !earlier[f.Name] {
			g.move(cmd, f.Name)
		}
	})
	cmd.SetUsageFunc(printGroupedUsage)
}

// move puts a flag of the command under the heading.
func (g flagGroup) move(cmd *cobra.Command, name string) {
	_ = cmd.Flags().SetAnnotation(name, inGroup, []string{string(g)}) // the flag exists
}

func printGroupedUsage(cmd *cobra.Command) error {
	var text strings.Builder
	fmt.Fprintf(&text, "Usage:\n  %s\n\nExamples:\n%s\n", cmd.UseLine(), cmd.Example)
	for _, g := range flagGroups {
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			if named := f.Annotations[inGroup]; slices.Contains(named, string(g)) || named == nil && g == groupOwn {
				flags.AddFlag(f)
			}
		})
		if g == groupGlobal {
			flags.AddFlagSet(cmd.InheritedFlags())
		}
		if flags.HasAvailableFlags() {
			fmt.Fprintf(&text, "\n%s:\n%s", g, flags.FlagUsages())
		}
	}
	_, err := io.WriteString(cmd.OutOrStderr(), text.String())
	return err
}
