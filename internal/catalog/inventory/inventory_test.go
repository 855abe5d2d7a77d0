package inventory

import (
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/catalog/records"
	"hfcache/storage/digest"
)

func TestACommitCountsSharedContentOnce(t *testing.T) {
	s := newShelf(t)
	s.add("Org/M", "a", "twice", "twice", "gone")
	s.point("org/m", "v1", "a")
	must(t, s.store.Remove(digest.SHA256(etagOf("gone"))))
	h := s.one("org/m", "main")
	if h.Repo.ID != "Org/M" || h.Files != 2 || h.Bytes != 5 || h.TotalFiles != 0 || h.Complete || !slices.Equal(h.Refs, []string{"main", "v1"}) {
		t.Errorf("%+v", h)
	}
	key := records.RevisionKey{Repo: h.Repo.Key(), Revision: h.Commit}
	for body, complete := range map[string]bool{`{"siblings": [{}, {}, {}]}`: false, `{"siblings": [{}, {}]}`: true} {
		s.tables.Infos.Put(key, records.Info{Body: []byte(body)})
		if h := s.one("org/m", "main"); h.Complete != complete {
			t.Errorf("with %s: %+v", body, h)
		}
	}
}

// The status page counts every commit, also in a server with little memory.
func TestCountingKeepsNoFileInMemory(t *testing.T) {
	s := newShelf(t)
	c, entries := api.Commit{Repo: model("org/large"), Commit: commit("a")}, make([]records.Entry, 30_000)
	for i := range entries {
		entries[i] = records.Entry{Type: records.TypeFile, Path: fmt.Sprintf("%06d", i), Size: 1, OID: commit("b")}
	}
	s.tables.Listings.Put(records.RevisionKey{Repo: c.Repo, Revision: c.Commit}, records.NewListing(entries))
	allocated := func(work func()) int {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		work()
		runtime.ReadMemStats(&after)
		return int(after.TotalAlloc - before.TotalAlloc)
	}
	looking := allocated(func() {
		s.eachFile(c, func(e records.Entry) bool {
			s.cachedOf(c, e)
			return true
		})
	})
	counting := allocated(func() { s.count(&c) })
	if perFile := (counting - looking) / len(entries); perFile > 16 || c.TotalFiles != len(entries) {
		t.Errorf("counted %d files, with %d bytes for each", c.TotalFiles, perFile)
	}
}

func TestFind(t *testing.T) {
	s := newShelf(t)
	s.add("org/m", "abcd1", "one")
	s.add("org/m", "abcd2", "two")
	s.point("org/m", "abcd2", "abcd1") // a branch that looks like a commit
	for revision, want := range map[string]string{"main": "abcd2", "abcd1": "abcd1", "abcd2": "abcd1", commit("abcd2"): "abcd2"} {
		if got := s.one("ORG/m", revision).Commit; got != commit(want) {
			t.Errorf("%s is %s", revision, got)
		}
	}
	if all, err := s.Find(model("org/m"), ""); err != nil || len(all) != 2 {
		t.Error(all, err)
	}
	if _, err := s.Find(model("org/m"), "abcd"); err == nil || !strings.Contains(err.Error(), "give more digits") {
		t.Error(err)
	}
	for id, revision := range map[string]string{"org/m": "abc", "org/other": ""} {
		if _, err := s.Find(model(id), revision); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s@%s: %v", id, revision, err)
		}
	}
}

func TestRemoveSparesWhatAnotherCommitHas(t *testing.T) {
	s := newShelf(t)
	s.add("org/m", "a", "its own", "shared")
	s.add("org/fork", "b", "shared")
	freed, err := s.Remove([]api.Commit{s.one("org/m", "main")})
	if err != nil || freed != int64(len("its own")) || s.has("its own") || !s.has("shared") || len(s.all()) != 1 || len(s.tables.RefsOf(model("org/m"))) > 0 {
		t.Errorf("freed %d, left %+v: %v", freed, s.all(), err)
	}
}

func TestSweepDropsOnlyOldRecordsWithoutUse(t *testing.T) {
	s := newShelf(t)
	for _, name := range []string{"cached", "pinned", "empty"} {
		s.add("org/"+name, "a", name)
	}
	must(t, s.Pin(s.one("org/pinned", "main")))
	grant := records.GrantKey{Repo: model("org/cached"), Token: "hf_token"}
	s.tables.Grants.Put(grant, records.Grant{})
	_ = s.store.PutRecord(records.ScopeFolder("job")+"/scope", nil)
	s.ageRecords(31 * day)
	s.add("org/recent", "a", "recent")
	for _, name := range []string{"pinned", "empty", "recent"} {
		must(t, s.store.Remove(digest.SHA256(etagOf(name))))
	}
	// The scope, and the empty repo with its commit; then the grant.
	for _, step := range []struct {
		grace          time.Duration
		dryRun         bool
		removed, repos int
	}{{0, true, 4, 4}, {60 * day, false, 3, 3}, {0, false, 1, 3}} {
		if removed, err := s.Sweep(t.Context(), step.grace, step.dryRun); err != nil || removed != step.removed || len(s.all()) != step.repos {
			t.Errorf("%+v: removed %d, left %d: %v", step, removed, len(s.all()), err)
		}
	}
	if _, err := s.Find(model("org/empty"), ""); err == nil {
		t.Error("the wrong repo was swept")
	}
}
