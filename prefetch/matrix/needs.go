package matrix

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"hfcache/internal/hub"
	"hfcache/prefetch/pick"
	"hfcache/prefetch/textfile"
)

// Needs gathers what the jobs that pass filter need, from every suite of their
// platforms. Flat configs have no jobs, so all tests of the filter's models count.
func (c *Configs) Needs(filter Filter) []pick.Need {
	var jobs []Job
	switch {
	case len(c.flat) == 0:
		jobs = c.Jobs(filter)
	case len(filter.models) == 0:
		return c.needsOf(c.read(c.flat))
	default:
		jobs = []Job{{Models: strings.Join(filter.models, ",")}}
	}
	if len(jobs) == 0 {
		c.Problems = append(c.Problems, fmt.Errorf("no job of %s is selected: check --runners and --models against `hfcache matrix`", c.path))
	}
	return c.NeedsOfJobs(jobs, Filter{})
}

// NeedsOfJobs is Needs for jobs that were picked elsewhere.
func (c *Configs) NeedsOfJobs(jobs []Job, filter Filter) []pick.Need {
	var tests []test
	var selected []Job
	seen := map[string]bool{}
	for _, job := range jobs {
		for _, model := range splitList(job.Models) {
			if !filter.hasRunner(job.Runner) || !filter.hasModel(model) {
				continue
			}
			selected = append(selected, Job{Runner: job.Runner, Models: model})
			key := c.runners.platforms[job.Runner] + " " + model
			if seen[key] {
				continue
			}
			seen[key] = true
			found := slices.DeleteFunc(c.read(c.filesOf(job.Runner)), func(t test) bool { return !t.hasModel(model) })
			if len(found) == 0 {
				c.Problems = append(c.Problems, fmt.Errorf("no test in %s has the model %q", c.placeOf(job.Runner), model))
			}
			tests = append(tests, found...)
		}
	}
	c.warnUnmatched(filter, selected)
	if len(jobs) > 0 && len(selected) == 0 {
		c.Problems = append(c.Problems, fmt.Errorf("none of the matrix's %d jobs is selected: check --runners and --models", len(jobs)))
	}
	return c.needsOf(tests)
}

func (c *Configs) placeOf(runner string) string {
	if platform := c.runners.platforms[runner]; platform != "" && len(c.flat) == 0 {
		return c.path + " for " + platform
	}
	return c.path
}

// filesOf lists the configs that a runner's jobs may run.
func (c *Configs) filesOf(runner string) []string {
	if len(c.flat) > 0 {
		return c.flat
	}
	if platform := c.runners.platforms[runner]; platform != "" {
		return c.configFiles(platform)
	}
	c.warnf("the platform of the runner %q is unknown, so the tests of all platforms count: name it in --runner-config", runner)
	var paths []string
	for _, platform := range c.platforms() {
		paths = append(paths, c.configFiles(platform)...)
	}
	return paths
}

func (c *Configs) needsOf(tests []test) []pick.Need {
	g := gatherer{configs: c}
	for _, g.test = range tests {
		if !g.test.namesModel() {
			c.warnf("%v", g.test.errorf("no model is named"))
		}
		g.seen = map[string]bool{}
		for _, server := range g.test.servers {
			g.server(server)
			g.dataset(server)
		}
		for _, client := range g.test.clients {
			g.client(client)
			g.dataset(client)
		}
	}
	return g.needs
}

// gatherer collects needs. What is a repo is decided by key, never by look.
type gatherer struct {
	configs *Configs
	needs   []pick.Need

	test test
	seen map[string]bool // the test's bad ids, reported once
}

func (g *gatherer) server(f flags) {
	model, revision := f.model(), f.first("revision")
	loading := pick.Model{
		Format:        strings.ToLower(f.first("load_format")),
		Ignore:        words(f["ignore_patterns"]),
		CodeRevision:  f.first("code_revision"),
		DistrustsCode: !f.on("trust_remote_code"),
	}
	g.addModel(pick.RoleModel, model, revision, loading)

	// revision belongs to the model's repo, and means nothing in another.
	revisionOf := func(id string) string {
		if id == model {
			return revision
		}
		return ""
	}
	tokenizer := cmp.Or(f.first("tokenizer", "tokenizer_path"), model)
	g.addSmall(pick.RoleTokenizer, tokenizer, cmp.Or(f.first("tokenizer_revision"), revisionOf(tokenizer)))
	for _, key := range []string{"hf_config_path", "generation_config"} {
		if id := f.first(key); id != "auto" && id != "vllm" {
			g.addSmall(pick.RoleConfig, id, revisionOf(id))
		}
	}
	g.draft(f, loading)
	for _, adapter := range slices.Concat(adapters(f["lora_modules"]), adapters(f["lora_paths"])) {
		g.add(hub.Model, pick.RoleAdapter, adapter, pick.Need{})
	}
}

func (g *gatherer) draft(f flags, target pick.Model) {
	if config := f["speculative_config"]; config.Text != "" {
		g.configs.Problems = append(g.configs.Problems, g.test.errorf("speculative_config is not a JSON object, so its draft model is unknown"))
	}
	id := f.first("speculative_config.model", "speculative_model", "speculative_draft_model_path", "speculative_draft_model")
	for _, method := range []string{id, f.first("speculative_config.method")} {
		if slices.Contains([]string{"ngram", "[ngram]", "suffix"}, method) {
			return
		}
	}
	target.CodeRevision = f.first("speculative_config.code_revision")
	target.Format = cmp.Or(strings.ToLower(f.first("speculative_config.draft_load_config.load_format", "speculative_draft_load_format")), target.Format)
	g.addModel(pick.RoleDraft, id, f.first("speculative_config.revision", "speculative_draft_model_revision"), target)
}

func (g *gatherer) client(f flags) {
	id := f.first("tokenizer", "model")
	for _, server := range g.test.servers {
		if id == "" {
			id = server.model() // the load generator asks the server
		} else if id != server.model() && slices.Contains(words(server["served_model_name"]), id) {
			return
		}
	}
	g.addSmall(pick.RoleClientTokenizer, id, "")
}

func (g *gatherer) dataset(f flags) {
	if f.first("dataset_name") == "hf" {
		part := &pick.Dataset{Subset: f.first("hf_subset"), Split: f.first("hf_split")}
		g.add(hub.Dataset, pick.RoleDataset, f.first("dataset_path"), pick.Need{Dataset: part})
	}
}

func (g *gatherer) addModel(role pick.Role, value, revision string, loading pick.Model) {
	value, loading.GGUF = pick.CutGGUF(value)
	g.add(hub.Model, role, value, pick.Need{Revision: revision, Model: &loading})
}

func (g *gatherer) addSmall(role pick.Role, value, revision string) {
	value, _ = pick.CutGGUF(value)
	g.add(hub.Model, role, value, pick.Need{Revision: revision, Small: true})
}

func (g *gatherer) add(kind hub.Kind, role pick.Role, id string, need pick.Need) {
	if pick.IsLocal(id) {
		return
	}
	var err error
	if need.Repo, err = pick.ParseID(kind, id); err == nil && need.Revision != "" && !hub.ValidPath(need.Revision) {
		err = fmt.Errorf("%q is not a branch, a tag or a commit", need.Revision)
	}
	if err == nil {
		need.Origin = pick.Origin{Role: role, File: g.test.file, Test: g.test.name}
		g.needs = append(g.needs, need)
	} else if !g.seen[id] {
		g.seen[id] = true
		g.configs.Problems = append(g.configs.Problems, g.test.errorf("%w", err))
	}
}

// words reads a flag with many values: a list, or one string that the shell splits.
func words(value textfile.Node) []string {
	var all []string
	for _, item := range value.Each() {
		for word := range strings.FieldsSeq(item.Text) {
			all = append(all, unquote(word))
		}
	}
	return all
}

// adapters finds the paths in name=path words, in objects with a path, and in
// a mapping of names to paths.
func adapters(value textfile.Node) []string {
	var paths []string
	for _, item := range value.Each() {
		item = embedded(item)
		if path := cmp.Or(item.Get("path").Text, item.Get("lora_path").Text); path != "" {
			paths = append(paths, path)
			continue
		}
		for _, field := range item.Fields {
			paths = append(paths, field.Value.Text)
		}
		if quoted := strings.Split(item.Text, "'"); strings.Contains(item.Text, "'{") { // several objects for the shell to split
			for _, text := range quoted {
				paths = append(paths, adapters(textfile.Node{Kind: textfile.Scalar, Text: strings.TrimSpace(text)})...)
			}
			continue
		}
		for _, word := range words(item) {
			paths = append(paths, word[strings.Index(word, "=")+1:])
		}
	}
	return paths
}
