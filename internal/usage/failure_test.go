package usage

import (
	"fmt"
	"testing"

	"hfcache/internal/api"
	"hfcache/internal/job"
)

func TestManyFailuresOfOneJobHideNoOther(t *testing.T) {
	tracker := newTracker(t)
	fail := func(id, path string) {
		tracker.Failed(tracker.Jobs.Get(id), api.Failure{Subject: api.Subject{Repo: file(path).Repo, Path: path}, Status: 502})
	}
	fail("quiet", "config.json")
	for i := range 2 * maxRecent {
		fail("noisy", fmt.Sprint("shard-", i))
	}

	failed := tracker.RecentFailures(job.Everything)
	if len(failed) != maxRecent {
		t.Fatalf("%d failures are kept, want %d", len(failed), maxRecent)
	}
	if failed[0].Job != "noisy" || failed[1].Job != "quiet" {
		t.Errorf("the list starts with %+v, want the latest of each job", failed[:2])
	}
}
