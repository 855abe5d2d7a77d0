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
	return answer(c.attempt(req, repo, ""), func(a *attempt) ([]hub.LFSObject, error) { return a.confirmLFS(batch) })
}

// LFSObject is the file for an object that ConfirmLFS has confirmed to the
// caller, for as long as that caller keeps access.
func (c *Catalog) LFSObject(req *Request, repo hub.Repo, oid string, size int64) (File, error) {
	req.UpstreamOnly = true // full access opens any object here, which is more than an import holds
	return answer(c.attempt(req, repo, ""), func(a *attempt) (File, error) {
		if object := (hub.LFSObject{OID: oid, Size: size}); !a.pass.Full() && !a.confirmed(object, current) {
			objects, err := a.confirmLFS(hub.LFSBatch{Objects: []hub.LFSObject{object}})
			if err != nil {
				return File{}, err
			}
			if !slices.ContainsFunc(objects, func(o hub.LFSObject) bool { return o.OID == oid && o.Error == nil }) {
				return File{}, hub.Errorf(http.StatusNotFound, "upstream no longer offers this LFS object")
			}
		}
		return File{
			Name: Name{Repo: repo, Path: oid}, Blob: digest.Blob{Key: digest.SHA256(oid), Size: size},
			ETag: oid, Verified: true, Caller: a.pass.Caller, IsLFSObject: true,
		}, nil
	})
}

func (a *attempt) lfsKey(o hub.LFSObject, r reach) string {
	return a.indexKey(r, "lfs", o.OID, fmt.Sprint(o.Size))
}

func (a *attempt) confirmed(o hub.LFSObject, r reach) bool {
	var at time.Time
	text := a.entry(a.lfsKey(o, r))
	return at.UnmarshalText(text) == nil && a.usable(at, true, r)
}

func (a *attempt) confirmLFS(batch hub.LFSBatch) ([]hub.LFSObject, error) {
	return lookup(a, func() string { return records.Hashed(fmt.Sprint("lfs", batch)) }, func(r reach) ([]hub.LFSObject, error) {
		objects := make([]hub.LFSObject, len(batch.Objects))
		for i, o := range batch.Objects {
			if r == current || !a.confirmed(o, r) {
				return nil, errUnknown
			}
			objects[i] = hub.LFSObject{OID: o.OID, Size: o.Size}
		}
		return objects, nil
	}, func(ctx context.Context, a *attempt) ([]hub.LFSObject, hub.Origin, error) {
		objects, origin, err := a.hub.ConfirmLFS(ctx, a.pass.Caller, a.repo, batch)
		a.pass.Refused(err)
		if err == nil {
			a.pass.GivenReply()
		}
		at, _ := origin.Admitted.MarshalText()
		for _, o := range objects {
			if o.Error == nil {
				a.putEntry(a.lfsKey(o, current), at)
			} else {
				a.cfg.Index.Delete(a.lfsKey(o, current))
			}
		}
		return objects, origin, err
	})
}
