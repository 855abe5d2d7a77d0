package main

import (
	"cmp"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

var update = flag.Bool("update", false, "rewrite the generated part of the manual")

const checkout = "../.."

func readPage(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// commandList lists the commands under their nouns, as the help does.
func commandList(root *cobra.Command) string {
	var text strings.Builder
	for _, group := range commandGroups {
		fmt.Fprintf(&text, "\n**%s**\n\n", group.noun)
		for _, name := range group.commands {
			command, _, _ := root.Find([]string{name})
			fmt.Fprintf(&text, "- `%s`: %s\n", command.Use, command.Short)
		}
	}
	return text.String()
}

// flagList lists each meaning of a flag once, under the commands that share it.
func flagList(root *cobra.Command) string {
	takers := map[string][]string{} // by the flag's line
	note := func(flags *pflag.FlagSet, command string) {
		flags.VisitAll(func(f *pflag.Flag) {
			one := pflag.NewFlagSet("", pflag.ContinueOnError)
			one.AddFlag(f)
			if name, usage, ok := strings.Cut(strings.TrimSpace(one.FlagUsages()), "   "); ok {
				line := fmt.Sprintf("- `%s`: %s\n", name, strings.ReplaceAll(strings.TrimSpace(usage), "*", `\*`))
				takers[line] = append(takers[line], command)
			}
		})
	}
	note(root.PersistentFlags(), "all commands")
	for _, command := range root.Commands() {
		if !command.Hidden {
			note(command.LocalNonPersistentFlags(), command.Name())
		}
	}
	lines := map[string][]string{} // by heading
	for _, line := range slices.Sorted(maps.Keys(takers)) {
		heading := strings.Join(takers[line], ", ")
		lines[heading] = append(lines[heading], line)
	}
	headings := slices.SortedFunc(maps.Keys(lines), func(a, b string) int {
		return cmp.Or(cmp.Compare(len(lines[b]), len(lines[a])), cmp.Compare(a, b))
	})
	var text strings.Builder
	for _, heading := range headings {
		fmt.Fprintf(&text, "\n**%s**\n\n%s", heading, strings.Join(lines[heading], ""))
	}
	return text.String()
}

func TestTheManualListsEveryFlag(t *testing.T) {
	const begin, end = "<!-- generated from the binary: see CONTRIBUTING.md -->\n", "<!-- end of generated -->"
	path := filepath.Join(checkout, "docs/reference/flags.md")
	page := readPage(t, path)
	before, _, _ := strings.Cut(page, begin)
	_, after, _ := strings.Cut(page, end)
	root := newRootCommand(new(bool))
	want := before + begin + "\n## Commands\n" + commandList(root) + "\n## Flags\n" + flagList(root) + "\n" + end + after
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if page != want {
		t.Errorf("%s differs from the binary: run this test with -update", path)
	}
}

func manualPages(t *testing.T) []string {
	var pages []string
	for _, name := range []string{"README.md", "CONTRIBUTING.md", "CHANGELOG.md", "deploy/buildkite/hfcache/README.md"} {
		pages = append(pages, filepath.Join(checkout, name))
	}
	err := filepath.WalkDir(filepath.Join(checkout, "docs"), func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".md") {
			pages = append(pages, path)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return pages
}

func TestTheManualsCommandLinesUseRealFlags(t *testing.T) {
	root, checked := newRootCommand(new(bool)), 0
	call := regexp.MustCompile("(?m)(?:^|[`$] ?)hfcache ([a-z]+) ([^`\n#]*)")
	for _, page := range manualPages(t) {
		for _, match := range call.FindAllStringSubmatch(strings.ReplaceAll(readPage(t, page), "\\\n", ""), -1) {
			own, _, _ := strings.Cut(match[2], "-- ")
			command, _, _ := root.Find([]string{match[1]})
			for word := range strings.FieldsSeq(own) {
				if name, ok := strings.CutPrefix(word, "--"); ok {
					if checked++; command.Flag(name) == nil {
						t.Errorf("%s: hfcache %s has no %s", page, match[1], word)
					}
				}
			}
		}
	}
	if checked < 50 {
		t.Errorf("only %d flags were found", checked)
	}
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	link, heading, punctuation := regexp.MustCompile(`\]\(([^):#]*)#?([^):]*)\)`), regexp.MustCompile(`(?m)^#+ (.*)`), regexp.MustCompile(`[^a-z0-9 -]`)
	for _, page := range manualPages(t) {
		for _, match := range link.FindAllStringSubmatch(readPage(t, page), -1) {
			target := filepath.Join(filepath.Dir(page), cmp.Or(match[1], filepath.Base(page)))
			text, err := os.ReadFile(target)
			found := err == nil && match[2] == ""
			for _, title := range heading.FindAllStringSubmatch(string(text), -1) {
				found = found || strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-") == match[2]
			}
			if !found {
				t.Errorf("%s links to %s#%s", page, match[1], match[2])
			}
		}
	}
}
