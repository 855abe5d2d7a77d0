package matrix

import (
	"cmp"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"hfcache/prefetch/pick"
)

// realData holds real configs and the Python script's results on them. It is
// not part of the project.
const realData = "../../../shared/matrix/"

func needRealData(t *testing.T) {
	t.Helper()
	if _, err := os.Stat(realData); err != nil {
		t.Skip("the real configs are not beside the repository")
	}
}

func readReal(t *testing.T, name string, into any) {
	t.Helper()
	needRealData(t)
	content, err := os.ReadFile(realData + name)
	if err == nil {
		err = json.Unmarshal(content, into)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestSameJobsAsTheScript(t *testing.T) {
	var runs []struct {
		Runners, Models string
		Include         []Job
	}
	readReal(t, "expected.json", &runs)
	for _, runnerConfig := range []string{"", realData + "runners.json"} {
		for _, run := range runs {
			c := open(t, realData+"configs", runnerConfig)
			jobs := c.Jobs(filter(run.Runners, run.Models))
			slices.SortFunc(jobs, func(a, b Job) int { return cmp.Or(cmp.Compare(a.Runner, b.Runner), cmp.Compare(a.Models, b.Models)) })
			expect(t, run.Runners+" "+run.Models, jobs, run.Include)
			expect(t, "problems", c.Problems, nil)
		}
	}
}

func loadsWeights(n pick.Need) bool { return n.Model != nil && n.Model.Format != "dummy" }

func TestNeedsOfRealJobs(t *testing.T) {
	var jobs []struct {
		Runner, Models string
		Repos          []struct {
			Repo    string
			Roles   []string
			Weights bool
		}
		Tests []struct {
			File string
			Name string `json:"test_name"`
		}
	}
	readReal(t, "needs.json", &jobs)
	for _, job := range jobs {
		got, want := map[string]bool{}, map[string]bool{}
		for _, n := range open(t, realData+"configs", "").Needs(filter(job.Runner, job.Models)) {
			got[n.Repo.String()+" "+string(n.Origin.Role)] = true
			got[n.Repo.String()+" weights"] = got[n.Repo.String()+" weights"] || loadsWeights(n)
			got[strings.TrimPrefix(n.Origin.File, realData+"configs/")+" "+n.Origin.Test] = true
		}
		for _, repo := range job.Repos {
			want[repo.Repo+" weights"] = repo.Weights
			for _, role := range repo.Roles {
				want[repo.Repo+" "+role] = true
			}
		}
		for _, test := range job.Tests {
			want[test.File+" "+test.Name] = true
		}
		expect(t, job.Models, got, want)
	}
}

func TestFewRealReposNeedWeights(t *testing.T) {
	needRealData(t)
	repos, heavy := map[string]bool{}, map[string]bool{}
	for _, n := range open(t, realData+"configs", "").Needs(Filter{}) {
		if repos[n.Repo.ID] = true; loadsWeights(n) {
			heavy[n.Repo.ID] = true
		}
	}
	expect(t, "repos, and those with weights", []int{len(repos), len(heavy)}, []int{21, 6})
}

func TestOtherRealConfigs(t *testing.T) {
	needRealData(t)
	for path, wants := range map[string][]string{
		"pytorch-generated-job":                                       {"model pytorch/gemma-3-12b-it-FP8 auto", "tokenizer google/gemma-3-12b-it"},
		"pytorch-integration-testing-2026-01":                         {"model facebook/opt-125m dummy"},
		"pytorch-integration-testing-2026-01/cuda/serving-tests.json": {"draft turboderp/Qwama-0.5B-Instruct"},
		"pytorch-profiling":                                           {"model facebook/opt-125m"},
		"sglang/rocm":                                                 {"model lmsys/gpt-oss-20b-bf16 dummy", "client-tokenizer openai/gpt-oss-20b"},
		"vllm-nightly-benchmarks":                                     {"draft turboderp/Qwama-0.5B-Instruct", "model meta-llama/Meta-Llama-3-8B"},
		"vllm-performance-benchmarks": {
			"dataset datasets/openslr/librispeech_asr clean test", "model jinaai/jina-embeddings-v3", "model Qwen/Qwen2.5-VL-3B-Instruct",
			"model meta-llama/Llama-3.1-8B-Instruct", "model meta-llama/Llama-3.3-70B-Instruct", "model meta-llama/Meta-Llama-3-8B-Instruct",
		},
	} {
		c := open(t, realData+"other-configs/"+path, "")
		got := describe(c.Needs(Filter{}))
		for _, want := range wants {
			if !slices.Contains(got, want) {
				t.Errorf("%s: %q is not in %q", path, want, got)
			}
		}
		if all := strings.Join(got, " "); strings.Contains(all, "ShareGPT") || strings.Contains(all, "jinja") || len(c.Problems)+len(c.Warnings) > 0 {
			t.Errorf("%s: %q, %v, %v", path, got, c.Problems, c.Warnings)
		}
	}
	expect(t, "SGLang's jobs", len(open(t, realData+"other-configs/sglang", "").Jobs(Filter{})), 16)
}
