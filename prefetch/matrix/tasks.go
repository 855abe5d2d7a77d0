package matrix

import (
	"cmp"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"hfcache/internal/hub"
	"hfcache/prefetch/pick"
	"hfcache/prefetch/textfile"
)

// TaskDataset is what an lm-eval task loads: every split of one subset.
type TaskDataset struct {
	ID     string
	Subset string // "" for the default one
	// ManySubsets is set for a group whose tasks each load another subset.
	ManySubsets bool
}

// LMEvalTasks has the tasks that configs commonly name. A test compares it with lm-eval's
// own files. A task that loads more from the Hub, as humaneval does its metric, must stay out.
var LMEvalTasks = map[string]TaskDataset{
	"aime24":                    {ID: "Maxwell-Jia/AIME_2024"},
	"aime25":                    {ID: "math-ai/aime25"},
	"arc_challenge":             {ID: "allenai/ai2_arc", Subset: "ARC-Challenge"},
	"arc_easy":                  {ID: "allenai/ai2_arc", Subset: "ARC-Easy"},
	"chartqa":                   {ID: "HuggingFaceM4/ChartQA"},
	"gpqa_diamond_cot_zeroshot": {ID: "Idavidrein/gpqa", Subset: "gpqa_diamond"},
	"gpqa_diamond_zeroshot":     {ID: "Idavidrein/gpqa", Subset: "gpqa_diamond"},
	"gsm8k":                     {ID: "openai/gsm8k", Subset: "main"},
	"gsm8k_cot":                 {ID: "openai/gsm8k", Subset: "main"},
	"gsm8k_cot_llama":           {ID: "openai/gsm8k", Subset: "main"},
	"gsm8k_platinum":            {ID: "madrylab/gsm8k-platinum", Subset: "main"},
	"hellaswag":                 {ID: "Rowan/hellaswag"},
	"ifeval":                    {ID: "google/IFEval"},
	"lambada_openai":            {ID: "EleutherAI/lambada_openai", Subset: "default"},
	"mmlu":                      {ID: "cais/mmlu", ManySubsets: true},
	"mmlu_pro":                  {ID: "TIGER-Lab/MMLU-Pro"},
	"truthfulqa_mc2":            {ID: "truthfulqa/truthful_qa", Subset: "multiple_choice"},
	"wikitext":                  {ID: "EleutherAI/wikitext_document_level", Subset: "wikitext-2-raw-v1"},
	"winogrande":                {ID: "allenai/winogrande", Subset: "winogrande_xl"},
}

// The kinds of task, as messages call them.
const (
	lmEvalTask    = "lm-eval task"
	evalScopeTask = "EvalScope dataset"
	aiperfTask    = "aiperf dataset"
	sectionTask   = "section"
	promptsTask   = "prompts of"
)

// task is a part of a test that loads data: a task of lm-eval, written as its name or as
// a mapping, or something else of which only the name is known.
type task struct {
	kind, name string
	// dataset, subset and split are set if the config says what the task loads.
	dataset, subset, split string
	modelArgs              block
}

func (t *task) UnmarshalYAML(n *yaml.Node) error {
	fields := textfile.Fields(n)
	first := func(keys ...string) (value string) {
		for _, key := range keys {
			value = cmp.Or(value, scalar(fields[key]))
		}
		return value
	}
	*t = task{
		kind: lmEvalTask, name: cmp.Or(scalar(*n), first("name", "task")),
		dataset: first("dataset", "dataset_path"), subset: first("subset", "dataset_name"), split: first("split"),
	}
	if t.name == "" && t.dataset == "" {
		return fmt.Errorf("line %d: a task needs a name", n.Line)
	}
	args := fields["model_args"]
	return args.Decode(&t.modelArgs)
}

// task adds what a task loads. The user's word counts first, then the config's, then the table.
func (g *gatherer) task(t task) {
	if first, rest, several := strings.Cut(t.name, ","); several { // as on lm-eval's command line
		for _, name := range []string{first, rest} {
			name = strings.TrimSpace(name)
			if name != "" {
				t.name = name
				g.task(t)
			}
		}
		return
	}
	named, isNamed := g.configs.TaskDatasets[t.name]
	known, isKnown := LMEvalTasks[t.name]
	switch {
	case isNamed:
		for _, need := range named {
			g.add(hub.Dataset, pick.RoleDataset, need.Repo.ID, need)
		}
	case t.dataset != "":
		part := &pick.Dataset{Subset: t.subset, Split: t.split, WholeIfSmall: true}
		g.add(hub.Dataset, pick.RoleDataset, strings.TrimPrefix(t.dataset, string(hub.Dataset)+"/"), pick.Need{Dataset: part})
	case isKnown && t.kind == lmEvalTask:
		part := &pick.Dataset{Subset: known.Subset, AllSplits: true, Whole: known.ManySubsets, WholeIfSmall: true}
		g.add(hub.Dataset, pick.RoleDataset, known.ID, pick.Need{Dataset: part})
	default:
		g.configs.warnf("the data of the %s %s is not known, so it is left out: pass --task-dataset %[2]s=owner/name, or %[2]s=none if it needs nothing from the Hub",
			t.kind, t.name)
	}
}

// needles adds the files that vLLM's MRCR evaluation streams, one for each count of needles.
func (g *gatherer) needles(counts []string) {
	for _, count := range counts {
		shard := fmt.Sprintf("%[1]sneedle/%[1]sneedle_0.parquet", count)
		g.add(hub.Dataset, pick.RoleDataset, mrcrID, pick.Need{Dataset: &pick.Dataset{OnlyMetadata: true}, Files: []string{shard}})
	}
}
