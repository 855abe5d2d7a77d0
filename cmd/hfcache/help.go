package main

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// commandGroups orders the commands by the manual's three nouns.
var commandGroups = []struct {
	noun     string
	meaning  string
	commands []string
}{
	{"Cache", "a directory that is filled on demand and stays within its limits",
		[]string{"serve", "status", "health", "ls", "rm", "gc", "verify", "import", "export", "init"}},
	{"Job", "one user of the cache, with its own commits and report",
		[]string{"run", "prefetch", "report", "matrix"}},
	{"Hold", "a reason not to evict a file",
		[]string{"pin", "unpin", "release"}},
}

// commonFlags come first in a command's help, in this order. A command that
// is not named here has --dir first, if it takes that.
var commonFlags = map[string][]string{
	"serve":    {"dir", "max-size", "listen", "upstream", "source"},
	"run":      {"link", "dir", "max-size", "from", "lock", "endpoint"},
	"prefetch": {"from", "load-format", "dry-run", "dir", "endpoint"},
	"report":   {"job", "endpoint", "dir", "all", "fail-on-miss"},
	"matrix":   {"benchmark-configs-dir", "runners", "models"},
	"status":   {"endpoint", "dir"},
	"health":   {"endpoint", "wait"},
	"ls":       {"dir", "endpoint"},
	"gc":       {"dir", "max-size", "min-free", "dry-run"},
	"import":   {"dir", "dry-run"},
	"export":   {"dir", "max-size"},
	"init":     {"dir", "group"},
	"release":  {"dir", "all"},
}

const (
	commonHeading = "Common flags"
	otherHeading  = "Other flags"
)

// flagGroups gives the other flags their headings. A flag that no group names is listed last.
var flagGroups = []struct {
	heading string
	flags   []string
}{
	{"Job", []string{
		"job", "hf-home", "preload", "no-wait", "oidc-audience", "link-into", "link-view", "link-view-at",
	}},
	{"Job: what to fetch", []string{
		"lock", "update", "strict", "include", "exclude", "load-format", "engine",
		"benchmark-configs-dir", "runners", "models", "matrix", "runner-config", "task-dataset",
	}},
	{"Job: its report", []string{
		"fail-on-miss", "write-list", "markdown", "summary", "benchmark-records",
	}},
	{"Hold", []string{
		"keep", "max-keep", "max-keep-size", "link-grace", "claim-home",
	}},
	{"Cache: where it answers", []string{
		"endpoint-file", "all-peers", "bind", "public-url", "tls-cert", "tls-key", "xet", "drain",
	}},
	{"Cache: its limits", []string{
		"max-size", "min-free", "max-prefetch-files",
	}},
	{"Cache: where it fills from", []string{
		"upstream", "source", "peers", "bucket", "offline", "connections", "ref-ttl",
	}},
	{"Cache: who may read what", []string{
		"allow", "deny", "auth-ttl", "auth-grace", "secret-file", "lend", "lend-token-file", "trust", "include-restricted",
	}},
}

// groupHelp arranges the help of the root and of its commands.
func groupHelp(root *cobra.Command) {
	for _, group := range commandGroups {
		root.AddGroup(&cobra.Group{ID: group.noun, Title: group.noun + ", " + group.meaning + ":"})
		for _, cmd := range root.Commands() {
			if slices.Contains(group.commands, cmd.Name()) {
				cmd.GroupID = group.noun
				cmd.SetUsageFunc(printGroupedUsage)
			}
		}
	}
}

func printGroupedUsage(cmd *cobra.Command) error {
	var text strings.Builder
	fmt.Fprintf(&text, "Usage:\n  %s\n\nExamples:\n%s\n", cmd.UseLine(), cmd.Example)

	all := pflag.NewFlagSet("", pflag.ContinueOnError)
	all.AddFlagSet(cmd.LocalFlags())
	all.AddFlagSet(cmd.InheritedFlags())
	listed := map[string]bool{}
	section := func(heading string, names []string) {
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		flags.SortFlags = false
		for _, name := range names {
			if f := all.Lookup(name); f != nil && !listed[name] {
				flags.AddFlag(f)
				listed[name] = true
			}
		}
		if flags.HasAvailableFlags() {
			fmt.Fprintf(&text, "\n%s:\n%s", heading, flags.FlagUsages())
		}
	}

	common, ok := commonFlags[cmd.Name()]
	if !ok {
		common = []string{"dir"}
	}
	section(commonHeading, common)
	for _, group := range flagGroups {
		section(group.heading, group.flags)
	}
	var names []string
	all.VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
	section(otherHeading, names)

	if cmd.Flag("endpoint") != nil && cmd.Flag("upstream") != nil {
		text.WriteString("\nA running cache keeps its own limits, sources and rules of access.\n" +
			"Those flags apply only when this command runs a cache of its own.\n")
	}
	_, err := io.WriteString(cmd.OutOrStderr(), text.String())
	return err
}
