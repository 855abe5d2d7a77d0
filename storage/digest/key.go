// Package digest names content by its hash, and checks content against such a name.
package digest

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
)

// ErrCorrupt means that content does not have the digest that names it.
var ErrCorrupt = errors.New("the content does not match its hash")

// Key names content as "kind-hex".
type Key string

// Content is stored under these kinds of key.
const (
	kindSHA256 = "sha256"
	kindGit    = "git"  // git's blob id
	kindHead   = "head" // the first bytes of a blob; see Head
)

// StoredKinds lists those kinds.
func StoredKinds() []string { return []string{kindSHA256, kindGit, kindHead} }

// These kinds are aliases: a record leads from them to a stored key.
const (
	kindSHA1   = "sha1"   // git's blob id or a plain SHA-1, unknown which
	kindGit256 = "git256" // git's blob id in a repo whose ids are SHA-256
	kindName   = "name"   // no digest is known
)

var hexDigits = map[string]int{kindSHA256: 64, kindGit: 40, kindHead: 64, kindSHA1: 40, kindGit256: 64, kindName: 64}

// SHA256 is the key of content with that digest.
func SHA256(digits string) Key { return Key(kindSHA256 + "-" + digits) }

// GitBlob is the key of content with that git blob id, which may be a SHA-1 or a SHA-256.
func GitBlob(id string) Key {
	if len(id) == 2*sha256.Size {
		return Key(kindGit256 + "-" + id)
	}
	return Key(kindGit + "-" + id)
}

// EitherSHA1 is the key of content that has these digits as its git blob id or as its plain SHA-1.
func EitherSHA1(digits string) Key { return Key(kindSHA1 + "-" + digits) }

// Unverified is the key of content that is known only by a name. Nothing but
// its length is checked, and it is reached only through the same name.
func Unverified(name string) Key { return hashedKey(kindName, name) }

// Head is the key under which the first bytes of k's content are kept.
func (k Key) Head() Key { return hashedKey(kindHead, string(k)) }

func hashedKey(kind, text string) Key {
	return Key(fmt.Sprintf("%s-%x", kind, sha256.Sum256([]byte(text))))
}

// Digest returns the hex digits of k, and whether they are exactly the SHA-256
// or the git blob id of the content.
func (k Key) Digest() (digits string, exact bool) {
	kind, digits := k.Split()
	return digits, kind == kindSHA256 || kind == kindGit || kind == kindGit256
}

// Checkable reports whether content can be checked against k.
func (k Key) Checkable() bool {
	kind, _ := k.Split()
	return kind != kindName && kind != kindHead
}

// Split returns the two halves of k.
func (k Key) Split() (kind, digits string) {
	kind, digits, _ = strings.Cut(string(k), "-")
	return kind, digits
}

// IsAlias reports whether a record must lead from k to the key that its content is stored under.
func (k Key) IsAlias() bool {
	kind, _ := k.Split()
	return kind == kindSHA1 || kind == kindGit256 || kind == kindName
}

// Guess is where an alias leads if no record says otherwise, or "".
func (k Key) Guess() Key {
	if kind, digits := k.Split(); kind == kindSHA1 {
		return GitBlob(digits)
	}
	return ""
}

// Valid keys are safe as file names.
func (k Key) Valid() bool {
	kind, digits := k.Split()
	return digits != "" && len(digits) == hexDigits[kind] &&
		!strings.ContainsFunc(digits, func(r rune) bool { return (r < '0' || r > '9') && (r < 'a' || r > 'f') })
}

// Blob is content of a known size.
type Blob struct {
	Key  Key   `json:"key"`
	Size int64 `json:"size"`
}
