//go:build bench

package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"hfcache/internal/api"
	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

// timedSnapshot prints the seconds that the call took, and the bytes of the snapshot.
const timedSnapshot = `
import pathlib, sys, time
from huggingface_hub import snapshot_download
start = time.perf_counter()
folder = snapshot_download(sys.argv[1])
print(time.perf_counter() - start, sum(f.stat().st_size for f in pathlib.Path(folder).iterdir()))
`

// withSmallFiles adds what a model has beside its weights.
func withSmallFiles(files hubtest.Files) hubtest.Files {
	for name := range strings.FieldsSeq(`.gitattributes LICENSE README.md config.json generation_config.json merges.txt
		model.safetensors.index.json tokenizer.json tokenizer_config.json vocab.json`) {
		files[name] = hubtest.Text(strings.Repeat(name, 100))
	}
	return files
}

// sparseShards puts shards into the cache directory that take no space, and do not match their names.
func sparseShards(dir string, count int, size int64) hubtest.Files {
	files := hubtest.Files{}
	for i := range count {
		digest := fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, "sparse", i)))
		files[shardName(i)] = hubtest.Stated(uint64(i), size, digest)
		forgeBlob(dir, digest, size)
	}
	return files
}

func sizeOf(files hubtest.Files) (size int64) {
	for _, f := range files {
		size += f.Size()
	}
	return size
}

// diskBlocks is what a tree takes on the disk.
func diskBlocks(root string) (bytes int64) {
	check(filepath.Walk(root, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			bytes += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return err
	}))
	return bytes
}

// snapshot runs timedSnapshot, and returns the time of the call and what went to standard error.
func snapshot(cmd *exec.Cmd, files hubtest.Files) (seconds float64, log string) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	var size int64
	output, err := cmd.Output()
	if _, scanErr := fmt.Sscan(string(output), &seconds, &size); err != nil || scanErr != nil || size != sizeOf(files) {
		panic(fmt.Sprintf("%s: %v, with %d bytes of %d\n%s", cmd, err, size, sizeOf(files), &stderr))
	}
	return seconds, stderr.String()
}

func (b *bench) links() {
	const small = "org/small"
	dir := b.dir()
	files, smallFiles := withSmallFiles(sparseShards(dir, 5, 4*gib)), withSmallFiles(shards(4, 512*mib))
	hub := b.hub(files)
	hub.AddRepo(small, smallFiles)
	s := b.hfcacheIn(dir, nil, "--upstream", hub.URL, "--ref-ttl", "1h", "--auth-ttl", "1h")
	timed(b.command(b.binary, "prefetch", "--endpoint", s.url, repoName, small))
	settle()

	var python string
	call := func(repo string, env ...string) *exec.Cmd {
		cmd := b.command(python, "-c", timedSnapshot, repo)
		cmd.Env = append(append(cmd.Env, "HF_ENDPOINT="+s.url, "PYTHONDONTWRITEBYTECODE="), env...)
		return cmd
	}
	run := func(cmd *exec.Cmd) *exec.Cmd {
		cmd.Path, cmd.Args = b.binary, append([]string{b.binary, "run", "--link", "--json", "--dir", dir, "--"}, cmd.Args...)
		return cmd
	}
	var served int64
	linked := func(repo string, files hubtest.Files) float64 {
		seconds, log := snapshot(run(call(repo)), files)
		var report api.Report
		check(json.Unmarshal([]byte(log[strings.Index(log, "{\n"):]), &report))
		if served += report.BytesServed; report.BytesLinked != sizeOf(files) {
			panic("not all was linked: " + log)
		}
		return seconds
	}
	// A sidecar's folder stays, so it can be the full client cache, and be measured.
	full := b.dir()
	sidecar := b.hfcacheIn(dir, nil, "--upstream", hub.URL, "--link-into", full)
	for _, client := range [][]string{{"0.36.2"}, {"2.8.0", "hf_xet==1.8.2"}} {
		name, version := "bench-client", client[0]
		if len(client) == 1 {
			name += "-" + version
		}
		python = filepath.Join(must(harness.Venv(name, append([]string{"huggingface_hub==" + version}, client[1:]...)...)), "python")
		snapshot(call(repoName, "HF_ENDPOINT="+sidecar.url, "HF_HUB_CACHE="+full), files)
		t := medians(3*b.rounds,
			func() float64 { return linked(repoName, files) },
			func() float64 { seconds, _ := snapshot(call(repoName, "HF_HUB_CACHE="+full), files); return seconds })
		b.record("`snapshot_download` "+version+" of a warm 20 GiB model by links: against a full client cache", t[0]/t[1], "×", atMost(1.5),
			"%.0f ms against %.0f ms; 5 sparse shards and 10 small files", t[0]*1000, t[1]*1000)
	}
	t := medians(b.rounds,
		func() float64 { return timed(run(call(repoName))) },
		func() float64 { return timed(call(repoName, "HF_HUB_CACHE="+full)) })
	b.record("The same as whole commands, with `hfcache run --link` and Python's start", t[0]/t[1], "×", atMost(1.5), "%.2f s against %.2f s", t[0], t[1])
	b.record("File bytes on the socket for those", float64(served), " B", atMost(0), "")
	b.record("Disk taken in the job's cache", float64(diskBlocks(full))/mib, " MiB", atMost(1), "")

	t = medians(min(3, b.rounds), func() float64 { return linked(small, smallFiles) }, func() float64 {
		home := b.dir()
		defer settle()
		defer os.RemoveAll(home)
		seconds, _ := snapshot(call(small, "HF_HOME="+home), smallFiles)
		return seconds
	})
	b.record("`snapshot_download` of a warm 2 GiB model: copying against links", t[1]/t[0], "×", target{}, "%.1f s against %.0f ms", t[1], t[0]*1000)
}
