//go:build clients

package clients

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

func TestMain(m *testing.M) {
	// Much of a test is waiting, for a TTL or a client's retries. -parallel still wins.
	if err := flag.Set("test.parallel", "4"); err != nil {
		panic(err)
	}
	harness.Main(m)
}

const (
	ttl = time.Second

	bigShard   = "model-00001-of-00002.safetensors" // large enough for Xet and for hf_transfer
	smallShard = "model-00002-of-00002.safetensors" // in LFS, but too small for Xet
	oddName    = "sub dir/a b+c#%é.txt"
	member     = "hf_member"
	outsider   = "hf_outsider"
)

// model is a repo that transformers can load, but for the tensors' values.
var model = hubtest.Files{
	".gitattributes": hubtest.Text("*.safetensors filter=lfs diff=lfs merge=lfs -text\n"),
	"README.md":      hubtest.Text("# A model\n"),
	"empty.txt":      hubtest.Text(""),
	oddName:          hubtest.Text("odd\n"),
	"config.json": hubtest.Text(`{"model_type": "llama", "architectures": ["LlamaForCausalLM"],
		"hidden_size": 64, "num_attention_heads": 4, "num_hidden_layers": 1, "vocab_size": 4}`),
	"tokenizer_config.json": hubtest.Text(`{"tokenizer_class": "PreTrainedTokenizerFast", "unk_token": "<unk>"}`),
	"tokenizer.json": hubtest.Text(`{"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"},
		"model": {"type": "WordLevel", "unk_token": "<unk>", "vocab": {"<unk>": 0, "hello": 1, "world": 2, "cached": 3}}}`),
	"model.safetensors.index.json": hubtest.Text(`{"metadata": {}, "weight_map": {"a": "` + bigShard + `", "b": "` + smallShard + `"}}`),
	bigShard:                       shard(1, "a", 56<<20+12345),
	smallShard:                     shard(2, "b", 3<<20),
}

// shard is a safetensors file that holds one tensor.
func shard(seed uint64, tensor string, size int64) *hubtest.File {
	header := fmt.Sprintf(`{%q: {"dtype": "U8", "shape": [%d], "data_offsets": [0, %[2]d]}}`, tensor, size)
	prefix := append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
	return hubtest.Generated(seed, int64(len(prefix))+size).WithPrefix(prefix)
}

// rig is the fake Hub with the model in it, and an hfcache in front.
type rig struct {
	t     *testing.T
	hub   *hubtest.Hub
	repo  *hubtest.Repo
	cache *harness.Server
}

// newRig has short TTLs, unless flags say otherwise. When the test ends it checks
// that nothing went round the cache.
func newRig(t *testing.T, flags ...string) *rig {
	t.Helper()
	r := &rig{t: t, hub: hubtest.Start(t)}
	r.hub.SetPageSize(4)
	r.hub.AddToken(outsider)
	r.repo = r.hub.AddRepo("org/Model", model).Grant(member)
	defaults := []string{"--upstream", r.hub.URL, "--ref-ttl", ttl.String(), "--auth-ttl", ttl.String(), "--log-format", "json"}
	r.cache = harness.Serve(t, append(defaults, flags...)...)
	t.Cleanup(r.reset)
	return r
}

// bypasses returns the requests that did not come from the cache, or that no
// cache should make. Only an upload may go straight to storage.
func bypasses(hub *hubtest.Hub) []hubtest.Request {
	direct := slices.DeleteFunc(hub.Requests(hubtest.Match{}), func(r hubtest.Request) bool {
		return r.Header.Get("X-Hfcache-Via") != "" || r.Class == hubtest.CDN && (r.Method == "PUT" || strings.Contains(r.UserAgent, "hfcache"))
	})
	return slices.Concat(direct, hub.XetBypasses(), hub.LeakedTokens())
}

// reset checks the Hub's log for bypasses, and empties it.
func (r *rig) reset() {
	r.t.Helper()
	if found := bypasses(r.hub); len(found) > 0 {
		r.t.Errorf("went round the cache: %v", found)
	}
	r.hub.Reset()
}

// coldWarmDown runs use on an empty cache, on a full one, and once more with the
// Hub unreachable and every TTL expired.
func (r *rig) coldWarmDown(use func()) {
	r.t.Helper()
	r.t.Log("cold")
	use()
	r.reset()

	r.t.Log("warm")
	use()
	if n := r.hub.FileBytes(); n != 0 {
		r.t.Errorf("the warm run took %d file bytes from the Hub: %v", n, r.hub.Requests(hubtest.Match{}))
	}

	r.t.Log("with the Hub down")
	r.outage()
	mark := r.mark()
	use()
	r.wantLogged(mark, `"result":"stale"`)
}

// outage takes the Hub down, and waits until every TTL has run out.
func (r *rig) outage() {
	r.hub.Down()
	time.Sleep(ttl + ttl/10)
}

// mark is the present end of the cache's log.
func (r *rig) mark() int { return len(r.cache.Log()) }

func (r *rig) logged(mark int, text string) bool { return strings.Contains(r.cache.Log()[mark:], text) }

func (r *rig) wantLogged(mark int, text string) {
	r.t.Helper()
	harness.Eventually(r.t, text+" in the cache's log", func() bool { return r.logged(mark, text) })
}

// job is one run of a client, with nothing in its own cache.
type job struct {
	t        *testing.T
	home     string
	endpoint string
	token    string
	env      []string
}

func newJob(t *testing.T, endpoint string) *job {
	return &job{t: t, home: t.TempDir(), endpoint: endpoint, env: harness.NoInternet(t)}
}

func (r *rig) job() *job { return newJob(r.t, r.cache.URL) }

func (j *job) with(env ...string) *job {
	j.env = append(j.env, env...)
	return j
}

func (j *job) as(token string) *job {
	j.token = token
	return j
}

// command has none of the machine's settings, so that a client's defaults apply,
// except that calls which no endpoint redirects are switched off.
func (j *job) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = j.home
	cmd.Env = harness.CleanEnv(append([]string{
		"HOME=" + j.home, "HF_HOME=" + j.home, "HF_ENDPOINT=" + j.endpoint,
		"HF_HUB_DISABLE_UPDATE_CHECK=1", "HF_UPDATE_DOWNLOAD_COUNTS=0", "HF_HUB_DISABLE_PROGRESS_BARS=1",
		"PYTHONDONTWRITEBYTECODE=", // compiling anew would be most of each run
	}, j.env...)...)
	if j.token != "" {
		cmd.Env = append(cmd.Env, "HF_TOKEN="+j.token)
	}
	return cmd
}

func (j *job) run(program string, args ...string) harness.Result {
	j.t.Helper()
	return harness.Exec(j.t, j.command(program, args...))
}

// printed decodes the last line that a successful run printed.
func printed[T any](t *testing.T, result harness.Result) T {
	t.Helper()
	output := strings.TrimSpace(result.OK(t).Stdout)
	return decode[T](t, output[strings.LastIndex(output, "\n")+1:])
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	return value
}

func wantFile(t *testing.T, path string, want *hubtest.File) {
	t.Helper()
	got, err := os.ReadFile(path)
	if err != nil {
		t.Error(err)
	} else if !bytes.Equal(got, want.Bytes()) {
		t.Errorf("%s has wrong bytes (%d of them, for %d)", path, len(got), want.Size())
	}
}

func wantFiles(t *testing.T, folder string, want hubtest.Files) {
	t.Helper()
	for name, f := range want {
		wantFile(t, filepath.Join(folder, name), f)
	}
}

func writeFile(t *testing.T, path string, content []byte) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, content, 0o644); err != nil {
		t.Fatal(err)
	}
}

func testdata(t *testing.T, name string) string {
	t.Helper()
	path, err := filepath.Abs(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func readTestdata(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(testdata(t, name))
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}
