//go:build clients

package clients

import (
	"encoding/json"
	"testing"

	"hfcache/internal/testkit/hubtest"
)

func TestExceptions(t *testing.T) {
	t.Parallel()
	for _, p := range []python{hub2, hub1, hub0} {
		t.Run(string(p), func(t *testing.T) { testExceptions(t, p) })
	}
}

func testExceptions(t *testing.T, p python) {
	t.Parallel()
	r := newRig(t)
	small := hubtest.Files{"README.md": model["README.md"], "config.json": model["config.json"]}
	r.hub.AddRepo("org/private", small).SetVisibility(hubtest.Private).Grant(member)
	r.hub.AddRepo("org/gated", small).SetVisibility(hubtest.Gated).Grant(member)
	cases := []struct{ Repo, Revision, File, Token, want string }{
		// These fill the cache, which must change none of the refusals after them.
		{"org/private", "main", "", member, "nothing"},
		{"org/gated", "main", "", member, "nothing"},

		{"org/absent", "main", "config.json", "", "RepositoryNotFoundError"},
		{"org/absent", "main", "", "", "RepositoryNotFoundError"},
		{"org/absent", "main", "config.json", outsider, "RepositoryNotFoundError"},
		{"org/private", "main", "config.json", "", "RepositoryNotFoundError"},
		{"org/private", "main", "config.json", outsider, "RepositoryNotFoundError"},
		{"org/private", "main", "", outsider, "RepositoryNotFoundError"},
		{"org/private", "main", "config.json", "hf_invalid", "HfHubHTTPError"},
		{"org/gated", "main", "config.json", "", "GatedRepoError"},
		{"org/gated", "main", "config.json", outsider, "GatedRepoError"},
		{"org/gated", "main", "", outsider, "GatedRepoError"},
		{"org/gated", "main", "README.md", "", "nothing"},
		{"org/Model", "absent", "config.json", "", "RevisionNotFoundError"},
		{"org/Model", "absent", "", "", "RevisionNotFoundError"},
		{"org/Model", "main", "absent.json", "", "RemoteEntryNotFoundError"},
	}
	encoded, err := json.Marshal(cases)
	if err != nil {
		t.Fatal(err)
	}
	for _, state := range []string{"first", "again"} {
		raised := printed[[]string](t, p.run(r.job(), "errors", string(encoded)))
		for i, c := range cases {
			if raised[i] != c.want && (c.want != "RemoteEntryNotFoundError" || raised[i] != "EntryNotFoundError") { // its name in 0.x
				t.Errorf("%s: %+v raised %s", state, c, raised[i])
			}
		}
	}
}

func TestGatedRepo(t *testing.T) {
	each(t, []client{hub2.withXet(), javascript(), curl()}, func(t *testing.T, c client) {
		r := newRig(t)
		r.repo.SetVisibility(hubtest.Gated)
		r.coldWarmDown(func() {
			r.fetch(c, r.job().as(member))
		})
		// The Hub cannot be asked now, and the files are there for the taking.
		wantRefused := func(c client) {
			for _, token := range []string{"", outsider} {
				if _, result := c.download(r.job().as(token), r.repo); result.Code == 0 {
					t.Errorf("token %q got a gated repo", token)
				}
			}
		}
		wantRefused(curl())
		if err := r.hub.Up(); err != nil {
			t.Fatal(err)
		}
		wantRefused(c)
	})
}
