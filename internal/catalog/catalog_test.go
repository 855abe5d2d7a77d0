package catalog

import (
	"strings"
	"testing"
	"time"

	"hfcache/internal/catalog/records"
	"hfcache/internal/hub"
	"hfcache/internal/testkit/hubtest"
)

var weights = hubtest.Generated(1, 10)

func smallModel() hubtest.Files {
	return hubtest.Files{"README.md": hubtest.Text("open"), "config.json": hubtest.Text("{}"), "w.bin": weights}
}

func setup(t *testing.T, mirror hubtest.Mirror, visibility hubtest.Visibility) (*rig, *hubtest.Repo) {
	t.Parallel()
	r := newRig(t, mirror)
	r.upstream.AddToken(bob)
	return r, r.upstream.AddRepo(model.ID, smallModel()).SetVisibility(visibility).Grant(alice)
}

func TestARecordFromTheFutureIsOld(t *testing.T) {
	r, repo := setup(t, hubtest.Mirror{}, hubtest.Private)
	must(r.file(alice, "main", "w.bin"))
	moved := repo.Commit("main", hubtest.Files{"new": hubtest.Text("")})
	r.step(-8 * time.Hour)
	if f := must(r.file(alice, "main", "w.bin")); f.Commit != moved {
		t.Error("the branch has stayed where it was")
	}
	repo.Revoke(alice)
	r.step(-8 * time.Hour)
	wantStatus(t, 404, errorOf(r.file(alice, "main", "w.bin")))
}

func TestAKeptReplyAgesWithItsBranchAndItsGrant(t *testing.T) {
	r, repo := setup(t, noAuthCheck, hubtest.Private)
	commit := repo.Head("main")
	must(r.tree(alice, commit, "expand=true"))
	must(r.tree(alice, "main", "expand=true"))
	wantStatus(t, 404, errorOf(r.file(alice, "main", "new")))
	repo.Commit("main", hubtest.Files{"new": hubtest.Text("")})
	r.step(refTTL)
	if tree := must(r.tree(alice, "main", "expand=true")); !strings.Contains(tree, `"new"`) {
		t.Errorf("the old tree is served: %s", tree)
	}
	must(r.file(alice, "main", "new"))
	r.down()
	must(r.tree(alice, commit, "expand=true"))
	r.step(authGrace)
	wantStatus(t, 503, errorOf(r.tree(alice, commit, "expand=true")))
}

func TestOneFileDoesNotLeadToItsNeighbours(t *testing.T) {
	r, _ := setup(t, hubtest.Mirror{}, hubtest.Gated)
	must(r.tree(alice, "main", ""))
	for token, want := range map[string]bool{alice: true, bob: false, "": false} {
		if _, ok := r.Position(must(r.file(token, "main", "README.md"))); ok != want {
			t.Errorf("token %q: reading ahead is %v", token, ok)
		}
	}
}

func TestUpstreamsOwnReplyShowsOnlyTheXetHashesThatCanBeUsed(t *testing.T) {
	r, _ := setup(t, noAuthCheck, hubtest.Gated)
	open := r.upstream.AddRepo("org/open", smallModel())
	for _, c := range []struct {
		repo           string
		offered, shown bool
	}{{open.ID(), true, true}, {open.ID(), false, false}, {model.ID, true, false}} {
		q := query(hub.OpTree, hub.Repo{Kind: hub.Model, ID: c.repo}, "main", "expand=true")
		q.Xet = func(File) bool { return c.offered }
		if body := string(must(r.API(r.request(alice), q)).Body); strings.Contains(body, "xetHash") != c.shown || !strings.Contains(body, weights.SHA256()) {
			t.Errorf("%+v: %s", c, body)
		}
	}
}

func TestABareAnswerOpensNoDigest(t *testing.T) {
	r, repo := setup(t, hubtest.Mirror{ETag: hubtest.OpaqueETag, NoCommit: true, Bare: true}, hubtest.Gated)
	must(r.tree(alice, "main", ""))
	// Something answers for this one file, and with its size.
	r.upstream.Inject(hubtest.Match{Path: "/org/model/resolve/"}, hubtest.Answer(200, "application/octet-stream", "0123456789", "ETag", `"other"`))
	r.records.Listings.Put(records.RevisionKey{Repo: model, Revision: repo.Head("main")},
		records.NewListing([]records.Entry{{Type: records.TypeFile, Path: "w.bin", Size: 10, LFS: &records.LFS{OID: weights.SHA256(), Size: 10}}}))
	wantStatus(t, 502, errorOf(r.file(bob, repo.Head("main"), "w.bin")))
}

func TestAMirrorsBare404EndsAGrant(t *testing.T) {
	r, repo := setup(t, hubtest.PlainMirror(), hubtest.Private)
	r.upstream.AddRepo("org/open", smallModel())
	must(r.File(r.request(""), hub.Repo{Kind: hub.Model, ID: "org/open"}, "main", "w.bin", Announce))
	for _, path := range []string{"w.bin", "config.json"} {
		must(r.file(alice, "main", path))
	}
	r.step(authTTL)
	wantStatus(t, 404, errorOf(r.file(alice, "main", "absent")))
	r.down()
	must(r.file(alice, "main", "config.json"))
	r.up()
	repo.Revoke(alice)
	wantStatus(t, 404, errorOf(r.file(alice, "main", "w.bin")))
	r.down()
	wantStatus(t, 503, errorOf(r.file(alice, "main", "config.json")))
}

func TestARefusedDownloadEndsTheGrant(t *testing.T) {
	r, _ := setup(t, hubtest.Mirror{}, hubtest.Gated)
	f := must(r.file(alice, "main", "w.bin"))
	r.down()
	r.Refused(f, hub.Errorf(403, "the signed URL has expired"))
	must(r.file(alice, "main", "w.bin"))
	r.Refused(f, &hub.Error{Status: 403, Code: hub.CodeGatedRepo})
	wantStatus(t, 503, errorOf(r.file(alice, "main", "w.bin")))
}

func TestOnlyThoseWithAccessSeeARepo(t *testing.T) {
	r, repo := setup(t, hubtest.Mirror{}, hubtest.Gated)
	must(r.file(alice, "main", "w.bin"))
	must(r.file(bob, "main", "README.md"))
	if !r.Visible(alice, model) || r.Visible(bob, model) || r.Visible("", model) || !r.Restricted(model) {
		t.Error("a gated repo is misjudged")
	}
	r.step(authGrace)
	if r.Visible(alice, model) {
		t.Error("a grant has outlasted its grace")
	}
	repo.SetVisibility(hubtest.Public)
	must(r.file("", "main", "w.bin"))
	if !r.Visible("", model) || r.Restricted(model) {
		t.Error("a public repo is misjudged")
	}
}
