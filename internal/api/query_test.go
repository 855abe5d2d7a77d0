package api

import (
	"testing"

	"hfcache/internal/hub"
)

func TestQueryOf(t *testing.T) {
	for _, c := range []struct {
		op                hub.Op
		path, query, body string
		want              Query
	}{
		{op: hub.OpInfo},
		{op: hub.OpInfo, query: "expand%5B%5D=tags&blobs=True", want: "info?expand%5B%5D=tags&blobs=True"},
		{op: hub.OpInfo, query: "token=x", want: OtherQuery},
		{op: hub.OpRefs, want: "refs"},
		{op: hub.OpTree, query: "recursive=True&expand=False"},
		{op: hub.OpTree, query: "expand=true", want: "tree?expand=true"},
		{op: hub.OpTree, path: "a/é?", query: "expand=1", want: "tree/a%2F%C3%A9%3F?expand=1"},
		{op: hub.OpTree, query: "expand=true&cursor=abc"},
		{op: hub.OpPathsInfo, body: "paths=a&expand=False"},
		{op: hub.OpPathsInfo, body: "paths=a&expand=True", want: OtherQuery},
		{op: hub.OpPathsInfo, body: `{"paths": ["a"], "expand": true}`, want: OtherQuery},
	} {
		if got := QueryOf(hub.Route{Op: c.op, Path: c.path}, c.query, []byte(c.body)); got != c.want {
			t.Errorf("%+v gives %q", c, got)
		}
	}
}

func TestAQueryStaysWithinItsRepo(t *testing.T) {
	for _, q := range []Query{"", OtherQuery, "settings", "refs/../x", "tree/..", "tree/..%2F..", "tree/%zz", "info?", "refs\n"} {
		if q.Check() == nil {
			t.Errorf("%q passes", q)
		}
	}
}
