package main

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func TestHelpGroupsEveryFlagOnceWithTheServersLast(t *testing.T) {
	server := &cobra.Command{}
	new(cacheFlags).register(server)
	for _, name := range []string{"prefetch", "run"} {
		root := newRootCommand(new(bool))
		cmd, _, err := root.Find([]string{name})
		if err != nil {
			t.Fatal(err)
		}
		cmd.Flags().Bool("added-later", false, "")
		var help strings.Builder
		root.SetOut(&help)
		root.SetArgs([]string{name, "--help"})
		if err := root.Execute(); err != nil {
			t.Fatal(err)
		}

		var heading flagGroup
		under := map[string][]flagGroup{}
		for line := range strings.Lines(help.String()) {
			if title, ok := strings.CutSuffix(line, ":\n"); ok {
				heading = flagGroup(title)
			} else if len(line) > 8 && line[6:8] == "--" {
				flag := strings.Fields(line[8:])[0]
				under[flag] = append(under[flag], heading)
			}
		}
		want := map[string]flagGroup{
			"added-later": groupOwn, "from": groupInput, "lock": groupInput, "json": groupOutput, "endpoint": groupTarget, "dir": groupTarget, "log-level": groupGlobal,
		}
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			got, isServers := under[f.Name], server.Flag(f.Name) != nil && f.Name != "dir"
			if !f.Hidden && (len(got) != 1 || (got[0] == groupServer) != isServers || want[f.Name] != "" && got[0] != want[f.Name]) {
				t.Errorf("%s --%s is listed under %q", name, f.Name, got)
			}
		})
		if heading != groupServer {
			t.Errorf("%s --help ends with %q", name, heading)
		}
	}
}
