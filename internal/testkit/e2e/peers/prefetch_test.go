package peers

import (
	"net/http"
	"strings"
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

func TestAllPeersOfALoneCacheIsThatCache(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	hub.AddRepo("org/model", hubtest.Files{"config.json": hubtest.Text("{}")})
	if got := harness.Run(t, "prefetch", "--all-peers", "--upstream", hub.URL, "org/model").OK(t); !strings.Contains(got.Stdout+got.Stderr, "has no peers") {
		t.Error(got)
	}
}
