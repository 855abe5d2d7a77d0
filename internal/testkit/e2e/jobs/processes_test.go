package jobs

import (
	"net/http"
	"testing"

	"hfcache/internal/api"
	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

func TestAJobHasOneReportThroughARollingUpgrade(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	repo := hub.AddRepo("org/model", hubtest.Files{"a": hubtest.Text("a"), "b": hubtest.Text("bb"), "c": hubtest.Text("ccc")})
	flags := []string{"--upstream", hub.URL, "--dir", t.TempDir()}
	first := harness.Serve(t, flags...)
	get(t, scope(first, "job")+repo.ResolvePath("main", "a"))
	get(t, scope(first, "job-2")+repo.ResolvePath("main", "c"))
	second := harness.Serve(t, flags...)
	get(t, scope(second, "job")+repo.ResolvePath(repo.Head("main"), "a"))
	get(t, scope(second, "job")+repo.ResolvePath(repo.Head("main"), "b"))
	send(t, http.MethodGet, scope(second, "job")+"/org/typo/resolve/main/a")

	agrees := func(cache *harness.Server) {
		t.Helper()
		harness.Eventually(t, "the whole report", func() bool {
			r := reportOf(t, scope(cache, "job"))
			jobs := decode[api.Status](t, get(t, cache.URL+api.StatusPath+"?q=job").body).Jobs
			return r.Hits+r.Misses == 3 && r.BytesServed == 4 && r.Failures == 1 && len(jobs) == 2 && jobs[0].Usage == r.Usage
		})
		r := reportOf(t, scope(cache, "job"))
		if len(r.Used) != 2 || r.Used[1].Revision != "main" || len(r.Repos) != 1 || len(r.Failed) != 1 {
			t.Errorf("the report is %+v", r)
		}
	}
	agrees(first)
	agrees(second)
	first.Stop()
	agrees(second)
	third := harness.Serve(t, flags...)
	second.Stop()
	agrees(third)
	harness.Eventually(t, "the history of all", func() bool {
		var served int64
		for _, sample := range decode[api.Status](t, get(t, third.URL+api.StatusPath).body).History {
			served += sample.BytesServed
		}
		return served == 7
	})
}
