//go:build bench

package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"time"

	"hfcache/internal/testkit/hubtest"
)

const coldSize = 512 * mib

// coldThrough downloads the weights through an empty server, and discards that.
func coldThrough(s *server) (d download, cpu float64) {
	defer s.discard()
	before := s.cpu()
	if d = fetch(s.url + filePath(weights)); d.bytes != coldSize {
		panic(fmt.Sprintf("%s sent %d bytes", s.name, d.bytes))
	}
	return d, s.cpu() - before
}

// hashSeconds times sha256 on one core.
func hashSeconds(size int) float64 {
	start, h, block := time.Now(), sha256.New(), make([]byte, mib)
	for range size / mib {
		h.Write(block)
	}
	return time.Since(start).Seconds()
}

func (b *bench) unthrottled() {
	hub := b.hub(hubtest.Files{weights: hubtest.Generated(1, coldSize)})
	var ours, others []float64
	times := medians(b.rounds, func() float64 {
		s := b.hfcache(hub.URL)
		b.touchMemory(2 * coldSize)
		before := cpuOf(os.Getpid())
		d, cpu := coldThrough(s)
		ours, others = append(ours, cpu), append(others, cpuOf(os.Getpid())-before)
		return d.total.Seconds()
	}, func() float64 { return hashSeconds(coldSize) })
	b.record("Cold 512 MiB, unthrottled: against sha256 on one core", times[1]/times[0], "×", atLeast(0.6),
		"%.2f s against %.2f s; CPU: hfcache %.2f s, the fake Hub and the client %.2f s", times[0], times[1], median(ours), median(others))
}

func (b *bench) cold() {
	const size = coldSize
	files := hubtest.Files{weights: hubtest.Generated(1, size).WithoutXet()}
	hub, mirror := b.hub(files), b.mirror(files)
	var firstBytes []float64
	through := func(s *server) float64 {
		d, _ := coldThrough(s)
		firstBytes = append(firstBytes, d.firstByte.Seconds()*1000)
		return d.total.Seconds()
	}
	ours := func() float64 { return through(b.hfcache(hub.URL)) }
	hub.Inject(hubtest.Match{}, hubtest.Throttle(hubSpeed))
	mirror.Inject(hubtest.Match{}, hubtest.Throttle(hubSpeed))
	c := contest{servers: []*server{{name: "hfcache"}, {name: "direct"}}, rate: medians(b.rounds, ours)}
	firstByte := median(firstBytes)
	c.rate = append(c.rate, fetch(hub.URL+filePath(weights)).total.Seconds())
	if b.peers {
		for _, s := range []*server{b.nginxCache(mirror), b.olah(hub)} {
			c.servers, c.rate = append(c.servers, s), append(c.rate, through(s))
		}
	}
	b.record("Cold 512 MiB at 25 MB/s a connection: against direct", c.rate[1]/c.rate[0], "×", atLeast(12), "seconds: %s", c.list("%.1f", 1, c.rate))
	b.record("Its first byte", firstByte, " ms", atMost(50), "")
	for i, seconds := range c.rate {
		c.rate[i] = 1 / seconds
	}
	b.draw("Cold 512 MiB, upstream at 25 MB/s a connection (MiB/s)", size/mib, c)

	hub.Reset()
	s := b.hfcache(hub.URL)
	together(16, func(int) error { return getAll(s.url+filePath(weights), size) })
	b.record("16 cold clients: upstream bytes against the file", float64(hub.FileBytes())/size, "×", atMost(1.02), "")
	b.record("16 cold clients: peak RSS", s.peakMiB(), " MiB", atMost(128), "")
}

// narrow measures a Hub that gives each connection little, and one that gives most far less.
func (b *bench) narrow() {
	const speed = 4_000_000
	files := hubtest.Files{weights: hubtest.Generated(1, coldSize).WithoutXet()}
	even, uneven := b.hub(files), b.hub(files)
	even.Inject(hubtest.Match{}, hubtest.Throttle(speed))
	uneven.Inject(hubtest.Match{}, hubtest.Throttle(speed))
	uneven.Inject(hubtest.Match{}, hubtest.ThrottleSome(0.7, speed/8))
	from := func(hub *hubtest.Hub) func() float64 {
		return func() float64 {
			s := b.hfcache(hub.URL)
			b.touchMemory(2 * coldSize)
			d, _ := coldThrough(s)
			return d.total.Seconds()
		}
	}
	t := medians(b.rounds, from(even), from(uneven))
	direct := fetch(even.URL + filePath(weights)).total.Seconds()
	b.record("Cold 512 MiB at 4 MB/s a connection: against direct", direct/t[0], "×", atLeast(30), "%.1f s against %.0f s", t[0], direct)
	b.record("The same when 70% of connections run at an eighth of that: against none slow", t[0]/t[1], "×", atLeast(0.8), "%.1f s against %.1f s", t[1], t[0])
}
