package peers

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"hfcache/internal/api"
	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

func TestPrefetchWarmsAllPeersAndNamesTheOthers(t *testing.T) {
	f := newFleet(t, 4)
	for i := range 2 {
		f.start(i)
	}
	f.start(2, "HFCACHE_MAX_SIZE=1MiB") // and the last is dead
	repo, path, file := f.gatedModel()
	repo.Commit("main", hubtest.Files{"more": hubtest.Generated(2, mib)})
	cmd := harness.Command(t, "prefetch", "--all-peers", "--endpoint", f.members[0].URL, "org/gated")
	cmd.Env = append(cmd.Env, "HF_TOKEN="+alice)
	got := harness.Exec(t, cmd)
	for i, want := range []string{"", "", "the plan does not fit", "it cannot be reached"} {
		if named := strings.Contains(got.Stdout+got.Stderr, "peer "+f.members[i].link.addr+" is not warm: "+want); got.Code != 1 || named != (want != "") {
			t.Fatalf("member %d: %v", i, got)
		}
	}
	f.hub.Down()
	f.members[0].Kill()
	f.members[2].Kill()
	check(t, f.members[1].fetch(path, alice, file))

	// Only members are relayed to, and only a prefetch's routes.
	resp, err := client.Post(f.members[1].URL+api.MembersPath+"/"+strings.TrimPrefix(f.hub.URL, "http://")+api.FlushPath, "application/json", strings.NewReader("{}"))
	check(t, err)
	if _ = resp.Body.Close(); !strings.Contains(resp.Header.Get("X-Error-Message"), "no member") {
		t.Errorf("a relay to another address: %s %v", resp.Status, resp.Header)
	}
	wantStatus(t, f.members[1].URL+api.MembersPath+"/"+f.members[1].link.addr+"/-/peer/blob", "", http.StatusNotFound)
}

// A rolling upgrade replaces one member while the prefetch runs.
func TestPrefetchWarmsTheMembersOfItsEnd(t *testing.T) {
	f := newFleet(t, 3)
	entry, joining, leaving := f.start(0), f.start(1), f.members[2]
	path, file := f.model(1, mib)
	target, err := url.Parse(entry.URL)
	check(t, err)
	var asked atomic.Int32
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != api.MembersPath {
			httputil.NewSingleHostReverseProxy(target).ServeHTTP(w, r)
			return
		}
		other := joining
		if asked.Add(1) == 1 {
			other = leaving
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(api.Members{Members: []string{entry.link.addr, other.link.addr}})
	}))
	defer front.Close()

	repo, _, _ := strings.Cut(path[1:], "/resolve/")
	got := harness.Run(t, "prefetch", "--all-peers", "--endpoint", front.URL, repo).OK(t)
	if !strings.Contains(got.Stdout+got.Stderr, "peer "+leaving.link.addr+" left the fleet") {
		t.Error(got)
	}
	f.hub.Down()
	entry.Kill()
	check(t, joining.fetch(path, "", file))
}

func TestAllPeersOfALoneCacheIsThatCache(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	hub.AddRepo("org/model", hubtest.Files{"config.json": hubtest.Text("{}")})
	if got := harness.Run(t, "prefetch", "--all-peers", "--upstream", hub.URL, "org/model").OK(t); !strings.Contains(got.Stdout+got.Stderr, "has no peers") {
		t.Error(got)
	}
}
