package job

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/storage"
	"hfcache/storage/index"
	"hfcache/storage/migrate"
)

var (
	model    = hub.Repo{Kind: hub.Model, ID: "org/model"}
	everyone = Viewer{Visible: func(hub.Repo) bool { return true }}
)

func newStore(t *testing.T) *storage.Store {
	store, err := storage.Open(storage.Config{Dir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(store.Close)
	return store
}

func newJobs(t *testing.T, store *storage.Store) *Jobs {
	x := index.Open(store, slog.Default())
	jobs := NewJobs(x)
	t.Cleanup(func() {
		jobs.Close()
		x.Close()
	})
	return jobs
}

// restarted is the next process on the same index.
func (js *Jobs) restarted() *Jobs {
	js.Close()
	return NewJobs(js.index)
}

func commit(digit string) string { return strings.Repeat(digit, 40) }

func file(path string) api.UsedFile {
	return api.UsedFile{Repo: model, Commit: commit("c"), Path: path, Size: 10}
}

func reportOf(t *testing.T, jobs *Jobs, id string) api.Report {
	t.Helper()
	report, ok := jobs.Report(id, everyone)
	if !ok {
		t.Fatalf("no report of %s", id)
	}
	return report
}

func TestAJobListsBoundedFilesAndCountsAll(t *testing.T) {
	jobs := newJobs(t, newStore(t))
	j := jobs.Get("wide")
	for i := range maxFiles + 5 {
		j.Resolved(api.Ref{Repo: model, Revision: "main", Commit: fmt.Sprint(i)}, false)
		j.Used(file(fmt.Sprint("shard-", i)))
		j.Count(api.Usage{Hits: 1})
	}
	if len(j.repos) != maxRepos {
		t.Errorf("the job remembers %d revisions", len(j.repos))
	}
	for _, jobs := range []*Jobs{jobs, jobs.restarted()} {
		if r := reportOf(t, jobs, "wide"); len(r.Used) != maxFiles || !r.Truncated || r.Hits != maxFiles+5 {
			t.Errorf("%d files, truncated %v, %d hits", len(r.Used), r.Truncated, r.Hits)
		}
	}
}

func TestAReportTooLargeForTheIndexLosesOnlyNames(t *testing.T) {
	jobs := newJobs(t, newStore(t))
	j := jobs.Get("long-names")
	const files = 1000
	for range files {
		var path strings.Builder
		for path.Len() < 1000 {
			path.WriteString(rand.Text())
		}
		j.Asked(file(path.String()))
	}
	j.Count(api.Usage{Hits: 1})
	if r := reportOf(t, jobs.restarted(), "long-names"); len(r.Used) == 0 || len(r.Used) >= files || !r.Truncated || r.Hits != 1 {
		t.Errorf("%d files, truncated %v, %+v", len(r.Used), r.Truncated, r.Usage)
	}
}

func TestJobsLeaveMemoryWithoutLosingCounts(t *testing.T) {
	jobs := newJobs(t, newStore(t))
	slow := jobs.Get("slow")
	const inMemory = entriesInMemory / jobWeight
	for i := range inMemory + sweepEvery {
		jobs.Get(fmt.Sprint("job-", i))
	}
	if _, kept := jobs.recent.Get("slow"); kept || len(jobs.recent.Values()) > inMemory {
		t.Fatalf("%d jobs are in memory; the oldest: %v", len(jobs.recent.Values()), kept)
	}
	jobs.Get("slow").Count(api.Usage{Misses: 1})
	slow.Count(api.Usage{Hits: 1})
	if r := reportOf(t, jobs, "slow"); r.Hits != 1 || r.Misses != 1 {
		t.Errorf("a job that was crowded out during a transfer has %+v", r.Usage)
	}

	jobs.Close()
	if all := jobs.Summaries(); len(all) != inMemory+sweepEvery+1 || all[0].Job != "slow" {
		t.Errorf("%d jobs, the first %+v", len(all), all[0])
	}
	for deadline := time.Now().Add(time.Minute); len(jobs.alive) > inMemory; {
		if time.Now().After(deadline) {
			t.Fatalf("%d jobs are still reachable", len(jobs.alive))
		}
		runtime.GC()
		for range sweepEvery {
			jobs.sweep()
		}
	}
}

func TestAReportWaitsForATransferThatIsEnding(t *testing.T) {
	jobs := newJobs(t, newStore(t))
	jobs.Get("quick").Transferring(1)
	start := time.Now()
	reportOf(t, jobs, "quick")
	if time.Since(start) < settleFor {
		t.Errorf("with a transfer running, the report came after %v", time.Since(start))
	}
	if _, ok := jobs.Report("unknown", Viewer{}); ok || len(jobs.Summaries()) != 1 {
		t.Error("asking for a report has made a job")
	}
}

func TestAReportIncludesWhatAnEarlierReleaseSaved(t *testing.T) {
	saved := strings.ReplaceAll(`{"job":"j","last_used":"2026-01-02T00:00:00Z","hits":2,"misses":1,"started":"2026-01-01T00:00:00Z","truncated":true,
		"files":[{"repo":"org/model","revision":"v1","commit":"C","path":"a","size":10,"kind":2,"missed":true},
			{"repo":"org/model","revision":"C","commit":"C","path":"b","size":10,"kind":1},
			{"repo":"org/model","revision":"C","commit":"C","path":"c","size":10,"kind":0}],
		"repos":[{"repo":"org/model","revision":"v1","commit":"C","files":0,"snapshot":true}],
		"stale":[{"repo":"org/model","revision":"v1","commit":"C"}],"queries":[{"repo":"org/model","revision":"","commit":"","query":"refs"}],
		"failed":[{"repo":"org/secret","status":404,"error":"gone","requests":3,"last":"2026-01-02T00:00:00Z","token":"abc"}],"not_linked":["no room"]}`,
		`"C"`, `"`+commit("c")+`"`)
	store := newStore(t)
	earlier := index.Open(store, slog.Default())
	var data bytes.Buffer
	zip := gzip.NewWriter(&data)
	_, _ = zip.Write([]byte(saved))
	_ = zip.Close()
	earlier.Put(reportPrefix+"j", data.Bytes(), time.Hour)
	earlier.Close()
	if err := os.WriteFile(store.Dir.Path("format"), []byte("hfcache format 1\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	converted, err := migrate.Open(storage.Config{Dir: store.Dir.Path()})
	if err != nil {
		t.Fatal(err)
	}
	converted.Close()

	jobs := newJobs(t, store)
	jobs.Get("j").Used(file("d"))
	jobs.Get("j").Count(api.Usage{Hits: 1})
	r, _ := jobs.Report("j", Viewer{Senders: []string{"abc"}, Visible: func(repo hub.Repo) bool { return repo == model }})
	files := len(r.Used) == 4 && r.Used[0].Whole() && r.Used[1].Probed && r.Used[2].Unread && r.Used[3].Revision == "v1" && len(r.Missed) == 1
	lists := len(r.Repos) == 1 && r.Repos[0].Snapshot && len(r.Stale) == 1 && len(r.Queries) == 1 && len(r.NotLinked) == 1
	failure := len(r.Failed) == 1 && r.Failed[0].Message == "gone" && r.Failed[0].Sender == ""
	if !files || !lists || !failure || r.Hits != 3 || r.Started.YearDay() != 1 || !r.Truncated {
		t.Errorf("the report is %+v", r)
	}
}

func TestAFailureNamesItsRepoOnlyToReadersAndItsSender(t *testing.T) {
	secret := hub.Repo{Kind: hub.Model, ID: "org/secret"}
	viewer := Viewer{Senders: []string{"me", ""}, Visible: func(repo hub.Repo) bool { return repo == model }}
	for subject, named := range map[api.Subject]bool{
		{Repo: model}:                               true,
		{Repo: model, Sender: "other"}:              true,
		{Repo: secret, Sender: "me"}:                true,
		{Path: "/api/whoami-v2"}:                    true,
		{Repo: secret}:                              false,
		{Repo: secret, Sender: "other"}:             false,
		{Path: "/api/collections", Sender: "other"}: false,
	} {
		failure := api.Failure{Subject: subject, Code: hub.CodeGatedRepo, Message: "why"}
		shown := viewer.Failures([]api.Failure{failure})[0]
		if named != (shown.Message != "") || !named && shown != (api.Failure{Code: failure.Code}) || shown.Sender != "" {
			t.Errorf("%+v is shown as %+v", failure, shown)
		}
	}
}

func TestARepoIsShownOnlyToOneWhoHasBeenGivenAllThatTheJobUsed(t *testing.T) {
	used := api.Report{Used: []api.UsedFile{file("a"), file("b"), file("c")}}
	for lacking, shown := range map[string]int{"": 3, "a": 0, "b": 0, "c": 0} {
		viewer := Viewer{Visible: func(hub.Repo) bool { return false }, Given: func(_ hub.Repo, _, path string) bool { return path != lacking }}
		if r := viewer.report(used); len(r.Used) != shown {
			t.Errorf("without %q, a viewer sees %+v", lacking, r.Used)
		}
	}
}
