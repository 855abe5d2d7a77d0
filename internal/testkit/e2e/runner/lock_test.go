package runner

import (
	"encoding/json"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/e2e/shared/site"
	"hfcache/internal/testkit/hubtest"
)

// locked maps the repos of a lock file to their commits.
func locked(t *testing.T, path string) map[string]string {
	var file struct {
		Repos []struct{ Repo, Commit string }
	}
	data, err := os.ReadFile(path)
	site.Must(t, err)
	site.Must(t, json.Unmarshal(data, &file))
	commits := map[string]string{}
	for _, entry := range file.Repos {
		commits[entry.Repo] = entry.Commit
	}
	return commits
}

// A slow job ends after another has written the file.
func TestASlowJobUndoesNoUpdateOfALockFile(t *testing.T) {
	for name, test := range map[string]struct {
		known bool
		flag  string
		warns bool
	}{
		"it used the old commit":  {true, "--update=false", false},
		"it added the same repo":  {false, "--update=false", true},
		"it updated the same one": {true, "--update", true},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			lock, slow := filepath.Join(m.Root, "models.lock"), m.Model("org/slow", modelSize)
			if test.known {
				m.prefetch(0, "org/m", "--lock", lock)
				m.retrain()
			}
			gate := m.Hub.Inject(hubtest.Match{Class: hubtest.CDN, Path: slow.SHA256()}, hubtest.HoldAt(modelSize/2))
			var job sync.WaitGroup
			var ended harness.Result
			job.Go(func() {
				ended = m.Run("prefetch", "org/m", "org/slow", "--lock", lock, "--job=slow", "--ref-ttl=0", test.flag)
			})
			<-gate.Reached()
			m.retrain()
			m.prefetch(0, "org/m", "--lock", lock, "--update")
			gate.Remove()
			job.Wait()
			if got := locked(t, lock); ended.Code != 0 || got["org/m"] != m.repo.Head("main") || got["org/slow"] != slow.Repo.Head("main") {
				t.Errorf("the file has %v after %v", got, ended)
			}
			if test.warns {
				wantText(t, []string{ended.Stdout, ended.Stderr}, "another job has meanwhile locked org/m@main")
			}
		})
	}
}
