// Package hub knows the Hugging Face Hub: its names, URLs and headers, and how
// to ask it for something through redirects, rate limits and faults. It is the
// only package that talks to upstream, and it stores only what each upstream
// is known to do.
package hub

import (
	"fmt"
	"net/url"
	"strings"
)

// Kind is a type of repo, spelled as in API routes.
type Kind string

// The kinds of repo.
const (
	Model   Kind = "models"
	Dataset Kind = "datasets"
	Space   Kind = "spaces"
	Kernel  Kind = "kernels"
	// Bucket has no commits, so its requests only pass through.
	Bucket Kind = "buckets"
)

// Cached reports whether hfcache understands repos of this kind.
func (k Kind) Cached() bool { return isKind(string(k)) }

// hasBareNames reports whether old repos of this kind have ids without an owner.
func (k Kind) hasBareNames() bool { return k == Model || k == Dataset }

// DefaultRevision is the branch meant when none is named.
const DefaultRevision = "main"

const maxNamePart = 96

// Repo names a repo in the caller's spelling. The Hub ignores case in ids, so
// compare repos by Key.
type Repo struct {
	Kind Kind
	ID   string // "name" or "owner/name"
}

// ParseRepo reads "name", "owner/name", or either after "datasets/",
// "spaces/", "kernels/" or "models/".
func ParseRepo(s string) (Repo, error) {
	repo := Repo{Kind: Model, ID: s}
	if first, rest, ok := strings.Cut(s, "/"); ok && isKind(first) {
		repo = Repo{Kind: Kind(first), ID: rest}
	}
	if !validID(repo.ID) {
		return Repo{}, fmt.Errorf("%q is not a repo id: write owner/name or datasets/owner/name, with letters, digits, '-', '_' and '.'", s)
	}
	return repo, nil
}

// String is the form that ParseRepo reads, and the repo's path on the Hub.
func (r Repo) String() string {
	if r.Kind == Model {
		return r.ID
	}
	return string(r.Kind) + "/" + r.ID
}

// Key is the same for all spellings that differ only in case.
func (r Repo) Key() Repo { return Repo{Kind: r.Kind, ID: strings.ToLower(r.ID)} }

// Is reports whether two spellings have the same Key.
func (r Repo) Is(other Repo) bool { return r.Kind == other.Kind && strings.EqualFold(r.ID, other.ID) }

// MarshalText writes the repo as String does.
func (r Repo) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText reads the repo as ParseRepo does.
func (r *Repo) UnmarshalText(text []byte) (err error) {
	*r, err = ParseRepo(string(text))
	return err
}

// FilePath is the escaped URL path of a file.
func (r Repo) FilePath(revision, file string) string {
	segments := strings.Split(file, "/")
	for i, s := range segments {
		segments[i] = Escape(s)
	}
	return "/" + r.String() + "/resolve/" + Escape(revision) + "/" + strings.Join(segments, "/")
}

// APIPath is the escaped URL path of an API route. Each part is one segment.
func (r Repo) APIPath(parts ...string) string {
	path := "/api/" + string(r.Kind) + "/" + r.ID
	for _, part := range parts {
		path += "/" + Escape(part)
	}
	return path
}

// Escape makes s one URL path segment, leaving only unreserved characters bare.
func Escape(s string) string { return strings.ReplaceAll(url.QueryEscape(s), "+", "%20") }

// IsCommit reports whether a revision is a full commit hash.
func IsCommit(revision string) bool { return IsGitID(revision) }

// IsGitID reports whether s is the full id of a git object, in SHA-1 or SHA-256.
func IsGitID(s string) bool { return IsHex(s, 40) || IsHex(s, 64) }

// IsHex reports whether s is exactly n lower-case hex digits.
func IsHex(s string, n int) bool {
	if len(s) != n {
		return false
	}
	for i := range len(s) {
		if c := s[i]; (c < '0' || c > '9') && (c < 'a' || c > 'f') {
			return false
		}
	}
	return true
}

// ValidPath reports whether p can name a file or a revision: relative, with no
// empty, "." or ".." segment and no control character.
func ValidPath(p string) bool {
	start := 0
	for i := range len(p) + 1 {
		if i == len(p) || p[i] == '/' {
			if segment := p[start:i]; segment == "" || segment == "." || segment == ".." {
				return false
			}
			start = i + 1
		} else if p[i] < ' ' || p[i] == 0x7f {
			return false
		}
	}
	return true
}

func isKind(s string) bool {
	k := Kind(s)
	return k == Model || k == Dataset || k == Space || k == Kernel
}

func validID(id string) bool {
	owner, name, owned := strings.Cut(id, "/")
	return validNamePart(owner) && (!owned || validNamePart(name))
}

func validNamePart(s string) bool {
	if s == "" || len(s) > maxNamePart || s[0] == '.' || s[0] == '-' {
		return false
	}
	for i := range len(s) {
		c := s[i]
		if (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && c != '-' && c != '_' && c != '.' {
			return false
		}
	}
	return true
}
