//go:build bench

package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"hfcache/internal/hubtest"
)

var forgedCommit = strings.Repeat("c", 40)

func forgedRepo(i int) string { return fmt.Sprintf("org/repo%d", i) }

// forge writes a cache directory as docs/format.md describes it, far faster
// than downloads could. Its blobs are sparse, and do not match their names.
func forge(dir string, repos, files int, size int64) {
	write := func(path string, content []byte) error {
		err := os.WriteFile(path, content, 0o644)
		if os.IsNotExist(err) && os.MkdirAll(filepath.Dir(path), 0o755) == nil {
			err = os.WriteFile(path, content, 0o644)
		}
		return err
	}
	var group errgroup.Group
	group.SetLimit(4)
	for repo := range repos {
		group.Go(func() error {
			var entries []any
			for file := range files {
				digest := fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, repo, file)))
				blob := filepath.Join(dir, "blobs", "sha256", digest[:2], digest)
				check(write(blob, nil))
				check(os.Truncate(blob, size))
				check(write(blob+".use", fmt.Appendf(nil, "%d %d\n", size, must(os.Stat(blob)).ModTime().UnixNano())))
				entries = append(entries, map[string]any{
					"type": "file", "path": shardName(file), "size": size, "oid": digest[:40], "lfs": map[string]any{"oid": digest, "size": size, "pointerSize": 133},
				})
			}
			folder := filepath.Join(dir, "records", "repos", "models@"+strings.Replace(forgedRepo(repo), "/", "@", 1))
			for name, record := range map[string]any{
				"access": map[string]any{"repo": forgedRepo(repo), "public": true, "checked": time.Now()},
				fmt.Sprintf("refs/%.16x", sha256.Sum256([]byte("main"))): map[string]any{"revision": "main", "commit": forgedCommit, "checked": time.Now()},
				"commits/" + forgedCommit + "/listing":                   map[string]any{"entries": entries},
			} {
				check(write(filepath.Join(folder, name), must(json.Marshal(record))))
			}
			return nil
		})
	}
	check(group.Wait())
	settle()
}

func (b *bench) entries() {
	const perRepo, inUse = 100, 100
	type figures struct{ ready, anywhere, ls, gc float64 }
	hub := hubtest.Start(b)
	path := func(repo, file int) string { return "/" + forgedRepo(repo) + "/resolve/main/" + shardName(file) }
	measure := func(entries int) (s *server, f figures) {
		dir := b.dir()
		forge(dir, entries/perRepo, perRepo, 1024)
		rounds := max(1, 300_000/entries)
		f.gc = medians(rounds, func() float64 { return timed(b.command(b.binary, "gc", "--dir", dir)) })[0]
		f.ls = medians(rounds, func() float64 { return timed(b.command(b.binary, "ls", "--dir", dir)) })[0]
		s = b.hfcacheIn(dir, nil, "--upstream", hub.URL, "--access-log=false", "--ref-ttl", "1d", "--auth-ttl", "1d")
		f.ready = s.startup.Seconds()
		// First lookups, in repos that are not in memory yet.
		var times []float64
		for _, repo := range rand.New(rand.NewPCG(1, 1)).Perm(entries / perRepo)[:inUse] {
			times = append(times, fetch(s.url+path(repo, repo%perRepo)).total.Seconds()*1000)
		}
		f.anywhere = median(times)
		return s, f
	}
	smallServer, small := measure(100_000)
	largeServer, large := measure(1_000_000)
	c := compete(6*b.rounds+1, []*server{largeServer, smallServer}, func(s *server) (float64, float64) {
		return hammer(s.url, http.MethodGet, path(1, 1), "", time.Second/4)
	})
	const what = "1,000,000 entries"
	b.record(what+": ready after", large.ready, " s", atMost(1), "%.3f s with 100,000", small.ready)
	b.record(what+": requests a second against 100,000", c.rateRatio, "×", atLeast(0.9),
		"%.0f against %.0f; a repo's first lookup takes %.2f against %.2f ms", c.rate[0], c.rate[1], large.anywhere, small.anywhere)
	b.record(what+": `ls` against 100,000", large.ls/small.ls, "×", atMost(15), "%.1f s against %.1f s; 10× is linear", large.ls, small.ls)
	b.record(what+": `gc` against 100,000", large.gc/small.gc, "×", atMost(15), "%.1f s against %.1f s", large.gc, small.gc)
}
