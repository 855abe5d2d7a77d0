package proxy_test

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"hfcache/internal/testkit/hubtest"
)

const (
	alice  = "hf_alice_secret"
	bob    = "hf_bob_secret"
	config = "/org/model/resolve/main/config.json"
	shard  = "/org/model/resolve/main/model.safetensors"
)

// refused checks that no route gives a token the model's files.
func refused(c *cache, repo *hubtest.Repo, token string) {
	c.t.Helper()
	commit := repo.Head("main")
	for _, target := range []string{
		config, shard, repo.ResolvePath(commit, "model.safetensors"), "/ORG/MODEL/resolve/main/config.json", "/-/jobs/j" + shard,
		"/api/resolve-cache/models/org/model/" + commit + "/config.json", "/api/models/org/model/xet-read-token/" + commit,
		"/api/models/org/model/auth-check",
	} {
		c.get(target, as(token)...).denied()
		c.head(target, as(token)...).denied()
	}
	if _, err := c.prefetch("org/model", token); err == nil {
		c.t.Errorf("%q may prefetch", token)
	}
}

func TestAGatedFileGoesOnlyToATokenThatUpstreamAllows(t *testing.T) {
	files := smallModel()
	upstream, repo, c := setup(t, options{}, files)
	repo.SetVisibility(hubtest.Gated).Grant(alice)
	upstream.AddToken(bob)
	must(c.prefetch("org/model", alice))
	c.get(shard, as(alice)...).holds(files["model.safetensors"].Bytes())
	for _, token := range []string{"", bob, "hf_invalid"} {
		if token != "hf_invalid" {
			c.get("/org/model/resolve/main/README.md", as(token)...).is(200)
			c.get("/api/models/org/model", as(token)...).is(200)
			if tree := c.get("/api/models/org/model/tree/main?recursive=true", as(token)...).is(200); bytes.Contains(tree.body, []byte(files["model.safetensors"].XetHash())) {
				t.Error("a hash that the Hub masks was shown")
			}
		}
		refused(c, repo, token)
	}
	c.get("/api/models/org/model/tree/main", as(alice)...).says(files["model.safetensors"].SHA256())

	if leaked := upstream.LeakedTokens(); len(leaked) > 0 {
		t.Errorf("tokens reached the CDN: %v", leaked)
	}
	c.stop()
	written := c.log.String()
	_ = filepath.WalkDir(c.dir, func(path string, _ fs.DirEntry, _ error) error {
		content, _ := os.ReadFile(path)
		written += path + string(content)
		return nil
	})
	if strings.Contains(written, "_secret") {
		t.Error("a token is in the log or on the disk")
	}
}

func TestPrivateListingsStayPrivate(t *testing.T) {
	upstream, repo, c := setup(t, options{}, smallModel())
	repo.SetVisibility(hubtest.Private).Grant(alice)
	upstream.AddToken(bob)
	api := "/api/models/org/model"
	for _, target := range []string{api, api + "/revision/" + repo.Head("main"), api + "/tree/main", api + "/tree/main?expand=true", api + "/refs", api + "?blobs=true"} {
		c.get(target, as(alice)...).is(200)
		c.get(target).is(401)
		c.get(target, as(bob)...).is(404)
	}
	c.head("/org/model/resolve/main/absent", as(alice)...).has("X-Error-Code", "EntryNotFound")
	c.head("/org/model/resolve/main/absent", as(bob)...).has("X-Error-Code", "RepoNotFound")
	refused(c, repo, bob)
}

func TestAccessIsAskedAgainAfterItsTTL(t *testing.T) {
	upstream, repo, c := setup(t, options{authTTL: brief}, smallModel())
	must(c.prefetch("org/model", ""))
	repo.SetVisibility(hubtest.Gated).Grant(alice)
	expire()
	c.get(shard, as(alice)...).is(200)
	refused(c, repo, "")
	repo.Revoke(alice)
	expire()
	refused(c, repo, alice)

	offline := start(t, upstream.URL, options{dir: c.dir, offline: true})
	for _, token := range []string{"", alice} {
		offline.get(shard, as(token)...).is(503)
	}
}

func TestANewlyApprovedTokenWorksAtOnce(t *testing.T) {
	upstream, repo, c := setup(t, options{}, smallModel())
	repo.SetVisibility(hubtest.Gated)
	upstream.AddToken(alice)
	c.get(shard, as(alice)...).is(403)
	repo.Grant(alice)
	c.get(shard, as(alice)...).is(200)
	must(c.prefetch("org/model", alice))
}

func TestAMirrorWithoutAuthCheckGrantsFileByFile(t *testing.T) {
	t.Parallel()
	upstream := hubtest.StartMirror(t, hubtest.Mirror{MissingStatus: 403, MissingRoutes: []string{"auth-check"}})
	repo := upstream.AddRepo("org/model", smallModel()).SetVisibility(hubtest.Gated).Grant(alice)
	upstream.AddToken(bob)
	c := start(t, upstream.URL, shortTTLs)
	must(c.prefetch("org/model", alice))
	c.get("/org/model/resolve/main/README.md", as(bob)...).is(200)
	for _, token := range []string{"", bob} {
		c.get(shard, as(token)...).has("X-Error-Code", "GatedRepo")
	}
	upstream.Down()
	expire()
	c.get(shard, as(alice)...).is(200).has("X-Hfcache", "stale")

	if err := upstream.Up(); err != nil {
		t.Fatal(err)
	}
	repo.Revoke(alice)
	c.untilAsked(config, as(alice)...)
	c.get(config, as(alice)...).is(403)
	c.stop()
	start(t, upstream.URL, options{dir: c.dir, offline: true}).get(shard, as(alice)...).is(503)
}

func TestAGrantOutlivesAnOutageOnlyForItsGrace(t *testing.T) {
	upstream, repo, c := setup(t, options{authTTL: brief, authGrace: time.Hour}, smallModel())
	repo.SetVisibility(hubtest.Gated).Grant(alice).Grant(bob)
	must(c.prefetch("org/model", alice))
	upstream.Down()
	expire()
	c.get(shard, as(alice)...).is(200).has("X-Hfcache", "stale")
	c.stop()
	offline := start(t, upstream.URL, options{dir: c.dir, offline: true, authTTL: brief, authGrace: time.Hour})
	offline.get(shard, as(alice)...).is(200)
	offline.get(shard, as(bob)...).is(503)
	offline.get(shard).is(503)
	start(t, upstream.URL, options{dir: c.dir, offline: true, authTTL: brief, authGrace: brief}).get(shard, as(alice)...).is(503)
}

func TestAMirrorWithoutAuthCheckStillAnswersFromItsListing(t *testing.T) {
	t.Parallel()
	upstream := hubtest.StartMirror(t, hubtest.Mirror{MissingStatus: 404, MissingRoutes: []string{"auth-check"}})
	repo := upstream.AddRepo("org/model", smallModel()).SetVisibility(hubtest.Gated).Grant(alice)
	c := start(t, upstream.URL, options{})
	must(c.prefetch("org/model", alice))
	c = c.offline(shortTTLs)
	tree := "/api/models/org/model/tree/" + repo.Head("main") + "?recursive=true"
	c.get(tree, as(alice)...).is(200).says("sub/vocab.txt")
	c.head("/org/model/resolve/main/absent", as(alice)...).is(404)
	c.get(tree, as(bob)...).is(503)
}

func TestAMirrorThatWantsATokenHasNoPublicRepos(t *testing.T) {
	t.Parallel()
	upstream := hubtest.StartMirror(t, hubtest.Mirror{MissingStatus: 404, MissingRoutes: []string{"auth-check"}})
	upstream.AddRepo("org/model", smallModel())
	upstream.AddToken(alice)
	upstream.Inject(hubtest.Match{Token: hubtest.Anonymous}, hubtest.Status(401))
	c := start(t, upstream.URL, options{})
	c.get(config, as(alice)...).is(200)
	c.get(config).is(401)
}
