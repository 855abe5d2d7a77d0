package job

import (
	"log/slog"
	"testing"
	"time"

	"hfcache/internal/api"
	"hfcache/storage/index"
)

func waitFor(path string) api.Wait {
	return api.Wait{Subject: api.Subject{Repo: model, Path: path}, Source: "upstream"}
}

func TestOverlappingRequestsAreOneWaitOnTheClockAndAddUp(t *testing.T) {
	jobs := newJobs(t, newStore(t))
	j, now := jobs.Get("job"), time.Now()
	endFirst := j.Waiting(waitFor("f"), now.Add(-300*time.Hour), nil)
	endOthers := []func(){j.Waiting(waitFor("f"), now.Add(-200*time.Hour), nil), j.Waiting(waitFor("f"), now.Add(-100*time.Hour), nil)}
	// This one has arrived, and only its client is slow.
	defer j.Waiting(waitFor("sent"), now.Add(-time.Hour), func() (string, int64) { return "", 10 })()
	endFirst()
	r := reportOf(t, jobs, "job")
	if len(r.Waiting) != 1 || r.Waiting[0].Requests != 2 || int(r.Waiting[0].Seconds/3600) != 300 || int(r.UpstreamWaitSeconds/3600) != 300 {
		t.Errorf("%.0f s in %+v", r.UpstreamWaitSeconds, r.Waiting)
	}
	for _, end := range endOthers {
		end()
	}
	if r := reportOf(t, jobs, "job"); len(r.Waiting) != 0 {
		t.Errorf("still waiting: %+v", r.Waiting)
	}
}

func TestTheWaitsOfAProcessThatHasDiedAreNotShown(t *testing.T) {
	store := newStore(t)
	reader, writer := newJobs(t, store), index.Open(store, slog.Default())
	for id, age := range map[string]time.Duration{"alive": -time.Hour, "dead": 2 * waitsLast} {
		stored := api.Report{Job: id, LastUsed: time.Now().Add(-age), Waiting: []api.Wait{waitFor("f")}}
		writer.Put(reportPrefix+id, reader.encode(stored), time.Hour)
	}
	writer.Close()
	successor := newJobs(t, store)
	got := [3]int{len(reportOf(t, reader, "alive").Waiting), len(reportOf(t, reader, "dead").Waiting), len(reportOf(t, successor, "alive").Waiting)}
	if got != [3]int{1, 0, 0} {
		t.Errorf("the waits of a live process, of a dead one, and after a restart: %v", got)
	}
}
