package records

import (
	"strings"

	"hfcache/internal/hub"
	"hfcache/storage/digest"
)

// The types of an Entry.
const (
	TypeFile      = "file"
	TypeDirectory = "directory"
)

// Entry is a file or folder of a commit, in the Hub's JSON.
type Entry struct {
	Type    string `json:"type"`
	OID     string `json:"oid,omitempty"`
	Size    int64  `json:"size"`
	LFS     *LFS   `json:"lfs,omitempty"`
	XetHash string `json:"xetHash,omitempty"`
	Path    string `json:"path"`
	// ETag is upstream's, for a file whose digest is not known. No listing has one.
	ETag string `json:"etag,omitempty"`
}

// LFS describes the content behind an LFS pointer.
type LFS struct {
	OID         string `json:"oid"`
	Size        int64  `json:"size"`
	PointerSize int64  `json:"pointerSize"`
}

// HasDigest reports whether a digest of the content is known.
func (e Entry) HasDigest() bool {
	if e.LFS != nil {
		return hub.IsHex(e.LFS.OID, 64)
	}
	return hub.IsGitID(e.OID) && strings.TrimLeft(e.OID, "0") != ""
}

// Key returns the key of the content if a digest of it is known, else "".
func (e Entry) Key() digest.Key {
	switch {
	case !e.HasDigest():
		return ""
	case e.LFS != nil:
		return digest.SHA256(e.LFS.OID)
	}
	return digest.GitBlob(e.OID)
}

// Blob finds the content that the entry names at a commit. Only a digest from a
// listing or from X-Linked-Etag leads to content that other names share.
func (e Entry) Blob(repo hub.Repo, commit string) digest.Blob {
	key := e.Key()
	if key == "" && hub.IsHex(e.ETag, 40) {
		key = digest.EitherSHA1(e.ETag)
	} else if key == "" {
		key = digest.Unverified(strings.Join([]string{repo.Key().String(), commit, e.Path, e.ETag}, "\x00"))
	}
	return digest.Blob{Key: key, Size: e.Size}
}
