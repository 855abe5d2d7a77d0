package proxy_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"hfcache/internal/testkit/hubtest"
)

var nextPage = regexp.MustCompile(`<([^>]+)>; rel="next"`)

// pages follows a listing's links, which must all start with base.
func pages(c *cache, base, target string) (entries []map[string]any) {
	c.t.Helper()
	for target = base + target; target != ""; {
		r := c.get(target)
		entries, target = append(entries, decoded[[]map[string]any](r)...), ""
		if match := nextPage.FindStringSubmatch(r.Header.Get("Link")); match != nil {
			if target = match[1]; !strings.HasPrefix(target, base+"/") {
				c.t.Fatalf("the link %s leaves %s", target, base)
			}
		}
	}
	slices.SortFunc(entries, func(a, b map[string]any) int { return strings.Compare(a["path"].(string), b["path"].(string)) })
	return entries
}

func manyFiles(n int) hubtest.Files {
	files := hubtest.Files{"data.json": hubtest.Text("{}"), "data0/x": hubtest.Text("x"), "big.bin": hubtest.Generated(1, 16*mib)}
	for i := range n {
		files[fmt.Sprintf("data/x y/%d/%04d.txt", i%2, i)] = hubtest.Text(fmt.Sprint(i))
	}
	return files
}

func TestTreesEqualTheHubs(t *testing.T) {
	t.Parallel()
	// With small pages there is no complete listing, and each query is cached as asked.
	for _, pageSize := range []int{1000, 50} {
		t.Run(fmt.Sprint(pageSize), func(t *testing.T) {
			upstream, _, c := setup(t, options{}, manyFiles(1100))
			upstream.SetPageSize(pageSize)
			for _, query := range []string{"", "?recursive=true", "?recursive=True&expand=False", "/data", "/data%2Fx%20y?recursive=1", "/data/x%20y/0", "/data0?expand=true"} {
				target := "/api/models/org/model/tree/main" + query
				want := pages(c, upstream.URL, target)
				if got := pages(c, c.URL, target); !reflect.DeepEqual(got, want) {
					t.Errorf("%s: %d entries that differ from the Hub's %d", target, len(got), len(want))
				}
				upstream.Reset()
				if got := pages(c, c.URL+"/-/jobs/j", target); len(got) != len(want) {
					t.Errorf("%s: %d entries in a scope, want %d", target, len(got), len(want))
				}
				quiet(t, upstream)
			}
		})
	}
}

func TestPathsInfoAndInfoVariantsEqualTheHubs(t *testing.T) {
	upstream, _, c := setup(t, options{}, manyFiles(2))
	must(c.prefetch("org/model", ""))
	const form, api = "application/x-www-form-urlencoded", "/api/models/org/model"
	for _, q := range []struct {
		method, target, body, kind string
		derived                    bool
	}{
		{"POST", api + "/paths-info/main", "paths=big.bin&paths=absent&paths=data&expand=false", form, true},
		{"POST", api + "/paths-info/main", `{"paths":["data.json"]}`, "application/json", true},
		{"POST", api + "/paths-info/main", "paths=big.bin&expand=true", form, false},
		{"POST", api + "/paths-info/main", "paths=data.json&expand=true", form, false},
		{"GET", api + "/revision/main?expand=sha", "", "", true},
		{"GET", api + "?blobs=true", "", "", true},
		{"GET", api + "?securityStatus=true", "", "", false},
	} {
		want := decoded[any](c.do(q.method, upstream.URL+q.target, q.body, "Content-Type", q.kind))
		for pass := range 2 {
			upstream.Reset()
			if got := decoded[any](c.do(q.method, q.target, q.body, "Content-Type", q.kind)); !reflect.DeepEqual(got, want) {
				t.Errorf("%v:\n got %v\nwant %v", q, got, want)
			}
			if q.derived || pass > 0 {
				quiet(t, upstream)
			}
		}
	}
}

func TestOnlyWhatABranchNamesExpires(t *testing.T) {
	upstream, repo, c := setup(t, options{refTTL: brief}, smallModel())
	old := repo.Head("main")
	byCommit := []string{"/api/models/org/model/revision/" + old, "/api/models/org/model/tree/" + old, repo.ResolvePath(old, "config.json")}
	for _, target := range byCommit {
		c.get(target).is(200)
	}
	c.head("/org/model/resolve/main/new.txt").is(404)
	moved := repo.Commit("main", hubtest.Files{"new.txt": hubtest.Text("new")})
	expire()
	upstream.Reset()
	for _, target := range byCommit {
		c.get(target).is(200)
	}
	quiet(t, upstream)
	c.get("/org/model/resolve/main/new.txt").is(200)
	c.get("/api/models/org/model").says(moved)
	c.get("/api/models/org/model/refs").says(moved)
	c.get("/api/models/org/model/tree/main").says("new.txt")
}

func TestIdenticalLookupsGoUpstreamOnce(t *testing.T) {
	upstream, _, c := setup(t, options{}, smallModel())
	upstream.Inject(hubtest.Match{}, hubtest.Latency(100*time.Millisecond))
	var asking sync.WaitGroup
	for range 20 {
		asking.Go(func() { c.get("/api/models/org/model/tree/main?recursive=true").is(200) })
	}
	asking.Wait()
	for _, route := range []string{"auth-check", "revision", "tree"} {
		if n := upstream.Count(hubtest.Match{Path: route}); n != 1 {
			t.Errorf("%d requests for %s", n, route)
		}
	}
}

func TestOtherRoutesPassThroughUncached(t *testing.T) {
	upstream, _, c := setup(t, options{}, smallModel())
	upstream.Mount("/echo", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n, _ := io.Copy(io.Discard, r.Body)
		w.Header().Set("X-Xet-Access-Token", "write")
		w.Header().Set("Location", upstream.URL+"/elsewhere?a=1")
		w.Header().Set("Link", "<"+upstream.URL+`/echo?cursor=2>; rel="next"`)
		w.WriteHeader(http.StatusTeapot)
		_, _ = fmt.Fprint(w, r.Method, " ", r.URL.RequestURI(), " ", n, " ", r.Header.Get("X-Xet-Session"), " ", r.Header.Get("Authorization"))
	}))
	for range 2 {
		c.do("PUT", "/-/jobs/j/echo/a%2Fb?q=1", strings.Repeat("x", 9*mib), "X-Xet-Session", "s", "Authorization", "Bearer t").is(418).
			holds(fmt.Appendf(nil, "PUT /echo/a%%2Fb?q=1 %d s Bearer t", 9*mib)).has("X-Xet-Access-Token", "write").has("X-Hfcache", "pass-through").
			has("Location", c.URL+"/-/jobs/j/elsewhere?a=1").has("Link", "<"+c.URL+`/-/jobs/j/echo?cursor=2>; rel="next"`)
		c.head("/echo").is(418)
	}
	chunked := must(c.client.Post(c.URL+"/echo", "text/plain", io.MultiReader(strings.NewReader(strings.Repeat("x", mib)))))
	defer chunked.Body.Close()
	if got := string(must(io.ReadAll(chunked.Body))); !strings.HasPrefix(got, fmt.Sprint("POST /echo ", mib)) {
		t.Errorf("a chunked upload arrived as %q", got)
	}
	if n := upstream.Count(hubtest.Match{}); n != 5 {
		t.Errorf("%d of 5 requests reached upstream", n)
	}
}

func TestACommitThroughTheCacheIsSeenAtOnce(t *testing.T) {
	_, repo, c := setup(t, options{}, one(hubtest.Text("old")))
	repo.Grant(alice)
	c.head(weights).is(200)
	commit := `{"key":"header","value":{"summary":"s"}}` + "\n" + `{"key":"file","value":{"path":"w.bin","content":"bmV3","encoding":"base64"}}` + "\n"
	c.do("POST", "/api/models/org/model/commit/main", commit, append(as(alice), "Content-Type", "application/x-ndjson")...).is(200)
	c.get(weights).holds([]byte("new"))
}

func TestLinksKeepAnIngressPrefix(t *testing.T) {
	const public = "https://cache.example/hf"
	upstream, _, c := setup(t, options{publicURL: public}, manyFiles(5))
	tree := "/api/models/org/model/tree/main?recursive=true&limit=2"
	plain := start(t, upstream.URL, options{})
	for _, r := range []response{
		c.get("/hf" + tree), c.get(tree), c.head("/hf/org/model/resolve/main/big.bin"),
		plain.get(tree, "X-Forwarded-Proto", "https", "X-Forwarded-Host", "cache.example", "X-Forwarded-Prefix", "/hf"),
	} {
		if link := r.is(200).Header.Get("Link"); !strings.HasPrefix(link, "<"+public+"/api/") {
			t.Errorf("%s: Link is %q", r.what, link)
		}
	}
}

func TestMissingNamesLeaveNoRecords(t *testing.T) {
	upstream, _, c := setup(t, options{}, smallModel())
	upstream.AddToken(alice)
	records := func() (n int) {
		_ = filepath.WalkDir(filepath.Join(c.dir, "records"), func(string, os.DirEntry, error) error { n++; return nil })
		return n
	}
	flood := func(from, to int) {
		for i := from; i < to; i++ {
			c.head(fmt.Sprintf("/org/model/resolve/main/absent%d", i)).is(404)
			c.head(fmt.Sprintf("/org/model/resolve/branch%d/x", i)).is(404)
			c.head(fmt.Sprintf("/org/model/resolve/%040x/x", i)).is(404)
			c.head(fmt.Sprintf("/org/none%d/resolve/main/x", i), as(alice)...).is(404)
			c.get(fmt.Sprintf("/api/models/org/model?junk=%d", i)).is(200)
		}
	}
	flood(0, 1)
	before := records()
	if flood(1, 50); records() != before {
		t.Errorf("%d records grew to %d", before, records())
	}
}

func TestPlanRefusesWhatCannotFit(t *testing.T) {
	_, repo, c := setup(t, options{maxSize: 8 * mib}, hubtest.Files{"a": hubtest.Generated(1, 5*mib), "b": hubtest.Generated(2, 5*mib)})
	plan := func(files ...string) map[string]any {
		body := must(json.Marshal(map[string]any{"keep_seconds": 1e9, "selections": []any{map[string]any{"repo": "org/model", "commit": repo.Head("main"), "files": files}}}))
		return decoded[map[string]any](c.do("POST", "/-/plan", string(body), "Content-Type", "application/json"))
	}
	if got := plan("a"); got["fits"] != true || got["keep_seconds"] != 3600.0 {
		t.Errorf("one file: %v", got)
	}
	if got := plan("a", "b"); got["fits"] != false || !strings.Contains(got["reason"].(string), "needs 10 MiB") {
		t.Errorf("two files: %v", got)
	}
}

func TestInfoByCommitIsNeverABranchsAnswer(t *testing.T) {
	upstream, repo, c := setup(t, options{}, smallModel())
	old := repo.Head("main")
	c.head(config).is(200)
	repo.Commit("main", hubtest.Files{"config.json": hubtest.Text("new")})
	gate := upstream.Inject(hubtest.Match{Path: "revision/main"}, hubtest.Silence())
	var byBranch sync.WaitGroup
	byBranch.Go(func() { c.get("/api/models/org/model/revision/main").is(200) })
	<-gate.Reached()
	c.get("/api/models/org/model/revision/" + old).says(old)
	gate.Remove()
	byBranch.Wait()
}

// Arrivals spread over the lookup, so that some fall between its landing and its records.
func TestStaggeredLookupsGoUpstreamOnce(t *testing.T) {
	upstream, _, c := setup(t, options{}, nil)
	const repos = 40
	for i := range repos {
		target := upstream.AddRepo(fmt.Sprint("org/m", i), one(hubtest.Generated(1, mib))).ResolvePath("main", "w.bin")
		var asking sync.WaitGroup
		for range 16 {
			asking.Go(func() { c.head(target).is(200) })
			time.Sleep(200 * time.Microsecond)
		}
		asking.Wait()
	}
	if n := upstream.Count(hubtest.Match{Class: hubtest.Resolve}); n != repos {
		t.Errorf("%d resolve requests for %d files", n, repos)
	}
}
