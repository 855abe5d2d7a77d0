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
	formatHF:          {safetensors, ".bin", ".pt"},
	"bitsandbytes":    {safetensors, ".bin", ".pt"},
	"safetensors":     {safetensors, ".pt"},
	"fastsafetensors": {safetensors, ".pt"},
	"instanttensor":   {safetensors, ".pt"},
	"runai_streamer":  {safetensors},
	"sharded_state":   {safetensors},
	"pt":              {".pt"},
	"npcache":         {".bin"},
}

var (
	denseLayer = regexp.MustCompile(`^\d+_Dense/(model\.safetensors|pytorch_model\.bin)$`)
	ggufSplit  = regexp.MustCompile(`-\d+-of-\d+\.gguf$`)
)

func (ch *chooser) model(m Model) {
	ch.take(ch.matching(isSmall)...)
	ch.remoteCode(m)
	ch.verifier(m)
	if strings.Contains(strings.ToLower(ch.need.Repo.ID), "gpt-oss") {
		ch.notef("gpt-oss also loads a tiktoken vocabulary from outside the Hub, which is not cached")
	}
	// vLLM reads these headers for the dtype and for quantisers, dummy or not.
	if ch.Choice.Headers = []string{singleFile}; !ch.has(singleFile) {
		ch.Choice.Headers = ch.indexed()
	}
	// The projection layers of an embedding model are loaded under any format.
	for _, file := range ch.matching(denseLayer.MatchString) {
		if strings.HasSuffix(file, safetensors) || !ch.has(path.Dir(file)+"/"+singleFile) {
			ch.take(file)
		}
	}
	if m.Format == formatDummy || m.Format == "tensorizer" {
		return
	}
	ignore, err := hub.CompilePatterns(m.Ignore...)
	if err != nil {
		ch.failf("ignore_patterns: %w", err)
	}
	ch.take(slices.DeleteFunc(ch.weights(m), ignore.Match)...)
}

func (ch *chooser) weights(m Model) []string {
	if m.GGUF != "" || m.Format == formatGGUF {
		return ch.gguf(m.GGUF)
	}
	var files []string
	switch extensions := formatExtensions[m.Format]; {
	case extensions != nil:
		files = ch.firstOf(extensions)
	case m.Format == formatMistral:
		files = ch.matching(isConsolidated)
	case m.Format == "" || m.Format == formatAuto:
		files = ch.auto()
	default:
		ch.notef("the load format %q is unknown, so it is taken for auto", m.Format)
		files = ch.auto()
	}
	if len(files) == 0 {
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

// auto prefers Mistral's layout, which vLLM can only see in the listing.
func (ch *chooser) auto() []string {
	native, common := ch.matching(isConsolidated), ch.firstOf(formatExtensions[formatHF])
	if len(native) == 0 {
		return common
	}
	if ch.Offline && slices.ContainsFunc(common, func(file string) bool { return !isConsolidated(file) }) {
		ch.notef("it has two layouts: took the Hugging Face one, which vLLM loads offline; online it loads consolidated*.safetensors")
		return common
	}
	return native
}

func isConsolidated(file string) bool {
	return strings.HasPrefix(path.Base(file), "consolidated") && strings.HasSuffix(file, safetensors) && !isOtherCopy(file)
}

// firstOf takes the first extension that a file at the root has, at any depth.
func (ch *chooser) firstOf(extensions []string) []string {
	for _, ext := range extensions {
		if ext == safetensors {
			if files := ch.indexed(); len(files) > 0 {
				return files
			}
		}
		files := ch.matching(func(file string) bool { return strings.HasSuffix(file, ext) && !isOtherCopy(file) })
		if slices.ContainsFunc(files, func(file string) bool { return !strings.Contains(file, "/") }) {
			return files
		}
	}
	return nil
}

// indexed lists the shards that the index names and the commit has.
func (ch *chooser) indexed() []string {
	content := ch.read(shardIndex)
	if content == nil {
		return nil
	}
	var index struct {
		WeightMap map[string]string `json:"weight_map"`
	}
	if err := json.Unmarshal(content, &index); err != nil {
		ch.notef("%s cannot be used: %v", shardIndex, err)
		return nil
	}
	shards := map[string]bool{}
	for _, shard := range index.WeightMap {
		shards[shard] = true
	}
	found, missing := ch.partition(slices.Sorted(maps.Keys(shards)))
	if len(missing) > 0 {
		ch.notef("%s names files that the repo lacks: %s", shardIndex, examples(missing))
	}
	return found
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
	files := slices.DeleteFunc(slices.Clone(models), func(file string) bool {
		if strings.HasSuffix(want, ".gguf") {
			return whole(file) != whole(want)
		}
		return want != "" && !strings.HasSuffix(file, "-"+want+".gguf") && !strings.Contains(path.Base(file), "-"+want+"-")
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
