//go:build deploy

package deploy

import (
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"hfcache/internal/testkit/e2e/harness"
)

type pipeline struct {
	Env   map[string]string
	Steps []struct {
		Key, Command string
		Plugins      []map[string]struct {
			Environment, Shell []string
			PodSpecPatch       any `yaml:"podSpecPatch"`
		}
	}
}

// readPipeline interpolates as `buildkite-agent pipeline upload` does.
func readPipeline(t *testing.T, name, cache string) pipeline {
	text := readFile(t, inRepo(t, "deploy/buildkite/"+name))
	text = strings.NewReplacer("$$", "\x00", "${BUILDKITE_BUILD_ID}", "0190-cafe", "http://YOUR_CACHE_HOST:8484", cache).Replace(text)
	if strings.Contains(text, "$") {
		t.Fatalf("%s has a $ that the upload would expand", name)
	}
	return decode[pipeline](t, strings.ReplaceAll(text, "\x00", "$"))
}

func (p pipeline) podSpecPatch(t *testing.T) any {
	patch := p.Steps[0].Plugins[0]["kubernetes"].PodSpecPatch
	if patch == nil {
		t.Fatal("the step has no podSpecPatch")
	}
	return patch
}

func TestBuildkiteKubernetes(t *testing.T) {
	p := readPipeline(t, "kubernetes.yml", "")
	patch, err := yaml.Marshal(p.podSpecPatch(t))
	check(t, err)
	spec := decode[podSpec](t, string(patch))
	spec.Containers[0].Command = []string{"/bin/sh", "-ec", "BUILDKITE_JOB_ID=0190-cafe\n" + p.Steps[0].Command}
	testSidecar(t, spec, "bk-0190-cafe")
}

func TestBuildkiteDocker(t *testing.T) {
	w := newWorld(t)
	cache := harness.Serve(t, "--upstream", w.hub.URL)
	p := readPipeline(t, "docker.yml", cache.URL)
	p.Env["HF_TOKEN"] = token
	step := func(i int) harness.Result {
		shell, passed := []string{"bash", "-e", "-c"}, []string(nil)
		for _, plugin := range p.Steps[i].Plugins {
			for _, docker := range plugin {
				shell, passed = docker.Shell, docker.Environment
			}
		}
		env := []string{"HF_HOME=" + t.TempDir()}
		for name, value := range p.Env {
			if p.Steps[i].Plugins == nil || slices.Contains(passed, name) {
				env = append(env, name+"="+value)
			}
		}
		return harness.Exec(t, w.command(env, append(shell, p.Steps[i].Command)...))
	}
	const prefetch, benchmark, report = 0, 1, 2

	step(prefetch).OK(t)
	w.wantWarm(func() harness.Result { return step(benchmark) }, "from "+cache.URL+"/-/jobs/bk-0190-cafe")
	wantText(t, step(report).OK(t).Stdout, "0190")

	p.Env["MODEL"] = "org/mistyped"
	if result := step(prefetch); result.Code == 0 {
		t.Errorf("a bad model must stop the build: %v", result)
	}

	cache.Kill()
	wantText(t, step(prefetch).OK(t).Stdout, "--style warning")
	wantFallback(t, step(benchmark))
}
