//go:build bucket

package bucket

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
	"hfcache/internal/testkit/s3test"
)

var store *s3test.Server

// TestMain builds the binary itself, as harness.Main would exit with the store still running.
func TestMain(m *testing.M) {
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(m *testing.M) error {
	dir, err := os.MkdirTemp("", "hfcache-binary-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if os.Getenv(harness.BinaryVariable) == "" {
		binary := filepath.Join(dir, "hfcache")
		if err := errors.Join(harness.Build(binary), os.Setenv(harness.BinaryVariable, binary)); err != nil {
			return err
		}
	}
	if store, err = s3test.Start(context.Background()); err != nil {
		return err
	}
	defer store.Close()
	m.Run()
	return nil
}

const (
	alice  = "hf_alice"
	secret = "a secret that the whole fleet shares"
)

// A fleet is any number of caches with one Hub, one bucket prefix and no common disk.
type fleet struct {
	t       *testing.T
	hub     *hubtest.Hub
	front   *s3test.Front
	repo    *hubtest.Repo
	weights *hubtest.File
}

func newFleet(t *testing.T) *fleet {
	f := &fleet{t: t, hub: hubtest.Start(t), front: store.Front(), weights: hubtest.Generated(1, 20<<20+7)}
	t.Cleanup(f.front.Close)
	f.repo = f.hub.AddRepo("org/model", hubtest.Files{
		"config.json":       hubtest.Text(`{"model_type": "test"}`),
		"sub/empty":         hubtest.Text(""),
		"model.safetensors": f.weights,
	})
	return f
}

// join adds the fleet's flags and variables to a command, and then env.
func (f *fleet) join(cmd *exec.Cmd, env ...string) *exec.Cmd {
	cmd.Args = append(cmd.Args, "--upstream", f.hub.URL, "--bucket", "s3://"+s3test.Bucket+"/"+f.t.Name())
	cmd.Env = append(cmd.Env, s3test.Env(f.front.URL)...)
	cmd.Env = append(append(cmd.Env, "HFCACHE_SECRET="+secret), env...)
	return cmd
}

// prefetch runs alone, on an empty disk.
func (f *fleet) prefetch(env ...string) harness.Result {
	return harness.Exec(f.t, f.join(harness.Command(f.t, "prefetch", "org/model"), env...))
}

// serve starts a cache on an empty disk. Its TTLs are so short that whatever the bucket holds is past them.
func (f *fleet) serve(env ...string) *harness.Server {
	return harness.StartServer(f.t, f.join(harness.ServeCommand(f.t, "--ref-ttl", "1ms", "--auth-ttl", "1ms"), env...))
}

func (f *fleet) weightsObject() string {
	return f.t.Name() + "/v1/blobs/sha256-" + f.weights.SHA256()
}

func (f *fleet) get(cache *harness.Server, path, token string) (*http.Response, []byte) {
	f.t.Helper()
	request, err := http.NewRequestWithContext(f.t.Context(), http.MethodGet, cache.URL+path, nil)
	check(f.t, err)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := http.DefaultClient.Do(request)
	check(f.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(f.t, err)
	return response, body
}

// wantModel downloads every file by branch name, each in one unbroken response.
func (f *fleet) wantModel(cache *harness.Server, token string) {
	f.t.Helper()
	for name, file := range f.repo.Files("main") {
		response, body := f.get(cache, f.repo.ResolvePath("main", name), token)
		if response.StatusCode != http.StatusOK || !bytes.Equal(body, file.Bytes()) {
			f.t.Fatalf("%s: %s with %d bytes, want %d right ones: %.200q", name, response.Status, len(body), file.Size(), body)
		}
	}
}

// wantModelFromBucket checks that a new cache takes no file from the Hub.
func (f *fleet) wantModelFromBucket(token string) {
	f.t.Helper()
	f.hub.Reset()
	f.wantModel(f.serve(), token)
	if n := f.hub.FileBytes(); n != 0 {
		f.t.Errorf("a new cache took %d bytes from the Hub", n)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
