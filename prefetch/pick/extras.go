package pick

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"hfcache/internal/hub"
)

var (
	denseLayer = regexp.MustCompile(`^\d+_Dense/`)
	// torchWeights matches what a model's class may load beside its main weights.
	torchWeights = regexp.MustCompile(`\.(safetensors|bin|pt|pth)$`)
	// notForInference matches copies of the weights for other runtimes, and training state.
	notForInference = regexp.MustCompile(`^(original|metal|onnx|openvino|coreml|checkpoint-\d+)/|\.(mlpackage|mlmodelc)/|` +
		`(^|/)(openvino_|training_args\.|optimizer\.|scheduler\.|scaler\.|rng_state)[^/]*$`)
	// mainWeights matches the usual names of a whole model in any layout, at the root.
	mainWeights = regexp.MustCompile(`^((pytorch_)?model(\.(fp|bf)\d+)?(-\d+-of-\d+)?(\.(fp|bf)\d+)?|consolidated[^/]*)\.\w+$`)
	draftHead   = regexp.MustCompile(`(?i)mtp|nextn`)
)

// denseLayers takes the projections of an embedding model, which are loaded under
// any format.
func (ch *chooser) denseLayers() {
	type module struct{ Type, Path string }
	var modules []module
	var wrapped struct{ Modules []module }
	ch.config("modules.json", &modules)
	ch.config("modules.json", &wrapped)
	var folders []string
	for _, m := range append(modules, wrapped.Modules...) {
		if strings.HasSuffix(m.Type, ".Dense") && m.Path != "" {
			folders = append(folders, m.Path)
		}
	}
	for _, file := range ch.matching(denseLayer.MatchString) {
		folders = append(folders, path.Dir(file))
	}
	for _, folder := range folders {
		if found, _ := ch.partition([]string{path.Join(folder, singleFile), path.Join(folder, "pytorch_model.bin")}); found != nil {
			ch.take(found[0])
		}
	}
}

// draftFolder takes a draft that ships inside its target's repo. The engines
// download all of the folder, under any load format.
func (ch *chooser) draftFolder(m Model) {
	folder := strings.Trim(cmp.Or(m.DraftFolder, m.DraftMethod), "/")
	files := ch.matching(func(file string) bool { return strings.HasPrefix(file, folder+"/") })
	ch.take(files...)
	if m.DraftFolder != "" && files == nil {
		ch.failf("it has no folder %q, which should hold the draft model", m.DraftFolder)
	}
}

// otherWeights deals with the weights outside the main set, such as heads, which
// only the model's class knows whether to load. It takes the smallest up to
// smallSize, and doubts the rest.
func (ch *chooser) otherWeights(m Model, ignore hub.Patterns) {
	known := map[string]bool{}
	shards, _ := ch.indexed()
	for _, file := range slices.Concat(ch.Choice.Files, shards) {
		known[file] = true
	}
	others := ch.matching(func(file string) bool {
		isCopy := path.Base(file) == "pytorch_model.bin" && ch.has(path.Join(path.Dir(file), singleFile))
		return torchWeights.MatchString(file) && !known[file] && !isCopy &&
			!ignore.Match(file) && !notForInference.MatchString(file) && !mainWeights.MatchString(file)
	})
	slices.SortStableFunc(others, func(a, b string) int { return cmp.Compare(ch.size([]string{a}), ch.size([]string{b})) })
	var large []string
	var total int64
	for _, file := range others {
		if m.DraftMethod != "" && draftHead.MatchString(file) {
			ch.take(file)
			continue
		}
		total += ch.size([]string{file})
		if total <= smallSize {
			ch.take(file)
		} else {
			large = append(large, file)
		}
	}
	if large != nil {
		ch.leaveOut(large, "%s of weights outside its main set are left out (%s): if the job loads them, name them under files in a list; if not, in ignore_patterns or --exclude",
			ch.sizeText(large), examples(large))
	}
}
