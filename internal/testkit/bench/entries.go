//go:build bench

package main

import (
	"bytes"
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

	"hfcache/internal/catalog/records"
	"hfcache/internal/testkit/hubtest"
)

var forgedCommit = strings.Repeat("c", 40)

func forgedRepo(i int) string { return fmt.Sprintf("org/repo%d", i) }

func writeMakingFolders(path string, content []byte) error {
	err := os.WriteFile(path, content, 0o644)
	if os.IsNotExist(err) && os.MkdirAll(filepath.Dir(path), 0o755) == nil {
		err = os.WriteFile(path, content, 0o644)
	}
	return err
}

// forgeBlob writes a sparse blob with a .use file that says it has been verified.
func forgeBlob(dir, digest string, size int64) {
	blob := filepath.Join(dir, "blobs", "sha256", digest[:2], digest)
	check(writeMakingFolders(blob, nil))
	check(os.Truncate(blob, size))
	check(writeMakingFolders(blob+".use", fmt.Appendf(nil, "%d %d\n", size, must(os.Stat(blob)).ModTime().UnixNano())))
}

// forge writes a cache directory as storage/doc.go describes it, far faster
// than downloads could. Its blobs are sparse, and do not match their names.
func forge(dir string, repos, files int, size int64) {
	var group errgroup.Group
	group.SetLimit(4)
	for repo := range repos {
		group.Go(func() error {
			var entries []records.Entry
			for file := range files {
				digest := fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, repo, file)))
				forgeBlob(dir, digest, size)
				entries = append(entries, records.Entry{
					Type: records.TypeFile, Path: shardName(file), Size: size, OID: digest[:40], LFS: &records.LFS{OID: digest, Size: size, PointerSize: 133},
				})
			}
			folder := filepath.Join(dir, "records", records.ReposFolder, "models@"+strings.Replace(forgedRepo(repo), "/", "@", 1))
			for name, record := range map[string]any{
				"access": map[string]any{"repo": forgedRepo(repo), "public": true, "checked": time.Now()},
				fmt.Sprintf("refs/%.16x", sha256.Sum256([]byte("main"))): map[string]any{"revision": "main", "commit": forgedCommit, "checked": time.Now()},
			} {
				check(writeMakingFolders(filepath.Join(folder, name), must(json.Marshal(record))))
			}
			var listing bytes.Buffer
			check(records.EncodeListing(&listing, records.NewListing(entries).From(0)))
			check(writeMakingFolders(filepath.Join(folder, "commits", forgedCommit, records.ListingName), listing.Bytes()))
			return nil
		})
	}
	check(group.Wait())
	settle()
}

func (b *bench) entries() {
	const perRepo, inUse, few, many = 100, 100, 100_000, 1_000_000
	smallDir, largeDir := b.dir(), b.dir()
	forge(smallDir, few/perRepo, perRepo, 1024)
	forge(largeDir, many/perRepo, perRepo, 1024)
	scan := func(command, dir string) func() float64 {
		return func() float64 { return timed(b.command(b.binary, command, "--dir", dir)) }
	}
	// The first scan of a directory also fills the kernel's caches. The median leaves it out.
	gc := medians(3, scan("gc", largeDir), scan("gc", smallDir))
	ls := medians(3, scan("ls", largeDir), scan("ls", smallDir))

	hub := hubtest.Start(b)
	path := func(repo, file int) string { return "/" + forgedRepo(repo) + "/resolve/main/" + shardName(file) }
	// serve also times first lookups, in repos that are not in memory yet.
	serve := func(dir string, entries int) (s *server, firstLookupMS float64) {
		s = b.hfcacheIn(dir, nil, "--upstream", hub.URL, "--access-log=false", "--ref-ttl", "1d", "--auth-ttl", "1d")
		var times []float64
		for _, repo := range rand.New(rand.NewPCG(1, 1)).Perm(entries / perRepo)[:inUse] {
			times = append(times, fetch(s.url+path(repo, repo%perRepo)).total.Seconds()*1000)
		}
		return s, median(times)
	}
	small, smallLookup := serve(smallDir, few)
	large, largeLookup := serve(largeDir, many)
	c := compete(6*b.rounds+1, []*server{large, small}, func(s *server) (float64, float64) {
		return hammer(s.url, http.MethodGet, path(1, 1), "", time.Second/4)
	})
	const what = "1,000,000 entries"
	b.record(what+": ready after", large.startup.Seconds(), " s", atMost(1), "%.3f s with 100,000", small.startup.Seconds())
	b.record(what+": requests a second against 100,000", c.rateRatio, "×", atLeast(0.9),
		"%.0f against %.0f; a repo's first lookup takes %.2f against %.2f ms", c.rate[0], c.rate[1], largeLookup, smallLookup)
	b.record(what+": `ls` against 100,000", ls[0]/ls[1], "×", atMost(15), "%.1f s against %.1f s; 10× is linear", ls[0], ls[1])
	b.record(what+": `gc` against 100,000", gc[0]/gc[1], "×", atMost(15), "%.1f s against %.1f s", gc[0], gc[1])
}
