package pick

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"hfcache/internal/api"
	"hfcache/internal/hub"
)

// MaxReadSize is the size of the largest index, config or dataset card that is read.
const MaxReadSize = 256 << 20

// Commit is what a choice is made from.
type Commit struct {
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
	Needs []Need
	Notes []string // what the user should know
}

// Choose selects the files for a need. Beside an error it returns what could
// still be chosen.
func (c Commit) Choose(need Need) (Choice, error) {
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
	case need.Dataset != nil:
		ch.dataset(*need.Dataset)
	case need.selects() || !need.Narrowed():
		ch.Choice.Files = c.matching(func(string) bool { return true })
	}

	unwanted := func(path string) bool { return !include.Empty() && !include.Match(path) || exclude.Match(path) }
	choice := ch.Choice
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

// chooser builds one Choice.
type chooser struct {
	Commit
	Choice Choice
	need   Need
	errs   []error
}

func (ch *chooser) take(paths ...string) { ch.Choice.Files = append(ch.Choice.Files, paths...) }

func (ch *chooser) notef(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(ch.Choice.Notes, note) {
		ch.Choice.Notes = append(ch.Choice.Notes, note)
	}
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
func examples(names []string) string {
	const shown = 5
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}
