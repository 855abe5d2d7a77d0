package hubtest_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"hfcache/internal/testkit/hubtest"
)

type reply struct {
	status int
	header http.Header
	body   []byte
	err    error // of the request or of reading the body
}

// ask makes one request on its own connection and follows no redirect.
func ask(method, url, body string, headers ...string) reply {
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return reply{err: err}
	}
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return reply{err: err}
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	return reply{response.StatusCode, response.Header, content, err}
}

func get(url string, headers ...string) reply { return ask(http.MethodGet, url, "", headers...) }

func bearer(token string) []string {
	if token == "" {
		return nil
	}
	return []string{"Authorization", "Bearer " + token}
}

// want checks the status, and headers given as name and value in turn.
func (r reply) want(t *testing.T, status int, headers ...string) reply {
	t.Helper()
	if r.err != nil || r.status != status {
		t.Fatalf("got %d, %v, %.200q; want %d", r.status, r.err, r.body, status)
	}
	for pair := range slices.Chunk(headers, 2) {
		if got := r.header.Get(pair[0]); got != pair[1] {
			t.Errorf("%s: %q, want %q", pair[0], got, pair[1])
		}
	}
	return r
}

func (r reply) has(t *testing.T, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !bytes.Contains(r.body, []byte(part)) {
			t.Errorf("no %s in %d %.600s", part, r.status, r.body)
		}
	}
}

type fixture struct {
	*hubtest.Hub
	repo    *hubtest.Repo
	weights *hubtest.File
}

const oddPath = "sub/a b+c#%é.txt"

func setUp(t *testing.T, m hubtest.Mirror) fixture {
	f := fixture{Hub: hubtest.StartMirror(t, m), weights: hubtest.Generated(1, 1<<20)}
	f.repo = f.AddRepo("org/Model", hubtest.Files{
		"README.md": hubtest.Text("hello\n"), oddPath: hubtest.Text("odd"), "sub/deep/x": hubtest.Text(""),
		"sub.txt": hubtest.Text("beside"), "w.bin": f.weights,
	})
	return f
}

func (f fixture) resolve(path string) string { return f.URL + f.repo.ResolvePath("main", path) }
func (f fixture) api(path string) string     { return f.URL + f.repo.APIPath() + path }
func (f fixture) cdn() string                { return get(f.resolve("w.bin")).header.Get("Location") }

func TestHashesAreThoseOfGitAndLFS(t *testing.T) {
	if got := hubtest.Text("hello\n").ETag(); got != "ce013625030ba8dba906f756967f9e9ca394464a" {
		t.Errorf("git blob id %s", got)
	}
	f := hubtest.LFS([]byte("abc"))
	if f.ETag() != "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad" || f.OID() != hubtest.Text(f.Pointer()).OID() {
		t.Errorf("LFS file: ETag %s, OID %s", f.ETag(), f.OID())
	}
}

func TestGeneratedContentIsTheSameAtAnyOffsetAndNeverRepeats(t *testing.T) {
	f := hubtest.Generated(7, 8<<20+5).WithPrefix([]byte("header"))
	whole := f.Bytes()
	for _, offset := range []int64{0, 3, 7, 65535, 65536, 65539, 8 << 20} {
		if !bytes.Equal(f.Range(offset, 70000), whole[offset:min(offset+70000, f.Size())]) {
			t.Errorf("the range at %d differs", offset)
		}
	}
	seen := map[string]bool{string(hubtest.Generated(8, 64<<10).Bytes()): true}
	for block := range slices.Chunk(whole, 64<<10) {
		seen[string(block)] = true
	}
	if len(seen) != 130 || !bytes.HasPrefix(whole, []byte("header")) {
		t.Errorf("%d distinct blocks, starting with %q", len(seen), whole[:6])
	}
}

func TestGitFileRedirectsToResolveCache(t *testing.T) {
	f := setUp(t, hubtest.Mirror{})
	etag := `"` + hubtest.Text("odd").OID() + `"`
	first := get(f.resolve(oddPath)).want(t, 307, "X-Repo-Commit", f.repo.Head("main"), "X-Linked-Etag", etag)
	get(f.URL+first.header.Get("Location")).want(t, 200, "ETag", etag, "X-Repo-Commit", f.repo.Head("main")).has(t, "odd")
	get(f.resolve(oddPath), "If-None-Match", etag).want(t, 304)
}

func TestLFSFileComesFromTheCDN(t *testing.T) {
	f := setUp(t, hubtest.Mirror{})
	url := ask("HEAD", f.resolve("w.bin"), "").want(t, 302, "X-Linked-Etag", `"`+f.weights.SHA256()+`"`,
		"X-Linked-Size", "1048576", "X-Xet-Hash", f.weights.XetHash()).header.Get("Location")
	part := get(url, "Range", "bytes=1048570-2000000").want(t, 206,
		"Content-Range", "bytes 1048570-1048575/1048576", "ETag", `"`+f.weights.XetHash()+`"`)
	if !bytes.Equal(part.body, f.weights.Range(1048570, 6)) || f.FileBytes() != 6 || len(f.LeakedTokens()) != 0 {
		t.Errorf("got %x; %d file bytes", part.body, f.FileBytes())
	}
	get(url, "Range", "bytes=1048576-").want(t, 416)
	get(url, bearer("secret")...).want(t, 200)
	if len(f.LeakedTokens()) != 1 {
		t.Error("the token at the CDN went unnoticed")
	}
	f.ExpireURLs()
	get(url).want(t, 403)
	get(f.cdn()).want(t, 200)
}

func TestNamesAndRevisions(t *testing.T) {
	f := setUp(t, hubtest.Mirror{})
	first := f.repo.Head("main")
	f.repo.Tag("v1", "main").Alias("model")
	pr := f.repo.Commit("refs/pr/1", hubtest.Files{"README.md": nil})
	second := f.repo.Commit("main", hubtest.Files{"new": hubtest.Text("new")})
	for revision, commit := range map[string]string{"v1": first, first: first, "main": second, "refs/pr/1": pr} {
		get(f.URL+f.repo.ResolvePath(revision, "w.bin")).want(t, 302, "X-Repo-Commit", commit)
	}
	get(f.resolve("absent")).want(t, 404, "X-Error-Code", "EntryNotFound", "X-Repo-Commit", second)
	get(f.api("/revision/nope")).want(t, 404, "X-Error-Code", "RevisionNotFound")
	get(f.api("/refs?include_prs=1")).has(t, `"name":"v1"`, pr, second)
	get(f.URL+"/model/resolve/main/w.bin").want(t, 307, "Location", "/org/Model/resolve/main/w.bin")
	get(f.URL+"/api/models/org/model/tree/main?recursive=1").want(t, 307, "Location", "/api/models/org/Model/tree/main?recursive=1")
	get(f.URL+"/api/models/org%2FModel").want(t, 400)
	f.repo.Rename("new/name")
	get(f.URL+"/api/models/org/Model").want(t, 307, "Location", "/api/models/new/name")

	for _, name := range []string{"gpt2", "datasets/squad", "datasets/o/n", "spaces/o/n", "kernels/o/n", "o/resolve", "o/tree"} {
		repo := f.AddRepo(name, hubtest.Files{"a/b": hubtest.Text(name)})
		get(f.URL+get(f.URL+repo.ResolvePath("main", "a/b")).want(t, 307).header.Get("Location")).has(t, name)
		get(f.URL+repo.APIPath()+"/revision/main").has(t, repo.Head("main"), `"rfilename":"a/b"`)
	}
}

func TestAccess(t *testing.T) {
	f := setUp(t, hubtest.Mirror{})
	f.repo.Grant("member").Grant("former").Revoke("former").Grant("expired")
	f.RevokeToken("expired")
	for _, c := range []struct {
		visibility hubtest.Visibility
		url, token string
		status     int
		code       string
	}{
		{hubtest.Private, f.api(""), "", 401, ""},
		{hubtest.Private, f.api(""), "expired", 401, ""},
		{hubtest.Private, f.resolve("README.md"), "former", 404, "RepoNotFound"},
		{hubtest.Private, f.resolve("w.bin"), "member", 302, ""},
		{hubtest.Gated, f.api("/tree/main"), "", 200, ""},
		{hubtest.Gated, f.resolve("README.md"), "", 307, ""},
		{hubtest.Gated, f.resolve("w.bin"), "", 401, "GatedRepo"},
		{hubtest.Gated, f.api("/auth-check"), "former", 403, "GatedRepo"},
		{hubtest.Gated, f.api("/auth-check"), "member", 200, ""},
		{hubtest.Public, f.api("/auth-check"), "", 200, ""},
		{hubtest.Public, f.URL + "/api/whoami-v2", "expired", 401, ""},
	} {
		f.repo.SetVisibility(c.visibility)
		get(c.url, bearer(c.token)...).want(t, c.status, "X-Error-Code", c.code)
	}
	f.repo.SetVisibility(hubtest.Gated)
	get(f.api("/tree/main")).has(t, `"xetHash":"****`, `"oid":"****`)
	get(f.api("/tree/main"), bearer("member")...).has(t, f.weights.XetHash(), f.weights.SHA256())
}

var nextLink = regexp.MustCompile(`^<(http://.*)>; rel="next"$`)

func listAll(t *testing.T, url string) (paths []string, pages int) {
	t.Helper()
	for ; url != ""; pages++ {
		page := get(url).want(t, 200)
		var entries []struct{ Path string }
		if err := json.Unmarshal(page.body, &entries); err != nil {
			t.Fatal(err)
		}
		for _, e := range entries {
			paths = append(paths, e.Path)
		}
		url = nextLink.ReplaceAllString(page.header.Get("Link"), "$1")
	}
	return paths, pages
}

func TestListings(t *testing.T) {
	f := setUp(t, hubtest.Mirror{Prefix: "/mirror"})
	f.SetPageSize(2)
	for query, want := range map[string][]string{
		"":                    {"README.md", "sub", "sub.txt", "w.bin"},
		"/sub?recursive=True": {oddPath, "sub/deep", "sub/deep/x"},
		"/sub%2Fdeep":         {"sub/deep/x"},
	} {
		if got, pages := listAll(t, f.api("/tree/main"+query)); !slices.Equal(got, want) || pages != (len(want)+1)/2 {
			t.Errorf("tree%s: %q on %d pages", query, got, pages)
		}
	}
	get(f.api("/tree/main/absent")).want(t, 404, "X-Error-Code", "EntryNotFound")
	get(f.api("?blobs=true")).has(t, `"sha256":"`+f.weights.SHA256())
	if info := get(f.api("/revision/main?expand=sha")); bytes.Contains(info.body, []byte("siblings")) {
		t.Errorf("expand=sha gave %s", info.body)
	}
	ask("POST", f.api("/paths-info/main"), "paths=w.bin&paths=absent&expand=True", "Content-Type", "application/x-www-form-urlencoded").
		has(t, f.weights.OID(), "lastCommit")
	ask("POST", f.api("/paths-info/main"), `{"paths":["sub"]}`, "Content-Type", "application/json").has(t, "directory")
}

func TestLargeTree(t *testing.T) {
	hub, files, content := hubtest.Start(t), hubtest.Files{}, hubtest.Text("x")
	for i := range 100_000 {
		files[fmt.Sprintf("d%d/f%d", i%100, i)] = content
	}
	paths, pages := listAll(t, hub.URL+hub.AddRepo("o/n", files).APIPath()+"/tree/main?recursive=true")
	if len(slices.Compact(paths)) != 100_100 || pages != 101 {
		t.Errorf("%d entries on %d pages", len(paths), pages)
	}
}

func TestMirrors(t *testing.T) {
	for form, pattern := range map[hubtest.ETagForm]string{
		hubtest.GitSHA1ETag:   `^"ce013625`,
		hubtest.PlainSHA1ETag: `^"f572d396`,
		hubtest.SHA256ETag:    `^"5891b5b5`,
		hubtest.FalseHexETag:  `^"[0-9a-f]{64}"$`,
		hubtest.WeakETag:      `^W/"`,
		hubtest.OpaqueETag:    `^"6-`,
	} {
		f := setUp(t, hubtest.Mirror{Prefix: "/hf", ETag: form, NoErrorCodes: true, MissingStatus: 403, MissingRoutes: []string{"tree"}})
		if etag := get(f.resolve("README.md")).want(t, 200, "X-Linked-Etag", "").header.Get("ETag"); !regexp.MustCompile(pattern).MatchString(etag) {
			t.Errorf("form %d: ETag %s", form, etag)
		}
		get(f.resolve("absent")).want(t, 404, "X-Error-Code", "")
		get(f.api("/tree/main")).want(t, 403)
		get(f.api("")).want(t, 200)
		get(strings.Replace(f.api(""), "/hf", "", 1)).want(t, 404)
	}
}

func TestUploadThenLFSDownload(t *testing.T) {
	f := setUp(t, hubtest.Mirror{})
	f.AddToken("writer")
	post := func(path, body string) reply { return ask("POST", f.URL+path, body, bearer("writer")...) }
	content := hubtest.LFS([]byte("weights"))
	batch := func(repo, operation string) reply {
		return post("/"+repo+".git/info/lfs/objects/batch", fmt.Sprintf(`{"operation":%q,"objects":[{"oid":%q,"size":7}]}`, operation, content.SHA256()))
	}
	href := func(operation string) string {
		var answer struct {
			Objects []struct {
				Actions map[string]struct{ Href string }
			}
		}
		if err := json.Unmarshal(batch("me/new", operation).want(t, 200).body, &answer); err != nil {
			t.Fatal(err)
		}
		return answer.Objects[0].Actions[operation].Href
	}
	commit := `{"key":"header","value":{}}` + "\n" + `{"key":"file","value":{"path":"a","content":"aGk="}}` + "\n" +
		`{"key":"lfsFile","value":{"path":"w.bin","oid":"` + content.SHA256() + `"}}`

	post("/api/repos/create", `{"organization":"me","name":"new"}`).want(t, 200)
	post("/api/models/me/new/commit/main", commit).want(t, 400)
	ask("PUT", href("upload"), "weights").want(t, 200)
	post("/api/models/me/new/commit/main", commit).want(t, 200).has(t, f.Repo("me/new").Head("main"))
	get(href("download")).has(t, "weights")
	if got := f.Repo("me/new").Files("main")["a"].Bytes(); string(got) != "hi" {
		t.Errorf("committed %q", got)
	}
	batch("org/Model", "download").has(t, "Object does not exist")
	post("/api/models/org/Model/commit/main", commit).want(t, 403)
}

func TestXetOnlyRecordsAndMountsAreServed(t *testing.T) {
	f := setUp(t, hubtest.Mirror{})
	get(get(f.api("/xet-read-token/main")).want(t, 200).header.Get("X-Xet-Cas-Url")+"/v1/reconstructions/x").want(t, 400)
	if got := f.XetBypasses(); len(got) != 2 {
		t.Errorf("bypasses: %v", got)
	}
	f.Mount("/org/Model", http.RedirectHandler("/", http.StatusSeeOther))
	get(f.URL+"/org/Model/info/refs").want(t, 303)
	get(f.resolve("w.bin")).want(t, 302)
}
