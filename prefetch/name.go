package prefetch

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"hfcache/internal/hub"
	"hfcache/prefetch/pick"
)

var (
	hubURL = regexp.MustCompile(`(?i)^(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co|hf-mirror\.com)/+([^?#]*)`)
	// longRef matches the revisions that keep their slashes inside a URL.
	longRef = regexp.MustCompile(`^refs/(?:pr/\d+|convert/[\w.-]+)`)

	shortCommit  = regexp.MustCompile(`^[0-9a-f]{7,40}$`)
	quantisation = regexp.MustCompile(`(?i)(^|[-_.])([IT]?Q\d|(BF|F|FP|MXFP|NVFP)\d+($|[-_]))`)
)

// ParseName reads REPO[@REV], an hf:// name or the URL of a repo's page.
// revision is "" when none is given. A name of something inside a repo is an error.
func ParseName(s string) (repo hub.Repo, revision string, err error) {
	need, err := parseNeed(s)
	if err != nil {
		return hub.Repo{}, "", err
	}
	if need.Narrowed() {
		return hub.Repo{}, "", fmt.Errorf("%q names a part of a repo: write %s for all of it", s, need.Repo)
	}
	return need.Repo, need.Revision, nil
}

// IsName reports whether s has the form of a repo's name, or of a part of a repo.
func IsName(s string) bool {
	_, err := parseNeed(s)
	return err == nil
}

// nameAt names a repo as a list does.
func nameAt(repo hub.Repo, revision string) string {
	if revision == "" || revision == hub.DefaultRevision {
		return repo.String()
	}
	return repo.String() + "@" + revision
}

// parseNeed is ParseName for names that may lead on to a file, a folder or a
// GGUF quantisation.
func parseNeed(s string) (need pick.Need, err error) {
	s = strings.TrimSpace(s)
	if m := hubURL.FindStringSubmatch(s); m != nil {
		need, err = parsePage(strings.TrimRight(m[1], "/"))
	} else if rest, ok := strings.CutPrefix(s, "hf://"); ok {
		need, err = parseURI(rest)
	} else if strings.Contains(s, "://") {
		err = fmt.Errorf("%q is not a URL of the Hub: write owner/name, and name a mirror with --upstream", s)
	} else {
		need, err = parsePlain(s)
	}
	if err == nil && need.Revision != "" {
		err = checkRevision(need.Revision)
	}
	return need, err
}

func checkRevision(revision string) error {
	if !hub.ValidPath(revision) || strings.Contains(revision, " ") {
		return fmt.Errorf("%q is not a branch, a tag or a commit", revision)
	}
	return nil
}

func parsePlain(s string) (need pick.Need, err error) {
	name, revision, pinned := strings.Cut(s, "@")
	if pinned && revision == "" {
		return need, fmt.Errorf("%q has no revision after the '@'", s)
	}
	id, gguf := pick.CutGGUF(strings.TrimSuffix(name, "/"))
	if hub.IsCommit(gguf) && !pinned {
		revision = gguf
	} else if gguf != "" {
		need.Model = &pick.Model{GGUF: gguf}
	}
	need.Revision = unescape(revision)
	need.Repo, err = hub.ParseRepo(id)
	return need, err
}

// parseURI reads [kind/]owner/name[@revision][/path], and owner/name:revision.
func parseURI(s string) (need pick.Need, err error) {
	segments := strings.Split(s, "/")
	end := min(idStart(segments)+2, len(segments))
	if at := slices.IndexFunc(segments[:end], func(s string) bool { return strings.Contains(s, "@") }); at >= 0 {
		end = at + 1
	}
	name, revision, pinned := strings.Cut(strings.Join(segments[:end], "/"), "@")
	// KServe writes the revision after a colon.
	if id, tag := pick.CutGGUF(name); tag != "" && !pinned && (shortCommit.MatchString(tag) || !quantisation.MatchString(tag)) {
		name, revision, pinned = id, tag, true
	}
	path := strings.Join(segments[end:], "/")
	if need, err = parsePlain(name); err != nil {
		return need, err
	}
	if pinned {
		need.Revision, path = cutRevision(revision + "/" + path)
		if need.Revision == "" {
			return need, fmt.Errorf("%q has no revision after the '@'", "hf://"+s)
		}
	}
	path = strings.TrimSuffix(path, "/")
	if path != "" {
		need.Include = []string{path, path + "/"} // a file, a pattern or a folder
		if strings.Contains(path, "**") {
			need.Glob = path + "/**"
		}
	}
	return need, nil
}

// parsePage reads [kind/]owner/name[/view/revision[/path]].
func parsePage(s string) (need pick.Need, err error) {
	segments := strings.Split(s, "/")
	isView := func(i int) bool {
		return i+1 < len(segments) && slices.Contains([]string{"tree", "blob", "resolve", "raw", "commit", "commits"}, segments[i])
	}
	end := min(idStart(segments)+2, len(segments))
	if isView(end-1) && !isView(end) { // an id with no owner
		end--
	}
	need, err = parsePlain(strings.TrimSuffix(strings.Join(segments[:end], "/"), ".git"))
	if err != nil || end == len(segments) {
		return need, err
	}
	if !isView(end) {
		return need, fmt.Errorf("%q is not a page of a repo's files: write %s", s, need.Repo)
	}
	revision, path := cutRevision(strings.Join(segments[end+1:], "/"))
	need.Revision = revision
	path = unescape(path)
	switch {
	case path == "":
	case segments[end] == "tree":
		need.Include = []string{strings.NewReplacer("[", "[[]", "*", "[*]", "?", "[?]").Replace(path) + "/"}
	default:
		need.Files = []string{path}
	}
	return need, nil
}

// idStart is 1 when the first segment is a kind of repo.
func idStart(segments []string) int {
	if slices.Contains([]hub.Kind{hub.Model, hub.Dataset, hub.Space, hub.Kernel}, hub.Kind(segments[0])) {
		return 1
	}
	return 0
}

func cutRevision(s string) (revision, path string) {
	if ref := longRef.FindString(s); ref != "" {
		return ref, strings.TrimPrefix(s[len(ref):], "/")
	}
	revision, path, _ = strings.Cut(s, "/")
	return unescape(revision), path
}

func unescape(s string) string {
	if plain, err := url.PathUnescape(s); err == nil {
		return plain
	}
	return s
}
