package pick

import (
	"cmp"
	"encoding/json"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"hfcache/internal/hub"
)

const (
	safetensors   = ".safetensors"
	singleFile    = "model.safetensors"
	shardIndex    = "model.safetensors.index.json"
	formatAuto    = "auto"
	formatHF      = "hf"
	formatGGUF    = "gguf"
	formatDummy   = "dummy"
	formatMistral = "mistral"
)

// formatExtensions lists what each load format takes, in order of preference.
var formatExtensions = map[string][]string{
	formatHF:                 {safetensors, ".bin", ".pt"},
	"bitsandbytes":           {safetensors, ".bin", ".pt"},
	"safetensors":            {safetensors, ".pt"},
	"fastsafetensors":        {safetensors, ".pt"},
	"instanttensor":          {safetensors, ".pt"},
	"runai_streamer":         {safetensors},
	"runai_streamer_sharded": {safetensors},
	"sharded_state":          {safetensors},
	"pt":                     {".pt"},
	"npcache":                {".bin", ".pt"},
}

// defaultIgnore is ignore_patterns in both engines. It does not match the files
// directly in that folder.
const defaultIgnore = "original/**/*"

var (
	ggufSplit = regexp.MustCompile(`-\d+-of-\d+\.gguf$`)
	// mistralOnly matches the families that SGLang always loads in Mistral's layout.
	mistralOnly = regexp.MustCompile(`(?i)mistral-large-3|mistral-small-4|leanstral`)
)

func (ch *chooser) model(m Model) {
	isGGUF := m.GGUF != "" || m.Format == formatGGUF
	ch.take(ch.matching(func(file string) bool {
		return isSmall(file) && (!isGGUF || !IsWeights(file) && !ggufPiece.MatchString(file))
	})...)
	ch.remoteCode(m)
	ch.otherModels(m)
	if strings.Contains(strings.ToLower(ch.need.Repo.ID), "gpt-oss") {
		ch.Choice.Notes = append(ch.Choice.Notes, "gpt-oss also loads a tiktoken vocabulary from outside the Hub, which is not cached")
	}
	ch.Choice.Headers = ch.headers()
	ch.denseLayers()
	ch.draftFolder(m)
	if m.Format == formatDummy || m.Format == "tensorizer" {
		return
	}
	if len(m.Ignore) == 0 {
		m.Ignore = []string{defaultIgnore}
	}
	ignore, err := hub.CompilePatterns(m.Ignore...)
	if err != nil {
		ch.failf("ignore_patterns: %w", err)
	}
	weights := ch.weights(m)
	ch.take(slices.DeleteFunc(weights, ignore.Match)...)
	if !isGGUF && len(weights) > 0 {
		ch.otherWeights(m, ignore)
	}
}

// headers lists the files whose headers vLLM reads for the dtype and for
// quantisers, dummy or not.
func (ch *chooser) headers() []string {
	if ch.has(singleFile) {
		return []string{singleFile}
	}
	if shards, missing := ch.indexed(); len(shards) > 0 && len(missing) == 0 {
		return shards
	}
	return ch.matching(func(file string) bool { return strings.HasSuffix(file, safetensors) })
}

func (ch *chooser) weights(m Model) []string {
	if m.GGUF != "" || m.Format == formatGGUF {
		return ch.gguf(m.GGUF)
	}
	var files []string
	switch extensions := formatExtensions[m.Format]; {
	case extensions != nil:
		files = ch.firstOf(m.Engine, extensions)
	case m.Format == formatMistral:
		// SGLang does not hand this format down to a draft in the other layout.
		files = ch.matching(isConsolidated)
		if files == nil && m.Engine == SGLang && ch.need.Origin.Role == RoleDraft {
			files = ch.auto(m.Engine)
		}
	case m.Format == "" || m.Format == formatAuto:
		files = ch.auto(m.Engine)
	default:
		ch.doubtf("the load format %q is unknown, so it is taken for auto", m.Format)
		files = ch.auto(m.Engine)
	}
	if !slices.ContainsFunc(files, func(file string) bool { return !notForInference.MatchString(file) }) {
		ch.failf("it has no weights for the load format %q; %s", cmp.Or(m.Format, formatAuto), ch.weightsOnOffer())
	}
	return files
}

func (ch *chooser) weightsOnOffer() string {
	if files := ch.matching(IsWeights); len(files) > 0 {
		return "it has " + examples(files)
	}
	return "it has none in another format either"
}

// auto chooses between Mistral's layout and the Hugging Face one.
func (ch *chooser) auto(engine Engine) []string {
	native, common := ch.matching(isConsolidated), ch.firstOf(engine, formatExtensions[formatHF])
	hasBoth := slices.ContainsFunc(common, func(file string) bool { return !isConsolidated(file) })
	switch {
	case len(native) == 0:
		return common
	case engine == SGLang:
		hasBoth = slices.ContainsFunc(common, func(file string) bool { return strings.HasPrefix(file, "model") && isAtRoot(file) })
		if hasBoth && (!ch.has("params.json") || !mistralOnly.MatchString(ch.need.Repo.ID)) {
			return common
		}
	case ch.Offline && hasBoth: // only the listing shows every vLLM the other layout
		ch.Choice.Notes = append(ch.Choice.Notes, "it has two layouts: took the Hugging Face one, which vLLM loads offline; online it loads consolidated*.safetensors")
		return common
	}
	return native
}

func isConsolidated(file string) bool {
	return strings.HasPrefix(file, "consolidated") && strings.HasSuffix(file, safetensors)
}

func isAtRoot(file string) bool { return !strings.Contains(file, "/") }

// firstOf takes the first extension that a file at the root has, at any depth.
// Only vLLM narrows that by the index.
func (ch *chooser) firstOf(engine Engine, extensions []string) []string {
	for _, ext := range extensions {
		if ext == safetensors && engine != SGLang {
			if shards, _ := ch.indexed(); len(shards) > 0 {
				return shards
			}
		}
		if files := ch.matching(func(file string) bool { return strings.HasSuffix(file, ext) }); slices.ContainsFunc(files, isAtRoot) {
			return files
		}
	}
	return nil
}

// indexed lists the shards that the index names, by whether the commit has them.
func (ch *chooser) indexed() (found, missing []string) {
	content := ch.read(shardIndex)
	if content == nil {
		return nil, nil
	}
	var index struct {
		WeightMap map[string]string `json:"weight_map"`
	}
	if err := json.Unmarshal(content, &index); err != nil {
		ch.doubtf("%s cannot be used: %v", shardIndex, err)
		return nil, nil
	}
	shards := map[string]bool{}
	for _, shard := range index.WeightMap {
		shards[shard] = true
	}
	found, missing = ch.partition(slices.Sorted(maps.Keys(shards)))
	if len(missing) > 0 {
		ch.doubtf("%s names files that the repo lacks: %s", shardIndex, examples(missing))
	}
	return found, missing
}

// gguf takes a file or a quantisation with all its splits, and any projector.
func (ch *chooser) gguf(want string) []string {
	var models, projectors []string
	for _, file := range ch.matching(func(file string) bool { return strings.HasSuffix(file, ".gguf") }) {
		if strings.HasPrefix(path.Base(file), "mmproj") {
			projectors = append(projectors, file)
		} else {
			models = append(models, file)
		}
	}
	whole := func(file string) string { return ggufSplit.ReplaceAllString(file, ".gguf") }
	quantisation := regexp.MustCompile(`(?i)(^|[-._])` + regexp.QuoteMeta(strings.ToValidUTF8(want, "")) + `(\.gguf$|-)`)
	files := slices.DeleteFunc(slices.Clone(models), func(file string) bool {
		if strings.HasSuffix(want, ".gguf") {
			return whole(file) != whole(want)
		}
		return want != "" && !quantisation.MatchString(path.Base(file))
	})
	switch {
	case len(files) == 0:
		ch.failf("it has no GGUF weights that match %q; %s", want, ch.weightsOnOffer())
	case want == "" && slices.ContainsFunc(files, func(file string) bool { return whole(file) != whole(files[0]) }):
		ch.failf("it has several GGUF models (%s): name one as %[2]s:QUANT or %[2]s/FILE.gguf", examples(models), ch.need.Repo)
	default:
		return append(files, projectors...)
	}
	return nil
}
