package proxy

import (
	"time"

	"hfcache/internal/api"
	"hfcache/internal/catalog"
	"hfcache/internal/hub"
	"hfcache/internal/job"
	"hfcache/storage/digest"
)

// listWait puts a request that waits for upstream's answer into its job's report, until end is called.
func (x *exchange) listWait() (end func()) {
	about := x.about
	if about.Repo.ID == "" && !x.own {
		about, _ = hub.ParseRoute(x.path) // the lookup has not ended, or the request passes through
	}
	if x.req.Job == "" || x.own && about.Repo.ID == "" {
		return func() {}
	}
	wait := api.Wait{Subject: x.subject(about), Source: "upstream", Prefetch: !x.counted}
	return x.usage.Jobs.Get(x.req.Job).Waiting(wait, x.req.Start, nil)
}

// fileWait is what a job waits for while a file's content is fetched.
type fileWait struct {
	*Server
	job  *job.Job // may be nil
	wait api.Wait
	blob digest.Blob
}

func (x *exchange) fileWait(f catalog.File) fileWait {
	if x.req.Job == "" {
		return fileWait{}
	}
	subject := api.Subject{Repo: f.Repo, Revision: f.Commit, Path: f.Path, Sender: x.sender()}
	return fileWait{x.Server, x.usage.Jobs.Get(x.req.Job), api.Wait{Subject: subject, Size: f.Size, Prefetch: !x.counted}, f.Blob}
}

// list puts the wait into the job's report, until end is called.
func (w fileWait) list() (end func()) {
	return w.job.Waiting(w.wait, time.Now(), func() (string, int64) { return w.cfg.Fetcher.Progress(w.blob) })
}
