//go:build deploy

package deploy

import (
	"maps"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

type (
	workflow struct {
		Env  map[string]string
		Jobs map[string]struct {
			Env   map[string]string
			Steps []workflowStep
		}
	}
	action struct {
		Inputs map[string]any
		Runs   struct{ Steps []workflowStep }
	}
	workflowStep struct {
		ID, Uses, Run string
		Env, With     map[string]string
	}
)

func TestGitHubFilesLint(t *testing.T) {
	repo := t.TempDir()
	harness.Exec(t, exec.Command("git", "init", "-q", repo)).OK(t)
	actionText := readFile(t, inRepo(t, "deploy/github/action.yml"))
	writeFile(t, filepath.Join(repo, ".github/actions/hfcache/action.yml"), actionText)
	writeFile(t, filepath.Join(repo, ".github/workflows/benchmark.yml"), readFile(t, inRepo(t, "deploy/github/workflow.yml")))
	lint := tool(t, "actionlint", "-shellcheck", tool(t, "shellcheck").Path, "-pyflakes=")
	lint.Dir = repo
	harness.Exec(t, lint).OK(t)

	// actionlint checks an action's inputs and outputs, but not its script.
	script := filepath.Join(repo, "action.sh")
	writeFile(t, script, "#!/bin/bash\n"+decode[action](t, actionText).Runs.Steps[0].Run)
	harness.Exec(t, tool(t, "shellcheck", script, inRepo(t, "deploy/dist.sh"), inRepo(t, "deploy/docker-run.sh"))).OK(t)
}

// A runner runs the scripts of one job of the workflow, and of the action that it uses.
type runner struct {
	*world
	dir      string
	env      map[string]string
	contexts map[string]string // "matrix.runner" and the like
	summary  string
}

var expression = regexp.MustCompile(`\$\{\{ (.*?) \}\}`)

func (r *runner) expand(text string) string {
	return expression.ReplaceAllStringFunc(text, func(match string) string {
		name := expression.FindStringSubmatch(match)[1]
		value, ok := r.contexts[name]
		if variable, isEnv := strings.CutPrefix(name, "env."); isEnv {
			value, ok = r.env[variable]
		}
		if !ok {
			r.t.Fatalf("no value for %s", match)
		}
		return value
	})
}

func (r *runner) step(step workflowStep) harness.Result {
	if step.Uses == "./.github/actions/hfcache" {
		a := decode[action](r.t, readFile(r.t, inRepo(r.t, "deploy/github/action.yml")))
		for name := range a.Inputs {
			r.contexts["inputs."+name] = r.expand(step.With[name])
		}
		return r.step(a.Runs.Steps[0])
	}
	files := r.t.TempDir()
	env := []string{"HFCACHE_UPSTREAM=" + r.hub.URL, "HF_HOME=" + r.t.TempDir()}
	for _, name := range []string{"GITHUB_ENV", "GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"} {
		writeFile(r.t, filepath.Join(files, name), "")
		env = append(env, name+"="+filepath.Join(files, name))
	}
	for _, variables := range []map[string]string{r.env, step.Env} {
		for name, value := range variables {
			env = append(env, name+"="+r.expand(value))
		}
	}
	cmd := r.command(env, "bash", "-e", "-o", "pipefail", "-c", step.Run)
	cmd.Dir = r.dir
	result := harness.Exec(r.t, cmd)
	maps.Copy(r.env, assignments(readFile(r.t, filepath.Join(files, "GITHUB_ENV"))))
	for name, value := range assignments(readFile(r.t, filepath.Join(files, "GITHUB_OUTPUT"))) {
		r.contexts["steps."+step.ID+".outputs."+name] = value
	}
	r.summary = readFile(r.t, filepath.Join(files, "GITHUB_STEP_SUMMARY"))
	return result
}

// assignments reads lines of NAME=value.
func assignments(text string) map[string]string {
	values := map[string]string{}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		values[name] = value
	}
	return values
}

func TestGitHubWorkflow(t *testing.T) {
	w, checkout := newWorld(t), t.TempDir()
	cache := harness.Serve(t, "--upstream", w.hub.URL)
	flow := decode[workflow](t, readFile(t, inRepo(t, "deploy/github/workflow.yml")))
	configure := func(model string) {
		writeFile(t, filepath.Join(checkout, flow.Env["CONFIGS"], "cuda/serving-tests.json"),
			`[{"test_name": "serving", "server_parameters": {"model": "`+model+`", "tensor_parallel_size": 1}}]`)
	}
	contexts := map[string]string{
		"secrets.HF_TOKEN": token, "inputs.runners": "h100", "inputs.models": "",
		"github.run_id": "7", "github.run_attempt": "1", "strategy.job-index": "0",
	}
	// start returns a new runner and the job's last steps; those before check out and install.
	start := func(job string, last int) (*runner, []workflowStep) {
		r := &runner{world: w, dir: checkout, env: maps.Clone(flow.Env), contexts: maps.Clone(contexts)}
		r.env["CACHE"] = cache.URL
		for name, value := range flow.Jobs[job].Env {
			r.env[name] = r.expand(value)
		}
		steps := flow.Jobs[job].Steps
		return r, steps[len(steps)-last:]
	}

	r, steps := start("plan", 1)
	configure("org/mistyped")
	if result := r.step(steps[0]); result.Code != 1 {
		t.Errorf("a bad id must fail the plan: %v", result)
	}
	// The planning machine's own disk says nothing about the GPU runners'.
	w.hub.AddRepo("org/huge", hubtest.Files{"model.safetensors": hubtest.Stated(3, 1<<50, strings.Repeat("a", 64))})
	configure("org/huge")
	if result := r.step(steps[0]); result.Code != 0 {
		t.Errorf("a model larger than the planner's disk must pass: %v", result)
	}
	configure(model)
	r.step(steps[0]).OK(t)
	jobs := decode[struct{ Include []map[string]string }](t, r.contexts["steps.plan.outputs.benchmark_matrix"]).Include
	if len(jobs) != 1 {
		t.Fatalf("jobs: %v", jobs)
	}
	contexts["matrix.runner"], contexts["matrix.models"] = jobs[0]["runner"], jobs[0]["models"]

	r, steps = start("benchmark", 3)
	r.step(steps[0]).OK(t)
	w.wantWarm(func() harness.Result { return r.step(steps[1]) }, "from "+cache.URL+"/-/jobs/gh-7-1-0")
	r.step(steps[2]).OK(t)
	wantText(t, strings.ReplaceAll(r.summary, `\`, ""), "gh-7-1-0")

	r, steps = start("benchmark", 3)
	r.env["JOB_ID"] = "two words"
	wantText(t, r.step(steps[0]).Stdout, "::error::")

	cache.Kill()
	r, steps = start("benchmark", 3)
	wantText(t, r.step(steps[0]).OK(t).Stdout, "::warning::hfcache does not answer")
	wantText(t, r.step(steps[1]).OK(t).Stdout, "HF_ENDPOINT is not set")
}
