package proxy

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"hfcache/internal/catalog"
	"hfcache/internal/hub"
	"hfcache/internal/link"
	"hfcache/internal/retry"
	"hfcache/internal/usage"
	"hfcache/storage/dir"
	"hfcache/storage/fill"
)

// LinkInto makes the server link for the job beside it. Call it before Serve.
func (s *Server) LinkInto(job link.Sidecar) { s.links.StartSidecar(job) }

// linker returns the Linker of the request's job. Without one, it gives the
// reason if links were asked for.
func (x *exchange) linker() (l *link.Linker, reason string) {
	// A prefetch or another cache may have a token that the job has not.
	if !x.counted || x.req.Caller.Via != "" {
		return nil, ""
	}
	if x.req.View != "" {
		l = x.links.OfView(x.req.View)
		if l == nil {
			reason = "the cache that answered does not have the job's view in its directory"
		}
		return l, reason
	}
	l, reason = x.links.Sidecar()
	if l != nil && !net.IP(x.req.Client).IsLoopback() {
		return nil, "--link-into links only for requests over loopback: give the job an HF_ENDPOINT at 127.0.0.1"
	}
	return l, reason
}

func serveViewCheck(x *exchange) error {
	l := x.links.OfView(x.req.View)
	if l == nil {
		return hub.Errorf(http.StatusConflict, "this cache has no such view in its directory")
	}
	if err := l.Check(); err != nil {
		return hub.Errorf(http.StatusForbidden, "%v; give --hf-home a new folder, or one on the cache's mount that its user may write", err)
	}
	return x.sendJSON(struct{}{})
}

// prepareLinks is for any answer after which the client may make a repo's folder, or use what that has.
func (x *exchange) prepareLinks(repo hub.Repo, answer error) {
	if l, _ := x.linker(); l != nil && (answer == nil || hub.CodeOf(answer) == hub.CodeEntryNotFound) {
		l.Prepare(repo, x.req.Commit)
	}
}

// listsXet reports whether a listing may name a file's Xet hash. A client that
// finds one sends no HEAD, and so would get no link; the HEAD still offers Xet.
func (x *exchange) listsXet() func(catalog.File) bool {
	if l, _ := x.linker(); l != nil {
		return func(catalog.File) bool { return false }
	}
	return x.offersXet
}

// offerLink is for the HEAD of a file that the caller may read.
func (x *exchange) offerLink(f catalog.File) {
	l, reason := x.linker()
	if reason != "" {
		x.usage.NotLinked(x.job, f.Repo, reason)
	}
	if l == nil {
		return
	}
	tally := usage.Transfer{Job: x.job, Client: x.req.Client, File: usedFile(f), Key: f.Key, Len: f.Size, Cold: true}
	l.Offer(link.File{UsedFile: tally.File, Blob: f.Blob, ETag: f.ETag}, &linkRequest{x.Server, l, f, tally, x.fileWait(f)})
}

// noteDownload tells the job's Linker of a GET of n bytes.
func (x *exchange) noteDownload(f catalog.File, n int64) {
	if l, _ := x.linker(); l != nil && (n == f.Size || n > fill.ProbeSize) {
		l.Downloading(usedFile(f))
	}
}

// linkRequest is a link.Request. It outlives its exchange.
type linkRequest struct {
	*Server
	linker *link.Linker
	file   catalog.File
	tally  usage.Transfer
	wait   fileWait
}

// Fetch counts as a cold download that sends nothing. If the client downloads the file
// after all, that belongs to the same miss.
func (r *linkRequest) Fetch(ctx context.Context) error {
	r.transfers.Add(1)
	tally, endWait := r.tally, r.beginWait(ctx)
	r.explainMiss(&tally, r.file)
	r.usage.Begin(tally)
	shown := r.downloads.begin(r.file, r.store.Disk.Fits)
	err := r.cfg.Fetcher.Fetch(ctx, r.file)
	if errors.Is(err, dir.ErrNoSpace) {
		r.borrowBlob(ctx, r.file)
	}
	r.downloads.end(shown)
	endWait(err)
	r.noteSource(tally, r.file)
	r.usage.End(tally, 0)
	r.transfers.Add(-1)
	return err
}

// beginWait lists the job as waiting for the file, until end is called with the fetch's error. The
// client waits on a lock, with no connection whose end would show that it has left. So the
// wait also ends with the job, while the fetch goes on.
func (r *linkRequest) beginWait(ctx context.Context) (end func(error)) {
	start, unlist := time.Now(), r.wait.list()
	var once sync.Once
	finish := func(err error) {
		once.Do(func() {
			if err != nil {
				e, _ := describe(err)
				r.usage.Failed(r.tally.Job, failureOf(r.wait.wait.Subject, e))
			}
			unlist()
			r.usage.Request(r.tally.Job, time.Since(start))
		})
	}
	checkJob := func() {
		switch {
		case !r.linker.JobEnded():
		case time.Since(start) < catalog.RetryFor:
			finish(nil) // it was stopped, rather than timed out
		default:
			finish(errClientLeft)
		}
	}
	stopWatching := retry.Every(leaveCheckEvery, checkJob)
	return func(err error) {
		stopWatching()
		// Without room, or if the fetch was cut short, the client downloads the file, unless
		// its job has just ended: a run's own cache closes right after that.
		if ctx.Err() != nil || errors.Is(err, dir.ErrNoSpace) {
			checkJob()
			err = nil
		}
		finish(err)
	}
}

func (r *linkRequest) Linked(fetched bool) { r.usage.Linked(r.tally.Job, r.tally.File, fetched) }

func (r *linkRequest) NotLinked(reason string) { r.usage.NotLinked(r.tally.Job, r.file.Repo, reason) }
