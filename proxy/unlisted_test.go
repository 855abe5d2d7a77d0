package proxy_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"hfcache/internal/testkit/hubtest"
)

var withoutTree = hubtest.Mirror{MissingStatus: 404, MissingRoutes: []string{"tree"}}

func TestPrefetchGivesATreeToAMirrorWithoutOne(t *testing.T) {
	t.Parallel()
	upstream := hubtest.StartMirror(t, withoutTree)
	files := hubtest.Files{"a.json": hubtest.Text("a"), "deep/er/w.bin": hubtest.Generated(1, 1000)}
	upstream.AddRepo("org/model", files)
	c := start(t, upstream.URL, options{})
	const tree = "/api/models/org/model/tree/main"
	// One known file does not make a listing.
	c.get("/api/models/org/model/revision/main").is(200)
	c.get("/org/model/resolve/main/a.json").is(200)
	c.get(tree).is(404)

	if _, err := c.prefetch("org/model", ""); err != nil {
		t.Fatal(err)
	}
	check := func(c *cache) {
		t.Helper()
		for query, want := range map[string]string{"": "a.json deep", "?recursive=true": "a.json deep deep/er deep/er/w.bin", "/deep": "deep/er"} {
			var entries []struct{ Path, OID string }
			if err := json.Unmarshal(c.get(tree+query).is(200).body, &entries); err != nil {
				t.Fatal(err)
			}
			var got []string
			for _, e := range entries {
				if e.OID != "" {
					got = append(got, e.Path)
				}
			}
			if strings.Join(got, " ") != want {
				t.Errorf("%q lists %+v, want %s, each with an id", query, entries, want)
			}
		}
	}
	check(c)
	upstream.Down()
	check(start(t, upstream.URL, options{dir: c.dir}))
}

func TestFilesNamedByInfoAloneMustBeFew(t *testing.T) {
	t.Parallel()
	upstream, files, empty := hubtest.StartMirror(t, withoutTree), hubtest.Files{}, hubtest.Text("")
	for i := range 50_001 {
		files[fmt.Sprint(i)] = empty
	}
	upstream.AddRepo("org/model", files)
	if _, err := start(t, upstream.URL, options{}).prefetch("org/model", ""); err == nil || !strings.Contains(err.Error(), "no complete listing") {
		t.Errorf("got %v", err)
	}
}
