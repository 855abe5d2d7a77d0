package migrate

import (
	"io/fs"
	"os"

	"hfcache/storage"
	"hfcache/storage/digest"
	"hfcache/storage/hfhome"
)

// Earlier releases made hard links between blobs and users' folders, and kept no record of
// where. So those cannot be converted at the start, only when a user names the folder.

// ClaimHome makes the store manage the files that the first release linked into an
// HF_HOME without receipts. It returns how many those were.
func ClaimHome(store *storage.Store, hfHome string) (files int, err error) {
	if err := store.Disk.AddHome(hfHome); err != nil {
		return 0, err
	}
	return hfhome.At(hfHome).Claim(func(etag string, info fs.FileInfo) string {
		for _, key := range []digest.Key{digest.SHA256(etag), digest.GitBlob(etag)} {
			if store.Blobs.IsHardLink(key, info) {
				return string(key)
			}
		}
		return ""
	})
}

// UntieImport drops a blob that an earlier release has imported as a hard link to source,
// so that it can be imported as a copy. hfcache's own links, as in a home, are read-only, and stay.
func UntieImport(store *storage.Store, key digest.Key, source string) {
	ours, cached := store.Blobs.Stat(key)
	if !cached || ours.Mode()&0o222 == 0 {
		return
	}
	if theirs, err := os.Stat(source); err == nil && os.SameFile(ours, theirs) {
		_ = store.Remove(key) // else it stays as it was
	}
}
