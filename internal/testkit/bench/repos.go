//go:build bench

package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	"hfcache/internal/testkit/hubtest"
)

// underCap runs a program that ends if it maps more than 256 MiB to write to.
// Threads' stacks count in full, so they are made small.
const underCap = `ulimit -d 262144 && ulimit -s 256 && exec "$@"`

func rowName(i int) string { return fmt.Sprintf("data/%04d/%07d.parquet", i/1000, i) }

// largeRepos has one server hold a small repo, one of 100,000 files and one of 1,000,000.
func (b *bench) largeRepos() {
	sizes := []int{100, 100_000, 1_000_000}
	names := []string{"100", "100,000", "1,000,000"}
	hub, dir := hubtest.Start(b), b.dir()
	repo := func(size int) string { return fmt.Sprint("org/of", size) }
	var contents []*hubtest.File // few, to spare the fake Hub's memory
	for i := range 1000 {
		contents = append(contents, hubtest.Generated(uint64(i), 1024))
	}
	for _, size := range sizes {
		files := hubtest.Files{}
		for i := range size {
			files[rowName(i)] = contents[i%len(contents)]
		}
		hub.AddRepo(repo(size), files)
	}
	serve := func() *server {
		address := freeAddress()
		return b.start("hfcache", address, dir, b.command("sh", "-c", underCap, "sh", b.binary, "serve", "--listen", address, "--dir", dir,
			"--upstream", hub.URL, "--access-log=false", "--ref-ttl", "1d", "--auth-ttl", "1d"))
	}
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 8}}
	defer client.CloseIdleConnections()
	ask := func(method, url, body string) (ms float64) {
		request := must(http.NewRequest(method, url, strings.NewReader(body)))
		request.Header.Set("Content-Type", "application/json")
		start := time.Now()
		response := must(client.Do(request))
		defer response.Body.Close()
		if must(io.Copy(io.Discard, response.Body)); response.StatusCode != http.StatusOK {
			panic(fmt.Sprint(url, ": ", response.Status, " ", response.Header.Get("X-Error-Message")))
		}
		return time.Since(start).Seconds() * 1000
	}
	// heads asks for files at random, in each repo in turn, so that none is helped by being the last one used.
	heads := func(s *server, when string) {
		const each = 2000
		r, total, first := rand.New(rand.NewPCG(1, 1)), make([]float64, len(sizes)), make([]float64, len(sizes))
		for n := range each {
			for i, size := range sizes {
				ms := ask(http.MethodHead, s.url+"/"+repo(size)+"/resolve/main/"+rowName(r.IntN(size)), "")
				if total[i] += ms; n == 0 {
					first[i] = ms
				}
			}
		}
		for i := 1; i < len(sizes); i++ {
			b.record("HEAD in a repo of "+names[i]+" files against one of 100"+when, total[i]/total[0], "×", atMost(2),
				"mean %.3f against %.3f ms; the first %.2f against %.2f ms", total[i]/each, total[0]/each, first[i], first[0])
		}
	}
	// crowd is what else may touch the repos, from eight clients.
	crowd := func(s *server) {
		together(8, func(int) error {
			for _, size := range sizes {
				for _, route := range []string{"", "/tree/main/data", "/tree/main?recursive=true"} {
					if _, err := get(s.url + "/api/models/" + repo(size) + route); err != nil {
						return err
					}
				}
			}
			_, err := get(s.url + "/-/status")
			return err
		})
	}

	s := serve()
	var listing float64
	for _, size := range sizes {
		listing = ask(http.MethodPost, s.url+"/-/snapshot", `{"repo":"`+repo(size)+`"}`)
	}
	heads(s, "")
	crowd(s)
	peak := s.peakMiB()
	s.stop()
	s = serve()
	heads(s, ", after a restart")
	crowd(s)
	b.record("Repos of 100,000 and 1,000,000 files under a cap of 256 MiB: peak RSS", max(peak, s.peakMiB()), " MiB", atMost(128),
		"%.0f MiB with listing them, which takes %.0f s for the larger; %.0f MiB after a restart", peak, listing/1000, s.peakMiB())
}
