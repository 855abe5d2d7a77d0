package jobs

import (
	"io"
	"net/http"
	"path"
	"strings"
	"testing"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

type logLine struct {
	Msg, Method, Path, Client, Result, Job, Err string
	Status                                      int
	Bytes                                       int64
	Seconds                                     float64
}

// requestLines also checks that every whole line of the log is JSON.
func requestLines(t *testing.T, log string) (lines []logLine) {
	for text := range strings.Lines(log[:strings.LastIndex(log, "\n")+1]) {
		if line := decode[logLine](t, []byte(text)); line.Msg == "request" {
			lines = append(lines, line)
		}
	}
	return lines
}

func TestOneLogLineWhenEachTransferEnds(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	weights := hubtest.Generated(1, xetSize)
	repo := hub.AddRepo("org/gated", hubtest.Files{"slow.bin": hubtest.Generated(2, 3<<20), "weights.bin": weights})
	repo.SetVisibility(hubtest.Gated).Grant(token)
	cache := harness.Serve(t, "--upstream", hub.URL, "--log-format", "json")
	endpoint, slow := scope(cache, "logged"), repo.ResolvePath("main", "slow.bin")

	gate := hub.Inject(hubtest.Match{Class: hubtest.CDN}, hubtest.HoldAt(2<<20))
	running := open(t, http.MethodGet, endpoint+slow, as(token)...)
	defer running.Body.Close()
	must(io.CopyN(io.Discard, running.Body, 1000))
	send(t, http.MethodGet, cache.URL+slow)
	cache.WaitLog(`"status":401`)
	if lines := requestLines(t, cache.Log()); len(lines) != 1 || lines[0].Err == "" {
		t.Errorf("while the transfer runs, the log has %+v; want only the refusal, with its cause", lines)
	}
	gate.Remove()
	must(io.Copy(io.Discard, running.Body))
	cache.WaitLog(`"status":200`)
	line := requestLines(t, cache.Log())[1]
	equal(t, "it took time", line.Seconds > 0, true)
	equal(t, "the line", line, logLine{
		Msg: "request", Method: "GET", Path: slow, Client: "127.0.0.1", Result: "miss", Job: "logged", Status: 200, Bytes: 3 << 20, Seconds: line.Seconds,
	})

	urls, xetToken := getByXet(t, endpoint+repo.ResolvePath("main", "weights.bin"), weights, as(token)...)
	send(t, http.MethodGet, endpoint+"/api/whoami-v2?token="+token, as(token)...)
	get(t, cache.URL+"/healthz")
	log := cache.Stop().Stderr
	equal(t, "lines after Xet's four requests and one passed through", len(requestLines(t, log)), 7)
	lacks(t, log, token, xetToken, path.Base(path.Dir(urls[2])))
}

func TestTextLogKeepsARequestOnOneLine(t *testing.T) {
	t.Parallel()
	cache := harness.Serve(t, "--upstream", hubtest.Start(t).URL)
	send(t, http.MethodGet, scope(cache, "text")+"/org/model/resolve/main/a%0Alevel=ERROR%1B%5B31m")
	log := cache.Stop().Stderr
	equal(t, "lines", strings.Count(log, "msg=request method=GET"), 1)
	contains(t, log, "job=text")
	lacks(t, log, "\nlevel=ERROR", "\x1b")
}
