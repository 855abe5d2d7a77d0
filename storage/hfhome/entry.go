package hfhome

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"strings"

	"hfcache/storage/digest"
)

// ErrWrongHash means that content is not what its Entry says.
var ErrWrongHash = errors.New("the content is wrong")

// Entry is a file of a commit.
type Entry struct {
	Path    string
	Size    int64
	ETag    string // the blob's name
	BlobID  string // git's
	SHA256  string // LFS files only
	Weights bool
	Key     string // the cache's name for the content, if it is known: "sha256-HEX" or "git-HEX"
}

// ContentKey names the content as Key does, or is "" if no hash of it is known.
func (e Entry) ContentKey() string {
	switch {
	case isHex(e.SHA256, 64):
		return "sha256-" + e.SHA256
	case e.Key != "":
		return e.Key
	case isHex(e.BlobID, 40) && e.BlobID == e.ETag: // an LFS file's id is that of its pointer
		return "git-" + e.BlobID
	}
	return ""
}

func (e Entry) hasher() (hasher hash.Hash, want string) {
	kind, want, _ := strings.Cut(e.ContentKey(), "-")
	if kind != "git" {
		return sha256.New(), want
	}
	return digest.GitHash(e.Size), want
}

// Verify reads content, and checks its size and any hash that is known.
func (e Entry) Verify(content io.Reader) error {
	hasher, want := e.hasher()
	size, err := io.CopyBuffer(hasher, io.LimitReader(content, e.Size+1), make([]byte, min(e.Size+1, 1<<20)))
	if err != nil {
		return err
	}
	if size != e.Size {
		return fmt.Errorf("got %d bytes, expected %d", size, e.Size)
	}
	if got := hex.EncodeToString(hasher.Sum(nil)); got != cmp.Or(want, got) {
		return fmt.Errorf("%w: its hash is %s, expected %s", ErrWrongHash, got, want)
	}
	return nil
}

// IsAt hashes the file at path, and reports whether it is known to have e's content.
func (e Entry) IsAt(path string) bool {
	if e.ContentKey() == "" || !hasSize(path, e.Size) {
		return false
	}
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	return e.Verify(f) == nil
}

func hasSize(path string, size int64) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Size() == size
}

func isHex(s string, digits int) bool {
	return len(s) == digits && strings.Trim(s, "0123456789abcdef") == ""
}
