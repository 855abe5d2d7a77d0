package migrate

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"

	"hfcache/internal/catalog/records"
	"hfcache/internal/hub"
	"hfcache/storage"
	"hfcache/storage/bucket"
)

// Bucket returns where a store's records are looked for when the disk lacks them, or
// nil. A bucket cannot be converted as a whole, since its users need not be allowed to
// list it. So a record that it has only under its old name is converted as it is taken
// over. The same goes for a listing that a full disk has left unconverted. shared may be nil.
func Bucket(store *storage.Store, shared *bucket.Bucket) records.Bucket {
	c := converter{store.Dir, store.Disk}
	switch {
	case shared != nil:
		return convertingBucket{c, shared}
	case c.isFormat1():
		return convertingBucket{c, noBucket{}}
	}
	return nil
}

type noBucket struct{}

func (noBucket) Record(context.Context, string) ([]byte, error) { return nil, fs.ErrNotExist }
func (noBucket) PutRecord(string, []byte)                       {}

type convertingBucket struct {
	converter
	shared records.Bucket
}

// oldName returns the name that a record of a repo had in format 1.
func oldName(name string) (string, bool) {
	rest, ok := strings.CutPrefix(name, records.ReposFolder+"/")
	if path.Base(rest) == records.ListingName {
		rest = path.Dir(rest) + "/" + oldListingName
	}
	return oldFolder + "/" + strings.TrimSuffix(rest, records.UnconfirmedSuffix), ok
}

// PutRecord deletes a record under its old name too, which would otherwise come back.
func (b convertingBucket) PutRecord(name string, data []byte) {
	b.shared.PutRecord(name, data)
	if old, ok := oldName(name); ok && data == nil {
		b.shared.PutRecord(old, nil)
	}
}

// Record returns a record in today's format.
func (b convertingBucket) Record(ctx context.Context, name string) ([]byte, error) {
	isListing := path.Base(name) == records.ListingName
	if isListing {
		if data, err := os.ReadFile(b.records(path.Dir(name) + "/" + oldListingName)); err == nil {
			return convertListing(data)
		}
	}
	data, err := b.shared.Record(ctx, name)
	old, renamed := oldName(name)
	if !renamed || !errors.Is(err, fs.ErrNotExist) {
		return data, err
	}
	data, err = b.shared.Record(ctx, old)
	switch {
	case err != nil:
		return nil, err
	case b.isOfEarlierRepo(ctx, name):
		return nil, fs.ErrNotExist
	case isListing:
		return convertListing(data)
	case !b.trusts(ctx, name, data):
		return nil, fs.ErrNotExist
	}
	return data, nil
}

// isOfEarlierRepo reports whether the old records beside one are those of a repo
// whose name has since gone to another, which other people may read.
func (b convertingBucket) isOfEarlierRepo(ctx context.Context, name string) bool {
	folder := strings.Split(name, "/")[1]
	present, _, _ := read[records.Repo](b.records(records.ReposFolder + "/" + folder + "/access"))
	if present.ID == "" {
		return false
	}
	data, err := b.shared.Record(ctx, oldFolder+"/"+folder+"/access")
	earlier, _ := records.Decode[records.Repo](data)
	return earlier.IsOther(present) || err != nil && !errors.Is(err, fs.ErrNotExist)
}

func convertListing(old []byte) ([]byte, error) {
	var record bytes.Buffer
	err := records.EncodeListing(&record, oldEntries(bytes.NewReader(old)))
	return record.Bytes(), err
}

// isClosed reports whether the bucket's info on a repo's main branch calls it private or gated.
func (b convertingBucket) isClosed(ctx context.Context, repo string) bool {
	data, _ := b.Record(ctx, repo+"/refs/"+records.Hashed(hub.DefaultRevision))
	ref, ok := records.Decode[records.Ref](data)
	if !ok || !hub.IsCommit(ref.Commit) {
		return false
	}
	data, _ = b.Record(ctx, repo+"/commits/"+ref.Commit+"/info")
	info, ok := records.Decode[records.Info](data)
	return ok && !info.Open
}

// trusts reports whether an old record may be taken over under a name.
func (b convertingBucket) trusts(ctx context.Context, name string, data []byte) bool {
	parts := strings.Split(name, "/") // the folder of all repos, the repo, the kind of record, …
	repo, kind, last := parts[0]+"/"+parts[1], parts[2], parts[len(parts)-1]
	switch {
	case kind == "access":
		access, _ := records.Decode[oldAccess](data)
		claimed := access.Public && !access.Judged
		return !claimed || !access.contradicted(b.records(records.ReposFolder)) && !b.isClosed(ctx, repo)
	case kind == "branches":
		branches, _ := records.Decode[oldReply](data)
		return branches.genuine(hub.OpRefs)
	case kind == "grants" && strings.Contains(last, "-"):
		// Other tokens' grants cannot be listed here. So an item without the mark
		// counts only where upstream says nothing about the repo as a whole.
		if item, _ := records.Decode[mark](data); item.Judged {
			return true
		}
		_, current := b.shared.Record(ctx, repo+"/access")
		_, old := b.shared.Record(ctx, oldFolder+"/"+parts[1]+"/access")
		return errors.Is(current, fs.ErrNotExist) && errors.Is(old, fs.ErrNotExist) && !tellsAccess(b.records(repo))
	case strings.HasSuffix(last, records.UnconfirmedSuffix):
		file, _ := records.Decode[oldFile](data)
		return file.unconfirmed()
	case path.Base(path.Dir(name)) == "files":
		file, _ := records.Decode[oldFile](data)
		return file.confirmed()
	}
	return true
}
