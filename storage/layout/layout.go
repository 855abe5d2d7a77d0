// Package layout knows where blobs lie in a cache directory, and describes them. It
// changes nothing, so that both the store and the evictor can build on it.
package layout

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"hfcache/storage/digest"
	"hfcache/storage/dir"
	"hfcache/storage/writeback"
)

// UseSuffix names a blob's companion file. Its content is the blob's Note, and its
// modification time the blob's last use. The blob itself is never touched, since it
// may be someone else's through a hard link.
const UseSuffix = ".use"

// AliasFolder holds the records that lead from an alias to a stored key.
const AliasFolder = "aliases"

// AliasRecord names the record of an alias.
func AliasRecord(k digest.Key) string { return AliasFolder + "/" + string(k) }

// BlobPath is where the cache directory root stores a key that is no alias.
func BlobPath(root string, k digest.Key) string {
	kind, digits := k.Split()
	return filepath.Join(root, "blobs", kind, digits[:2], digits)
}

// State is a blob's size and modification time.
type State struct{ Size, Modified int64 }

// StateOf returns the state of a file.
func StateOf(info fs.FileInfo) State { return State{info.Size(), info.ModTime().UnixNano()} }

// Note is the content of a companion file.
type Note struct {
	State // of the blob when its hash was last checked
	// SealedFrom is zero until a job first gets a link, for which the blob is made
	// read-only. Then it is the mode that the blob had before.
	SealedFrom fs.FileMode
}

// String is the note as a companion file holds it.
func (n Note) String() string {
	if n.SealedFrom == 0 {
		return fmt.Sprintf("%d %d\n", n.Size, n.Modified)
	}
	return fmt.Sprintf("%d %d %o\n", n.Size, n.Modified, uint32(n.SealedFrom))
}

// ReadNote returns the note of the blob at path, or the zero Note.
func ReadNote(path string) Note {
	note, _ := readNote(path)
	return note
}

func readNote(path string) (note Note, err error) {
	text, err := os.ReadFile(path + UseSuffix)
	_, _ = fmt.Sscanf(string(text), "%d %d %o", &note.Size, &note.Modified, (*uint32)(&note.SealedFrom)) // the last may be missing
	return note, err
}

// ErrModeChanged means that someone has changed the mode of a blob that jobs have links to.
var ErrModeChanged = errors.New("its mode has changed")

// CheckState fails unless the blob at path is as it was when its hash was last checked.
// The mode of a blob without other links is the operator's business.
func CheckState(path string, info fs.FileInfo) error {
	note, err := readNote(path)
	switch {
	case err != nil:
		return err
	case note.SealedFrom != 0 && dir.IsLinked(info) && info.Mode().Perm() != dir.BlobMode:
		// Another process may have sealed it since the caller looked.
		if now, err := os.Stat(path); err == nil && now.Mode().Perm() != dir.BlobMode {
			return ErrModeChanged
		}
	}
	if note.State != StateOf(info) {
		return errors.New("it has changed")
	}
	return nil
}

// Intact returns the path of an intact blob in the cache directory root. The
// caller may link to it, but must not change it or its metadata.
func Intact(root, key string) (path string, ok bool) {
	if !digest.Key(key).Valid() {
		return "", false
	}
	path = BlobPath(root, digest.Key(key))
	info, err := os.Stat(path)
	return path, err == nil && CheckState(path, info) == nil
}

// Blobs are those of one cache directory.
type Blobs struct {
	Dir    *dir.Dir
	Writes *writeback.Writer // knows the uses that have not reached the disk yet
}

// Path is where a key that is no alias is stored.
func (b Blobs) Path(k digest.Key) string { return BlobPath(b.Dir.Path(), k) }

// IsHardLink reports whether a file is a hard link of the intact blob with a key.
func (b Blobs) IsHardLink(k digest.Key, info fs.FileInfo) bool {
	path, ok := Intact(b.Dir.Path(), string(k))
	blob, err := os.Stat(path)
	return ok && err == nil && dir.IsLinked(blob) && os.SameFile(blob, info)
}

// Resolve returns the key that k's content is or would be stored under, or ""
// if that is not known yet.
func (b Blobs) Resolve(k digest.Key) digest.Key {
	if !k.Valid() {
		return ""
	}
	if !k.IsAlias() {
		return k
	}
	target, err := os.ReadFile(b.Dir.Path("records", AliasRecord(k)))
	if err == nil && digest.Key(target).Valid() {
		return digest.Key(target)
	}
	return k.Guess()
}

// Stat describes the file that k leads to, if it is cached.
func (b Blobs) Stat(k digest.Key) (fs.FileInfo, bool) {
	k = b.Resolve(k)
	if k == "" {
		return nil, false
	}
	info, err := os.Stat(b.Path(k))
	return info, err == nil
}

// Has reports whether a blob is cached, without reading it or marking it used.
func (b Blobs) Has(blob digest.Blob) bool {
	info, ok := b.Stat(blob.Key)
	return ok && info.Size() == blob.Size
}

// BlobInfo describes a stored blob.
type BlobInfo struct {
	digest.Blob
	LastUsed time.Time
	Linked   bool      // it has a hard link elsewhere, so removing it frees no space
	Changed  time.Time // its content, its mode or the number of its links
}

func describe(k digest.Key, info fs.FileInfo) BlobInfo {
	return BlobInfo{Blob: digest.Blob{Key: k, Size: info.Size()}, LastUsed: info.ModTime(), Linked: dir.IsLinked(info), Changed: dir.ChangeTime(info)}
}

// Info describes the blob that k leads to, if it is cached.
func (b Blobs) Info(k digest.Key) (BlobInfo, bool) {
	k = b.Resolve(k)
	info, ok := b.Stat(k)
	if !ok {
		return BlobInfo{}, false
	}
	blob := describe(k, info)
	usePath := b.Path(k) + UseSuffix
	if at, ok := b.Writes.PendingTouch(usePath); ok {
		blob.LastUsed = at
	} else if use, err := os.Stat(usePath); err == nil {
		blob.LastUsed = use.ModTime()
	}
	return blob, true
}

// Each visits every stored blob.
func (b Blobs) Each(visit func(BlobInfo) error) error {
	_, err := b.Scan(visit, func(string, time.Time) {})
	return err
}

// Scan is Each, and also returns the disk use of the blobs' tree. It reports each
// companion file without a blob to stray, with its modification time.
func (b Blobs) Scan(visit func(BlobInfo) error, stray func(path string, modified time.Time)) (used int64, err error) {
	for _, kind := range digest.StoredKinds() {
		used += dir.BlockSize
		err := dir.EachEntry(b.Dir.Path("blobs", kind), func(shard fs.FileInfo) error {
			folder := b.Dir.Path("blobs", kind, shard.Name())
			used += b.Dir.Charge(folder, shard)
			var blobs []BlobInfo
			uses := map[digest.Key]time.Time{}
			err := dir.EachEntry(folder, func(info fs.FileInfo) error {
				if !dir.IsLinked(info) {
					used += dir.DiskUse(info)
				}
				name, companion := strings.CutSuffix(info.Name(), UseSuffix)
				if key := digest.Key(kind + "-" + name); key.Valid() && companion {
					uses[key] = info.ModTime()
				} else if key.Valid() {
					blobs = append(blobs, describe(key, info))
				}
				return nil
			})
			for _, blob := range blobs {
				if at, ok := uses[blob.Key]; ok {
					blob.LastUsed = at
					delete(uses, blob.Key)
				}
				if err := visit(blob); err != nil {
					return err
				}
			}
			for key, at := range uses {
				stray(b.Path(key)+UseSuffix, at)
			}
			return err
		})
		if err != nil {
			return used, err
		}
	}
	return used, nil
}
