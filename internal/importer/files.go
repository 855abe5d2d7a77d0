package importer

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"hfcache/internal/catalog/records"
	"hfcache/internal/hub"
	"hfcache/internal/report"
	"hfcache/storage"
	"hfcache/storage/digest"
	"hfcache/storage/dir"
	"hfcache/storage/hfhome"
	"hfcache/storage/migrate"
)

// lfsThreshold is the size from which the Hub keeps every file in LFS.
const lfsThreshold = 10 << 20

// A file is one to be stored.
type file struct {
	hfhome.File
	confirmed bool
	blob      digest.Blob // upstream's, if it is confirmed
}

// content is what several commits' files may share, and is read once.
type content struct {
	source string
	etag   string      // the client's name for it, unless it is confirmed
	blob   digest.Blob // upstream's, if it is
}

func (f file) content() content {
	if f.confirmed {
		return content{source: f.Source, blob: f.blob}
	}
	return content{source: f.Source, etag: f.ETag}
}

type outcome struct {
	blob digest.Blob
	how  storage.Adoption
	err  error
}

// checkRoom fails unless files fit beside those that have been taken.
func (r *run) checkRoom(files []file) error {
	var need int64
	seen := map[string]bool{}
	for _, f := range files {
		blob := f.blob
		if !f.confirmed {
			blob = blobNamed(f.ETag, f.Size)
		}
		name := cmp.Or(string(blob.Key), f.Source)
		if !seen[name] && r.taken[blob] == nil {
			need += r.room.Cost(blob)
		}
		seen[name] = true
	}
	if need > r.room.Left() {
		return fmt.Errorf("not enough room: it needs %s, and %s is left beside what is pinned, kept or in use; raise --max-size, or choose repos with --allow and --deny",
			report.Size(need), report.Size(r.room.Left()))
	}
	return nil
}

// store stores a repo's files. It returns, by commit, those that it has stored on the client's word.
func (r *run) store(ctx context.Context, repo hub.Repo, files []file, trusted bool) map[string][]records.Entry {
	outcomes := map[content]*outcome{}
	var group errgroup.Group
	group.SetLimit(max(4, runtime.GOMAXPROCS(0)))
	for _, f := range files {
		if outcomes[f.content()] != nil {
			continue
		}
		o := &outcome{}
		outcomes[f.content()] = o
		group.Go(func() error {
			o.err = ctx.Err()
			if o.err == nil {
				o.blob, o.how, o.err = r.storeFile(f, trusted)
			}
			return nil
		})
	}
	_ = group.Wait() // each has its outcome

	claimed := map[string][]records.Entry{}
	for _, f := range files {
		o := outcomes[f.content()]
		switch {
		case errors.Is(o.err, context.Canceled):
		case o.err != nil:
			r.fail(repo.String()+"/"+f.Path, o.err)
		case f.confirmed:
			r.take(repo, o)
		default:
			r.take(repo, o)
			claimed[f.Commit] = append(claimed[f.Commit], entryOf(f.Path, o.blob))
		}
	}
	return claimed
}

func (r *run) take(repo hub.Repo, o *outcome) {
	t := r.taken[o.blob]
	if t == nil {
		t = &taken{how: o.how}
		r.taken[o.blob] = t
		r.room.Take(o.blob)
	}
	if !slices.Contains(t.repos, repo) {
		t.repos = append(t.repos, repo)
	}
}

func (r *run) storeFile(f file, trusted bool) (blob digest.Blob, how storage.Adoption, err error) {
	switch {
	case f.confirmed:
		blob = f.blob
	case isDigest(f.ETag):
		blob = blobNamed(f.ETag, f.Size)
	case r.DryRun:
		return digest.Blob{Key: digest.Unverified(f.Source), Size: f.Size}, storage.Copied, nil
	default:
		if blob, err = likelyBlob(f.File); err != nil {
			return blob, 0, err
		}
	}
	if !r.DryRun {
		migrate.UntieImport(r.Store, blob.Key, f.Source)
	}
	switch cached := r.Store.Has(blob); {
	case !cached && blob.Size != f.Size:
		return blob, 0, fmt.Errorf("it has %d bytes, and upstream's has %d", f.Size, blob.Size)
	case r.DryRun && cached:
		return blob, storage.AlreadyCached, nil
	case r.DryRun:
		return blob, storage.Copied, nil
	case cached && trusted && !f.confirmed:
		// Or a file's mere name would open cached content of some private repo to everyone.
		if err := verify(f.Source, blob); err != nil {
			return blob, 0, err
		}
	}
	if _, cached := r.Store.Find(blob); cached { // this marks it used, so that the import does not evict it
		return blob, storage.AlreadyCached, nil
	}
	how, err = r.Store.Adopt(f.Source, blob, dir.Reflink)
	return blob, how, err
}

func verify(path string, blob digest.Blob) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = digest.Check(blob, f)
	return err
}

func isDigest(etag string) bool { return hub.IsHex(etag, 40) || hub.IsHex(etag, 64) }

// blobNamed is the blob that a client's name for it stands for, if that is a digest.
func blobNamed(etag string, size int64) digest.Blob {
	switch {
	case hub.IsHex(etag, 64):
		return digest.Blob{Key: digest.SHA256(etag), Size: size}
	case hub.IsHex(etag, 40):
		return digest.Blob{Key: digest.GitBlob(etag), Size: size}
	}
	return digest.Blob{Size: size}
}

// likelyBlob hashes a file in the way that the Hub does for its size.
func likelyBlob(f hfhome.File) (digest.Blob, error) {
	file, err := os.Open(f.Source)
	if err != nil {
		return digest.Blob{}, err
	}
	defer file.Close()
	h := sha256.New()
	if f.Size < lfsThreshold {
		h = digest.GitHash(f.Size)
	}
	_, err = io.Copy(h, file)
	return blobNamed(fmt.Sprintf("%x", h.Sum(nil)), f.Size), err
}

func entryOf(path string, blob digest.Blob) records.Entry {
	digits, _ := blob.Key.Digest()
	entry := records.Entry{Type: records.TypeFile, Path: path, Size: blob.Size, OID: digits}
	if len(digits) == 64 {
		entry.LFS = &records.LFS{OID: digits, Size: blob.Size}
	}
	return entry
}
