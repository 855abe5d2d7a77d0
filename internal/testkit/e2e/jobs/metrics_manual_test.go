package jobs

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

var update = flag.Bool("update", false, "rewrite the generated part of the manual")

// describeLabels names a metric's labels, with their values where those are the same in every cache.
func describeLabels(metrics string, name string) string {
	values := map[string][]string{}
	for _, series := range seriesLine.FindAllStringSubmatch(metrics, -1) {
		if series[1] == name || series[1] == name+"_count" {
			for _, pair := range labelPair.FindAllStringSubmatch(series[2], -1) {
				values[pair[1]] = append(values[pair[1]], pair[3])
			}
		}
	}
	var labels []string
	for _, label := range slices.Sorted(maps.Keys(values)) {
		if !slices.Contains([]string{"mount", "quota", "upstream", "version"}, label) {
			slices.Sort(values[label])
			label += "=" + strings.Join(slices.Compact(values[label]), "|")
		}
		labels = append(labels, label)
	}
	if labels == nil {
		return ""
	}
	return "{" + strings.Join(labels, ", ") + "}"
}

func TestTheManualListsEveryMetric(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	hub.SetQuota(hubtest.Resolve, 1000, time.Hour)
	cache := harness.StartFleet(t, 1, "--upstream", hub.URL, "--source", t.TempDir()).Member(0)
	get(t, cache.URL+hub.AddRepo("org/model", version("one")).ResolvePath("main", "config.json"))
	metrics := string(get(t, cache.URL+"/metrics").body)

	var list strings.Builder
	for _, help := range regexp.MustCompile(`(?m)^# HELP (hfcache_\w+) (.*)`).FindAllStringSubmatch(metrics, -1) {
		fmt.Fprintf(&list, "- `%s%s`: %s\n", help[1], describeLabels(metrics, help[1]), help[2])
	}

	const path = "docs/reference/metrics.md"
	const begin, end = "<!-- generated from the binary: see CONTRIBUTING.md -->\n", "<!-- end of generated -->"
	page := string(repoFile(path))
	before, _, _ := strings.Cut(page, begin)
	_, after, _ := strings.Cut(page, end)
	want := before + begin + "\n" + list.String() + "\n" + end + after
	if *update {
		if err := os.WriteFile(filepath.Join(must(harness.Root()), path), []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if page != want {
		t.Errorf("%s differs from the binary: run this test with -update", path)
	}
}
