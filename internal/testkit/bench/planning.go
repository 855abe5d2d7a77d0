//go:build bench

package main

import (
	"fmt"
	"time"

	"hfcache/internal/testkit/hubtest"
)

// planning counts what a matrix of public repos costs of the Hub's API quota,
// which for anonymous callers is 500 requests in five minutes.
func (b *bench) planning() {
	const repos, ttl = 370, 30 * time.Second
	hub := hubtest.Start(b)
	args := []string{"prefetch", "--upstream", hub.URL, "--dir", b.dir(), "--ref-ttl", ttl.String(), "--auth-ttl", ttl.String()}
	for i := range repos {
		repo := hub.AddRepo(forgedRepo(i), hubtest.Files{"config.json": hubtest.Text(fmt.Sprintf(`{"n": %d}`, i)), "model.safetensors": hubtest.Generated(uint64(i), 1000)})
		args = append(args, repo.ID())
	}
	count := func(what string, most float64) {
		hub.Reset()
		timed(b.command(b.binary, args...))
		asked := hub.Count(hubtest.Match{Class: hubtest.API})
		b.record(fmt.Sprintf("API requests for each of %d public repos in a prefetch: %s", repos, what), float64(asked)/repos, "", atMost(most), "%d in all", asked)
	}
	count("the first time", 2)
	time.Sleep(ttl)
	count("after the TTLs, when no commit has moved", 1)
}
