package catalog

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"hfcache/internal/catalog/records"
	"hfcache/internal/hub"
	"hfcache/storage/digest"
)

// ConfirmLFS asks upstream which of a batch's objects the caller may download
// from a repo. In an outage, earlier confirmations answer if they cover all.
func (c *Catalog) ConfirmLFS(req *Request, repo hub.Repo, batch hub.LFSBatch) ([]hub.LFSObject, error) {
	return answer(c.view(req, repo, ""), func(v *view) ([]hub.LFSObject, error) { return v.confirmLFS(batch) })
}

// LFSObject is the file for an object that ConfirmLFS has confirmed to the
// caller, for as long as that caller keeps access.
func (c *Catalog) LFSObject(req *Request, repo hub.Repo, oid string, size int64) (File, error) {
	return answer(c.view(req, repo, ""), func(v *view) (File, error) {
		if object := (hub.LFSObject{OID: oid, Size: size}); !v.pass.Full() && !v.confirmed(object, current) {
			objects, err := v.confirmLFS(hub.LFSBatch{Objects: []hub.LFSObject{object}})
			if err != nil {
				return File{}, err
			}
			if !slices.ContainsFunc(objects, func(o hub.LFSObject) bool { return o.OID == oid && o.Error == nil }) {
				return File{}, hub.Errorf(http.StatusNotFound, "upstream no longer offers this LFS object")
			}
		}
		return File{
			Name: Name{Repo: repo, Path: oid}, Blob: digest.Blob{Key: digest.SHA256(oid), Size: size},
			ETag: oid, Verified: true, Caller: v.pass.Caller, IsLFSObject: true,
		}, nil
	})
}

func (v *view) lfsKey(o hub.LFSObject, r reach) string {
	return v.indexKey(r, "lfs", o.OID, fmt.Sprint(o.Size))
}

func (v *view) confirmed(o hub.LFSObject, r reach) bool {
	var at time.Time
	text, _ := v.cfg.Index.Get(v.lfsKey(o, r))
	return at.UnmarshalText(text) == nil && v.usable(at, true, r)
}

func (v *view) confirmLFS(batch hub.LFSBatch) ([]hub.LFSObject, error) {
	return lookup(v, func() string { return records.Hashed(fmt.Sprint("lfs", batch)) }, func(r reach) ([]hub.LFSObject, error) {
		objects := make([]hub.LFSObject, len(batch.Objects))
		for i, o := range batch.Objects {
			if r == current || !v.confirmed(o, r) {
				return nil, errUnknown
			}
			objects[i] = hub.LFSObject{OID: o.OID, Size: o.Size}
		}
		return objects, nil
	}, func(ctx context.Context, v *view) ([]hub.LFSObject, hub.Origin, error) {
		objects, origin, err := v.hub.ConfirmLFS(ctx, v.pass.Caller, v.repo, batch)
		if v.pass.Refused(err); err == nil {
			v.pass.GivenReply()
		}
		at, _ := origin.Admitted.MarshalText()
		for _, o := range objects {
			if o.Error == nil {
				v.cfg.Index.Put(v.lfsKey(o, current), at, indexTTL)
			} else {
				v.cfg.Index.Delete(v.lfsKey(o, current))
			}
		}
		return objects, origin, err
	})
}
