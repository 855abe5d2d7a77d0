//go:build bench

package main

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"strings"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

// secure measures what TLS costs, on the way from upstream and on the way to a client.
func (b *bench) secure() {
	authority, cert, key := harness.Certificates(b.dir())
	serving := &tls.Config{Certificates: []tls.Certificate{must(tls.LoadX509KeyPair(cert, key))}}
	trusting := &tls.Config{RootCAs: x509.NewCertPool()}
	trusting.RootCAs.AppendCertsFromPEM(must(os.ReadFile(authority)))
	files := hubtest.Files{weights: hubtest.Generated(1, coldSize).WithoutXet()}
	upstream := func(m hubtest.Mirror) *hubtest.Hub {
		hub := hubtest.StartMirror(b, m)
		hub.AddRepo(repoName, files)
		return hub
	}
	hub, mirror, plain := upstream(hubtest.Mirror{TLS: serving}), upstream(hubtest.Mirror{TLS: serving, Direct: true}), b.hub(files)
	perGiB := func(start func() *server) func() float64 {
		return func() float64 {
			s := start()
			b.touchMemory(2 * coldSize)
			_, cpu := coldThrough(s)
			return cpu * gib / coldSize
		}
	}
	cost := medians(b.rounds,
		perGiB(func() *server {
			return b.hfcacheIn(b.dir(), []string{"SSL_CERT_FILE=" + authority}, "--upstream", hub.URL)
		}),
		perGiB(func() *server { return b.nginxCache(mirror) }),
		perGiB(func() *server { return b.hfcache(plain.URL) }),
		func() float64 { return hashSeconds(gib) })
	b.record("Cold from an HTTPS upstream: CPU against nginx proxy_cache", cost[0]/cost[1], "×", target{},
		"s a GiB: hfcache %.2f, nginx %.2f, which checks no hash; hfcache from HTTP %.2f; sha256 alone %.2f", cost[0], cost[1], cost[2], cost[3])

	// The file is cached before the restart with a certificate.
	warmed := b.hfcache(plain.URL)
	fetch(warmed.url + filePath(weights))
	warmed.stop()
	address := freeAddress()
	ours := b.command(b.binary, "serve", "--listen", address, "--dir", warmed.dir, "--upstream", plain.URL, "--tls-cert", cert, "--tls-key", key)
	servers := []*server{b.start("hfcache over TLS", address, warmed.dir, ours),
		b.nginxFiles(files, fmt.Sprintf("ssl; ssl_protocols TLSv1.3; ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256; ssl_certificate %s; ssl_certificate_key %s", cert, key))}
	settle()
	c := compete(2*b.rounds-1, servers, func(s *server) (float64, float64) {
		url := "https" + strings.TrimPrefix(s.url, "http") + filePath(weights)
		return float64(coldSize) / gib, must(getWith(&http.Transport{TLSClientConfig: trusting}, url)).total.Seconds()
	})
	b.record("Warm over TLS: CPU against nginx", c.costRatio, "×", target{}, "s a GiB: %s; GiB/s: %s", c.list("%.2f", 1, c.costs), c.list("%.2f", 1, c.rate))
}
