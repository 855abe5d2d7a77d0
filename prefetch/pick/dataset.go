package pick

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"hfcache/prefetch/textfile"
)

const (
	datasetCard   = "README.md"
	defaultSubset = "default"
)

var (
	frontMatter = regexp.MustCompile(`(?s)\A\s*---[ \t]*\n(.*?)\n---`)
	splitSlice  = regexp.MustCompile(`\[[^\]]*\]`)
)

// splitWords lists the words that mark a split's files in a repo with no card.
var splitWords = map[string]string{
	"train":      "train|training",
	"validation": "validation|valid|dev|val",
	"test":       "test|testing|eval|evaluation",
}

func isDatasetMetadata(file string) bool {
	return file == datasetCard || file == "dataset_infos.json" || file == ".huggingface.yaml" ||
		strings.HasSuffix(file, ".py") && !strings.Contains(file, "/")
}

// dataset takes the files of a subset and split: by the card where it lists
// them, else by their names.
func (ch *chooser) dataset(d Dataset) {
	ch.take(ch.matching(isDatasetMetadata)...)
	subsets := ch.subsets()
	var data []string
	// A split may be an expression such as "train[:10%]+test".
	for split := range strings.SplitSeq(splitSlice.ReplaceAllString(d.Split, ""), "+") {
		var files []string
		switch split = strings.TrimSpace(split); {
		case d.Subset == "" && split == "":
		case len(subsets) > 0:
			files = ch.listedData(subsets, d.Subset, split)
		default:
			files = ch.namedData(d.Subset, split)
		}
		if len(files) == 0 {
			var size int64
			for _, file := range ch.Files {
				size += file.Size
			}
			ch.notef("its data is left out, as it cannot be narrowed to subset %q and split %q; all %d files come to %s: to fetch them, name %s on the command line or in a list",
				d.Subset, d.Split, len(ch.Files), humanize.IBytes(uint64(max(size, 0))), ch.need.Repo)
			return
		}
		data = append(data, files...)
	}
	ch.take(data...)
}

// subsets returns the "configs" of the dataset's card.
func (ch *chooser) subsets() []textfile.Node {
	m := frontMatter.FindStringSubmatch(strings.ReplaceAll(string(ch.read(datasetCard)), "\r\n", "\n"))
	if m == nil {
		return nil
	}
	card, err := textfile.File{Name: datasetCard, Text: m[1]}.YAML()
	if err != nil {
		return nil // the files' names may still tell
	}
	return slices.DeleteFunc(card.Get("configs").Each(), func(n textfile.Node) bool { return n.Kind != textfile.Map })
}

func (ch *chooser) listedData(subsets []textfile.Node, name, split string) []string {
	at := slices.IndexFunc(subsets, func(n textfile.Node) bool {
		return n.Get("config_name").Text == cmp.Or(name, defaultSubset) ||
			name == "" && (len(subsets) == 1 || strings.EqualFold(n.Get("default").Text, "true"))
	})
	if at < 0 {
		return nil
	}
	dir, entries := subsets[at].Get("data_dir").Text, subsets[at].Get("data_files").Each()
	if len(entries) == 0 {
		return ch.namedData(strings.Trim(path.Clean("/"+dir), "/"), split)
	}
	var globs [][]string
	for _, entry := range entries {
		entrySplit, patterns := "train", []textfile.Node{entry}
		if entry.Kind == textfile.Map {
			entrySplit, patterns = entry.Get("split").Text, entry.Get("path").Each()
		}
		for _, pattern := range patterns {
			if split == "" || split == entrySplit {
				globs = append(globs, strings.Split(path.Join(dir, strings.ReplaceAll(pattern.Text, "[!", "[^")), "/"))
			}
		}
	}
	return ch.matching(func(file string) bool {
		segments := strings.Split(file, "/")
		return slices.ContainsFunc(globs, func(glob []string) bool { return matchGlob(glob, segments) })
	})
}

// matchGlob matches as a card's patterns do: '*' stays within a folder, and
// "**" is any number of them.
func matchGlob(glob, segments []string) bool {
	// reached[i] says that the glob so far matches the first i segments.
	reached := make([]bool, len(segments)+1)
	reached[0] = true
	for _, part := range glob {
		next := make([]bool, len(reached))
		for i := range next {
			if part == "**" {
				next[i] = reached[i] || i > 0 && next[i-1]
			} else if i > 0 && reached[i-1] {
				next[i], _ = path.Match(part, segments[i-1]) // a bad pattern matches nothing
			}
		}
		reached = next
	}
	return reached[len(segments)]
}

// namedData takes the files in the subset's folder that have the split as a
// word in their path.
func (ch *chooser) namedData(subset, split string) []string {
	inSplit := regexp.MustCompile(`(^|[-._ /0-9])(` + cmp.Or(splitWords[split], regexp.QuoteMeta(split)) + `)[-._ /0-9]`)
	return ch.matching(func(file string) bool {
		if subset != "" && subset != defaultSubset {
			before, after, found := strings.Cut("/"+file, "/"+subset+"/")
			if !found {
				return false
			}
			file = before + "/" + after
		}
		return split == "" || inSplit.MatchString(file)
	})
}
