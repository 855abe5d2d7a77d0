package storage

import (
	"crypto/sha1"
	"crypto/sha256"
	"encoding"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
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

// These kinds are aliases: a record leads from them to a stored key.
const (
	kindSHA1 = "sha1" // git's blob id or a plain SHA-1, unknown which
	kindName = "name" // no digest is known
)

var hexDigits = map[string]int{kindSHA256: 64, kindGit: 40, kindHead: 64, kindSHA1: 40, kindName: 64}

// SHA256 is the key of content with that digest.
func SHA256(digest string) Key { return Key(kindSHA256 + "-" + digest) }

// GitBlob is the key of content with that git blob id.
func GitBlob(id string) Key { return Key(kindGit + "-" + id) }

// EitherSHA1 is the key of content that has digest as its git blob id or as its plain SHA-1.
func EitherSHA1(digest string) Key { return Key(kindSHA1 + "-" + digest) }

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
	kind, digits := k.split()
	return digits, kind == kindSHA256 || kind == kindGit
}

// Checkable reports whether content can be checked against k.
func (k Key) Checkable() bool {
	kind, _ := k.split()
	return kind != kindName && kind != kindHead
}

func (k Key) split() (kind, digits string) {
	kind, digits, _ = strings.Cut(string(k), "-")
	return kind, digits
}

func (k Key) isAlias() bool {
	kind, _ := k.split()
	return kind == kindSHA1 || kind == kindName
}

// valid keys are safe as file names.
func (k Key) valid() bool {
	kind, digits := k.split()
	return digits != "" && len(digits) == hexDigits[kind] &&
		!strings.ContainsFunc(digits, func(r rune) bool { return (r < '0' || r > '9') && (r < 'a' || r > 'f') })
}

// Blob is content of a known size.
type Blob struct {
	Key  Key   `json:"key"`
	Size int64 `json:"size"`
}

// digester computes what it takes to check a blob and to name it in the store.
type digester struct {
	key Key
	// Those that the key's kind does not need are nil.
	sha256, git, plain hash.Hash
}

func newDigester(b Blob) *digester {
	d := &digester{key: b.Key}
	kind, _ := b.Key.split()
	if kind != kindGit {
		d.sha256 = sha256.New()
	}
	if kind == kindGit || kind == kindSHA1 {
		d.git = sha1.New()
		_, _ = fmt.Fprintf(d.git, "blob %d\x00", b.Size)
	}
	if kind == kindSHA1 {
		d.plain = sha1.New()
	}
	return d
}

func (d *digester) hashes(yield func(hash.Hash) bool) {
	for _, h := range [...]hash.Hash{d.sha256, d.git, d.plain} {
		if h != nil && !yield(h) {
			return
		}
	}
}

func (d *digester) Write(p []byte) (int, error) {
	for h := range d.hashes {
		h.Write(p)
	}
	return len(p), nil
}

// verdict returns the key to store the content under, or ErrCorrupt.
func (d *digester) verdict() (Key, error) {
	kind, want := d.key.split()
	sum := func(h hash.Hash) string {
		if h == nil {
			return ""
		}
		return hex.EncodeToString(h.Sum(nil))
	}
	switch {
	case sum(d.git) == want:
		return GitBlob(want), nil
	case kind == kindName, sum(d.plain) == want, sum(d.sha256) == want:
		return SHA256(sum(d.sha256)), nil
	}
	return "", ErrCorrupt
}

// state lets another process carry on hashing.
func (d *digester) state() []byte {
	var state []byte
	for h := range d.hashes {
		one, _ := h.(encoding.BinaryMarshaler).MarshalBinary() // never fails
		state = append(append(state, byte(len(one))), one...)
	}
	return state
}

func (d *digester) restore(state []byte) error {
	for h := range d.hashes {
		if len(state) == 0 || len(state) <= int(state[0]) {
			return io.ErrUnexpectedEOF
		}
		end := 1 + int(state[0])
		if err := h.(encoding.BinaryUnmarshaler).UnmarshalBinary(state[1:end]); err != nil {
			return err
		}
		state = state[end:]
	}
	return nil
}

// digest hashes all of a blob's content and returns the verdict.
func digest(b Blob, content io.ReaderAt) (Key, error) {
	d := newDigester(b)
	buf := getBuffer()
	defer putBuffer(buf)
	if _, err := io.CopyBuffer(d, io.NewSectionReader(content, 0, b.Size), buf[:]); err != nil {
		return "", err
	}
	return d.verdict()
}
