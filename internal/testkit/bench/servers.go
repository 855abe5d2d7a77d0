//go:build bench

package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
	"hfcache/internal/testkit/s3test"
)

// server is a child process that serves on loopback.
type server struct {
	name    string
	url     string
	dir     string
	pid     int
	startup time.Duration
	stop    func()
}

// command has no way off loopback: its HTTP proxy is a port on which nothing listens.
func (b *bench) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = b.work
	cmd.Env = harness.CleanEnv("HF_HOME="+b.dir(), "HF_HUB_DISABLE_TELEMETRY=1", "HF_HUB_DISABLE_PROGRESS_BARS=1",
		"http_proxy=http://127.0.0.1:1", "https_proxy=http://127.0.0.1:1", "no_proxy=127.0.0.1,127.0.0.2")
	return cmd
}

// timed runs a command to its successful end.
func timed(cmd *exec.Cmd) float64 {
	start := time.Now()
	if output, err := cmd.CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%s: %v\n%s", cmd, err, output[max(0, len(output)-2000):]))
	}
	return time.Since(start).Seconds()
}

func freeAddress() string { return "127.0.0.1:" + must(s3test.FreePorts(1))[0] }

func (b *bench) start(name, address, dir string, cmd *exec.Cmd) *server {
	log := must(os.CreateTemp(b.work, "log"))
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	start := time.Now()
	check(cmd.Start())
	s := &server{name: name, url: "http://" + address, dir: dir, pid: cmd.Process.Pid}
	s.stop = sync.OnceFunc(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		overdue := time.AfterFunc(10*time.Second, func() { _ = cmd.Process.Kill() })
		_, _ = cmd.Wait(), overdue.Stop()
	})
	b.Cleanup(s.stop)
	for ; time.Since(start) < time.Minute; time.Sleep(2 * time.Millisecond) {
		if conn, err := net.Dial("tcp", address); err == nil {
			_ = conn.Close()
			if name == "hfcache" {
				fetch(s.url + "/readyz")
			}
			s.startup = time.Since(start)
			return s
		}
	}
	panic(fmt.Sprintf("%s did not start:\n%s", name, must(os.ReadFile(log.Name()))))
}

// hfcache starts the product with its defaults, in an empty directory.
func (b *bench) hfcache(upstream string, flags ...string) *server {
	return b.hfcacheIn(b.dir(), nil, append(flags, "--upstream", upstream)...)
}

func (b *bench) hfcacheIn(dir string, env []string, flags ...string) *server {
	address := freeAddress()
	cmd := b.command(b.binary, append([]string{"serve", "--listen", address, "--dir", dir}, flags...)...)
	cmd.Env = append(cmd.Env, env...)
	return b.start("hfcache", address, dir, cmd)
}

// discard stops a server and frees its disk.
func (s *server) discard() {
	s.stop()
	check(os.RemoveAll(s.dir))
	settle()
}

// settle keeps one measurement's dirty pages out of the next.
func settle() { syscall.Sync() }

// touchMemory fills and frees page cache. A virtual machine may hand free memory
// back to its host, and the first write to it then costs four times a later one.
func (b *bench) touchMemory(size int) {
	f, block := must(os.CreateTemp(b.work, "")), make([]byte, mib)
	for range size / mib {
		must(f.Write(block))
	}
	check(errors.Join(f.Close(), os.Remove(f.Name())))
}

// nginx starts one. Each of listen goes at the end of its listen directive.
func (b *bench) nginx(name, dir, location string, listen ...string) *server {
	program, err := exec.LookPath("nginx")
	if err != nil {
		program = filepath.Join(must(harness.Conda("nginx", "nginx")), "nginx")
	}
	address, user := freeAddress(), ""
	if os.Getuid() == 0 {
		user = "user root;"
	}
	config := filepath.Join(dir, "nginx.conf")
	check(os.WriteFile(config, fmt.Appendf(nil, `%s daemon off; worker_processes %d; pid %[3]s/pid; error_log stderr;
events { worker_connections 1024; }
http {
	access_log off; sendfile on; tcp_nopush on; keepalive_requests 100000000;
	client_body_temp_path %[3]s/t; proxy_temp_path %[3]s/t; fastcgi_temp_path %[3]s/t; uwsgi_temp_path %[3]s/t; scgi_temp_path %[3]s/t;
	proxy_cache_path %[3]s/cache keys_zone=hub:1m use_temp_path=off;
	server { listen %s reuseport %s; location / { %s } }
}`, user, runtime.NumCPU(), dir, address, strings.Join(listen, " "), location), 0o644))
	return b.start(name, address, dir, b.command(program, "-c", config, "-e", "stderr"))
}

// nginxFiles serves files from the disk at the paths that the Hub has for them.
func (b *bench) nginxFiles(files hubtest.Files, listen ...string) *server {
	dir := b.dir()
	for name, content := range files {
		path := filepath.Join(dir, "files", filePath(name))
		check(os.MkdirAll(filepath.Dir(path), 0o755))
		f := must(os.Create(path))
		must(io.CopyBuffer(struct{ io.Writer }{f}, content.Reader(), make([]byte, mib)))
		check(f.Close())
	}
	return b.nginx("nginx, plain file", dir, "root "+dir+"/files;", listen...)
}

// nginxCache needs an upstream that answers with the file, since it follows no redirect.
func (b *bench) nginxCache(mirror *hubtest.Hub) *server {
	return b.nginx("nginx proxy_cache", b.dir(), "proxy_pass "+mirror.URL+"; proxy_cache hub; proxy_cache_valid 200 1d; proxy_cache_lock on; "+
		"proxy_ignore_headers Cache-Control; proxy_max_temp_file_size 0; proxy_buffers 16 256k; proxy_http_version 1.1;")
}

func (b *bench) olah(hub *hubtest.Hub) *server {
	bin, address, dir := must(harness.Venv("olah", "olah==0.5.4")), freeAddress(), b.dir()
	host, port, _ := net.SplitHostPort(address)
	cmd := b.command(filepath.Join(bin, "olah-cli"), "--host", host, "--port", port, "--repos-path", dir, "--log-path", b.dir(),
		"--hf-scheme", "http", "--hf-netloc", strings.TrimPrefix(hub.URL, "http://"), "--hf-lfs-netloc", strings.TrimPrefix(hub.CDNURL, "http://"),
		"--mirror-scheme", "http", "--mirror-netloc", address, "--mirror-lfs-netloc", address)
	cmd.Env = append(cmd.Env, "HF_ENDPOINT="+hub.URL)
	return b.start("olah", address, dir, cmd)
}

// cpu is the seconds that the server and its children have spent on a core.
func (s *server) cpu() float64 {
	seconds := cpuOf(s.pid)
	children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", s.pid))
	for pid := range strings.FieldsSeq(string(children)) {
		seconds += cpuOf(must(strconv.Atoi(pid)))
	}
	return seconds
}

// cpuOf reads the clock of a process, as clock_getcpuclockid(3) derives it.
func cpuOf(pid int) float64 {
	var now unix.Timespec
	check(unix.ClockGettime(int32(^pid<<3|2), &now))
	return time.Duration(now.Nano()).Seconds()
}

// counter reads a number from one of the server's files under /proc.
func (s *server) counter(file, name string) float64 {
	text := must(os.ReadFile(fmt.Sprintf("/proc/%d/%s", s.pid, file)))
	return must(strconv.ParseFloat(string(regexp.MustCompile(`(?m)^` + name + `:\s*(\d+)`).FindSubmatch(text)[1]), 64))
}

func (s *server) peakMiB() float64 { return s.counter("status", "VmHWM") / 1024 }
