package fetch

import (
	"testing"
	"time"

	"hfcache/internal/catalog"
	"hfcache/internal/hub"
	"hfcache/internal/testkit/hubtest"
	"hfcache/internal/testkit/sourcetest"
	"hfcache/storage"
	"hfcache/storage/digest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func blobOf(f *hubtest.File) digest.Blob {
	return digest.Blob{Key: digest.SHA256(f.SHA256()), Size: f.Size()}
}

func TestUpstreamKeepsTheContractOfASource(t *testing.T) {
	for name, test := range map[string]struct {
		mirror   hubtest.Mirror
		noRanges bool
	}{
		"the Hub":           {},
		"a mirror":          {mirror: hubtest.Mirror{Direct: true, Prefix: "/hf"}},
		"without any Range": {noRanges: true},
	} {
		t.Run(name, func(t *testing.T) {
			upstream, file := hubtest.StartMirror(t, test.mirror), hubtest.Generated(1, sourcetest.Size)
			commit := upstream.AddRepo("org/model", hubtest.Files{"w.bin": file}).Head("main")
			if test.noRanges {
				upstream.Inject(hubtest.Match{}, hubtest.IgnoreRange())
			}
			store := must(storage.Open(storage.Config{Dir: t.TempDir()}))
			defer store.Close()
			client := must(hub.New(hub.Config{Upstreams: []string{upstream.URL}}))
			defer client.Close()
			names := catalog.New(catalog.Config{Store: store, Hub: client, AuthTTL: time.Hour})
			defer names.Close()
			c := New(Config{Store: store, Hub: client, Catalog: names})
			named := func(path string) upstreamSource {
				return upstreamSource{c, catalog.File{Name: catalog.Name{Repo: must(hub.ParseRepo("org/model")), Commit: commit, Path: path}, Blob: blobOf(file)}}
			}
			sourcetest.Run(t, sourcetest.Subject{File: file, Source: named("w.bin"), Lacking: named("absent"), Break: upstream.Down})
		})
	}
}

func TestOnlyADenseRunIsReadAhead(t *testing.T) {
	for step, want := range map[int]int{1: aheadFiles, 2: 0} {
		r, ahead := &run{}, 0
		for i := range runBeforeAhead {
			from, to := r.extend(i * step)
			ahead += to - from
		}
		if ahead != want {
			t.Errorf("misses of every file in %d have %d read ahead, want %d", step, ahead, want)
		}
	}
}
