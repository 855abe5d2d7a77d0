package matrix

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"hfcache/internal/hub"
	"hfcache/prefetch/pick"
)

var (
	looksLikeID = regexp.MustCompile(`^\w[\w.-]*/\w[\w.-]*$`)
	// notAnID matches the names of local files, and fractions.
	notAnID = regexp.MustCompile(`(?i)\.(jsonl?|ya?ml|toml|txt|csv|jinja2?|j2|py|sh|so|log|pem|crt|sock|pt|bin|safetensors)$|^[\d./]+$`)
	// secretKey matches the keys whose values must never be sent to the Hub.
	secretKey = regexp.MustCompile(`(?i)(^|[_.])(keys?|apikey|token|secrets?|password|auth\w*|credentials?|headers?)($|[_.])`)
)

func (c *Configs) needsOf(tests []test) []pick.Need {
	g := gatherer{configs: c}
	for _, g.test = range tests {
		if !g.test.namesModel() {
			c.warnf("%v", g.test.errorf("no model is named"))
		}
		g.seen = map[string]bool{}
		for i, server := range g.test.servers {
			g.server(cmp.Or(c.Engine, g.test.engines[i]), server)
			g.dataset(server)
			g.unknown(server)
		}
		for _, client := range g.test.clients {
			g.client(client)
			g.dataset(client)
			g.unknown(client)
		}
		for _, task := range g.test.tasks {
			g.task(task)
		}
		g.needles(g.test.needles)
	}
	return g.needs
}

// gatherer collects the needs of tests.
type gatherer struct {
	configs *Configs
	needs   []pick.Need

	test test
	seen map[string]bool // the test's bad ids, reported once
}

func (g *gatherer) server(engine pick.Engine, f flags) {
	model, modelRevision := f.text(modelID), f.text(revision)
	loading := pick.Model{
		Engine:        engine,
		Format:        strings.ToLower(f.text(loadFormat)),
		Ignore:        f.words(ignorePatterns),
		CodeRevision:  f.text(codeRevision),
		DistrustsCode: !f.on(trustRemoteCode),
	}
	draft, method := f.text(draftID), strings.ToLower(f.text(draftMethod))
	if withoutModel := []string{"ngram", "[ngram]", "suffix"}; slices.Contains(withoutModel, draft) || slices.Contains(withoutModel, method) {
		draft, method = "", ""
	}
	target := loading
	target.DraftFolder = f.text(draftFolder)
	if draft == "" || draft == model {
		target.DraftMethod = method
	}
	g.addModel(pick.RoleModel, model, modelRevision, target)

	tokenizer := cmp.Or(f.text(tokenizerID), model)
	if own := f.text(tokenizerRevision); own != "" {
		g.addSmall(pick.RoleTokenizer, tokenizer, pick.Need{Revision: own})
	} else {
		g.addBeside(pick.RoleTokenizer, tokenizer, f)
	}
	for _, value := range f.values(configID) {
		if id := unquote(text(value)); id != "auto" && id != "vllm" {
			g.addBeside(pick.RoleConfig, id, f)
		}
	}

	if f.text(draftConfig) != "" {
		g.configs.Problems = append(g.configs.Problems, g.test.errorf("speculative_config is not a JSON object, so its draft model is unknown"))
	}
	loading.CodeRevision, loading.Format = f.text(draftCodeRevision), cmp.Or(strings.ToLower(f.text(draftLoadFormat)), loading.Format)
	g.addModel(pick.RoleDraft, draft, f.text(draftRevision), loading)

	for _, adapter := range f.adapters() {
		g.add(hub.Model, pick.RoleAdapter, adapter, pick.Need{})
	}
	if path := f.text(flagsFile); path != "" {
		g.configs.warnf("%v", g.test.errorf("the flags in %s are not read, so any repos that they name are left out", path))
	}
}

// addBeside adds a repo that is loaded beside a server's model. vLLM asks it for
// the model's revision, even if it is another repo.
func (g *gatherer) addBeside(role pick.Role, id string, server flags) {
	need := pick.Need{Revision: server.text(revision)}
	if id != server.text(modelID) && need.Revision != "" {
		g.addSmall(role, id, pick.Need{})
		need.Optional = "if its engine applies the model's revision to this repo too, as vLLM does"
	}
	g.addSmall(role, id, need)
}

func (g *gatherer) client(f flags) {
	if strings.HasPrefix(f.text(backend), string(pick.SGLang)) {
		g.sglangPrompts(f)
	}
	id := cmp.Or(f.text(tokenizerID), f.text(modelID))
	for _, server := range g.test.servers {
		if id == "" {
			id = server.text(modelID) // the load generator asks the server
		} else if id != server.text(modelID) && slices.Contains(server.words(servedNames), id) {
			return
		}
	}
	g.addSmall(pick.RoleClientTokenizer, id, pick.Need{})
}

// unknown guesses at the values of unknown keys that look like repo ids.
func (g *gatherer) unknown(f flags) {
	for _, key := range f.unknown() {
		for _, item := range items(f[key]) {
			id, kind := unquote(text(item)), hub.Model
			if strings.Contains(key, "dataset") {
				kind = hub.Dataset
			}
			if _, err := pick.ParseID(kind, id); err == nil && looksLikeID.MatchString(id) && !notAnID.MatchString(id) && !secretKey.MatchString(key) {
				g.add(kind, pick.RoleGuess, id, pick.Need{Guess: key, Optional: "if its key " + key + " names a repo"})
			}
		}
	}
}

func (g *gatherer) addModel(role pick.Role, value, revision string, loading pick.Model) {
	value, loading.GGUF = pick.CutGGUF(value)
	if role == pick.RoleModel && value != "" && pick.IsLocal(value) {
		g.configs.notef("%s: nothing is fetched for the model %s, since that is a path or a URL and not a repo of the Hub", g.test.file, value)
	}
	g.add(hub.Model, role, value, pick.Need{Revision: revision, Model: &loading})
}

func (g *gatherer) addSmall(role pick.Role, value string, need pick.Need) {
	value, _ = pick.CutGGUF(value)
	need.Small = true
	g.add(hub.Model, role, value, need)
}

func (g *gatherer) add(kind hub.Kind, role pick.Role, id string, need pick.Need) {
	if pick.IsLocal(id) {
		return
	}
	var err error
	need.Repo, err = pick.ParseID(kind, id)
	if err == nil && need.Revision != "" && !hub.ValidPath(need.Revision) {
		err = fmt.Errorf("%q is not a branch, a tag or a commit", need.Revision)
	}
	if err == nil {
		need.Origin = pick.Origin{Role: role, File: g.test.file, Test: g.test.name}
		need.Test = g.test.id
		g.needs = append(g.needs, need)
	} else if !g.seen[id] {
		g.seen[id] = true
		g.configs.Problems = append(g.configs.Problems, g.test.errorf("%w", err))
	}
}

// adapters lists the LoRA adapters of a server, also those given as KEY.NAME PATH.
func (f flags) adapters() []string {
	var paths []string
	for _, value := range f.values(adapterIDs) {
		paths = append(paths, adapters(value)...)
	}
	for _, key := range slices.Sorted(maps.Keys(f)) {
		parent, _, dotted := strings.Cut(key, ".")
		if _, fromObject := f[parent]; dotted && !fromObject && slices.Contains(spellings[adapterIDs], parent) {
			paths = append(paths, unquote(text(f[key])))
		}
	}
	return paths
}

// adapters finds the paths in name=path words, in objects with a path, and in
// a mapping of names to paths.
func adapters(value any) []string {
	var paths []string
	for _, item := range items(value) {
		item = embedded(item)
		fields, _ := item.(map[string]any)
		if path := cmp.Or(text(fields["path"]), text(fields["lora_path"])); path != "" {
			paths = append(paths, path)
			continue
		}
		for _, name := range slices.Sorted(maps.Keys(fields)) {
			paths = append(paths, text(fields[name]))
		}
		words := shellWord.FindAllString(text(item), -1)
		for _, word := range words {
			if len(words) > 1 && strings.HasPrefix(unquote(word), "{") { // several objects for the shell to split
				paths = append(paths, adapters(word)...)
				continue
			}
			for part := range strings.FieldsSeq(unquote(word)) {
				paths = append(paths, part[strings.Index(part, "=")+1:])
			}
		}
	}
	return paths
}
