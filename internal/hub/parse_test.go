package hub

import (
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// TestMain seeds the property tests, unless -rapid.seed is given.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	os.Exit(m.Run())
}

var routes = map[string]Route{
	"/org/m/resolve/main/a/b.txt":                                       {OpResolve, Repo{Model, "org/m"}, "main", "a/b.txt"},
	"//gpt2//resolve/main/resolve/x":                                    {OpResolve, Repo{Model, "gpt2"}, "main", "resolve/x"},
	"/org/resolve/resolve/main/x":                                       {OpResolve, Repo{Model, "org/resolve"}, "main", "x"},
	"/datasets/o/d/resolve/refs%2Fpr%2F1/a%20b+":                        {OpResolve, Repo{Dataset, "o/d"}, "refs/pr/1", "a b+"},
	"/datasets/d/resolve/refs/convert/parquet/x":                        {OpResolve, Repo{Dataset, "d"}, "refs/convert/parquet", "x"},
	"/api/resolve-cache/spaces/o/s/" + strings.Repeat("a", 40) + "/x/y": {OpResolve, Repo{Space, "o/s"}, strings.Repeat("a", 40), "x/y"},
	"/api/models/gpt2":                                                  {OpInfo, Repo{Model, "gpt2"}, "", ""},
	"/api/models/org/tree":                                              {OpInfo, Repo{Model, "org/tree"}, "", ""},
	"/api/kernels/o/k/revision/v1":                                      {OpInfo, Repo{Kernel, "o/k"}, "v1", ""},
	"/api/models/gpt2/tree/main/a%2Fb/":                                 {OpTree, Repo{Model, "gpt2"}, "main", "a/b"},
	"/api/models/gpt2/refs":                                             {OpRefs, Repo{Model, "gpt2"}, "", ""},
	"/api/models/o/m/xet-read-token/a%2Fb":                              {OpXetToken, Repo{Model, "o/m"}, "a/b", ""},
	"/o/m.git/info/lfs/objects/batch":                                   {OpLFSBatch, Repo{Model, "o/m"}, "", ""},
	"/api/models/gpt2/discussions":                                      {},
	"/api/models/o/m/xet-write-token/main":                              {},
	"/api/models/o/m/commit/main":                                       {},
	"/api/models":                                                       {},
	"/api/spaces/hardware":                                              {},
	"/buckets/o/resolve/resolve/x":                                      {},
	"/o/m/resolve/main":                                                 {},
}

func TestParseRoute(t *testing.T) {
	for path, want := range routes {
		if got, err := ParseRoute(path); err != nil || got != want {
			t.Errorf("%s: got %+v, %v; want %+v", path, got, err, want)
		}
	}
}

func TestFilePathRoundTrips(t *testing.T) {
	segment := rapid.StringMatching(`[a-c %+#?&=é日.\\@:;]{1,6}`).Filter(ValidPath)
	path := rapid.Map(rapid.SliceOfN(segment, 1, 4), func(s []string) string { return strings.Join(s, "/") })
	rapid.Check(t, func(t *rapid.T) {
		want := Route{
			Op: OpResolve, Revision: path.Draw(t, "revision"), Path: path.Draw(t, "path"),
			Repo: Repo{rapid.SampledFrom([]Kind{Model, Dataset, Space, Kernel}).Draw(t, "kind"), rapid.StringMatching(`([A-Z0-9]{1,3}/)?[x-z_][x-z.-]{0,4}`).Draw(t, "id")},
		}
		if got, err := ParseRoute(want.Repo.FilePath(want.Revision, want.Path)); err != nil || got != want {
			t.Fatalf("got %+v, %v; want %+v", got, err, want)
		}
	})
}

func FuzzParseRoute(f *testing.F) {
	for path := range routes {
		f.Add(path)
	}
	f.Add("/a/b/resolve/..%2f/%2e%2e")
	f.Fuzz(func(t *testing.T, path string) {
		route, err := ParseRoute(path)
		if err != nil || route.Op == OpOther {
			return
		}
		if !validID(route.Repo.ID) || route.Revision != "" && !ValidPath(route.Revision) || route.Path != "" && !ValidPath(route.Path) {
			t.Fatalf("%q gives the unsafe %+v", path, route)
		}
		for _, repo := range NamedRepos(path) {
			if repo.Kind.Cached() && !validID(repo.ID) {
				t.Fatalf("%q names the invalid repo %+v", path, repo)
			}
		}
	})
}

func TestNamedRepos(t *testing.T) {
	for path, want := range map[string][]Repo{
		"/Org/M.git/info/refs":           {{Model, "org/m"}, {Model, "org"}},
		"/api/datasets/o%2Fd/parquet":    {{Dataset, "o/d"}, {Dataset, "o"}},
		"/v2/o/m/manifests/latest":       {{Model, "o/m"}, {Model, "o"}},
		"/api/resolve-cache/spaces/o/s/": {{Space, "o/s"}},
		"/api/spaces/hardware":           nil,
		"/api/buckets/o/b":               {{Bucket, "o/b"}},
		"/buckets/o/b/resolve/x/y":       {{Bucket, "o/b"}},
		"/api/buckets/o":                 nil,
		"/api/novelties/o/n/tree/main":   {{"novelties", "o/n"}},
		"/api/organizations/o/overview":  nil,
		"/api/whoami-v2":                 nil,
		"/api/models":                    nil,
	} {
		if got := NamedRepos(path); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v, want %v", path, got, want)
		}
	}
}

var ranges = map[string]Range{
	"":                             {Len: 100},
	"bytes=0-0":                    {0, 1, true, false},
	"Bytes= 90-200":                {90, 10, true, false},
	"bytes=90-":                    {90, 10, true, true},
	"bytes=-10":                    {90, 10, true, false},
	"bytes=-200":                   {0, 100, true, false},
	"bytes=0-99999999999999999999": {0, 100, true, false},
	"bytes=10-19, 500-600, 30-39":  {10, 30, true, false},
	"bytes=5-2":                    {Len: 100},
	"bytes=+1-2":                   {Len: 100},
	"bytes=-":                      {Len: 100},
	"lines=1-2":                    {Len: 100},
}

func TestParseRange(t *testing.T) {
	for header, want := range ranges {
		if got, err := ParseRange(header, 100); err != nil || got != want {
			t.Errorf("%q: got %+v, %v; want %+v", header, got, err, want)
		}
	}
	for _, header := range []string{"bytes=100-", "bytes=-0", "bytes=99999999999999999999-"} {
		if _, err := ParseRange(header, 100); !errors.Is(err, errUnsatisfiable) {
			t.Errorf("%q: got %v", header, err)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.Int64Range(1, 1<<40).Draw(t, "size")
		first := rapid.Int64Range(0, size-1).Draw(t, "first")
		last := rapid.Int64Min(first).Draw(t, "last")
		if got, err := ParseRange(fmt.Sprintf("bytes=%d-%d", first, last), size); err != nil || got.Off != first || got.Off+got.Len-1 != min(last, size-1) {
			t.Fatalf("got %+v, %v", got, err)
		}
	})
}

func FuzzParseRange(f *testing.F) {
	for header := range ranges {
		f.Add(header, uint32(100))
	}
	f.Fuzz(func(t *testing.T, header string, size uint32) {
		r, err := ParseRange(header, int64(size))
		if err == nil && (r.Off < 0 || r.Off+r.Len > int64(size) || r.Partial && r.Len < 1 || !r.Partial && r.Len != int64(size)) {
			t.Fatalf("%q of %d bytes gives %+v", header, size, r)
		}
	})
}

var links = map[string]string{
	`<https://h/a?c=1,2;3>; rel="next"`:                "https://h/a?c=1,2;3",
	`<a>; rel="xet-auth", <b>;title="x";REL=next`:      "b",
	`<a>; rel="prev next"`:                             "a",
	`<a?rel=next>; rel="prev", <b>; title="next page"`: "",
	`<a; rel="next"`:                                   "",
}

func TestNextLink(t *testing.T) {
	for header, want := range links {
		if got := nextLink(header); got != want {
			t.Errorf("%s: got %q, want %q", header, got, want)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		target := rapid.StringMatching(`[a-z:/?=&,;%" ]{1,20}`)
		var entries []string
		for _, other := range rapid.SliceOfN(target, 0, 4).Draw(t, "others") {
			entries = append(entries, "<"+other+`>; rel="other"`)
		}
		want, at := target.Draw(t, "next"), rapid.IntRange(0, len(entries)).Draw(t, "at")
		header := strings.Join(slices.Insert(entries, at, "<"+want+`>; rel="next"`), ", ")
		if got := nextLink(header); got != want {
			t.Fatalf("%s: got %q", header, got)
		}
	})
}

func FuzzNextLink(f *testing.F) {
	for header := range links {
		f.Add(header)
	}
	f.Fuzz(func(t *testing.T, header string) {
		if target := nextLink(header); target != "" && !strings.Contains(header, "<"+target+">") {
			t.Fatalf("%q is no target in %q", target, header)
		}
	})
}

func TestRetryAfter(t *testing.T) {
	for want, header := range map[time.Duration]http.Header{
		0:                {"Ratelimit": {`"api";r=5;t=30`}, "Retry-After": {"soon"}},
		3 * time.Second:  {"Retry-After": {"3"}},
		30 * time.Second: {"Ratelimit": {`"api";r=0;t=30`}, "Retry-After": {"3"}},
		maxWindow:        {"Retry-After": {"99999999999999999999"}},
	} {
		if got := retryAfter(header); got != want {
			t.Errorf("%v: got %s, want %s", header, got, want)
		}
	}
}

func TestPatternsFollowFnmatch(t *testing.T) {
	for _, tc := range []struct {
		pattern, name string
		want          bool
	}{
		{"*.json", "a/b/c.json", true}, {"*.json", "c.JSON", false}, {"a?c", "a/c", true}, {"onnx/", "onnx/x/y", true},
		{"original/**/*", "original/model.safetensors", false}, {"[!a-c]x", "dx", true}, {"[!a-c]x", "bx", false},
		{"[]a]", "]", true}, {"[", "[", true}, {"[!]", "[!]", true}, {"[z-a]", "m", false}, {"a.b+(", "a.b+(", true}, {"[[]", "[", true},
	} {
		patterns, err := CompilePatterns(tc.pattern)
		if err != nil || patterns.Match(tc.name) != tc.want {
			t.Errorf("%q against %q: want %v (%v)", tc.pattern, tc.name, tc.want, err)
		}
	}
}
