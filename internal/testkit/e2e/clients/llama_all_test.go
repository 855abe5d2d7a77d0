//go:build clients && allclients

package clients

import (
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

// quant is a name that follows the colon in -hf, and the files that it stands for.
type quant struct {
	name  string
	files hubtest.Files
}

// llama.cpp chooses by file name alone, so both hold F32 tensors.
var (
	wholeQuant = quant{"Q8_0", tinyGGUF("tiny-Q8_0", 1)}
	splitQuant = quant{"Q4_K_M", tinyGGUF("Q4_K_M/tiny-Q4_K_M", 3)}
)

func TestLlamaCpp(t *testing.T) {
	t.Parallel()
	for name, q := range map[string]quant{"whole": wholeQuant, "split": splitQuant} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newGGUFRig(t)
			r.coldWarmDown(func() { q.wantGenerated(r.job(), r.repo) })
		})
		t.Run(name+"-prefetched", func(t *testing.T) {
			t.Parallel()
			r := newGGUFRig(t)
			harness.Run(t, "prefetch", "--endpoint", r.cache.URL, r.repo.ID()+":"+q.name).OK(t)
			r.outage()
			q.wantGenerated(r.job(), r.repo)
		})
	}
}

func TestLlamaCppGatedRepo(t *testing.T) {
	t.Parallel()
	r := newGGUFRig(t)
	// llama.cpp does not send a token that is shorter than a real one.
	granted, other := "hf_"+strings.Repeat("g", 34), "hf_"+strings.Repeat("o", 34)
	r.hub.AddToken(other)
	r.repo.SetVisibility(hubtest.Gated).Grant(granted)
	r.coldWarmDown(func() {
		wholeQuant.wantGenerated(r.job().as(granted), r.repo)
		for _, token := range []string{"", other} {
			j := r.job().as(token)
			result := wholeQuant.generate(j, r.repo)
			if result.Code == 0 || !strings.Contains(result.Stderr, "failed to download model") || len(ggufsIn(j)) > 0 {
				t.Errorf("want token %q to be refused: %v", token, result)
			}
		}
	})
}

func newGGUFRig(t *testing.T) *rig {
	r := newRig(t)
	r.repo = r.hub.AddRepo("org/Tiny-GGUF", hubtest.Files{"README.md": model["README.md"], ".gitattributes": model[".gitattributes"]})
	r.repo.Commit("main", wholeQuant.files)
	r.repo.Commit("main", splitQuant.files)
	return r
}

// generate has llama.cpp download the model, load it and produce a few tokens.
func (q quant) generate(j *job, repo *hubtest.Repo) harness.Result {
	j.t.Helper()
	bin, err := harness.Conda("llama.cpp", "llama.cpp=9222=cpu_mkl_h261e0c4_0")
	if err != nil {
		j.t.Fatal(err)
	}
	cmd := j.command(filepath.Join(bin, "llama-completion"), "-hf", repo.ID()+":"+q.name,
		"--prompt", "hello", "--n-predict", "4", "--ignore-eos", "--threads", "1", "--no-conversation")
	// The machine's own settings could name another host, which would win over HF_ENDPOINT.
	cmd.Env = slices.DeleteFunc(cmd.Env, func(entry string) bool {
		return strings.HasPrefix(entry, "MODEL_ENDPOINT=") || strings.HasPrefix(entry, "LLAMA_")
	})
	return harness.Exec(j.t, cmd)
}

// wantGenerated wants a successful run that downloaded exactly q's files.
func (q quant) wantGenerated(j *job, repo *hubtest.Repo) {
	j.t.Helper()
	q.generate(j, repo).OK(j.t)
	wantFiles(j.t, filepath.Join(j.home, "hub", "models--"+strings.ReplaceAll(repo.ID(), "/", "--"), "snapshots", repo.Head("main")), q.files)
	if got := ggufsIn(j); len(got) != len(q.files) {
		j.t.Errorf("%s took %q", q.name, got)
	}
}

// ggufsIn lists the GGUF files in a job's own cache.
func ggufsIn(j *job) (found []string) {
	err := filepath.WalkDir(j.home, func(path string, _ os.DirEntry, err error) error {
		if filepath.Ext(path) == ".gguf" {
			found = append(found, path)
		}
		return err
	})
	if err != nil {
		j.t.Fatal(err)
	}
	return found
}

// tinyGGUF is a one-layer Llama with a vocabulary of bytes, in one file or in several splits.
func tinyGGUF(stem string, splits int) hubtest.Files {
	const width = 64
	tokens := []string{"<unk>", "<s>", "</s>"}
	for b := range 256 {
		tokens = append(tokens, fmt.Sprintf("<0x%02X>", b))
	}
	vector, square, table := []uint64{width}, []uint64{width, width}, []uint64{width, uint64(len(tokens))}
	tensors := []ggufTensor{
		{"token_embd", table}, {"output_norm", vector}, {"output", table},
		{"blk.0.attn_norm", vector}, {"blk.0.attn_q", square}, {"blk.0.attn_k", square}, {"blk.0.attn_v", square}, {"blk.0.attn_output", square},
		{"blk.0.ffn_norm", vector}, {"blk.0.ffn_gate", square}, {"blk.0.ffn_up", square}, {"blk.0.ffn_down", square},
	}
	metadata := map[string]any{
		"general.architecture": "llama", "tokenizer.ggml.model": "llama", "tokenizer.ggml.tokens": tokens,
		"llama.context_length": uint32(256), "llama.block_count": uint32(1),
		"llama.embedding_length": uint32(width), "llama.feed_forward_length": uint32(width),
		"llama.attention.head_count": uint32(2), "llama.attention.layer_norm_rms_epsilon": float32(1e-5),
	}
	if splits == 1 {
		return hubtest.Files{stem + ".gguf": encodeGGUF(metadata, tensors)}
	}
	files := hubtest.Files{}
	for i := range splits {
		metadata["split.no"], metadata["split.count"], metadata["split.tensors.count"] = uint16(i), uint16(splits), int32(len(tensors))
		share := tensors[i*len(tensors)/splits : (i+1)*len(tensors)/splits]
		files[fmt.Sprintf("%s-%05d-of-%05d.gguf", stem, i+1, splits)] = encodeGGUF(metadata, share)
	}
	return files
}

type ggufTensor struct {
	name  string
	shape []uint64
}

// encodeGGUF writes version 3 of the format. Each tensor must fill a multiple of 32 bytes.
func encodeGGUF(metadata map[string]any, tensors []ggufTensor) *hubtest.File {
	const (
		typeUint16, typeUint32, typeInt32, typeFloat32 uint32 = 2, 4, 5, 6
		typeString, typeArray                          uint32 = 8, 9
		tensorF32                                      uint32 = 0
		alignment                                             = 32
	)
	out := []byte("GGUF")
	put := func(values ...any) {
		for _, value := range values {
			if text, ok := value.(string); ok {
				out, value = binary.LittleEndian.AppendUint64(out, uint64(len(text))), []byte(text)
			}
			var err error
			if out, err = binary.Append(out, binary.LittleEndian, value); err != nil {
				panic(err)
			}
		}
	}
	put(uint32(3), uint64(len(tensors)), uint64(len(metadata)))
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		switch value := metadata[key].(type) {
		case uint16:
			put(key, typeUint16, value)
		case uint32:
			put(key, typeUint32, value)
		case int32:
			put(key, typeInt32, value)
		case float32:
			put(key, typeFloat32, value)
		case string:
			put(key, typeString, value)
		case []string:
			put(key, typeArray, typeString, uint64(len(value)))
			for _, text := range value {
				put(text)
			}
		}
	}
	var weights []float32
	for _, tensor := range tensors {
		put(tensor.name+".weight", uint32(len(tensor.shape)), tensor.shape, tensorF32, uint64(4*len(weights)))
		count := uint64(1)
		for _, n := range tensor.shape {
			count *= n
		}
		for range count {
			weights = append(weights, float32(len(weights)%251)/2510)
		}
	}
	put(make([]byte, (alignment-len(out)%alignment)%alignment), weights)
	return hubtest.LFS(out)
}
