package links

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"hfcache/internal/api"
	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/e2e/shared/site"
)

const (
	mib   = site.MiB
	token = "hf_memberMember"
)

var must = site.Must

func TestMain(m *testing.M) { site.Main(m) }

// client keeps a cache as huggingface_hub does.
type client struct {
	t                    *testing.T
	endpoint, cache, key string
}

func (c client) as(token string) client {
	c.key = token
	return c
}

func (c client) send(method, path string) (*http.Response, []byte) {
	c.t.Helper()
	req, err := http.NewRequestWithContext(c.t.Context(), method, c.endpoint+path, nil)
	must(c.t, err)
	if req.Close = true; c.key != "" {
		req.Header.Set("Authorization", "Bearer "+c.key)
	}
	resp, err := harness.Client.Transport.RoundTrip(req)
	must(c.t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	must(c.t, err)
	return resp, body
}

func (c client) head(m site.Model) int {
	c.t.Helper()
	resp, _ := c.send(http.MethodHead, m.Path)
	return resp.StatusCode
}

func (c client) folder(m site.Model) string {
	return filepath.Join(c.cache, "models--"+strings.ReplaceAll(m.Repo.ID(), "/", "--"))
}

func (c client) blob(m site.Model) string { return filepath.Join(c.folder(m), "blobs", m.ETag()) }

func (c client) path(m site.Model) string {
	return filepath.Join(c.folder(m), "snapshots", m.Repo.Head("main"), site.Weights)
}

// lock waits for the lock under which the client downloads a file.
func (c client) lock(m site.Model) *os.File {
	c.t.Helper()
	path := filepath.Join(c.cache, ".locks", filepath.Base(c.folder(m)), m.ETag()+".lock")
	must(c.t, os.MkdirAll(filepath.Dir(path), 0o777))
	lock, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o664)
	must(c.t, err)
	harness.Eventually(c.t, "the client's lock", func() bool { return syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil })
	return lock
}

// load is hf_hub_download. It reports whether it had to download.
func (c client) load(m site.Model) (downloaded bool) {
	c.t.Helper()
	if status := c.head(m); status != http.StatusOK {
		c.t.Fatalf("HEAD %s: %d", m.Path, status)
	}
	blob, path := c.blob(m), c.path(m)
	must(c.t, os.MkdirAll(filepath.Dir(blob), 0o777))
	must(c.t, os.MkdirAll(filepath.Dir(path), 0o777))
	defer c.lock(m).Close()
	if _, err := os.Stat(blob); err != nil {
		_, body := c.send(http.MethodGet, m.Path)
		must(c.t, os.WriteFile(blob+".incomplete", body, 0o666))
		must(c.t, os.Rename(blob+".incomplete", blob))
		downloaded = true
	}
	if _, err := os.Lstat(path); err != nil {
		must(c.t, os.Symlink("../../blobs/"+m.ETag(), path))
	}
	must(c.t, os.MkdirAll(filepath.Join(c.folder(m), "refs"), 0o777))
	must(c.t, os.WriteFile(filepath.Join(c.folder(m), "refs", "main"), []byte(m.Repo.Head("main")), 0o666))
	c.wantWhole(m)
	return downloaded
}

func (c client) wantWhole(models ...site.Model) {
	c.t.Helper()
	for _, m := range models {
		if got, err := os.ReadFile(c.path(m)); err != nil || !bytes.Equal(got, m.Bytes()) {
			c.t.Errorf("the job's %s is not whole: %d bytes, %v", m.Repo.ID(), len(got), err)
		}
	}
}

func (c client) wantLinked(models ...site.Model) {
	c.t.Helper()
	for _, m := range models {
		if c.load(m) {
			c.t.Errorf("%s was downloaded", m.Repo.ID())
		}
	}
}

func (c client) wantDownloaded(m site.Model) {
	c.t.Helper()
	if !c.load(m) {
		c.t.Errorf("%s was linked", m.Repo.ID())
	}
}

func (c client) report() (report api.Report) {
	c.t.Helper()
	_, body := c.send(http.MethodGet, api.ReportPath)
	must(c.t, json.Unmarshal(body, &report))
	return report
}

// job is a `run` whose command waits, so that the test can act as its client.
type job struct {
	client
	*harness.Process
	view  string
	input io.Closer
}

func runCommand(s *site.Site, flags ...string) *exec.Cmd {
	if !slices.Contains(flags, "--endpoint") {
		flags = append(flags, "--upstream", s.Hub.URL)
	}
	return s.Command("run", flags...)
}

// startJob runs --link with its own cache, unless flags name an endpoint. What follows "--" in them is added to the command.
func startJob(t *testing.T, s *site.Site, flags ...string) *job {
	t.Helper()
	var words []string
	if at := slices.Index(flags, "--"); at >= 0 {
		flags, words = flags[:at], flags[at:]
	}
	cmd := runCommand(s, append([]string{"--link", "--json", "--log-level", "error"}, flags...)...)
	cmd.Args = append(cmd.Args, "--", "sh", "-c", `exec 3>&- 4>&- 5>&- 6>&- 7>&- 8>&- 9>&-; echo "$HF_ENDPOINT|$HF_HUB_CACHE|$HFCACHE_VIEW"; exec cat >/dev/null 2>&1`)
	cmd.Args = append(cmd.Args, words...)
	stdin, input, err := os.Pipe()
	must(t, err)
	defer stdin.Close()
	t.Cleanup(func() { _ = input.Close() })
	cmd.Stdin = stdin
	j := &job{Process: harness.Start(t, cmd), input: input}
	harness.Eventually(t, "the command to start", func() bool { return j.Exited() || strings.Contains(j.Stdout(), "\n") })
	env := strings.Split(strings.TrimSpace(j.Stdout()), "|")
	if len(env) != 3 {
		t.Fatal(j.Wait())
	}
	j.client, j.view = client{t: t, endpoint: env[0], cache: env[1]}, env[2]
	if j.cache == "" {
		j.cache = t.TempDir()
	}
	return j
}

// result lets the command end.
func (j *job) result() harness.Result {
	j.t.Helper()
	must(j.t, j.input.Close())
	return j.Wait()
}

// wantFailure lets the command end, and wants its run to fail because m was changed.
func (j *job) wantFailure(m site.Model) {
	j.t.Helper()
	if result := j.result(); result.Code != 1 || !strings.Contains(result.Stderr, "mode of "+m.Repo.ID()+"/"+site.Weights) {
		j.t.Errorf("want exit 1 and the file's name: %v", result)
	}
}

// end lets the command end, and returns its report.
func (j *job) end() (report api.Report) {
	j.t.Helper()
	result := j.result().OK(j.t)
	if err := json.Unmarshal([]byte(result.Stderr[max(0, strings.Index(result.Stderr, "{\n")):]), &report); err != nil {
		j.t.Fatal(err, result)
	}
	return report
}

// startSidecar returns a server that links into a folder, and a client in a job scope that has that folder.
func startSidecar(t *testing.T, s *site.Site, into string, flags ...string) (*harness.Server, client) {
	t.Helper()
	server := s.Serve(append(flags, "--link-into", into)...)
	return server, client{t: t, endpoint: server.URL + api.JobPrefix + "pod", cache: into}
}

// warm caches models without keeping them.
func warm(t *testing.T, s *site.Site, models ...site.Model) {
	t.Helper()
	args := []string{"--keep", "0"}
	for _, m := range models {
		args = append(args, m.Repo.ID())
	}
	cmd := s.Command("prefetch", args...)
	cmd.Env = append(cmd.Env, "HF_TOKEN="+token)
	s.Hub.AddToken(token)
	harness.Exec(t, cmd).OK(t)
}

// squeeze evicts all that can be evicted. It may leave the cache over the limit.
func squeeze(s *site.Site) harness.Result { return s.Run("gc", "--max-size", "1MiB") }

func isLink(path string) bool {
	_, err := os.Readlink(path)
	return err == nil
}

func wantReason(t *testing.T, report api.Report, part string) {
	t.Helper()
	if len(report.NotLinked) != 1 || !strings.Contains(report.NotLinked[0], part) {
		t.Errorf("want one reason with %q, got %q", part, report.NotLinked)
	}
}

func wantNoViews(t *testing.T, s *site.Site) {
	t.Helper()
	if left := s.Glob("views/*"); len(left) > 0 {
		t.Errorf("views are left: %v", left)
	}
}

const group = 61300

// sharedSite has a directory that the members of group share.
func sharedSite(t *testing.T) *site.Site {
	s := site.New(t)
	if os.Geteuid() != 0 {
		t.Skip("running as other users takes root")
	}
	return s
}

func asUser(s *site.Site, uid uint32) *site.Site {
	return s.With(func(cmd *exec.Cmd) {
		cmd.Dir, cmd.Env = "/", append(cmd.Env, "HF_HOME="+filepath.Join(s.Root, "no-home"))
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid, Groups: []uint32{group}}}
	})
}
