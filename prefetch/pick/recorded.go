package pick

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"hfcache/internal/hub"
)

// UnknownCommit is Need.Recorded for a job that never learnt the commit.
const UnknownCommit = "unknown"

// maxNewFile is the size up to which a file is taken in case a job now needs it.
const maxNewFile = 32 << 20

// shardPart is what resharding changes in a name.
var shardPart = regexp.MustCompile(`[-_]\d+-of-\d+(-[0-9a-f]{16})?|\.index\.json$`)

// replay chooses for a need whose files a job used at another commit, perhaps.
// A name that is gone is then no mistake: what has taken its place is wanted.
func (c Commit) replay(need Need) (Choice, error) {
	ch := chooser{Commit: c, need: need}
	model, used := need.Model, len(need.Files)+len(need.Headers) > 0
	files, lostFiles := ch.successors(need.Files)
	headers, lostHeaders := ch.successors(need.Headers)
	for _, file := range headers {
		if !strings.HasSuffix(file, safetensors) {
			files = append(files, file) // their index
		}
	}
	headers = slices.DeleteFunc(headers, func(file string) bool { return !strings.HasSuffix(file, safetensors) })
	if model == nil && need.Repo.Kind == hub.Model && slices.ContainsFunc(lostFiles, IsWeights) {
		model = &Model{}
		ch.doubtf("the weights that the job used are gone, so those that vLLM would load are taken")
	}
	if lost := append(lostFiles, lostHeaders...); len(lost) > 0 {
		ch.doubtf("it has no file named %s now: write the list again", examples(lost))
	}
	if c.ID != need.Recorded && (used || need.Recorded == UnknownCommit) {
		for _, f := range c.Files {
			if f.Size <= maxNewFile && (need.Repo.Kind == hub.Model && isSmall(f.Path) || f.Path == "README.md") {
				files = append(files, f.Path)
			}
		}
	}
	var guess Choice
	if model != nil {
		var err error
		if guess, err = c.Choose(Need{Repo: need.Repo, Origin: need.Origin, Model: model}); err != nil {
			ch.doubtf("%v", err) // the job may have wanted no weights
		}
	}
	need.Recorded, need.Model = "", nil
	need.Files, need.Headers = append(files, guess.Files...), append(headers, guess.Headers...)
	if !need.Narrowed() {
		return ch.Choice, nil
	}
	choice, err := c.Choose(need)
	choice.Needs, choice.Notes = append(choice.Needs, guess.Needs...), slices.Concat(ch.Choice.Notes, guess.Notes, choice.Notes)
	choice.Doubts = slices.Concat(ch.Choice.Doubts, guess.Doubts, choice.Doubts)
	return choice, err
}

// successors returns the paths that the commit has and, for each other one, the
// shards and the index that now go by its name. lost are those with none.
func (ch *chooser) successors(paths []string) (found, lost []string) {
	found, missing := ch.partition(paths)
	if len(missing) == 0 {
		return found, nil
	}
	unsharded := func(file string) string {
		return path.Dir(file) + "/" + shardPart.ReplaceAllString(path.Base(file), "")
	}
	shards := map[string][]string{}
	for _, f := range ch.Files {
		shards[unsharded(f.Path)] = append(shards[unsharded(f.Path)], f.Path)
	}
	taken := map[string]bool{}
	for _, file := range missing {
		if name := unsharded(file); len(shards[name]) == 0 {
			lost = append(lost, file)
		} else if !taken[name] {
			taken[name], found = true, append(found, shards[name]...)
			ch.Choice.Notes = append(ch.Choice.Notes, fmt.Sprintf("%s has been resharded since the list was written, so today's files are taken", strings.TrimPrefix(name, "./")))
		}
	}
	return found, lost
}
