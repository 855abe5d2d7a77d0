package jobs

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"hfcache/internal/api"
	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
	"hfcache/proxy/xet"
)

const (
	token = "hf_aliceAliceAlice"
	// fetchArgument makes the test binary a job: it downloads the paths that follow from HF_ENDPOINT.
	fetchArgument = "fetch-from-endpoint"
	xetSize       = 16<<20 + 1000 // just enough for Xet to be offered
)

func TestMain(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != fetchArgument {
		harness.Main(m)
		return
	}
	for _, path := range os.Args[2:] {
		resp := must(http.Get(os.Getenv("HF_ENDPOINT") + path))
		fmt.Println(resp.StatusCode, must(io.Copy(io.Discard, resp.Body)))
		_ = resp.Body.Close()
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func scope(cache *harness.Server, job string) string { return cache.URL + api.JobPrefix + job }

type response struct {
	status int
	header http.Header
	body   []byte
}

// open sends a request with headers, given as name and value in turn. The caller closes the body.
func open(t *testing.T, method, url string, headers ...string) *http.Response {
	req := must(http.NewRequestWithContext(t.Context(), method, url, nil))
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	return must(harness.Client.Transport.RoundTrip(req))
}

func send(t *testing.T, method, url string, headers ...string) response {
	resp := open(t, method, url, headers...)
	defer resp.Body.Close()
	return response{resp.StatusCode, resp.Header, must(io.ReadAll(resp.Body))}
}

// get is a GET that must succeed.
func get(t *testing.T, url string, headers ...string) response {
	t.Helper()
	r := send(t, http.MethodGet, url, headers...)
	if r.status/100 != 2 {
		t.Errorf("GET %s: %d %s", url, r.status, r.body)
	}
	return r
}

func as(token string) []string { return []string{"Authorization", "Bearer " + token} }

func span(first, last int64) []string {
	return []string{"Range", fmt.Sprintf("bytes=%d-%d", first, last)}
}

func decode[T any](t *testing.T, data []byte) (value T) {
	t.Helper()
	if err := json.Unmarshal(data, &value); err != nil {
		t.Fatalf("%v in %s", err, data)
	}
	return value
}

func reportOf(t *testing.T, endpoint string, headers ...string) api.Report {
	t.Helper()
	return decode[api.Report](t, get(t, endpoint+api.ReportPath, headers...).body)
}

// untimed leaves out the times of the sources. Storing may also end after the job.
func untimed(u api.Usage) api.Usage {
	u.Sources = api.Sources{
		Mount: api.Flow{Bytes: u.Sources.Mount.Bytes}, Peer: api.Flow{Bytes: u.Sources.Peer.Bytes},
		Bucket: api.Flow{Bytes: u.Sources.Bucket.Bytes}, Upstream: api.Flow{Bytes: u.Sources.Upstream.Bytes},
	}
	return u
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

func lacks(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q in:\n%s", part, text)
		}
	}
}

// runWith runs hfcache with more variables.
func runWith(t *testing.T, env []string, args ...string) harness.Result {
	cmd := harness.Command(t, args...)
	cmd.Env = append(cmd.Env, env...)
	return harness.Exec(t, cmd)
}

// getByXet downloads a file as hf_xet does. It returns the URLs and the Xet token that it was given.
func getByXet(t *testing.T, url string, want *hubtest.File, headers ...string) (urls []string, xetToken string) {
	t.Helper()
	head := send(t, http.MethodHead, url, headers...).header
	auth, _, ok := strings.Cut(strings.TrimPrefix(head.Get("Link"), "<"), ">")
	if !ok {
		t.Fatalf("Xet is not offered: %v", head)
	}
	grant := get(t, auth, headers...).header
	urls, xetToken = []string{auth, grant.Get("X-Xet-Cas-Url")}, grant.Get("X-Xet-Access-Token")
	plan := decode[xet.Reconstruction](t, get(t, urls[1]+"/v1/reconstructions/"+head.Get("X-Xet-Hash"), as(xetToken)...).body)
	var content []byte
	for _, term := range plan.Terms {
		from := plan.FetchInfo[term.Hash][0]
		urls = append(urls, from.URL)
		for frame := range slices.Chunk(get(t, from.URL, span(from.URLRange.Start, from.URLRange.End)...).body, xet.HeaderSize+xet.ChunkSize) {
			content = append(content, frame[xet.HeaderSize:]...)
		}
	}
	if !bytes.Equal(content, want.Bytes()) {
		t.Error("Xet gave other bytes")
	}
	return urls, xetToken
}
