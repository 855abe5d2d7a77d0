package jobs

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

var (
	seriesLine = regexp.MustCompile(`(?m)^(hfcache_\w+)(\{.*\})? \S+$`)
	labelPair  = regexp.MustCompile(`(\w+)(=~|!~|!=|=)"([^"]*)"`)
	selector   = regexp.MustCompile(`\b(hfcache_\w+)(\{[^}]*\})?`)
	// labelUse finds the labels of a grouping, a legend, an annotation or a variable.
	labelUse = regexp.MustCompile(`\b(?:by|on|without|ignoring) *\(([^)]*)\)|\{\{(\w+)\}\}|\$labels\.(\w+)|label_values\(.*, (\w+)\)`)
)

// exposition holds, by metric, its labels as "name" and as "name=value".
type exposition map[string]map[string]bool

func scrape(t *testing.T, cache *harness.Server) exposition {
	metrics := exposition{}
	for _, series := range seriesLine.FindAllStringSubmatch(string(get(t, cache.URL+"/metrics").body), -1) {
		if metrics[series[1]] == nil {
			metrics[series[1]] = map[string]bool{"job": true, "instance": true} // Prometheus adds these
		}
		for _, pair := range labelPair.FindAllStringSubmatch(series[2], -1) {
			metrics[series[1]][pair[1]], metrics[series[1]][pair[1]+"="+pair[3]] = true, true
		}
	}
	return metrics
}

// unknown returns the metrics, labels and label values that a query names in vain.
func (e exposition) unknown(query string) (names []string) {
	available := map[string]bool{}
	for _, used := range selector.FindAllStringSubmatch(query, -1) {
		labels, ok := e[used[1]]
		if maps.Copy(available, labels); !ok {
			names = append(names, used[1])
		}
		for _, pair := range labelPair.FindAllStringSubmatch(used[2], -1) {
			if exact := !strings.Contains(pair[2], "~"); !labels[pair[1]] || exact && !labels[pair[1]+"="+pair[3]] {
				names = append(names, pair[0])
			}
		}
	}
	if len(available) == 0 {
		names = append(names, "any metric")
	}
	for _, use := range labelUse.FindAllStringSubmatch(query, -1) {
		for label := range strings.SplitSeq(strings.Join(use[1:], ""), ",") {
			if label = strings.TrimSpace(label); !available[label] {
				names = append(names, label)
			}
		}
	}
	return names
}

func repoFile(path string) []byte {
	return must(os.ReadFile(filepath.Join(must(harness.Root()), path)))
}

// monitoringQueries returns each query of the dashboard and the rules, followed by the texts that use its labels.
func monitoringQueries(t *testing.T) (queries []string) {
	dashboard := decode[struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
	}](t, repoFile("deploy/monitoring/dashboard.json"))
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, variable.Query)
		}
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr+" "+target.LegendFormat)
		}
	}
	var alerts struct {
		Groups []struct {
			Rules []struct {
				Expr        string
				Annotations map[string]string
			}
		}
	}
	if err := yaml.Unmarshal(repoFile("deploy/monitoring/alerts.yaml"), &alerts); err != nil || len(alerts.Groups) == 0 || len(queries) == 0 {
		t.Fatalf("no rules or no panels: %v", err)
	}
	for _, group := range alerts.Groups {
		for _, rule := range group.Rules {
			queries = append(queries, fmt.Sprint(rule.Expr, " ", rule.Annotations))
		}
	}
	return queries
}

func TestDashboardAndAlertsNameRealMetrics(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	hub.SetQuota(hubtest.Resolve, 1000, time.Hour)
	cache := harness.Serve(t, "--upstream", hub.URL)
	get(t, cache.URL+hub.AddRepo("org/model", version("one")).ResolvePath("main", "config.json"))
	metrics := scrape(t, cache)

	for _, query := range monitoringQueries(t) {
		if unknown := metrics.unknown(query); unknown != nil {
			t.Errorf("the binary has no %q for: %s", unknown, query)
		}
	}
	wrong := `sum by (repo) (hfcache_requests_total{result="warm"}) / hfcache_nothing {{path}}`
	equal(t, "what a wrong query lacks", strings.Join(metrics.unknown(wrong), " "), `result="warm" hfcache_nothing repo path`)
}

func TestMetricsCountEachResultWithBoundedLabels(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	hub.SetQuota(hubtest.API, 1000, time.Hour)
	hub.SetQuota(hubtest.Resolve, 1000, time.Hour)
	path := hub.AddRepo("org/model", version("one")).ResolvePath("main", "weights.bin")
	cache := harness.Serve(t, "--upstream", hub.URL, "--ref-ttl", "0s")
	reaches := func(metric string, want float64) {
		t.Helper()
		harness.Eventually(t, fmt.Sprint(metric, " to be ", want), func() bool { return cache.Metric(metric) == want })
	}
	get(t, cache.URL+path)
	reaches("hfcache_fills_running", 0)
	get(t, cache.URL+path)
	hub.AddToken(token)
	whoami := get(t, cache.URL+"/api/whoami-v2", as(token)...)
	reaches("hfcache_upstream_requests_total", float64(hub.Count(hubtest.Match{})))
	reaches("hfcache_upstream_up", 1)
	outage := hub.Inject(hubtest.Match{}, hubtest.Status(http.StatusServiceUnavailable))
	get(t, scope(cache, "outage")+path)
	for result, size := range map[string]int{"miss": 11, "hit": 11, "stale": 11, "pass-through": len(whoami.body)} {
		reaches(fmt.Sprintf(`hfcache_requests_total{result=%q,status="2xx"}`, result), 1)
		reaches(fmt.Sprintf(`hfcache_served_bytes_total{result=%q}`, result), float64(size))
		reaches(fmt.Sprintf(`hfcache_time_to_first_byte_seconds_count{result=%q}`, result), 1)
	}
	reaches("hfcache_upstream_bytes_total", 11)
	reaches("hfcache_upstream_up", 0)
	equal(t, "upstream errors are counted", cache.Metric(`hfcache_upstream_errors_total{cause="server"}`) > 0, true)
	equal(t, "the rate limit has gone down", cache.Metric(`hfcache_upstream_rate_limit_remaining{quota="resolvers"}`) < 1000, true)
	equal(t, "the disk is in use", cache.Metric("hfcache_disk_used_bytes") > 0, true)
	outage.Remove()

	before := fmt.Sprint(scrape(t, cache))
	for i := range 30 {
		endpoint := scope(cache, fmt.Sprint("job-", i))
		send(t, http.MethodGet, fmt.Sprintf("%s/org/repo-%d/resolve/main/file-%[2]d", endpoint, i), as(fmt.Sprint("hf_", i))...)
		send(t, http.MethodDelete, fmt.Sprintf("%s/api/route-%d", endpoint, i), "User-Agent", fmt.Sprint("agent-", i))
	}
	equal(t, "the labels after many names", fmt.Sprint(scrape(t, cache)), before)
}
