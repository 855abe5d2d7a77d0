package shared

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/e2e/shared/site"
	"hfcache/internal/testkit/hubtest"
)

const group = 61000

// asUser runs commands under a uid with a primary group of its own and umask 077.
func asUser(s *site.Site, uid uint32, groups ...uint32) *site.Site {
	return s.With(func(cmd *exec.Cmd) {
		cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `umask 077 && exec "$@"`, "sh"}, cmd.Args...)
		cmd.Dir, cmd.Env = "/", append(cmd.Env, "HF_HOME="+filepath.Join(s.Root, "no-home"))
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid, Groups: groups}}
	})
}

func rootSite(t *testing.T) *site.Site {
	s := site.New(t)
	if err := os.Chown(s.Root, -1, group); os.Geteuid() != 0 || err != nil {
		t.Skip("running as other users takes root")
	}
	return s
}

func twoUsers(t *testing.T) (ann, bob *site.Site) {
	s := rootSite(t)
	s.Run("init", "--group", fmt.Sprint(group)).OK(t)
	return asUser(s, 61001, group), asUser(s, 61002, group)
}

func TestUsersTakeOverFromEachOther(t *testing.T) {
	t.Parallel()
	for _, signal := range []os.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		t.Run(signal.String(), func(t *testing.T) {
			ann, bob := twoUsers(t)
			takeOver(t, bob, signal, ann.Serve(), bob.Serve())
		})
	}
}

func TestUsersManageEachOthersFiles(t *testing.T) {
	ann, bob := twoUsers(t)
	used, idle, pinned, late := ann.Model("org/used", 2*mib), ann.Model("org/idle", 2*mib), ann.Model("org/pinned", 2*mib), ann.Model("org/late", 2*mib)
	anns, bobs := ann.Serve(), bob.Serve("--max-size", "7.5MiB")
	ann.Fill(anns, pinned, used, idle)
	ann.Run("pin", "org/pinned").OK(t)
	anns.Stop().OK(t)
	site.Must(t, os.RemoveAll(filepath.Join(ann.Dir, "index")))

	ann.Hub.Reset()
	bob.Fill(bobs, used)
	if requests := ann.Hub.Requests(hubtest.Match{}); len(requests) > 0 {
		t.Errorf("another user's file was not a hit: %v", requests)
	}
	bob.Fill(bobs, late)
	bob.WantCached(false, idle)
	bob.WantCached(true, used, pinned)

	bob.Run("unpin", "org/pinned").OK(t)
	bob.Run("rm", "org/pinned").OK(t)
	bob.Run("pin", "org/used").OK(t)
	ann.Run("verify").OK(t)
	ann.Run("gc", "--max-size", "3MiB").OK(t)
	ann.WantCached(false, pinned, late)
	ann.WantCached(true, used)

	if outsider := asUser(ann, 61003).Run("ls"); outsider.Code != 1 || !strings.Contains(outsider.Stderr, "hfcache init") {
		t.Errorf("someone outside the group: %v", outsider)
	}
	for _, log := range []string{anns.Log(), bobs.Log()} {
		if strings.Contains(log, "permission denied") {
			t.Error(log)
		}
	}
}

func TestUserCollectsAnothersLeftovers(t *testing.T) {
	ann, bob := twoUsers(t)
	killed := ann.Serve()
	ann.Hub.Inject(cdnGets, hubtest.HoldAt(gateAt))
	startAll(t, ann.Model("org/model", modelSize), killed)
	noteAbsence(t, ann, killed)
	killed.Kill()
	site.Age(t, ann.Dir, 8*day)

	bob.Run("gc").OK(t)
	if left := append(bob.Glob("partial/*"), bob.Glob("index/*/*")...); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestInitGivesAUsedCacheToAGroup(t *testing.T) {
	s := rootSite(t)
	old, added := s.Model("org/old", 2*mib), s.Model("org/added", 2*mib)
	s.Run("prefetch", "org/old").OK(t)
	s.Run("init", "--group", fmt.Sprint(group)).OK(t)

	s.Hub.Reset()
	s.Fill(asUser(s, 61001, group).Serve(), old, added)
	if fetched := s.Hub.FileBytes(); fetched != added.Size() {
		t.Errorf("upstream sent %d bytes", fetched)
	}
}

func TestPrefetchServesAnotherProcessInAnOutage(t *testing.T) {
	s := site.New(t)
	const alice, mallory = "hf_aliceAliceAliceAlice", "hf_malloryMalloryMallory"
	public, gated := s.Model("org/public", 2*mib), s.Model("org/gated", 2*mib)
	gated.Repo.SetVisibility(hubtest.Gated).Grant(alice)
	s.Hub.AddToken(mallory)
	before := s.Serve()
	if d := gated.Get(before.URL, site.Bearer(mallory)...); d.Status != 403 {
		t.Errorf("a token without a grant got status %d", d.Status)
	}
	prefetch := s.With(func(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, "HF_TOKEN="+alice) }).Run("prefetch", "org/public", "org/gated").OK(t)
	s.Hub.Down()

	after, offline := s.Serve("--ref-ttl", "1ms", "--auth-ttl", "1ms"), s.Serve("--offline")
	answers := make(chan *site.Download)
	for _, server := range []*harness.Server{before, after, offline} {
		site.Must(t, public.Get(server.URL).Finish())
		site.Must(t, gated.Get(server.URL, site.Bearer(alice)...).Finish())
		// These wait for the Hub to come back, so they wait together.
		go func() { answers <- gated.Get(server.URL) }()
		go func() { answers <- gated.Get(server.URL, site.Bearer(mallory)...) }()
	}
	for range 6 {
		if d := <-answers; d.Status < 400 {
			t.Errorf("a gated file got status %d without a grant", d.Status)
		}
	}

	written := map[string]string{"the logs": prefetch.Stdout + prefetch.Stderr + before.Stop().Stderr + after.Stop().Stderr + offline.Stop().Stderr}
	site.Walk(s.Dir, func(path string, _ fs.FileInfo) {
		content, _ := os.ReadFile(path)
		written[path] = path + string(content)
	})
	for where, text := range written {
		if strings.Contains(text, alice) || strings.Contains(text, mallory) {
			t.Errorf("a token is in %s", where)
		}
	}
}
