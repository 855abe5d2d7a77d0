package proxy_test

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"hfcache/internal/testkit/hubtest"
)

func TestResolveAnswersWithAllMetadata(t *testing.T) {
	files := hubtest.Files{
		"config.json": hubtest.Text("{}"), "w.bin": hubtest.Generated(1, 9*mib+5), "empty": hubtest.Text(""),
		"sub/a b+c#%é?.txt": hubtest.Text("odd"), "resolve/main/x": hubtest.Text("nested"),
	}
	upstream, _, c := setup(t, options{}, nil)
	for _, name := range []string{"org/full", "gpt2", "datasets/org/data", "spaces/org/app", "kernels/org/op", "datasets/squad"} {
		repo := upstream.AddRepo(name, files)
		for path, f := range files {
			target := repo.ResolvePath("main", path)
			for _, r := range []response{c.head(target), c.get(target).holds(f.Bytes()), c.get(target).holds(f.Bytes())} {
				etag, size := `"`+f.ETag()+`"`, fmt.Sprint(f.Size())
				r.is(200).has("ETag", etag).has("X-Linked-Etag", etag).has("X-Repo-Commit", repo.Head("main")).
					has("Content-Length", size).has("X-Linked-Size", size).has("Accept-Ranges", "bytes").has("Location", "")
			}
		}
	}
	if got := c.blobs(); got != len(files) {
		t.Errorf("%d blobs for %d digests", got, len(files))
	}
	if got, size := upstream.FileBytes(), files["w.bin"].Size(); got > size+100 {
		t.Errorf("fetched %d bytes for one copy of %d", got, size)
	}
}

func TestRanges(t *testing.T) {
	small, large := hubtest.Generated(1, 1000), hubtest.Generated(2, 10*mib)
	_, _, c := setup(t, options{}, hubtest.Files{"small": small, "large": large, "empty": hubtest.Text("")})
	for range 2 { // cold, then warm
		for name, f := range map[string]*hubtest.File{"small": small, "large": large} {
			size, target := f.Size(), "/org/model/resolve/main/"+name
			for header, want := range map[string][2]int64{
				"bytes=0-0": {0, 1}, "bytes=5-9": {5, 5}, "bytes=-7": {size - 7, 7}, "bytes=900-": {900, size - 900},
				fmt.Sprintf("bytes=%d-%d", size-10, size): {size - 10, 10},
			} {
				c.get(target, "Range", header).is(206).holds(f.Range(want[0], want[1])).has("X-Linked-Size", fmt.Sprint(size)).
					has("Content-Range", fmt.Sprintf("bytes %d-%d/%d", want[0], want[0]+want[1]-1, size))
			}
			c.get(target, "Range", fmt.Sprintf("bytes=%d-", size)).is(416).has("Content-Range", fmt.Sprintf("bytes */%d", size))
			c.get(target, "Range", "items=1-2").is(200).holds(f.Bytes())
			c.get(target, "Range", "bytes=1-2", "If-Range", `"another"`).is(200).holds(f.Bytes())
			c.get(target, "If-None-Match", `"`+f.ETag()+`"`).is(200)
		}
		c.get("/org/model/resolve/main/empty", "Range", "bytes=0-0").is(200).has("Content-Range", "bytes */0").holds(nil)
	}
}

func TestSpellings(t *testing.T) {
	upstream, repo, c := setup(t, options{}, one(hubtest.Text("main")))
	repo.Commit("refs/pr/1", one(hubtest.Text("pull")))
	repo.Tag("v1.0", "main").Alias("model")
	upstream.AddRepo("old/name", one(hubtest.Text("moved"))).Rename("new/name")
	for target, want := range map[string]string{
		"/ORG/Model/resolve/main/w.bin":                   "main",
		"//org/model/resolve/main/w.bin":                  "main",
		"/model/resolve/main/w.bin?download=true":         "main",
		"/org/model/resolve/v1.0/w.bin":                   "main",
		"/org/model/resolve/refs%2Fpr%2F1/w.bin":          "pull",
		"/org/model/resolve/refs/pr/1/w.bin":              "pull",
		"/old/name/resolve/main/w.bin":                    "moved",
		repo.ResolvePath(repo.Head("refs/pr/1"), "w.bin"): "pull",
	} {
		c.get(target).is(200).holds([]byte(want))
	}
	c.get("/org/model/resolve/main/W.BIN").is(404)
}

func TestHeadFetchesNoContentAndAWarmHitAsksNothing(t *testing.T) {
	f := hubtest.Generated(1, 5*mib)
	upstream, _, c := setup(t, options{}, one(f))
	c.head(weights).is(200).has("X-Hfcache", "miss")
	if n := upstream.FileBytes() + int64(len(c.node.Filler.Fills())); n != 0 {
		t.Error("HEAD started a download")
	}
	c.get(weights).holds(f.Bytes()).has("X-Hfcache", "miss")
	c.settle()
	upstream.Reset()
	for _, token := range []string{"", "hf_anyone"} {
		c.head(weights, as(token)...).is(200).has("X-Hfcache", "hit")
		c.get(weights, as(token)...).holds(f.Bytes()).has("X-Hfcache", "hit")
	}
	quiet(t, upstream)
}

func TestErrorsArriveAsTheHubGivesThem(t *testing.T) {
	upstream, repo, c := setup(t, options{}, smallModel())
	upstream.AddToken("hf_valid")
	upstream.AddRepo("org/gated", smallModel()).SetVisibility(hubtest.Gated)
	for range 2 {
		c.head("/org/model/resolve/main/absent").is(404).has("X-Error-Code", "EntryNotFound").has("X-Repo-Commit", repo.Head("main"))
		c.head("/org/model/resolve/main/sub").is(404).has("X-Error-Code", "EntryNotFound")
		c.head("/org/model/resolve/nope/config.json").is(404).has("X-Error-Code", "RevisionNotFound")
		c.get("/api/models/org/model/revision/nope").is(404).has("X-Error-Code", "RevisionNotFound").says(`"error"`)
		c.head("/org/none/resolve/main/config.json", as("hf_valid")...).is(404).has("X-Error-Code", "RepoNotFound")
	}
	c.head("/org/none/resolve/main/config.json").is(401).has("X-Error-Code", "RepoNotFound")
	c.get("/api/models/org/none", as("hf_bad")...).is(401).has("X-Error-Code", "").says("Invalid credentials")
	c.head("/org/gated/resolve/main/config.json").is(401).has("X-Error-Code", "GatedRepo")
	c.head("/org/gated/resolve/main/config.json", as("hf_valid")...).is(403).has("X-Error-Code", "GatedRepo")
	upstream.Reset()
	c.head("/org/model/resolve/main/absent-too").is(404)
	c.head("/org/model/resolve/nope/config.json").is(404)
	c.head("/org/none/resolve/main/config.json", as("hf_valid")...).is(404)
	quiet(t, upstream)
}

func TestABranchMovesAfterItsTTLButNotWithinADownload(t *testing.T) {
	_, repo, c := setup(t, shortTTLs, one(hubtest.Text("first version")))
	move := func(text string) {
		repo.Commit("main", one(hubtest.Text(text)))
		expire()
	}
	etag := c.head(weights).is(200).Header.Get("ETag")
	move("second version")
	c.get(weights).holds([]byte("first version")).has("ETag", etag)
	c.get(weights).holds([]byte("second version"))

	c.get(weights, "Range", "bytes=0-5").holds([]byte("second"))
	move("third one")
	c.get(weights, "Range", "bytes=6-").holds([]byte(" version"))
	c.head(weights).has("Content-Length", "9")
}

func TestTwoClientsAtOneAddressEachGetWhatTheyWereTold(t *testing.T) {
	_, repo, c := setup(t, shortTTLs, one(hubtest.Text("old")))
	first, second := c.onOneConnection(), c.onOneConnection()
	first.head(weights).is(200)
	for range 15 { // so that the two connections' numbers lie 16 apart
		c.another().get("/readyz").is(200)
	}
	repo.Commit("main", one(hubtest.Text("newer")))
	expire()
	second.head(weights).has("Content-Length", "5")
	first.get(weights).holds([]byte("old"))
	second.get(weights).holds([]byte("newer"))
}

// oneConnection sends all requests over the connection that it opens for the first. On a
// busy machine an http.Transport may drop a sound one.
type oneConnection struct {
	t    *testing.T
	conn net.Conn
}

func (o *oneConnection) RoundTrip(req *http.Request) (*http.Response, error) {
	if o.conn == nil {
		o.conn = must(net.Dial("tcp", req.URL.Host))
		o.t.Cleanup(func() { _ = o.conn.Close() })
	}
	if err := req.Write(o.conn); err != nil {
		return nil, err
	}
	return http.ReadResponse(bufio.NewReader(o.conn), req)
}

func (c *cache) onOneConnection() *cache {
	other := *c
	other.client = &http.Client{Transport: &oneConnection{t: c.t}}
	return &other
}

// rawRequest sends a request line as it is, which net/http would clean up.
func rawRequest(t *testing.T, c *cache, target, headers string) int {
	t.Helper()
	conn := must(net.Dial("tcp", strings.TrimPrefix(c.URL, "http://")))
	defer conn.Close()
	_, _ = fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: cache\r\n%s\r\n", target, headers)
	resp := must(http.ReadResponse(bufio.NewReader(conn), nil))
	defer resp.Body.Close()
	return resp.StatusCode
}

func TestBadRequestsAreRefusedWithoutAskingUpstream(t *testing.T) {
	upstream, _, c := setup(t, options{}, smallModel())
	for target, want := range map[string]int{
		"/org/model/resolve/main/../../../secret":          400,
		"/org/model/resolve/main/..%2F..%2Fsecret":         400,
		"/org/model/resolve/%2e%2e/config.json":            400,
		"/org%2Fmodel/resolve/main/config.json":            400,
		"/org/model/resolve/main/a%00b":                    400,
		"/org/model/resolve/main/a%zz":                     400,
		"/api/models/org/model/../../whoami-v2":            400,
		"/-/jobs/..%2F/org/model/resolve/main/config.json": 400,
		"/-/nothing": 404,
		"/org/model/resolve/main/" + strings.Repeat("x", 5000):  414,
		"/org/model/resolve/main/" + strings.Repeat("x", 20000): 431,
	} {
		if got := rawRequest(t, c, target, ""); got != want {
			t.Errorf("%.60s: status %d, want %d", target, got, want)
		}
	}
	c.do("POST", "/api/models/org/model/paths-info/main", strings.Repeat("x", mib+1)).is(413)
	c.do("POST", "/-/snapshot", `{"repo":"org/model"}`, "Content-Type", "text/plain").is(415)
	c.do("POST", "/-/warm", `{"repo":"org/model","commit":"main"}`, "Content-Type", "application/json").is(400)
	c.get("/api/agent-harnesses").is(200)
	if got := rawRequest(t, c, config, "no colon\r\n"); got != 400 {
		t.Errorf("a malformed request gets %d", got)
	}
	quiet(t, upstream)
}

// Python's clients send their whole body before they look for an answer.
func TestARefusalReachesAClientThatIsStillSending(t *testing.T) {
	_, _, c := setup(t, options{}, smallModel())
	body := make([]byte, 12*mib) // more than the sockets' buffers hold
	for target, want := range map[string]int{"/api/models/org/model/paths-info/main": 413, "/-/snapshot": 415} {
		conn := must(net.Dial("tcp", strings.TrimPrefix(c.URL, "http://")))
		defer conn.Close()
		_, _ = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: cache\r\nContent-Length: %d\r\n\r\n", target, len(body))
		if _, err := conn.Write(body); err != nil {
			t.Errorf("%s: %v", target, err)
		} else if got := must(http.ReadResponse(bufio.NewReader(conn), nil)).StatusCode; got != want {
			t.Errorf("%s: status %d, want %d", target, got, want)
		}
	}
}

func TestNoRequestLeadsToAnotherHost(t *testing.T) {
	_, _, c := setup(t, options{}, smallModel())
	other := hubtest.Start(t)
	host := strings.TrimPrefix(other.URL, "http://")
	for _, target := range []string{other.URL + "/api/whoami-v2", "//" + host + "/x", "/@" + host + "/x", "/\\" + host + "/x", "@" + host + "/x"} {
		rawRequest(t, c, target, "X-Forwarded-Host: "+host+"\r\n")
	}
	quiet(t, other)
}

func TestALoopIsAClearError(t *testing.T) {
	t.Parallel()
	ln := must(net.Listen("tcp", "127.0.0.1:0"))
	second := start(t, "http://"+ln.Addr().String(), options{})
	first := start(t, second.URL, options{listener: ln})
	first.get(weights).is(508).says("its own upstream")
}
