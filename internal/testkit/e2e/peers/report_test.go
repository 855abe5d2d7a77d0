package peers

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/job"
	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

func TestAnyMembersReportNamesAPeerAsTheSourceAndTheFailureOfATokenlessRun(t *testing.T) {
	f := startFleet(t, 2)
	path, file := f.model(1, 6<<20)
	scope := api.Scope{Run: job.NewRunKey(), Job: "job"}.Path()
	check(t, f.members[0].fetch(path, "", file))
	check(t, f.members[1].fetch(scope+path, "", file))
	f.hub.Inject(hubtest.Match{}, hubtest.RateLimited(4*time.Minute))
	wantStatus(t, f.members[1].URL+scope+"/org/unseen/resolve/main/weights", "", http.StatusTooManyRequests)
	text := harness.Run(t, "report", "--endpoint", f.members[0].URL+scope).OK(t).Stdout
	for _, want := range []string{"from peer           6.0 MiB", "weights (6.0 MiB): never seen before; from a peer", "failed org/unseen/weights"} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
}
