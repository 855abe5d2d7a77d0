package main

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// helpEntry is a flag or a command that a help text lists, and the heading above it.
type helpEntry struct{ heading, name string }

func helpEntries(t *testing.T, root *cobra.Command, entry string, args ...string) (entries []helpEntry) {
	t.Helper()
	var help strings.Builder
	root.SetOut(&help)
	root.SetArgs(append(args, "--help"))
	if err := root.Execute(); err != nil {
		t.Fatal(err)
	}
	var heading string
	for line := range strings.Lines(help.String()) {
		if title, ok := strings.CutSuffix(line, ":\n"); ok {
			heading = title
		} else if match := regexp.MustCompile(entry).FindStringSubmatch(line); match != nil {
			entries = append(entries, helpEntry{heading, match[1]})
		}
	}
	return entries
}

func TestHelpGroupsTheCommandsByNoun(t *testing.T) {
	var nouns []string
	under := map[string][]string{}
	for _, e := range helpEntries(t, newRootCommand(new(bool)), `^  ([a-z]+)  +[A-Z]`) {
		noun, _, _ := strings.Cut(e.heading, ",")
		nouns = append(nouns, noun)
		under[noun] = append(under[noun], e.name)
	}
	if got := strings.Join(slices.Compact(nouns), ", "); got != "Cache, Job, Hold, Additional Commands" {
		t.Errorf("the headings are %s", got)
	}
	for noun, command := range map[string]string{"Cache": "serve", "Job": "run", "Hold": "pin"} {
		if !slices.Contains(under[noun], command) {
			t.Errorf("%s is not under %s: %v", command, noun, under)
		}
	}
	if got := strings.Join(under["Additional Commands"], " "); got != "completion help version" {
		t.Errorf("these commands have no noun: %s", got)
	}
}

func TestHelpListsEveryFlagOnceWithTheCommonOnesFirst(t *testing.T) {
	first := map[string]string{"run": "link", "serve": "dir", "prefetch": "from", "report": "job", "pin": "dir"}
	withoutNoun := []string{"help", "json", "log-format", "log-level", "access-log", "added-later"}
	for _, group := range commandGroups {
		for _, name := range group.commands {
			root := newRootCommand(new(bool))
			cmd, _, err := root.Find([]string{name})
			if err != nil {
				t.Fatal(err)
			}
			cmd.Flags().Bool("added-later", false, "")
			entries := helpEntries(t, root, `^  (?:-., |    )--([a-z-]+)`, name)

			if entries[0].heading != commonHeading || first[name] != "" && entries[0].name != first[name] {
				t.Errorf("%s --help begins with %v", name, entries[0])
			}
			times := map[string]int{}
			for _, e := range entries {
				times[e.name]++
				if e.heading == otherHeading && !slices.Contains(withoutNoun, e.name) {
					t.Errorf("%s --%s has no heading: add it to flagGroups", name, e.name)
				}
			}
			cmd.Flags().VisitAll(func(f *pflag.Flag) {
				if !f.Hidden && times[f.Name] != 1 {
					t.Errorf("%s --%s is listed %d times", name, f.Name, times[f.Name])
				}
			})
		}
	}
}

func TestHelpNamesOnlyRealFlags(t *testing.T) {
	commands := newRootCommand(new(bool)).Commands()
	var names []string
	for _, group := range flagGroups {
		names = append(names, group.flags...)
	}
	for _, common := range commonFlags {
		names = append(names, common...)
	}
	for _, name := range names {
		if !slices.ContainsFunc(commands, func(cmd *cobra.Command) bool { return cmd.Flag(name) != nil }) {
			t.Errorf("no command has --%s", name)
		}
	}
}
