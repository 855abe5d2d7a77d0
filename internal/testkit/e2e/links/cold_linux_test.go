package links

import (
	"os"
	"syscall"
	"testing"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/catalog"
	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/e2e/shared/site"
	"hfcache/internal/testkit/hubtest"
)

func TestColdJobNeedsRoomForOneCopy(t *testing.T) {
	s := site.New(t)
	s.Mount(48 * mib)
	weights, asked := s.Model("org/weights", 32*mib), s.Model("org/asked", 2*mib)
	j := startJob(t, s, "--min-free", "0")
	j.head(asked)
	j.wantLinked(weights)
	report := j.end()
	if report.Hits != 0 || report.Misses != 1 || len(report.Missed) != 1 || report.BytesLinked != weights.Size() || report.BytesServed != 0 {
		t.Errorf("want one miss that was linked: %+v", report)
	}
	if fetched := s.Hub.FileBytes(); fetched != weights.Size() || report.BytesFetched != fetched {
		t.Errorf("%d bytes were fetched, and %d reported; a HEAD alone must fetch nothing", fetched, report.BytesFetched)
	}
}

func TestColdFileThatDoesNotFitIsDownloaded(t *testing.T) {
	s := site.New(t)
	m := s.Model("org/model", 8*mib)
	j := startJob(t, s, "--max-size", "4MiB")
	j.wantDownloaded(m)
	if report := j.end(); report.Misses != 1 || report.Hits != 0 || len(report.NotLinked) != 1 {
		t.Errorf("want one miss, and why it was not linked: %+v", report)
	}
}

func TestKilledCacheLetsTheClientGo(t *testing.T) {
	s := site.New(t)
	m, server := s.Model("org/model", 2*mib), s.Serve()
	s.Hub.Inject(hubtest.Match{Class: hubtest.CDN}, hubtest.Latency(time.Hour))
	j := startJob(t, s, "--endpoint", server.URL)
	j.head(m)
	lock, err := os.Open(s.Glob("views/*/hub/.locks/*/*.lock")[0])
	must(t, err)
	defer lock.Close()
	harness.Eventually(t, "the miss to be reported", func() bool { return j.report().Misses == 1 })
	if waiting := j.report().Waiting; len(waiting) != 1 || waiting[0].Size != m.Size() {
		t.Errorf("the job is waiting for %+v", waiting)
	}
	if syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil {
		t.Error("the client was not held back")
	}
	server.Kill()
	must(t, j.lock(m).Close())
}

// waitForColdFile starts a job whose client has come for a file that the CDN does not give.
func waitForColdFile(t *testing.T, fault hubtest.Effect) (j *job, report func() api.Report) {
	s := site.New(t)
	m, server := s.Model("org/model", 2*mib), s.Serve()
	s.Hub.Inject(hubtest.Match{Class: hubtest.CDN}, fault)
	j = startJob(t, s, "--endpoint", server.URL, "--job", "cold")
	j.head(m)
	lock, err := os.Open(s.Glob("views/*/hub/.locks/*/*.lock")[0])
	must(t, err)
	t.Cleanup(func() { lock.Close() })
	client := api.NewClient(server.URL, "").InJob("cold")
	t.Cleanup(client.Close)
	return j, func() api.Report {
		r, err := client.Report(t.Context())
		must(t, err)
		return r
	}
}

func TestEndedJobWaitsForNoLink(t *testing.T) {
	j, report := waitForColdFile(t, hubtest.Throttle(1<<10))
	harness.Eventually(t, "the wait to be listed", func() bool { return len(report().Waiting) == 1 })
	j.end()
	harness.Eventually(t, "the wait to end with its job", func() bool { return len(report().Waiting) == 0 })
}

// The run's own cache closes right after its job, sooner than it would notice that by itself.
func TestRunThatGivesUpOnALinkLeavesTheFailureInTheDirectory(t *testing.T) {
	s := site.New(t)
	m := s.Model("org/model", 2*mib)
	s.Hub.Inject(hubtest.Match{Class: hubtest.CDN}, hubtest.Throttle(1<<10))
	j := startJob(t, s, "--job", "cold")
	j.head(m)
	lock, err := os.Open(s.Glob("views/*/hub/.locks/*/*.lock")[0])
	must(t, err)
	defer lock.Close()
	client := api.NewClient(j.endpoint, "")
	defer client.Close()
	harness.Eventually(t, "a long wait", func() bool {
		r, err := client.Report(t.Context())
		must(t, err)
		return len(r.Waiting) == 1 && r.Waiting[0].Seconds > catalog.RetryFor.Seconds()
	})
	j.end()
	r := site.JSON[api.Report](s, 0, "report", "--job", "cold")
	if len(r.Failed) != 1 || r.Failed[0].Path != site.Weights || len(r.Waiting) > 0 {
		t.Errorf("failed: %+v; waiting: %+v", r.Failed, r.Waiting)
	}
}

func TestFailedFetchForALinkIsReported(t *testing.T) {
	j, report := waitForColdFile(t, hubtest.CorruptAt(mib))
	harness.Eventually(t, "the failure to be listed", func() bool {
		failed := report().Failed
		return len(failed) == 1 && failed[0].Path == site.Weights
	})
	j.end()
}
