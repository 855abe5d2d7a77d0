package pick

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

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
	if ch.Offline && ch.need.Origin.Role == RoleDataset {
		ch.doubtf("offline, the datasets library does not load it from --hf-home: run this test with a cache as its Hub, as in `hfcache run`")
	}
	all := ch.all()
	small := ch.size(all) <= smallSize
	if d.Whole || small && d.WholeIfSmall {
		ch.take(all...)
		return
	}
	ch.take(ch.matching(isDatasetMetadata)...)
	if d.OnlyMetadata {
		return
	}
	switch data := ch.narrow(d); {
	case data != nil:
		ch.take(data...)
	case small:
		ch.take(all...)
	default:
		ch.leaveOut(all, "its data is left out, as it cannot be narrowed to subset %q and split %q; all %d files come to %s: to fetch them, name %s on the command line or in a list",
			d.Subset, d.Split, len(all), ch.sizeText(all), ch.need.Repo)
	}
}

// narrow returns nil unless it finds files for each split of d.
func (ch *chooser) narrow(d Dataset) (data []string) {
	subsets := ch.subsets()
	if d.AllSplits {
		d.Split = ""
	}
	// A split may be an expression such as "train[:10%]+test".
	for split := range strings.SplitSeq(splitSlice.ReplaceAllString(d.Split, ""), "+") {
		var files []string
		split = strings.TrimSpace(split)
		if len(subsets) > 0 {
			files = ch.listedData(subsets, d.Subset, split)
		} else {
			files = ch.namedData(d.Subset, split)
		}
		if len(files) == 0 {
			return nil
		}
		data = append(data, files...)
	}
	return data
}

// subset is one of the "configs" of a dataset's card.
type subset struct {
	Name    textfile.Text `yaml:"config_name"`
	Default textfile.Text
	Dir     textfile.Text            `yaml:"data_dir"`
	Files   textfile.List[dataFiles] `yaml:"data_files"`
}

type dataFiles struct {
	Split textfile.Text
	Path  textfile.List[textfile.Text]
}

// UnmarshalYAML takes a pattern alone for the split "train".
func (d *dataFiles) UnmarshalYAML(n *yaml.Node) error {
	if n.Kind != yaml.MappingNode {
		d.Split = "train"
		return n.Decode(&d.Path)
	}
	type plain dataFiles
	return n.Decode((*plain)(d))
}

// subsets returns nothing for a card that cannot be read: the files' names may still tell.
func (ch *chooser) subsets() (subsets textfile.List[subset]) {
	m := frontMatter.FindStringSubmatch(strings.ReplaceAll(string(ch.read(datasetCard)), "\r\n", "\n"))
	if m == nil {
		return nil
	}
	card, err := textfile.File{Name: datasetCard, Text: m[1]}.PythonYAML()
	if err != nil {
		return nil
	}
	if configs := textfile.Fields(card)["configs"]; configs.Decode(&subsets) != nil {
		return nil
	}
	return subsets
}

func (ch *chooser) listedData(subsets []subset, name, split string) []string {
	at := slices.IndexFunc(subsets, func(s subset) bool {
		return string(s.Name) == cmp.Or(name, defaultSubset) || name == "" && (len(subsets) == 1 || strings.EqualFold(string(s.Default), "true"))
	})
	if at < 0 {
		return nil
	}
	dir := string(subsets[at].Dir)
	if len(subsets[at].Files) == 0 {
		return ch.namedData(strings.Trim(path.Clean("/"+dir), "/"), split)
	}
	var globs []string
	for _, entry := range subsets[at].Files {
		for _, pattern := range entry.Path {
			if split == "" || split == string(entry.Split) {
				globs = append(globs, path.Join(dir, string(pattern)))
			}
		}
	}
	return ch.matching(func(file string) bool {
		return slices.ContainsFunc(globs, func(glob string) bool { return matchGlob(glob, file) })
	})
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
