package prefetch

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"hfcache/internal/api"
)

// WriteList writes a YAML list for --from that names exactly the used files. Of
// a safetensors file that was only probed it asks for the header.
func WriteList(w io.Writer, used []api.UsedFile) error {
	type source struct{ repo, revision string }
	whole := map[source]map[string]bool{}
	for _, file := range used {
		key := source{file.Repo.String(), cmp.Or(file.Revision, file.Commit)}
		if whole[key] == nil {
			whole[key] = map[string]bool{}
		}
		whole[key][file.Path] = whole[key][file.Path] || !file.Probed || !strings.HasSuffix(file.Path, ".safetensors")
	}

	var out strings.Builder
	out.WriteString("# The files that a job used. Warm them with: hfcache prefetch --from FILE\nrepos:")
	if len(whole) == 0 {
		out.WriteString(" []")
	}
	out.WriteString("\n")
	// Every escape that %q writes for valid UTF-8 means the same in YAML.
	for _, key := range slices.SortedFunc(maps.Keys(whole), func(a, b source) int {
		return cmp.Or(cmp.Compare(a.repo, b.repo), cmp.Compare(a.revision, b.revision))
	}) {
		fmt.Fprintf(&out, "  - repo: %q\n    revision: %q\n", key.repo, key.revision)
		var files, headers []string
		for _, path := range slices.Sorted(maps.Keys(whole[key])) {
			if whole[key][path] {
				files = append(files, path)
			} else {
				headers = append(headers, path)
			}
		}
		writeNames(&out, "files", files)
		writeNames(&out, "headers", headers)
	}
	_, err := io.WriteString(w, out.String())
	return err
}

func writeNames(out *strings.Builder, key string, names []string) {
	if len(names) > 0 {
		fmt.Fprintf(out, "    %s:\n", key)
	}
	for _, name := range names {
		fmt.Fprintf(out, "      - %q\n", name)
	}
}
