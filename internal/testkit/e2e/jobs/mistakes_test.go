package jobs

import (
	"fmt"
	"io"
	"io/fs"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"hfcache/internal/api"
	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

// goInternals matches what Go's packages put into errors, and users cannot act on.
var goInternals = regexp.MustCompile(`(dial|read|write|listen) tcp|strconv\.|[ "(](json|yaml|tls|x509|http|net/http|gzip): |unmarshal|context (deadline|canceled)|` +
	`(Get|Head|Post|Put) \\?"|syscall|\b(connect|bind|read|write): |\bEOF\b|\*?\b(api|main|hub|prefetch|matrix)\.[A-Z][a-z]+\b|interface ?\{|%!|<nil>|invalid character|file does not exist|` +
	`\b(open|openat|stat|lstat|mkdir|mkdirat|readdirent|fdopendir|rename|read|fork/exec) /|exec: |\$PATH|malformed HTTP|goroutine`)

// rawServer answers every connection with text, and closes it.
func rawServer(t *testing.T, text string) string {
	ln := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = ln.Close() })
	go func() {
		for {
			conn, err := ln.Accept()
			if err != nil {
				return
			}
			_, _ = conn.Read(make([]byte, 1<<16))
			_, _ = conn.Write([]byte(text))
			_ = conn.Close()
		}
	}()
	return "http://" + ln.Addr().String()
}

// pretender says that it is a cache, and answers all else with body.
func pretender(t *testing.T, body string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, api.InfoPath) {
			_, _ = fmt.Fprintf(w, `{"service": %q}`, api.Service)
		} else {
			_, _ = fmt.Fprint(w, body)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestWrongInputGetsAnErrorInPlainWords(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	hub.AddRepo("org/model", version("one"))
	root := t.TempDir()
	harness.Run(t, "prefetch", "--upstream", hub.URL, "--dir", root+"/cache", "org/model").OK(t)
	for name, text := range map[string]string{
		"text": "hello there\n", "cut.json": `{"include": [{"models": `, "shape.json": `{"include": 5, "repos": 5, "version": "x"}`,
		"cut.yaml": "repos:\n  - repo: [a\n", "shape.yaml": "repos:\n  - repo: {a: b}\n    include: 5\n", "list.json": `[1, 2]`,
	} {
		if err := os.WriteFile(filepath.Join(root, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	untrusted := httptest.NewUnstartedServer(http.NotFoundHandler())
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	t.Cleanup(untrusted.Close)
	waiting := must(net.Listen("tcp", "127.0.0.1:0")) // it accepts nothing
	t.Cleanup(func() { _ = waiting.Close() })
	places := strings.NewReplacer("ROOT", root, "HUBHOST", strings.TrimPrefix(hub.URL, "http://"), "HUB", hub.URL, "CLOSED", closedEndpoint(),
		"UNTRUSTED", untrusted.URL, "SILENT", "http://"+waiting.Addr().String(), "HANGUP", rawServer(t, ""), "SSH", rawServer(t, "SSH-2.0-OpenSSH_9.6\r\n"),
		"PAGE", pretender(t, "<html>"), "SHAPE", pretender(t, `{"repos": 5, "commits": 5, "job": 5, "files": 5}`), "CUT", pretender(t, `{"repos": [`))

	for _, c := range []struct{ call, says string }{
		{"status --endpoint CLOSED", "nothing listens at"},
		{"status --endpoint UNTRUSTED", "SSL_CERT_FILE"},
		{"status --endpoint https://HUBHOST", "write http://"},
		{"status --endpoint HANGUP", "closed without an answer"},
		{"status --endpoint SSH", "not HTTP"},
		{"status --endpoint PAGE", "not an hfcache's JSON"},
		{"status --endpoint SHAPE", "a JSON number is in the wrong place"},
		{"status --endpoint CUT", "ends too soon"},
		{"status --endpoint HUB", "not an hfcache"},
		{"status --endpoint 127.0.0.1", "write http://"},
		{"status --endpoint http://127.0.0.1:99999", "invalid port"},
		{"status --endpoint-file ROOT/absent", "no such file"},
		{"status --endpoint-file ROOT", "is a directory"},
		{"status --dir ROOT/absent", "does not exist"},
		{"status --dir ROOT/text", "not a directory"},
		{"status --json=maybe", "true or false"},
		{"HFCACHE_JSON=yes status", "true or false"},
		{"report --job j --endpoint CLOSED", "hfcache report --dir"},
		{"report --job j --endpoint SHAPE", "wrong place"},
		{"report --job j --endpoint HUB", "no report from"},
		{"health --endpoint CLOSED", "nothing listens at"},
		{"health --endpoint SILENT", "timed out"},
		{"health --wait soon", "with its unit"},
		{"ls --endpoint CLOSED", "nothing listens at"},
		{"ls --endpoint PAGE", "unexpected '<'"},
		{"ls --dir ROOT/cache org/absent", "not in the cache"},
		{"rm --dir ROOT/cache a/b/c/d", "not a repo id"},
		{"pin --dir ROOT/cache org/model@typo", "not in the cache"},
		{"unpin --dir ROOT/text org/model", "not a directory"},
		{"release --dir ROOT/cache typo", "no keep"},
		{"gc --dir ROOT/cache --max-size big", "write a size"},
		{"gc --dir ROOT/cache --claim-home ROOT/absent", "no such file"},
		{"verify --dir ROOT/absent", "does not exist"},
		{"init --dir ROOT/text", "not a directory"},
		{"init --dir ROOT/new --group no-such-group", "no group"},
		{"export --dir ROOT/cache ROOT/text", "new or empty directory"},
		{"export --dir ROOT/cache ROOT/text/below", "new or empty directory"},
		{"import --offline ROOT/absent", "no such file"},
		{"import --offline ROOT/text", "not a directory"},
		{"serve --upstream HUB --listen 8484", "HOST:PORT"},
		{"serve --upstream HUB --listen 127.0.0.1:99999", "HOST:PORT"},
		{"serve --upstream HUB --listen 127.0.0.1:port", "HOST:PORT"},
		{"serve --upstream HUB --listen HUBHOST", "already in use"},
		{"serve --upstream HUB --listen 127.0.0.1:0 --dir ROOT/text/below", "not a directory"},
		{"serve --upstream HUB --listen 127.0.0.1:0 --tls-cert ROOT/text --tls-key ROOT/text", "PEM"},
		{"serve --upstream HUB --listen 127.0.0.1:0 --tls-cert ROOT/absent --tls-key ROOT/absent", "no such file"},
		{"serve --upstream HUB --listen 127.0.0.1:0 --secret-file ROOT/absent", "no such file"},
		{"serve --upstream HUB --listen 127.0.0.1:0 --endpoint-file ROOT/text/below", "not a directory"},
		{"serve --upstream HUB --listen 127.0.0.1:0 --peers 127.0.0.1:port", "HOST:PORT"},
		{"serve --upstream HUB --listen 127.0.0.1:0 --bucket ::", "s3://name"},
		{"serve --upstream HUB --connections many", "whole number"},
		{"serve --upstream HUB --connections 99999999999999999999", "out of range"},
		{"prefetch --endpoint CLOSED org/model", "nothing listens at"},
		{"prefetch --endpoint SHAPE org/model", "wrong place"},
		{"prefetch --upstream HUB org/absent", "repo not found"},
		{"prefetch --upstream HUB --from ROOT/absent", "no such file"},
		{"prefetch --upstream HUB --from ROOT", "is a directory"},
		{"prefetch --upstream HUB --from ROOT/cut.yaml", "not valid YAML"},
		{"prefetch --upstream HUB --from ROOT/shape.yaml", "expected one value"},
		{"prefetch --upstream HUB --from ROOT/cut.json", "not valid"},
		{"prefetch --upstream HUB --benchmark-configs-dir ROOT --matrix ROOT/cut.json", "not valid"},
		{"prefetch --upstream HUB --benchmark-configs-dir ROOT --matrix ROOT/shape.json", "expected a matrix"},
		{"prefetch --upstream HUB --benchmark-configs-dir ROOT --matrix ROOT/list.json", "expected a matrix"},
		{"prefetch --upstream HUB --lock ROOT/text org/model", "not valid JSON"},
		{"prefetch --upstream HUB --lock ROOT/shape.json org/model", "repos: a JSON number"},
		{"prefetch --upstream HUB --lock ROOT/list.json org/model", "a JSON array"},
		{"prefetch --upstream HUB --hf-home ROOT/text org/model", "not a directory"},
		{"AWS_ENDPOINT_URL=CLOSED AWS_REGION=us-east-1 AWS_ACCESS_KEY_ID=a AWS_SECRET_ACCESS_KEY=b prefetch --upstream HUB --bucket s3://bucket org/model", "nothing listens at"},
		{"HF_TOKEN_PATH=ROOT prefetch --upstream HUB org/model", "is a directory"},
		{"matrix --benchmark-configs-dir ROOT/absent", "no such file"},
		{"matrix --benchmark-configs-dir ROOT --runner-config ROOT/list.json", "expected the keys"},
		{"matrix --benchmark-configs-dir ROOT --runner-config ROOT/cut.yaml", "not valid YAML"},
		{"run --upstream HUB -- no-such-program", "no program"},
		{"run --upstream HUB -- ROOT/text", "permission denied"},
		{"run --upstream HUB -- ROOT/absent", "no such file"},
		{"run --upstream HUB --bind nowhere -- true", "nowhere"},
		{"run --upstream HUB --write-list ROOT/text/below -- true", "not a directory"},
		{"run --endpoint CLOSED --fail-on-miss -- true", "nothing listens at"},
		{"prefetch --upstream CLOSED org/model", "nothing listens at"},
	} {
		t.Run(c.call, func(t *testing.T) {
			t.Parallel()
			ran := runLine(t, []string{"HF_ENDPOINT=" + hub.URL}, places.Replace(c.call))
			if found := goInternals.FindString(ran.Stdout + ran.Stderr); found != "" {
				t.Errorf("%q is Go's, in %s", found, ran)
			}
			contains(t, ran.Stderr, c.says)
		})
	}
}

func TestAnUnknownVariableGetsTheNearestName(t *testing.T) {
	t.Parallel()
	for variable, nearest := range map[string]string{
		"HFCACHE_MAXSIZE": "HFCACHE_MAX_SIZE", "hfcache_max_size": "HFCACHE_MAX_SIZE", "HFCACHE_UPSTREAMS": "HFCACHE_UPSTREAM", "HFCACHE_SECRT": "HFCACHE_SECRET",
		"HFCACHE_LOGLEVEL": "HFCACHE_LOG_LEVEL", "HFCACHE_PORT": "HFCACHE_LISTEN", "HFCACHE_CACHE_DIR": "HFCACHE_DIR", "HFCACHE_TOKEN": "HF_TOKEN",
	} {
		ran := runWith(t, []string{variable + "=hush"}, "version").OK(t)
		contains(t, ran.Stderr, variable+" is ignored", "the nearest is "+nearest+"\n")
		lacks(t, ran.Stderr, "hush")
	}

	known := []string{
		"HFCACHE_MAX_SIZE=1GB", "HFCACHE_LOG_LEVEL=info", "HFCACHE_UNSET=", "HFCACHE_SERVICE_HOST=10.0.0.1", "HFCACHE_SERVICE_PORT_HTTP=8484",
		"HFCACHE_PORT=tcp://10.0.0.1:8484", "HFCACHE_PORT_8484_TCP_ADDR=10.0.0.1", "HFCACHE_PEERS_PORT=tcp://10.0.0.2:8484", "HFCACHE_PEERS_SERVICE_HOST=10.0.0.2",
	}
	// Every variable that the product or a recipe names is known.
	named := regexp.MustCompile(`\bHFCACHE_[A-Z_]*[A-Z]\b`)
	for _, folder := range []string{"cmd", "deploy", "internal/link"} {
		_ = filepath.WalkDir(filepath.Join(must(harness.Root()), folder), func(path string, entry fs.DirEntry, _ error) error { // it returns no error
			if entry.Type().IsRegular() && !strings.HasSuffix(path, "_test.go") {
				for _, name := range named.FindAllString(string(must(os.ReadFile(path))), -1) {
					known = append(known, name+"=1")
				}
			}
			return nil
		})
	}
	equal(t, "the warnings about known variables", runWith(t, known, "version").OK(t).Stderr, "")
}

func TestSettingsThatLeadToAnotherCacheArePointedOut(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	hub.AddRepo("org/model", version("one"))
	home, serversHome := t.TempDir(), t.TempDir()
	cache, other := harness.Serve(t, "--upstream", hub.URL, "--dir", serversHome+"/hfcache"), harness.Serve(t, "--upstream", hub.URL)
	places := strings.NewReplacer("=CACHE", "="+cache.URL, "=OTHER", "="+other.URL, "=HUB", "="+hub.URL, "=LOCAL", "="+home, "=SERVERS", "="+serversHome)
	for _, c := range []struct{ call, warning string }{
		{"HF_HOME=LOCAL HF_ENDPOINT=CACHE HFCACHE_UPSTREAM=HUB prefetch org/model", "HFCACHE_UPSTREAM is set, so this command works on " + home},
		{"HF_ENDPOINT=CACHE HFCACHE_UPSTREAM=HUB run -- true", "not through HF_ENDPOINT (" + cache.URL + ")"},
		{"HF_ENDPOINT=CACHE HFCACHE_OFFLINE=1 run -- true", "HFCACHE_OFFLINE is set"},
		{"HF_ENDPOINT=CACHE HFCACHE_ENDPOINT=OTHER prefetch org/model", "sends this prefetch to " + other.URL},
		{"HF_ENDPOINT=CACHE prefetch --dir=LOCAL/new org/model", "--dir has no effect"},
		{"HF_HOME=LOCAL HF_ENDPOINT=CACHE pin org/model", "not on the cache at " + cache.URL},

		{"HF_ENDPOINT=CACHE prefetch org/model", ""},
		{"HF_ENDPOINT=CACHE prefetch --upstream=HUB org/model", ""},
		{"HF_ENDPOINT=HUB HFCACHE_UPSTREAM=HUB prefetch org/model", ""},
		{"HF_ENDPOINT=HUB HFCACHE_ENDPOINT=CACHE prefetch org/model", ""},
		{"HF_ENDPOINT=HUB prefetch --dir=LOCAL/new org/model", ""},
		{"HF_ENDPOINT=CACHE prefetch --dir=SERVERS/hfcache org/model", ""},
		{"HF_HOME=LOCAL HF_ENDPOINT=HUB ls", ""},
		{"HF_HOME=SERVERS HF_ENDPOINT=CACHE ls", ""},
		{"HF_ENDPOINT=CACHE ls --dir=LOCAL/hfcache", ""},
	} {
		ran := runLine(t, nil, places.Replace(c.call)).OK(t)
		if warned := strings.Contains(ran.Stderr, "warning"); warned != (c.warning != "") || !strings.Contains(ran.Stderr, c.warning) {
			t.Errorf("%s: want the warning %q, got %s", c.call, c.warning, ran)
		}
	}

	cmd := harness.ServeCommand(t) // it is asked nothing, so it sends nothing
	cmd.Env = append(cmd.Env, "HF_ENDPOINT="+hub.URL)
	harness.StartServer(t, cmd).WaitLog("serve does not follow HF_ENDPOINT")
}

// runLine runs hfcache with the words of a line. Its first words may set variables, as in a shell.
func runLine(t *testing.T, env []string, line string) harness.Result {
	args := strings.Fields(line)
	for strings.Contains(args[0], "=") {
		env, args = append(env, args[0]), args[1:]
	}
	return runWith(t, env, args...)
}
