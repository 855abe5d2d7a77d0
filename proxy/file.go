package proxy

import (
	"cmp"
	"errors"
	"io/fs"
	"net/http"
	"strconv"
	"strings"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/catalog"
	"hfcache/internal/hub"
	"hfcache/internal/peers"
	"hfcache/internal/usage"
	"hfcache/proxy/xet"
	"hfcache/storage"
)

// serveFile answers HEAD and GET of resolve.
func serveFile(x *exchange, route hub.Route) error {
	wanted := x.header("Range")
	var f catalog.File
	err := x.withFallback(route, func() (err error) {
		f, err = x.catalog.File(&x.req, route.Repo, route.Revision, route.Path, x.step(wanted))
		return err
	})
	x.prepareLinks(route.Repo, err)
	x.lookedUp(route)
	if err != nil {
		return err
	}
	etag := `"` + f.ETag + `"`
	if condition := x.header("If-Range"); condition != "" && condition != etag {
		wanted = ""
	}
	part, err := x.rangeOf(wanted, f.Size)
	if err != nil {
		return err
	}
	restartOffered := false
	if x.method == http.MethodHead {
		x.offerCommitURL(route, f)
		restartOffered = x.offerRestart(f)
		x.job.Asked(usedFile(f))
		x.offerLink(f)
		if x.req.Caller.Member {
			x.set(hub.HeaderLocation, x.cfg.Hub.Location(hub.File{Repo: f.Repo, Commit: f.Commit, Path: f.Path}))
		}
		x.describeRange(part, f.Size)
	} else if err := x.deliverOrRestart(f, part, route.Revision); err != nil {
		return err
	}
	x.set(hub.HeaderCommit, f.Commit)
	x.set("ETag", etag)
	x.set(hub.HeaderLinkedSize, strconv.FormatInt(f.Size, 10))
	if f.Verified {
		x.set(hub.HeaderLinkedETag, etag)
	}
	if f.Size == 0 && wanted != "" {
		x.set("Content-Range", "bytes */0") // some clients learn the size only from here
	}
	if !restartOffered && x.offersXet(f) {
		x.set(hub.HeaderXetHash, f.XetHash)
		x.set("Link", "<"+x.base()+f.Repo.APIPath("xet-read-token", f.Commit)+`>; rel="xet-auth"`)
	}
	return nil
}

func (x *exchange) step(wanted string) catalog.Step {
	switch {
	case x.method == http.MethodHead || wanted == "bytes=0-0":
		return catalog.Announce
	case wanted == "" || strings.HasPrefix(wanted, "bytes=0-"):
		return catalog.Begin
	}
	return catalog.Continue
}

func usedFile(f catalog.File) api.UsedFile {
	return api.UsedFile{Repo: f.Repo, Commit: f.Commit, Path: f.Path, Size: f.Size}
}

func (x *exchange) rangeOf(header string, size int64) (hub.Range, error) {
	part, err := hub.ParseRange(header, size)
	if err != nil {
		x.set("Content-Range", "bytes */"+strconv.FormatInt(size, 10))
		return part, hub.Errorf(http.StatusRequestedRangeNotSatisfiable, "%v", err)
	}
	return part, nil
}

// describeRange writes the headers of a successful response with part as its body.
func (x *exchange) describeRange(part hub.Range, total int64) {
	x.stamp()
	x.wire.SetContentType("application/octet-stream")
	x.set("Accept-Ranges", "bytes")
	x.wire.Response.Header.SetContentLength(int(part.Len))
	if part.Partial {
		x.wire.SetStatusCode(http.StatusPartialContent)
		x.set("Content-Range", contentRange(part.Off, part.Len, total))
	}
}

// delivery is a response with bytes of a file.
type delivery struct {
	part  hub.Range // of the response's resource: the file, or else xorb
	total int64     // the size of that resource
	// revision is set if the client named a revision, so that it can resume by it.
	revision string

	xorb  *xet.Xorb
	began time.Time // see storage.Request
}

// deliverOrRestart sends part of a file, or all of it to a client that may hold bad bytes and can start over.
func (x *exchange) deliverOrRestart(f catalog.File, part hub.Range, revision string) error {
	whole := delivery{part: hub.Range{Len: f.Size}, total: f.Size, revision: revision}
	// The client's first bytes may be from a member that was cut off from the others.
	// To start over costs little here, since the last byte waits for the whole file anyway.
	if x.cfg.Peers != nil && x.canRestart(f, part) && !x.store.Has(f.Blob) && x.store.Disk.Fits(f.Blob) {
		return x.deliver(f, whole)
	}
	err := x.deliver(f, delivery{part: part, total: f.Size, revision: revision})
	if errors.Is(err, storage.ErrTainted) && x.canRestart(f, part) {
		return x.deliver(f, whole)
	}
	return err
}

// deliver sends bytes of a file: from memory, from the disk, or as they arrive.
func (x *exchange) deliver(f catalog.File, d delivery) error {
	want := storage.Request{Blob: f.Blob, Off: d.part.Off, Len: d.part.Len, Resume: x.isResume(d.part), Began: d.began}
	if d.xorb != nil {
		want.Off = d.xorb.FileOffset(d.part.Off)
		want.Len = d.xorb.FileOffset(d.part.Off+d.part.Len) - want.Off
	}
	want.Verify = x.mustVerify(want)
	var resume *peers.Resume
	if x.cfg.Peers != nil && want.Resume && want.Off > 0 {
		resume = x.cfg.Peers.BeginResume(f.Key)
	}
	room := x.beginCopy(want)
	x.noteDownload(f, want.Len)
	cached, err := x.cfg.Filler.ReadCached(want)
	t := transfer{exchange: x, file: f, delivery: d, body: cached.Body, room: room, tally: usage.Transfer{
		Job: x.job, Client: x.req.Client, File: usedFile(f), Key: f.Key, Off: want.Off, Len: want.Len,
		Cold: errors.Is(err, fs.ErrNotExist) && f.Size > 0,
	}}
	if errors.Is(err, fs.ErrNotExist) {
		t.begin()
		x.result = max(x.result, miss)
		t.body, err = x.cfg.Fetcher.Read(&x.req, f, want)
		x.waited = time.Since(x.req.Start)
		if err != nil {
			t.end(err)
		}
	} else if err == nil {
		t.begin()
		// The bytes are here, even if their name had to be checked.
		if x.result == miss {
			x.result = hit
		}
	} else {
		room.End()
	}
	if err != nil {
		return err
	}
	x.describeRange(d.part, d.total)
	switch {
	case t.body == nil && d.xorb == nil:
		x.wire.Response.SetBodyRaw(cached.Bytes)
		t.content = want.Len
		room.Sent(want.Len)
		t.end(nil)
		return nil
	case t.body == nil:
		t.body = &memoryBody{cached.Bytes}
	}
	if resume != nil {
		t.body = &resumedBody{Body: t.body, ctx: x.ctx, resume: resume, left: want.Len}
	}
	x.streaming, x.firstByte = true, time.Since(x.req.Start)
	x.wire.Response.ImmediateHeaderFlush = true
	stream := t // only a transfer that outlives the handler goes to the heap
	x.wire.Response.SetBodyStream(&stream, int(d.part.Len))
	return nil
}

// offerCommitURL answers a HEAD by branch with the file's URL at its commit. hf_hub_download takes
// its GET from there, so it gets the bytes that it was told of, whichever process answers.
//
// The URL must work behind any ingress, or a rare race would become a download that always fails.
// So it is relative where the client can resolve that, and else given only if --public-url says it.
func (x *exchange) offerCommitURL(route hub.Route, f catalog.File) {
	agent := x.req.Caller.UserAgent
	if x.req.Job != "" || x.req.Caller.Via != "" || hub.IsCommit(route.Revision) || !strings.Contains(agent, "hf_hub/") {
		return
	}
	path := f.Repo.FilePath(f.Commit, f.Path)
	// An ingress that has unescaped a slash in the branch's name has changed the depth.
	sameDepth := !strings.Contains(route.Revision, "/") || strings.Contains(x.path, hub.Escape(route.Revision))
	// Clients send no token to another host than their endpoint's.
	host := cmp.Or(x.header("X-Forwarded-Host"), string(x.wire.Host()))
	switch public := x.cfg.PublicURL; {
	case pythonFrom(agent, 2, 8) && sameDepth:
		x.set("Location", strings.Repeat("../", strings.Count(x.path, "/")-1)+path[1:])
	case public != nil && public.Host == host:
		x.set("Location", x.base()+path)
	}
}
