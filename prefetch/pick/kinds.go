package pick

import (
	"path"
	"regexp"
	"strings"
)

var (
	weightExtensions = wordSet(`safetensors bin pt pth ckpt distcp tensors pte pt2 gguf ggml llamafile onnx onnx_data ort
		h5 hdf5 keras pb tflite litertlm task msgpack ot mlmodel npz npy nemo engine plan pdparams`)
	mediaExtensions = wordSet(`png jpg jpeg gif webp svg bmp tif tiff ico avif mp4 mov avi mkv webm
		wav mp3 flac ogg opus m4a pdf pptx docx`)
	bulkExtensions = wordSet(`zip tar tgz gz bz2 xz zst 7z whl parquet arrow`)

	// weightPiece matches parts of split weights, and the insides of the formats
	// that are folders.
	weightPiece = regexp.MustCompile(`\.gguf[.-](part|split)|\.(safetensors|bin|pt|pth)\.part|\.onnx[._]data|\.data-\d+-of-\d+$|\.(mlpackage|mlmodelc)/|\.tfevents\.|(^|/)onnx/[^/]*(weight|bias|onnx__|Constant_)[^/]*$`)
)

// IsWeights reports whether a path looks like a file of model weights.
func IsWeights(file string) bool {
	return weightExtensions[extension(file)] && !isTokenizer(file)
}

// isSmall goes by name alone: tokenizers are often large, and often in LFS.
func isSmall(file string) bool {
	ext := extension(file)
	if ext == "json" || isTokenizer(file) && !mediaExtensions[ext] {
		return true
	}
	return !weightExtensions[ext] && !mediaExtensions[ext] && !bulkExtensions[ext] && !weightPiece.MatchString(file)
}

// isTokenizer finds the few vocabularies that are named like weights.
func isTokenizer(file string) bool {
	name, _, _ := strings.Cut(file, ".")
	return (name == "tokenizer" || name == "vocab") && extension(file) != "safetensors"
}

// isOtherCopy reports whether a path is in a folder that holds the same
// weights again, for another runtime.
func isOtherCopy(file string) bool {
	folder, _, nested := strings.Cut(file, "/")
	return nested && (folder == "original" || folder == "metal" || folder == "onnx")
}

func extension(file string) string { return strings.ToLower(strings.TrimPrefix(path.Ext(file), ".")) }

func wordSet(words string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		set[word] = true
	}
	return set
}
