package pick

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"hfcache/internal/api"
	"hfcache/internal/hub"
)

func TestARecordedNeedFollowsTheRepo(t *testing.T) {
	for name, c := range map[string]struct {
		kind                             hub.Kind
		used, probed, now, files, header string
		note                             string
	}{
		"more shards": {hub.Model, "m-1-of-2.bin m-2-of-2.bin", "", "m-1-of-3.bin m-2-of-3.bin m-3-of-3.bin old/m-1-of-3.bin", "m-1-of-3.bin m-2-of-3.bin m-3-of-3.bin", "", "m.bin has been resharded"},
		"one file":    {hub.Model, "a/m-1-of-1.safetensors a/m.safetensors.index.json", "", "a/m.safetensors m.safetensors", "a/m.safetensors", "", "resharded"},
		"headers":     {hub.Model, "", "m.safetensors", "m-1-of-1.safetensors m.safetensors.index.json", "m.safetensors.index.json", "m-1-of-1.safetensors", "resharded"},
		"converted":   {hub.Model, "pytorch_model.bin", "", "config.json model.onnx model.safetensors", "config.json model.safetensors", "model.safetensors", "are gone"},
		"no weights":  {hub.Model, "pytorch_model.bin", "", "config.json", "config.json", "", "has no weights"},
		"metadata":    {hub.Model, "", "", "config.json model.safetensors", "", "", ""},
		"dataset": {hub.Dataset, "gone.csv test-00000-of-00001-0123456789abcdef.parquet", "", "README.md test-00000-of-00002.parquet test-00001-of-00002.parquet train.json",
			"README.md test-00000-of-00002.parquet test-00001-of-00002.parquet", "", "no file named gone.csv"},
	} {
		commit := Commit{ID: "new", Read: func(string) ([]byte, error) { return []byte("{}"), nil }}
		for path := range strings.FieldsSeq(c.now) {
			commit.Files = append(commit.Files, api.File{Path: path, Size: 2})
		}
		got, err := commit.Choose(Need{Repo: hub.Repo{Kind: c.kind, ID: "o/r"}, Recorded: "old", Files: strings.Fields(c.used), Headers: strings.Fields(c.probed)})
		if err != nil || !slices.Equal(got.Files, strings.Fields(c.files)) || !slices.Equal(got.Headers, strings.Fields(c.header)) ||
			!strings.Contains(fmt.Sprint(got.Notes, got.Doubts), c.note) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}
