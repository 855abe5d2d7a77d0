// Package prefetch_test runs `hfcache prefetch` and `hfcache matrix` as users
// do, against the fake Hub.
package prefetch_test

import (
	"encoding/binary"
	"encoding/json"
	"hash/fnv"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	examples = "../../../../docs/examples/"

	shard1    = "model-00001-of-00002.safetensors"
	shard2    = "model-00002-of-00002.safetensors"
	shardSize = 2 << 20
	// smallFiles are what every need of a model includes, in sorted order.
	smallFiles = "config.json model.safetensors.index.json original/params.json tokenizer.json"
	allLoaded  = "config.json " + shard1 + " " + shard2 + " model.safetensors.index.json original/params.json tokenizer.json"
)

// model is a repo with two shards and other copies of its weights. Different
// seeds share no large file.
func model(seed string) hubtest.Files {
	large := func(name string, size int64) *hubtest.File {
		hash := fnv.New64()
		_, _ = io.WriteString(hash, seed+name)
		header := `{"w":{"dtype":"BF16","shape":[1],"data_offsets":[0,2]}}`
		return hubtest.Generated(hash.Sum64(), size).WithPrefix(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...))
	}
	return hubtest.Files{
		"config.json":                  hubtest.Text(`{"name": "` + seed + `"}`),
		"model.safetensors.index.json": hubtest.Text(`{"weight_map": {"a": "` + shard1 + `", "b": "` + shard2 + `"}}`),
		"tokenizer.json":               hubtest.LFS([]byte(`{"vocab": "` + seed + `"}`)),
		"original/params.json":         hubtest.Text("{}"),
		shard1:                         large(shard1, shardSize),
		shard2:                         large(shard2, shardSize),
		"original/model.safetensors":   large("original", 1000),
		"pytorch_model.bin":            large("bin", 1000),
	}
}

// world is a fake Hub, a cache directory for it, and a folder to work in.
type world struct {
	*testing.T
	hub        *hubtest.Hub
	cache, dir string
	target     []string // how prefetch reaches a cache
	env        []string
	stdin      string
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	w := &world{T: t, hub: hubtest.Start(t), cache: t.TempDir(), dir: t.TempDir()}
	w.target = []string{"--upstream", w.hub.URL, "--dir", w.cache, "--min-free", "0"}
	return w
}

// serve starts a cache, which later prefetches reach as if from another machine.
func (w *world) serve(flags ...string) string {
	server := harness.Serve(w.T, append([]string{"--upstream", w.hub.URL, "--dir", w.cache, "--min-free", "0"}, flags...)...)
	w.target = []string{"--endpoint", server.URL}
	return server.URL
}

func (w *world) run(args ...string) harness.Result {
	w.Helper()
	cmd := harness.Command(w.T, args...)
	cmd.Env, cmd.Stdin, cmd.Dir = append(cmd.Env, w.env...), strings.NewReader(w.stdin), w.dir
	return harness.Exec(w.T, cmd)
}

func (w *world) prefetch(code int, args ...string) harness.Result {
	w.Helper()
	result := w.run(append(append([]string{"prefetch"}, w.target...), args...)...)
	if result.Code != code {
		w.Fatalf("want exit status %d: %s", code, result)
	}
	return result
}

// report is the JSON that programs rely on, spelled out apart from the product's types.
type report struct {
	OK               bool
	Bytes            int64
	CachedBytes      int64 `json:"cached_bytes"`
	FetchedBytes     int64 `json:"fetched_bytes"`
	Repos            []repoReport
	Errors, Warnings []string
}

type repoReport struct {
	Repo, Commit, Status string
	Weights, Locked      bool
	Paths, Headers       []string
}

func (w *world) report(code int, args ...string) (r report) {
	w.Helper()
	w.must(json.Unmarshal([]byte(w.prefetch(code, append(args, "--json")...).Stdout), &r))
	return r
}

// selected maps each repo to its whole files.
func (r report) selected() map[string]string {
	files := map[string]string{}
	for _, repo := range r.Repos {
		files[repo.Repo] = strings.Join(repo.Paths, " ")
	}
	return files
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) write(name, content string) {
	w.Helper()
	w.must(os.MkdirAll(filepath.Dir(filepath.Join(w.dir, name)), 0o755))
	w.must(os.WriteFile(filepath.Join(w.dir, name), []byte(content), 0o644))
}

func (w *world) read(name string) string {
	w.Helper()
	content, err := os.ReadFile(filepath.Join(w.dir, name))
	w.must(err)
	return string(content)
}

func (w *world) exists(name string) bool {
	_, err := os.Lstat(filepath.Join(w.dir, name))
	return err == nil
}

func (w *world) abs(path string) string {
	path, err := filepath.Abs(path)
	w.must(err)
	return path
}

func (w *world) contains(text string, wants ...string) {
	w.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			w.Errorf("%q is not in:\n%s", want, text)
		}
	}
}

// request is a job's request to a cache. It ends the test on another status.
func (w *world) request(method, url, byteRange string, status int) (http.Header, string) {
	w.Helper()
	req, err := http.NewRequestWithContext(w.Context(), method, url, nil)
	w.must(err)
	if byteRange != "" {
		req.Header.Set("Range", "bytes="+byteRange)
	}
	resp, err := harness.Client.Do(req)
	w.must(err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != status {
		w.Fatalf("%s %s: %s, %v, %.200s", method, url, resp.Status, err, body)
	}
	return resp.Header, string(body)
}

// weightBytes is what the Hub has sent of safetensors files.
func (w *world) weightBytes() (sum int64) {
	for _, request := range w.hub.Requests(hubtest.Match{}) {
		if strings.HasSuffix(request.Path, ".safetensors") {
			sum += request.FileBytes
		}
	}
	return sum
}
