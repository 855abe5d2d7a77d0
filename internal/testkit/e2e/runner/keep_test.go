package runner

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/e2e/shared/site"
)

func TestKeepsAreSaidShownAndReleased(t *testing.T) {
	m := newMachine(t)
	m.Model("org/other", modelSize)
	server := m.Serve("--max-keep-size=1500KiB")
	prefetch := func(args ...string) []string {
		return site.JSON[result](m.Site, 0, "prefetch", append(args, "--endpoint", server.URL)...).Warnings
	}
	// A plan that fetches nothing.
	head := m.repo.Head("main")
	_, err := api.NewClient(server.URL, "").Plan(t.Context(), api.PlanRequest{KeepSeconds: 3600, Selections: []api.Selection{
		{Repo: hub.Repo{Kind: hub.Model, ID: "org/m"}, Commit: head, Files: []string{weights}},
	}})
	site.Must(t, err)
	wantText(t, prefetch("org/other"), "1.0 MiB of the files may be evicted", "--max-keep-size")
	if keeps := m.ls().Keeps; len(keeps) != 1 || keeps[0].Files != 0 || keeps[0].TotalFiles != 1 || keeps[0].Commits[0] != "org/m@"+head {
		t.Fatalf("%+v", keeps)
	}
	site.Age(t, filepath.Join(m.Dir, "records/keeps"), 2*time.Minute)
	if warnings := prefetch("org/other", "--job=night"); len(warnings) > 0 {
		t.Errorf("the idle plan still holds its room: %v", warnings)
	}

	ls := m.ls()
	wantText(t, []string{m.Run("ls").OK(t).Stdout}, "complete, kept", ls.Keeps[1].ID, "night", "org/other")
	if m.Run("release", "nothing").Code != 1 || m.Run("release").Code != 2 || ls.Commits[0].KeptUntil == "" {
		t.Errorf("%+v", ls)
	}
	m.Run("release", ls.Keeps[1].ID).OK(t)
	if ls := m.ls(); len(ls.Keeps) != 1 || ls.Commits[0].KeptUntil != "" {
		t.Errorf("%+v", ls)
	}
	if m.Run("release", "--all").OK(t); len(m.ls().Keeps) > 0 {
		t.Error("a keep is left")
	}
}

func TestRunReleasesOnlyItsOwnKeep(t *testing.T) {
	m := newMachine(t)
	server, list := m.Serve(), filepath.Join(m.Root, "list")
	site.Must(t, os.WriteFile(list, []byte("org/m\n"), 0o644))
	m.Run("prefetch", "--endpoint", server.URL, "--job=other", "org/m").OK(t)
	during := m.Run("run", "--endpoint", server.URL, "--job=mine", "--from", list, "--", harness.Binary(t), "ls", "--dir", m.Dir).OK(t)
	wantText(t, []string{during.Stdout}, "mine", "other")
	if keeps := m.ls().Keeps; len(keeps) != 1 || keeps[0].Job != "other" {
		t.Errorf("%+v", keeps)
	}
}
