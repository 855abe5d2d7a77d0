package inventory

import (
	"fmt"
	"testing"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/catalog/records"
)

// list records that a commit has so many files.
func (s shelf) list(id, digits string, files int) {
	body := `{"siblings":[{}`
	for range files - 1 {
		body += ",{}"
	}
	s.tables.Infos.Put(records.RevisionKey{Repo: model(id).Key(), Revision: commit(digits)}, records.Info{Body: []byte(body + "]}")})
}

func (s shelf) redirect(from, to string) {
	s.tables.Repos.Put(model(from).Key(), records.Repo{Repo: model(to), Public: true, Checked: time.Now()})
}

func (s shelf) wantRows(want string) {
	s.t.Helper()
	_, repos, err := s.Survey()
	must(s.t, err)
	got := ""
	for _, r := range repos {
		got += fmt.Sprintf("%v %.2s %v %s %d/%d, %d of %d B;", r.Names(), r.Commit.Commit, r.Refs, r.State, r.Files, r.TotalFiles, r.Bytes, r.AllBytes)
	}
	if got != want {
		s.t.Errorf("the rows are %q, want %q", got, want)
	}
}

func TestARepoIsShownAtItsCurrentCommit(t *testing.T) {
	s := newShelf(t)
	s.add("org/m", "aa", "{}", "old weights")
	s.wantRows("[org/m] aa [main] unknown 2/0, 13 of 13 B;")
	s.list("org/m", "aa", 2)
	s.wantRows("[org/m] aa [main] complete 2/2, 13 of 13 B;")

	s.list("org/m", "bb", 2)
	s.point("org/m", "main", "bb")
	s.wantRows("[org/m] bb [main] partial 0/2, 0 of 13 B;")
	if commits, _ := s.List(model("org/m"), ""); len(commits) != 2 || !commits[0].Current || commits[0].State != api.Partial {
		t.Errorf("the listing is %+v, want the current commit first although nothing of it is cached", commits)
	}
	s.add("org/m", "bb", "{}") // the old commit has it too, and is as recently used
	s.wantRows("[org/m] bb [main] partial 1/2, 2 of 13 B;")
}

func TestAllNamesOfARepoAreOneRow(t *testing.T) {
	s := newShelf(t)
	s.add("first", "aa", "old")
	s.add("second", "bb", "{}")
	s.add("Org/Third", "bb", "{}", "weights")
	s.list("second", "bb", 2)
	s.redirect("first", "second")
	s.redirect("second", "Org/Third")
	s.wantRows("[Org/Third first second] bb [main] complete 2/2, 9 of 12 B;")
	for _, name := range []string{"first", "second", "org/third"} {
		if commits, err := s.List(model(name), "main"); err != nil || len(commits) != 1 || commits[0].Commit != commit("bb") {
			t.Errorf("%s@main is %+v, %v", name, commits, err)
		}
	}

	found, err := s.Find(model("first"), "")
	must(t, err)
	_, err = s.Remove(found)
	must(t, err)
	if s.has("old") || s.has("{}") || s.has("weights") {
		t.Error("a removal by one name has left files of another")
	}
}

func TestANameThatHasGoneToAnotherRepoIsNotMerged(t *testing.T) {
	s := newShelf(t)
	s.add("org/old", "aa", "private")
	s.add("org/new", "bb", "x")
	s.tables.Repos.Put(model("org/old"), records.Repo{Repo: model("org/new"), ID: "1"})
	s.tables.Repos.Put(model("org/new"), records.Repo{Repo: model("org/new"), ID: "2", Public: true})
	s.wantRows("[org/old] aa [main] unknown 1/0, 7 of 7 B;[org/new] bb [main] unknown 1/0, 1 of 1 B;")
}
