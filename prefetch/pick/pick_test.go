package pick

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"hfcache/internal/api"
	"hfcache/internal/hub"
)

const (
	index  = `{"weight_map": {"a": "m-1.safetensors", "b": "m-2.safetensors", "c": "m-1.safetensors"}}`
	shards = "m-1.safetensors m-2.safetensors"
)

// commit has the files in names, and those in contents. Parquet files are large, and
// so are those with "big" in their name.
func commit(names string, contents map[string]string) Commit {
	paths := strings.Fields(names)
	for path := range contents {
		paths = append(paths, path)
	}
	slices.Sort(paths)
	c := Commit{Read: func(path string) ([]byte, error) { return []byte(contents[path]), nil }}
	for _, path := range paths {
		c.Files = append(c.Files, api.File{Path: path, Size: 1e6})
		if strings.Contains(path, "big") || strings.HasSuffix(path, ".parquet") {
			c.Files[len(c.Files)-1].Size = smallSize + 1
		}
	}
	return c
}

// check compares the chosen files but for JSON and Markdown, or, if want starts
// with '!', the error and doubts.
func check(t *testing.T, c Commit, need Need, want string) Choice {
	t.Helper()
	need.Repo = hub.Repo{Kind: hub.Model, ID: "org/m"}
	choice, err := c.Choose(need)
	if text, bad := strings.CutPrefix(want, "!"); bad {
		if !strings.Contains(fmt.Sprint(err, choice.Doubts), text) {
			t.Errorf("%s: got %v %q, want %q", fingerprint(need), err, choice.Doubts, text)
		}
		return choice
	}
	files := slices.DeleteFunc(slices.Clone(choice.Files), func(f string) bool { return strings.HasSuffix(f, ".json") || f == datasetCard })
	if got := strings.Join(files, " "); got != want || err != nil {
		t.Errorf("%s:\n got %q, %v\nwant %q", fingerprint(need), got, err, want)
	}
	return choice
}

func fingerprint(n Need) string { return fmt.Sprintf("%+v %+v %+v", n, n.Model, n.Dataset) }

func format(name string) Need { return Need{Model: &Model{Format: name}} }

func TestWeightsByLoadFormat(t *testing.T) {
	others := " pytorch_model.bin model.pt model.pth model.onnx tf_model.h5 flax_model.msgpack m-Q4.gguf original/model.safetensors original/a/b.safetensors metal/model.bin"
	indexed := commit(shards+others, map[string]string{shardIndex: index})
	for name, want := range map[string]string{
		"": shards, "auto": shards, "hf": shards, "safetensors": shards, "bitsandbytes": shards, "runai_streamer": shards, "plugin": shards,
		"pt": "model.pt", "npcache": "metal/model.bin pytorch_model.bin", "gguf": "m-Q4.gguf", "dummy": "", "tensorizer": "",
		"mistral": `!no weights for the load format "mistral"; it has flax_model.msgpack`,
	} {
		check(t, indexed, format(name), want)
	}
	check(t, indexed, format("plugin"), `!"plugin" is unknown`)
	check(t, indexed, Need{Model: &Model{Ignore: []string{"*-2.*", "*.json"}}}, "m-1.safetensors")
	check(t, commit("model.safetensors sub/x.safetensors"+others, nil), format(""), "model.safetensors original/model.safetensors sub/x.safetensors")
	check(t, commit(others, nil), format(""), "metal/model.bin pytorch_model.bin")
	check(t, commit(others, nil), format("safetensors"), "model.pt")
	check(t, commit("model.pt", nil), format("npcache"), "model.pt")
	check(t, commit("training_args.bin onnx/model.bin", nil), format(""), "!no weights")
	check(t, commit("model.safetensors", map[string]string{shardIndex: index}), format(""), "model.safetensors")
	check(t, commit("x.safetensors", map[string]string{shardIndex: "<html>"}), format(""), "x.safetensors")
	check(t, commit("model.safetensors 2_Dense/model.safetensors 2_Dense/pytorch_model.bin", nil), format("dummy"), "2_Dense/model.safetensors")
}

func TestRepoWithTwoLayouts(t *testing.T) {
	both := commit(shards+" consolidated.safetensors", map[string]string{shardIndex: index})
	if choice := check(t, both, format("auto"), "consolidated.safetensors"); strings.Join(choice.Headers, " ") != shards {
		t.Errorf("headers: %q", choice.Headers)
	}
	check(t, both, format("hf"), shards)
	sglang := Need{Model: &Model{Engine: SGLang}}
	check(t, commit("model.safetensors consolidated.safetensors x/big.safetensors", nil), sglang, "consolidated.safetensors model.safetensors x/big.safetensors")
	check(t, commit("consolidated.safetensors x/big.safetensors", nil), sglang, "consolidated.safetensors")
	both.Offline = true
	check(t, both, format("auto"), shards)
	check(t, both, format("mistral"), "consolidated.safetensors")
}

func TestSmallFilesGoByNameAlone(t *testing.T) {
	small := "LICENSE chat_template.jinja fig.PNG fig.svg m.py merges.txt o200k.tiktoken paper.pdf t.gz tokenizer.bin tokenizer.model tokenizer.model.v7"
	c := commit(small+" 1_Pooling/config.json original/params.json fig.png t.tar.gz demo.mp4 model.safetensors onnx/model.onnx_data c.mlpackage/x", nil)
	if choice := check(t, c, Need{Small: true}, small); !slices.Contains(choice.Files, "1_Pooling/config.json") || len(choice.Headers) > 0 {
		t.Errorf("%+v", choice)
	}
	if choice := check(t, c, format("dummy"), small); !slices.Equal(choice.Headers, []string{singleFile}) {
		t.Errorf("headers: %q", choice.Headers)
	}
	const unindexed = "a.safetensors b/c.safetensors"
	if choice := check(t, commit(unindexed, nil), format("dummy"), ""); strings.Join(choice.Headers, " ") != unindexed {
		t.Errorf("headers: %q", choice.Headers)
	}
}

func TestWeightsOutsideTheMainSet(t *testing.T) {
	sharded := func(names string) Commit { return commit(shards+" "+names, map[string]string{shardIndex: index}) }
	quiet := func(choice Choice) {
		t.Helper()
		if len(choice.Doubts) > 0 {
			t.Errorf("doubts: %q", choice.Doubts)
		}
	}
	quiet(check(t, sharded("head.pt mtp.safetensors"), format(""), "head.pt "+shards+" mtp.safetensors"))
	quiet(check(t, sharded("head.pt"), format("dummy"), ""))
	quiet(check(t, sharded("training_args.bin model.fp16.safetensors original/big.pth checkpoint-9/big.safetensors"), format(""), shards))

	large := sharded("head.pt mtp-big.safetensors")
	check(t, large, format(""), "head.pt "+shards)
	check(t, large, format(""), "!256 MiB of weights outside its main set are left out (mtp-big.safetensors)")
	quiet(check(t, large, Need{Model: &Model{DraftMethod: "mtp"}}, "head.pt "+shards+" mtp-big.safetensors"))
	quiet(check(t, large, Need{Model: &Model{Ignore: []string{"mtp*"}}}, "head.pt "+shards))
	quiet(check(t, large, Need{Model: &Model{}, Exclude: []string{"mtp*"}}, "head.pt "+shards))

	embedding := commit("2_Dense_1024/pytorch_model.bin 2_Dense_256/pytorch_model.bin", map[string]string{
		"modules.json": `[{"type": "sentence_transformers.models.Transformer", "path": ""}, {"type": "sentence_transformers.models.Dense", "path": "2_Dense_1024"}]`,
	})
	check(t, embedding, format("dummy"), "2_Dense_1024/pytorch_model.bin")
}

func TestDraftInsideItsTarget(t *testing.T) {
	c := commit("model.safetensors eagle3/big.safetensors d/big.safetensors", nil)
	check(t, c, Need{Model: &Model{Format: "dummy", DraftMethod: "eagle3"}}, "eagle3/big.safetensors")
	check(t, c, Need{Model: &Model{Format: "dummy", DraftMethod: "eagle3", DraftFolder: "d/"}}, "d/big.safetensors")
	check(t, c, Need{Model: &Model{Format: "dummy", DraftMethod: "mtp"}}, "")
	check(t, c, Need{Model: &Model{Format: "dummy", DraftFolder: "e"}}, `!it has no folder "e"`)
}

func TestGuessTakesWhatIsSmall(t *testing.T) {
	check(t, commit("a.txt w.safetensors", nil), Need{Guess: "judge"}, "a.txt w.safetensors")
	check(t, commit("a.txt big.safetensors", nil), Need{Guess: "judge"}, "a.txt")
	check(t, commit("a.txt big.safetensors", nil), Need{Guess: "judge"}, "!the unknown key judge seems to name it, and at 257 MiB")
	check(t, commit("a.txt big.jsonl", nil), Need{Guess: "judge"}, "")
}

func TestGGUF(t *testing.T) {
	const splits = "Q8_0/m-Q8_0-00001-of-00002.gguf Q8_0/m-Q8_0-00002-of-00002.gguf"
	c := commit("m-Q4_K.gguf m-Q4_K_M.gguf m.Q5_0.gguf m.IQ5_0.gguf m.Q6.gguf.part1of2 m.llamafile mmproj-F16.gguf "+splits, nil)
	for gguf, want := range map[string]string{
		"Q4_K":                            "m-Q4_K.gguf mmproj-F16.gguf",
		"q5_0":                            "m.Q5_0.gguf mmproj-F16.gguf",
		"m-Q4_K_M.gguf":                   "m-Q4_K_M.gguf mmproj-F16.gguf",
		"Q8_0":                            splits + " mmproj-F16.gguf",
		"Q8_0/m-Q8_0-00001-of-00002.gguf": splits + " mmproj-F16.gguf",
		"F16":                             `!no GGUF weights that match "F16"`,
		"":                                "!name one as org/m:QUANT",
	} {
		check(t, c, Need{Model: &Model{Format: "gguf", GGUF: gguf}}, want)
	}
}

func TestFilters(t *testing.T) {
	c := commit("a.txt b[1].txt sub/c.txt sub/d.bin", nil)
	check(t, c, Need{}, "a.txt b[1].txt sub/c.txt sub/d.bin")
	check(t, c, Need{Include: []string{"*.txt"}, Exclude: []string{"b*"}}, "a.txt sub/c.txt")
	check(t, c, Need{Include: []string{"sub/**/*.txt"}, Glob: "sub/**/*.txt/**"}, "sub/c.txt")
	check(t, c, Need{Exclude: []string{"sub/"}}, "a.txt b[1].txt")
	check(t, c, Need{Files: []string{"b[1].txt"}}, "b[1].txt")
	check(t, c, Need{Files: []string{"a.txt"}, Include: []string{"*.bin"}}, "a.txt sub/d.bin")
	check(t, c, Need{Headers: []string{"sub/d.bin"}}, "")
	check(t, c, Need{Include: []string{"*.TXT"}}, "!none of its 4 files passes")
	check(t, c, Need{Files: []string{"a.txt", "*.txt"}}, "!no file named *.txt")
}

func TestConfigsThatNameOtherRepos(t *testing.T) {
	c := commit("", map[string]string{
		modelConfig: `{"limit": [0.0, Infinity], "text_model_id": 7, "auto_map": {"AutoModel": "org/code--m.Model", "AutoConfig": "c.Config"},
			"speculators_config": {"verifier": {"name_or_path": "org/Target"}}}`,
		"tokenizer_config.json": `{"auto_map": {"AutoTokenizer": ["org/tok--t.Slow", null]}}`,
	})
	for want, need := range map[string]Need{
		"remote-code org/code@; remote-code org/tok@; model org/Target@ dummy":                        format("dummy"),
		"remote-code org/code@v; remote-code org/m@v; remote-code org/tok@v; model org/Target@ dummy": {Model: &Model{Format: "dummy", CodeRevision: "v"}},
		"remote-code org/code@; remote-code org/tok@":                                                 {Model: &Model{Format: "dummy"}, Origin: Origin{Role: RoleDraft}},
		"": {},
	} {
		var got []string
		for _, n := range check(t, c, need, "").Needs {
			line := fmt.Sprintf("%s %s@%s", n.Origin.Role, n.Repo, n.Revision)
			if n.Model != nil {
				line += " " + n.Model.Format
			}
			got = append(got, line)
		}
		if strings.Join(got, "; ") != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestDatasets(t *testing.T) {
	const files = "clean/test/0.parquet clean/train.100/0.parquet other/test-0.parquet other/contest.parquet other/valid.parquet"
	carded := commit(files, map[string]string{datasetCard: `---
configs:
- config_name: clean
  data_files:
  - {split: test, path: "clean/test/*.parquet"}
  - {split: train.100, path: ["**/train.100/*"]}
- config_name: rest
  default: true
  data_dir: other
---
# Card`})
	const unnarrowed = "!files come to"
	for _, c := range []struct {
		commit              Commit
		subset, split, want string
	}{
		{carded, "clean", "test", "clean/test/0.parquet"},
		{carded, "clean", "test[:10%]+train.100", "clean/test/0.parquet clean/train.100/0.parquet"},
		{carded, "clean", "", "clean/test/0.parquet clean/train.100/0.parquet"},
		{carded, "", "test", "other/test-0.parquet"},
		{carded, "clean", "dev", "!all 6 files come to 1.3 GiB"},
		{commit("all.jsonl", nil), "", "train", "all.jsonl"},
		{commit(files, nil), "other", "validation", "other/valid.parquet"},
		{commit(files, nil), "missing", "test", unnarrowed},
		{commit("big.jsonl a.txt", nil), "", "train", unnarrowed},
	} {
		choice := check(t, c.commit, Need{Dataset: &Dataset{Subset: c.subset, Split: c.split}}, c.want)
		if strings.HasPrefix(c.want, "!") && slices.ContainsFunc(choice.Files, func(f string) bool { return f != datasetCard }) {
			t.Errorf("%q and %q pulled %q", c.subset, c.split, choice.Files)
		}
	}
	check(t, carded, Need{Dataset: &Dataset{Subset: "clean", Split: "test", WholeIfSmall: true}}, "clean/test/0.parquet")
	check(t, carded, Need{Dataset: &Dataset{Subset: "clean", Split: "test", AllSplits: true}}, "clean/test/0.parquet clean/train.100/0.parquet")
	check(t, commit("test.csv train.csv", nil), Need{Dataset: &Dataset{Split: "test"}}, "test.csv")
	check(t, commit("test.csv train.csv", nil), Need{Dataset: &Dataset{Split: "test", WholeIfSmall: true}}, "test.csv train.csv")
}
