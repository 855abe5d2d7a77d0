package pick

import (
	"path"
	"regexp"
	"strings"
)

var (
	weightExtensions = wordSet(`safetensors bin pt pth ckpt distcp tensors pte pt2 gguf ggml llamafile onnx onnx_data ort
		h5 hdf5 keras pb tflite litertlm task msgpack ot mlmodel npz npy nemo engine plan pdparams`)

	// notSmall is what vLLM leaves out when it downloads a repo for its tokenizer,
	// under any load format. Case matters.
	notSmall = regexp.MustCompile(`\.(safetensors|bin|pt|pth|ckpt|gguf|h5|msgpack|onnx|onnx_data|ot|tflite|mlmodel|nemo|npy|npz|pdparams|` +
		`png|jpg|jpeg|gif|webp|mp3|mp4|wav|flac|parquet|arrow|zip)$|\.mlpackage/|\.tar`)
	ggufPiece = regexp.MustCompile(`\.gguf[.-](part|split)`)
)

// IsWeights reports whether a path looks like a file of model weights.
func IsWeights(file string) bool {
	return weightExtensions[extension(file)] && !isTokenizer(file)
}

// isSmall goes by name alone: tokenizers are often large, and often in LFS.
func isSmall(file string) bool {
	ext := extension(file)
	return !notSmall.MatchString(file) || ext == "json" || ext == "py" || isTokenizer(file)
}

// isTokenizer finds the few vocabularies that are named like weights.
func isTokenizer(file string) bool {
	name, _, _ := strings.Cut(file, ".")
	return (name == "tokenizer" || name == "vocab") && extension(file) != "safetensors"
}

func extension(file string) string { return strings.ToLower(strings.TrimPrefix(path.Ext(file), ".")) }

func wordSet(words string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		set[word] = true
	}
	return set
}
