package catalog

import (
	"context"
	"fmt"
	"time"

	"hfcache/internal/hub"
	"hfcache/storage"
)

// ConfirmLFS asks upstream which of a batch's objects the caller may download
// from a repo. In an outage, earlier confirmations answer if they cover all.
func (c *Catalog) ConfirmLFS(req *Request, repo hub.Repo, batch hub.LFSBatch) ([]hub.LFSObject, error) {
	key := func(v *view, o hub.LFSObject, r reach) string { return v.indexKey(r, "lfs", o.OID, fmt.Sprint(o.Size)) }
	return answer(c.view(req, repo, ""), func(v *view) ([]hub.LFSObject, error) {
		return lookup(v, func() string { return hashed(fmt.Sprint("lfs", batch)) }, func(r reach) ([]hub.LFSObject, error) {
			objects := make([]hub.LFSObject, len(batch.Objects))
			for i, o := range batch.Objects {
				var confirmed time.Time
				text, _ := v.store.Index().Get(key(v, o, r))
				if r == current || confirmed.UnmarshalText(text) != nil || !v.usable(confirmed, true, r) {
					return nil, errUnknown
				}
				objects[i] = hub.LFSObject{OID: o.OID, Size: o.Size}
			}
			return objects, nil
		}, func(ctx context.Context, v *view) ([]hub.LFSObject, hub.Origin, error) {
			objects, origin, err := v.hub.ConfirmLFS(ctx, v.caller, v.repo, batch)
			if v.refused(err); err == nil && !v.whole {
				v.ensureEpoch()
			}
			confirmed, _ := origin.Admitted.MarshalText()
			for _, o := range objects {
				if o.Error == nil {
					v.store.Index().Put(key(v, o, current), confirmed, indexTTL)
				} else {
					v.store.Index().Delete(key(v, o, current))
				}
			}
			return objects, origin, err
		})
	})
}

// LFSObject is the file for an object that ConfirmLFS has confirmed to the caller.
func (c *Catalog) LFSObject(req *Request, repo hub.Repo, oid string, size int64) (File, error) {
	return answer(c.view(req, repo, ""), func(v *view) (File, error) {
		return File{
			Name: Name{Repo: repo, Path: oid}, Blob: storage.Blob{Key: storage.SHA256(oid), Size: size},
			ETag: oid, Verified: true, caller: v.caller, lfs: true,
		}, v.refusal
	})
}
