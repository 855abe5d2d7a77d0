package proxy

import (
	"hfcache/storage"
	"hfcache/storage/fill"
	"hfcache/storage/space"
)

// serveCopies notes the volume to which a job downloads. It is no request of the job's own.
func serveCopies(x *exchange) error {
	x.counted = false
	if x.req.Job != "" {
		x.store.Disk.ExpectCopies(x.req.Job, x.param("volume"))
	}
	return x.sendJSON(struct{}{})
}

// beginCopy makes room for a download that its job writes to the cache's own volume.
// For any other it returns nil.
func (x *exchange) beginCopy(want storage.Request) *space.Copy {
	isProbe := want.Len < want.Size && want.Len <= fill.ProbeSize
	if x.req.Job == "" || isProbe || !x.store.Disk.ExpectsCopies(x.req.Job) {
		return nil
	}
	blob := want.Blob
	if want.Resume {
		blob.Size -= want.Off
	}
	fetchable := !x.req.Stale && !x.cfg.Hub.Offline() && x.cfg.Hub.DownFor() == 0
	return x.store.Disk.BeginCopy(x.req.Job, blob, fetchable)
}

// xetRoom is how many times a file's size a shared volume should have for Xet. Clients
// fetch several files at once, and older ones keep a second copy of each as chunks.
const xetRoom = 8

// isTightForXet reports whether the job shares the cache's volume, and that is small for a file.
func (x *exchange) isTightForXet(size int64) bool {
	if !x.store.Disk.ExpectsCopies(x.req.Job) {
		return false
	}
	usage := x.store.Disk.Usage()
	return usage.Used+usage.Free < xetRoom*size
}
