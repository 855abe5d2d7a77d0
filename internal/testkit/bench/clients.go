//go:build bench

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

// hfDownload times the real client, with an empty cache of its own. That is
// in memory, so that the figure is not the disk's.
func (b *bench) hfDownload(endpoint, repo string, env ...string) float64 {
	bin := must(harness.Venv("bench-client", "huggingface_hub==2.8.0", "hf_xet==1.8.2"))
	home := must(os.MkdirTemp("/dev/shm", "hfcache-bench"))
	defer os.RemoveAll(home)
	cmd := b.command(filepath.Join(bin, "hf"), "download", repo)
	cmd.Env = append(append(cmd.Env, "HF_HOME="+home, "HF_ENDPOINT="+endpoint), env...)
	return timed(cmd)
}

// direct is hfDownload from the fake Hub, which has no Xet store.
func (b *bench) direct(hub *hubtest.Hub) float64 {
	return b.hfDownload(hub.URL, repoName, "HF_HUB_DISABLE_XET=1")
}

func (b *bench) smallFiles() {
	files := hubtest.Files{}
	for i := range 500 {
		files[fmt.Sprintf("data/%03d.json", i)] = hubtest.Generated(uint64(i), 4096).InGit()
	}
	hub, near := b.hub(files), b.mirror(files)
	hub.Inject(hubtest.Match{}, hubtest.Latency(50*time.Millisecond))
	var s *server
	t := medians(min(3, b.rounds),
		func() float64 { return b.direct(hub) },
		func() float64 {
			s = b.hfcache(hub.URL)
			return b.hfDownload(s.url, repoName)
		},
		func() float64 {
			defer s.discard()
			return b.hfDownload(s.url, repoName)
		},
		func() float64 { return b.direct(near) })
	const what = "`hf download` of 500 small files, 50 ms away"
	b.record(what+", cold: against direct", t[0]/t[1], "×", atLeast(1), "%.1f s against %.1f s", t[1], t[0])
	b.record(what+", warm: against direct", t[0]/t[2], "×", target{}, "%.1f s; the target is 3×, or the next row's", t[2])
	b.record(what+", warm: against the client's own limit", t[3]/t[2], "×", atLeast(0.9), "%.1f s from a Hub with no latency or redirect", t[3])
}

func (b *bench) prefetch() {
	hub := b.hub(shards(16, 128*mib))
	hub.Inject(hubtest.Match{}, hubtest.Throttle(hubSpeed))
	t := medians(min(3, b.rounds), func() float64 { return b.direct(hub) }, func() float64 {
		dir := b.dir()
		defer settle()
		defer os.RemoveAll(dir)
		b.touchMemory(2 * gib)
		hub.Reset()
		return timed(b.command(b.binary, "prefetch", "--upstream", hub.URL, "--dir", dir, repoName))
	})
	b.record("Prefetch of 16 × 128 MiB at 25 MB/s a connection: against `hf download`", t[0]/t[1], "×", atLeast(3), "%.1f s against %.1f s", t[1], t[0])
	b.record("Its resolver requests", float64(hub.Count(hubtest.Match{Class: hubtest.Resolve})), "", atMost(20), "for %d ranges", hub.Count(hubtest.Match{Class: hubtest.CDN}))

	dir := b.dir()
	forge(dir, 1, 20, 5_000_000_000)
	t = medians(b.rounds, func() float64 {
		return timed(b.command(b.binary, "prefetch", "--offline", "--dir", dir, "--hf-home", b.dir(), forgedRepo(0)))
	})
	b.record("`--hf-home` from 100 GB in the cache", t[0], " s", atMost(1), "20 sparse shards, by hard link or reflink")
}

func (b *bench) xet() {
	hub := b.hub(shards(8, 256*mib))
	on, off := b.hfcache(hub.URL), b.hfcache(hub.URL, "--xet", "off")
	compare := func(repo string) (withXet, without float64) {
		for _, s := range []*server{on, off} {
			timed(b.command(b.binary, "prefetch", "--endpoint", s.url, repo))
		}
		settle()
		from := func(s *server) func() float64 {
			return func() float64 {
				b.touchMemory(4 * gib)
				return b.hfDownload(s.url, repo)
			}
		}
		t := medians(min(3, b.rounds), from(on), from(off))
		return t[0], t[1]
	}
	withXet, without := compare(repoName)
	b.record("Warm `hf download` of 8 × 256 MiB: Xet against `--xet off`", without/withXet, "×", atLeast(1.5), "%.1f s against %.1f s", withXet, without)
	before := on.cpu()
	b.hfDownload(on.url, repoName)
	b.record("Server CPU for Xet", (on.cpu()-before)/2, " s a GiB", atMost(0.5), "")
	hub.AddRepo("org/smallest", shards(32, 16*mib))
	withXet, without = compare("org/smallest")
	b.record("The same for 32 × 16 MiB, the smallest files that get Xet", without/withXet, "×", target{}, "%.1f s against %.1f s", withXet, without)
}
