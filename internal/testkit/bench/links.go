//go:build bench

package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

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

// relay passes connections on to a server. It counts the bytes that come back, whatever the server reports.
func (b *bench) relay(to *server) (url string, received *atomic.Int64) {
	ln, received := must(net.Listen("tcp", "127.0.0.1:0")), new(atomic.Int64)
	b.Cleanup(func() { _ = ln.Close() })
	go func() {
		for client, err := ln.Accept(); err == nil; client, err = ln.Accept() {
			server := must(net.Dial("tcp", strings.TrimPrefix(to.url, "http://")))
			go func() {
				defer server.Close()
				_, _ = io.Copy(server, client)
			}()
			go func() {
				defer client.Close()
				_, _ = io.Copy(io.MultiWriter(byteCounter{received}, client), server)
			}()
		}
	}()
	return "http://" + ln.Addr().String(), received
}

type byteCounter struct{ total *atomic.Int64 }

func (c byteCounter) Write(p []byte) (int, error) {
	c.total.Add(int64(len(p)))
	return len(p), nil
}

// snapshot runs timedSnapshot, and returns the seconds of the call and of the command, and what went to standard error.
func snapshot(cmd *exec.Cmd, files hubtest.Files) (seconds, whole float64, log string) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	var size int64
	start := time.Now()
	output, err := cmd.Output()
	whole = time.Since(start).Seconds()
	if _, scanErr := fmt.Sscan(string(output), &seconds, &size); err != nil || scanErr != nil || size != sizeOf(files) {
		panic(fmt.Sprintf("%s: %v, with %d bytes of %d\n%s", cmd, err, size, sizeOf(files), &stderr))
	}
	return seconds, whole, stderr.String()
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
	run := func(cmd *exec.Cmd, flags ...string) *exec.Cmd {
		cmd.Path, cmd.Args = b.binary, slices.Concat([]string{b.binary, "run", "--link", "--json"}, flags, []string{"--"}, cmd.Args)
		return cmd
	}
	list := filepath.Join(b.dir(), "models.txt")
	check(os.WriteFile(list, []byte(repoName), 0o644))
	var served int64
	// linked returns the seconds of the call, and of the whole command.
	linked := func(cmd *exec.Cmd, files hubtest.Files, flags ...string) (call, whole float64) {
		call, whole, log := snapshot(run(cmd, append(flags, "--dir", dir)...), files)
		var report api.Report
		check(json.Unmarshal([]byte(log[strings.Index(log, "{\n"):]), &report))
		if served += report.BytesServed; report.BytesLinked != sizeOf(files) {
			panic("not all was linked: " + log)
		}
		return call, whole
	}
	// A sidecar's folder stays, so it can be the full client cache.
	full := b.dir()
	sidecar := b.hfcacheIn(dir, nil, "--upstream", hub.URL, "--link-into", full)
	for _, client := range [][]string{{"0.36.2"}, {"2.8.0", "hf_xet==1.8.2"}} {
		name, version := "bench-client", client[0]
		if len(client) == 1 {
			name += "-" + version
		}
		python = filepath.Join(must(harness.Venv(name, append([]string{"huggingface_hub==" + version}, client[1:]...)...)), "python")
		snapshot(call(repoName, "HF_ENDPOINT="+sidecar.url, "HF_HUB_CACHE="+full), files)
		var calls, wholes [2][]float64
		var quietCalls []float64
		for range 3 * b.rounds {
			_, linkedWhole := linked(call(repoName), files)
			linkedCall, _ := linked(call(repoName), files, "--from", list)
			quietCall, _ := linked(call(repoName), files, "--from", list, "--preload", "off")
			quietCalls = append(quietCalls, quietCall)
			fullCall, fullWhole, _ := snapshot(call(repoName, "HF_HUB_CACHE="+full), files)
			calls[0], calls[1] = append(calls[0], linkedCall), append(calls[1], fullCall)
			wholes[0], wholes[1] = append(wholes[0], linkedWhole), append(wholes[1], fullWhole)
		}
		b.record("`run --link` with `snapshot_download` "+version+" of a warm 20 GiB model: against Python on a full client cache",
			medianRatio(wholes[0], wholes[1]), "×", atMost(1.25), "%.0f ms against %.0f ms; 5 sparse shards and 10 small files", median(wholes[0])*1000, median(wholes[1])*1000)
		b.record("The call alone, after `--from`",
			medianRatio(calls[0], calls[1]), "×", atMost(1.2), "%.1f ms against %.1f ms; without the start of Python and hfcache", median(calls[0])*1000, median(calls[1])*1000)
		b.record("The same with `--preload off`", medianRatio(quietCalls, calls[1]), "×", atMost(1.2), "%.1f ms", median(quietCalls)*1000)
	}

	url, received := b.relay(s)
	cmd := call(repoName, "HF_ENDPOINT="+url)
	settle() // a page that is dirty already would not count again
	before := s.counter("io", "write_bytes")
	linked(cmd, files)
	written := s.counter("io", "write_bytes") - before + float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Oublock)*512
	b.record("File bytes on the socket for those jobs", float64(served), " B", atMost(0), "all answers to one job are %.0f KiB", float64(received.Load())/1024)
	b.record("Written to the disk for one, by the client and the cache", written/mib, " MiB", atMost(1), "")

	cold := run(call(small), "--upstream", hub.URL, "--dir", b.dir())
	snapshot(cold, smallFiles)
	written = float64(cold.ProcessState.SysUsage().(*syscall.Rusage).Oublock) * 512
	b.record("Written to the disk by a cold `run --link` and its client: against the model's bytes", written/float64(sizeOf(smallFiles)), "×", atMost(1.05),
		"%.0f MiB for 4 shards and 10 small files", written/mib)

	t := medians(min(3, b.rounds), func() float64 {
		seconds, _ := linked(call(small), smallFiles)
		return seconds
	}, func() float64 {
		home := b.dir()
		defer settle()
		defer os.RemoveAll(home)
		seconds, _, _ := snapshot(call(small, "HF_HOME="+home), smallFiles)
		return seconds
	})
	b.record("`snapshot_download` of a warm 2 GiB model: copying against links", t[1]/t[0], "×", target{}, "%.1f s against %.0f ms", t[1], t[0]*1000)
}
