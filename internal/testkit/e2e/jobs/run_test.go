package jobs

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"hfcache/internal/api"
	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

const printEndpoint = `echo "${HF_ENDPOINT-unset}"`

func TestRunStartsItsOwnCache(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	path := hub.AddRepo("org/model", version("one")).ResolvePath("main", "weights.bin")
	dir, list := t.TempDir(), filepath.Join(t.TempDir(), "list.yaml")
	args := []string{"run", "--upstream", hub.URL, "--dir", dir, "--fail-on-miss", "--write-list", list, "--", must(os.Executable()), fetchArgument, path}

	cold := harness.Run(t, args...)
	equal(t, "a cold job's status", cold.Code, 1)
	equal(t, "its output", cold.Stdout, "200 11\n")
	contains(t, cold.Stderr, "hfcache: job run-", "missed org/model/weights.bin (11 B)", "--fail-on-miss")
	contains(t, string(must(os.ReadFile(list))), "weights.bin")
	contains(t, strings.Join(strings.Fields(harness.Run(t, args...).OK(t).Stderr), " "), "hits 1 misses 0")
	equal(t, "bytes from upstream", hub.FileBytes(), 11)
}

func TestRunUsesAnEndpoint(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	path := hub.AddRepo("org/model", version("one")).ResolvePath("main", "weights.bin")
	cache := harness.Serve(t, "--upstream", hub.URL)

	result := harness.Run(t, "run", "--endpoint", cache.URL, "--job", "named", "--json", must(os.Executable()), fetchArgument, path, path).OK(t)
	report := decode[api.Report](t, []byte(result.Stderr))
	equal(t, "hits and misses", [2]int64{report.Hits, report.Misses}, [2]int64{1, 1})
	equal(t, "the cache's own report", untimed(reportOf(t, scope(cache, "named")).Usage), untimed(report.Usage))

	scopes := map[string]bool{}
	for range 2 {
		endpoint := runWith(t, []string{"HF_ENDPOINT=" + cache.URL}, "run", "sh", "-c", printEndpoint).OK(t).Stdout
		contains(t, endpoint, cache.URL, api.JobPrefix+"run-")
		scopes[endpoint] = true
	}
	equal(t, "scopes of two runs", len(scopes), 2)

	cmd := harness.Command(t, "run", "--endpoint", cache.URL, "sh", "-c", `cat; printf '%s|' "$@"`, "sh", "--json", "a b", "")
	cmd.Stdin = strings.NewReader("input ")
	equal(t, "input and arguments", harness.Exec(t, cmd).OK(t).Stdout, "input --json|a b||")
}

func TestRunExitsAsItsCommandDoes(t *testing.T) {
	t.Parallel()
	cache := harness.Serve(t, "--upstream", hubtest.Start(t).URL)
	run := func(args ...string) []string { return append([]string{"run", "--endpoint", cache.URL}, args...) }
	for script, code := range map[string]int{"exit 0": 0, "exit 7": 7, "kill -KILL $$": 137} {
		result := harness.Run(t, run("sh", "-c", script)...)
		equal(t, script, result.Code, code)
		contains(t, result.Stderr, "hfcache: job run-")
	}
	equal(t, "no command", harness.Run(t, run()...).Code, 2)

	list := filepath.Join(t.TempDir(), "list.yaml")
	if err := os.WriteFile(list, []byte("org/model"), 0o644); err != nil {
		t.Fatal(err)
	}
	for command, code := range map[string]int{"no-such-command": 127, "./no/such/file": 127, list: 126} {
		result := harness.Run(t, run("--write-list", list, command)...)
		equal(t, command, result.Code, code)
		contains(t, result.Stderr, command)
	}
	equal(t, "the list of a command that never ran", string(must(os.ReadFile(list))), "org/model")

	unwritable := harness.Run(t, run("--write-list", list+"/x", "sh", "-c", "exit 7")...)
	equal(t, "a failed command and a failed list", unwritable.Code, 7)
	contains(t, unwritable.Stderr, list+"/x")
}

func TestRunForwardsSignalsAndServesUntilTheCommandEnds(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	path := hub.AddRepo("org/model", version("one")).ResolvePath("main", "weights.bin")
	for name, signal := range map[string]syscall.Signal{"TERM": syscall.SIGTERM, "INT": syscall.SIGINT, "USR1": syscall.SIGUSR1} {
		script := `trap '"$@"; exit 9' ` + name + "; " + printEndpoint + "; while kill -0 $PPID; do sleep 0.05; done"
		run := harness.Start(t, harness.Command(t, "run", "--upstream", hub.URL, "sh", "-c", script, "sh", must(os.Executable()), fetchArgument, path))
		harness.Eventually(t, "the command to start", func() bool { return strings.Contains(run.Stdout(), "\n") })
		run.Signal(signal)
		result := run.Wait()
		equal(t, name, result.Code, 9)
		contains(t, result.Stdout, "200 11")
		contains(t, result.Stderr, "missed org/model/weights.bin")
		endpoint, _, _ := strings.Cut(result.Stdout, "\n")
		if resp, err := http.Get(endpoint + api.ReportPath); err == nil {
			equal(t, "the report from a cache that should be gone", resp.StatusCode == http.StatusOK, false)
			_ = resp.Body.Close()
		}
	}

	cmd := harness.Command(t, "run", "--upstream", hub.URL, "sh", "-c", "kill -HUP $$; echo alive")
	cmd.Path, cmd.Args = must(exec.LookPath("nohup")), append([]string{"nohup"}, cmd.Args...)
	equal(t, "under nohup", harness.Exec(t, cmd).OK(t).Stdout, "alive\n")
}

func TestRunGoesOnWithoutACache(t *testing.T) {
	t.Parallel()
	hub, dead := hubtest.Start(t), hubtest.Start(t)
	dead.Inject(hubtest.Match{}, hubtest.Drop())
	env := []string{"HF_ENDPOINT=" + dead.URL}

	result := runWith(t, env, "run", "sh", "-c", printEndpoint).OK(t)
	equal(t, "HF_ENDPOINT after a dead one", result.Stdout, "unset\n")
	contains(t, result.Stderr, "running without the cache", dead.URL)
	strict := runWith(t, env, "run", "--fail-on-miss", "true")
	equal(t, "--fail-on-miss without a cache", strict.Code, 1)
	contains(t, strict.Stderr, "there is none")

	notADirectory := must(os.Executable())
	result = harness.Run(t, "run", "--upstream", hub.URL, "--dir", notADirectory, "sh", "-c", printEndpoint).OK(t)
	equal(t, "HF_ENDPOINT when the directory is unusable", result.Stdout, hub.URL+"\n")
	contains(t, result.Stderr, "running without the cache")
}

func TestJobInheritsNoSecretOfTheCache(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	hub.AddRepo("org/model", version("one"))
	cache, file := harness.Serve(t, "--upstream", hub.URL), filepath.Join(t.TempDir(), "hush")
	if err := os.WriteFile(file, []byte("a secret of sixteen letters"), 0o600); err != nil {
		t.Fatal(err)
	}
	env := []string{
		"HFCACHE_SECRET=hush, says the whole fleet", "HFCACHE_SECRET_FILE=" + file, "HFCACHE_TLS_KEY=" + file,
		"HFCACHE_LEND=other/*", "HFCACHE_LEND_TOKEN=hf_hush", "HFCACHE_LEND_TOKEN_FILE=" + file,
		"HFCACHE_UPSTREAM=" + strings.Replace(hub.URL, "//", "//mirror:hush@", 1),
		"HF_TOKEN=" + token, "AWS_ACCESS_KEY_ID=id", "AWS_SECRET_ACCESS_KEY=key",
	}
	const nested = `env && "$0" prefetch org/model && "$0" report`
	for name, args := range map[string][]string{
		"its own cache": {"sh", "-c", nested},
		"a server":      {"--endpoint", cache.URL, "sh", "-c", nested},
		"no cache":      {"--dir", file, "sh", "-c", `env && "$0" prefetch org/model`},
	} {
		t.Run(name, func(t *testing.T) {
			result := runWith(t, env, slices.Concat([]string{"run"}, args, []string{harness.Binary(t)})...).OK(t)
			lacks(t, result.Stdout, "hush")
			contains(t, result.Stdout, "HF_TOKEN="+token, "AWS_SECRET_ACCESS_KEY=key", "org/model")
		})
	}
	withBucket := runWith(t, append(env, "HFCACHE_BUCKET=s3://cache"), "run", "--endpoint", cache.URL, "env").OK(t)
	lacks(t, withBucket.Stdout, "AWS_SECRET_ACCESS_KEY", "HFCACHE_BUCKET")
}

func TestRunWritesTheListOfAJobThatAsksNothing(t *testing.T) {
	t.Parallel()
	list := filepath.Join(t.TempDir(), "list.yaml")
	result := harness.Run(t, "run", "--upstream", hubtest.Start(t).URL, "--json", "--write-list", list, "true").OK(t)
	equal(t, "its repos are an empty list", decode[api.Report](t, []byte(result.Stderr)).Repos != nil, true)
	must(os.Stat(list))
}

func TestVersionCompletionAndExamples(t *testing.T) {
	t.Parallel()
	version := decode[map[string]string](t, []byte(harness.Run(t, "version", "--json").OK(t).Stdout))
	contains(t, harness.Run(t, "version").OK(t).Stdout, "hfcache "+version["version"]+" (go")
	for _, shell := range []string{"bash", "zsh", "fish"} {
		contains(t, harness.Run(t, "completion", shell).OK(t).Stdout, "__complete")
	}
	contains(t, harness.Run(t, "__complete", "report", "--fail").OK(t).Stdout, "--fail-on-miss")

	listed := harness.Run(t, "--help").OK(t).Stdout
	contains(t, listed, "Examples:")
	commands := regexp.MustCompile(`(?m)^  ([a-z]+)  *[A-Z]`).FindAllStringSubmatch(listed, -1)
	if len(commands) < 15 {
		t.Fatalf("only %d commands in:\n%s", len(commands), listed)
	}
	for _, command := range commands {
		if name := command[1]; name != "help" {
			_, examples, _ := strings.Cut(harness.Run(t, name, "--help").OK(t).Stdout, "Examples:\n")
			examples, flags, _ := strings.Cut(examples, "\n\n")
			contains(t, examples, "hfcache "+name)
			for _, example := range regexp.MustCompile(`hfcache `+name+` [^|&;\n]*`).FindAllString(examples, -1) {
				example, _, _ = strings.Cut(example, " -- ")
				contains(t, flags, regexp.MustCompile(`--[a-z-]+`).FindAllString(example, -1)...)
			}
		}
	}
}
