package pick

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/internal/report"
)

// MaxReadSize is the size of the largest index, config or dataset card that is read.
const MaxReadSize = 256 << 20

// smallSize is how much is fetched for a need without knowing that the job loads it.
const smallSize = 256 << 20

// Commit is what a choice is made from.
type Commit struct {
	ID    string
	Files []api.File // sorted by path
	// Read returns the content of one of Files.
	Read func(path string) ([]byte, error)
	// Offline is set when the job will not see the listing, which changes what
	// vLLM takes from a repo with two layouts.
	Offline bool
}

// Choice is what a need comes to.
type Choice struct {
	Files, Headers []string
	// Needs are the other repos and revisions that the repo's configs name.
	// Their Origin has only Role and Via.
	Needs  []Need
	Notes  []string // what the user should know
	Doubts []Doubt
}

// Doubt says that the job may load something that was not chosen.
type Doubt struct {
	Text string
	// Files, if set, are what was left out: a need that selects them ends the doubt.
	Files []string
}

// Choose selects the files for a need. Beside an error it returns what could
// still be chosen.
func (c Commit) Choose(need Need) (Choice, error) {
	if need.Recorded != "" {
		return c.replay(need)
	}
	include, err := hub.CompilePatterns(need.Include...)
	if err != nil {
		return Choice{}, err
	}
	exclude, err := hub.CompilePatterns(need.Exclude...)
	if err != nil {
		return Choice{}, err
	}
	ch := chooser{Commit: c, need: need}
	switch {
	case need.Model != nil:
		ch.model(*need.Model)
	case need.Small:
		ch.Choice.Files = c.matching(isSmall)
		ch.remoteCode(Model{DistrustsCode: true})
	case need.Guess != "":
		ch.guess()
	case need.Dataset != nil:
		ch.dataset(*need.Dataset)
	case need.selects() || !need.Narrowed():
		ch.Choice.Files = c.all()
	}

	unwanted := func(path string) bool {
		return !include.Empty() && !include.Match(path) && !matchGlob(need.Glob, path) || exclude.Match(path)
	}
	choice := ch.Choice
	choice.Doubts = slices.DeleteFunc(choice.Doubts, func(d Doubt) bool {
		return d.Files != nil && !slices.ContainsFunc(d.Files, func(path string) bool { return !unwanted(path) })
	})
	choice.Files = slices.DeleteFunc(choice.Files, unwanted)
	choice.Headers = slices.DeleteFunc(choice.Headers, unwanted)
	if filtered := !include.Empty() || !exclude.Empty() && len(need.Files)+len(need.Headers) == 0; filtered && len(choice.Files) == 0 {
		ch.failf("none of its %d files passes the filter (include %q, exclude %q)", len(c.Files), need.Include, need.Exclude)
	}
	choice.Files = append(choice.Files, slices.DeleteFunc(ch.existing(need.Files), exclude.Match)...)
	choice.Headers = append(choice.Headers, slices.DeleteFunc(ch.existing(need.Headers), exclude.Match)...)
	slices.Sort(choice.Files)
	choice.Files = slices.Compact(choice.Files)
	return choice, errors.Join(ch.errs...)
}

// Find looks up a file by its path.
func (c Commit) Find(path string) (api.File, bool) {
	i, ok := slices.BinarySearchFunc(c.Files, path, func(f api.File, path string) int { return strings.Compare(f.Path, path) })
	if !ok {
		return api.File{}, false
	}
	return c.Files[i], true
}

func (c Commit) has(path string) bool {
	_, ok := c.Find(path)
	return ok
}

func (c Commit) matching(match func(path string) bool) []string {
	var paths []string
	for _, file := range c.Files {
		if match(file.Path) {
			paths = append(paths, file.Path)
		}
	}
	return paths
}

func (c Commit) all() []string { return c.matching(func(string) bool { return true }) }

func (c Commit) size(paths []string) (sum int64) {
	for _, path := range paths {
		file, _ := c.Find(path)
		sum += file.Size
	}
	return sum
}

func (c Commit) sizeText(paths []string) string { return report.Size(c.size(paths)) }

// matchGlob matches as fsspec and dataset cards do: '*' stays within a folder, and
// "**" is any number of them. A bad pattern matches nothing.
func matchGlob(glob, path string) bool { return glob != "" && doublestar.MatchUnvalidated(glob, path) }

// chooser builds one Choice.
type chooser struct {
	Commit
	Choice Choice
	need   Need
	errs   []error
}

func (ch *chooser) take(paths ...string) { ch.Choice.Files = append(ch.Choice.Files, paths...) }

func (ch *chooser) doubtf(format string, args ...any) {
	ch.leaveOut(nil, format, args...)
}

func (ch *chooser) leaveOut(files []string, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	if !slices.ContainsFunc(ch.Choice.Doubts, func(d Doubt) bool { return d.Text == text }) {
		ch.Choice.Doubts = append(ch.Choice.Doubts, Doubt{Text: text, Files: files})
	}
}

// guess takes a repo that only an unknown key names, if it is small.
func (ch *chooser) guess() {
	all := ch.all()
	if ch.size(all) <= smallSize {
		ch.take(all...)
		return
	}
	if small := ch.matching(isSmall); ch.size(small) <= smallSize {
		ch.take(small...)
	}
	ch.leaveOut(all, "the unknown key %s seems to name it, and at %s it is too large to fetch on a guess: if the job loads it, name %s on the command line or in a list",
		ch.need.Guess, ch.sizeText(all), ch.need.Repo)
}

func (ch *chooser) failf(format string, args ...any) {
	ch.errs = append(ch.errs, fmt.Errorf(format, args...))
}

// existing keeps the paths that the commit has, and fails for the others.
func (ch *chooser) existing(paths []string) []string {
	found, missing := ch.partition(paths)
	if len(missing) > 0 {
		ch.failf("it has no file named %s", examples(missing))
	}
	return found
}

func (c Commit) partition(paths []string) (found, missing []string) {
	for _, path := range paths {
		if c.has(path) {
			found = append(found, path)
		} else {
			missing = append(missing, path)
		}
	}
	return found, missing
}

// read returns nil for a file that is absent or could not be had.
func (ch *chooser) read(path string) []byte {
	file, ok := ch.Find(path)
	if !ok {
		return nil
	}
	if file.Size > MaxReadSize {
		ch.failf("%s is larger than the limit of %d MiB", path, MaxReadSize>>20)
		return nil
	}
	content, err := ch.Read(path)
	if err != nil {
		ch.failf("read %s: %w", path, err)
		return nil
	}
	return content
}

// examples names the first few of many.
func examples(names []string) string { return report.Examples(names, 5, ", ") }
