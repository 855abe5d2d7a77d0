package proxy

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"net/http"
	"strings"

	"hfcache/internal/api"
	"hfcache/internal/catalog"
	"hfcache/internal/hub"
	"hfcache/internal/job"
	"hfcache/internal/usage"
)

// tally adds a finished request for one of the Hub's routes to the usage.
func (x *exchange) tally(status int, err error) {
	switch {
	case x.broken != nil:
		x.noteFailure(x.about, x.broken)
	case !x.streaming && err != nil, errors.Is(err, errClientLeft) && x.waited >= catalog.RetryFor:
		// A client that leaves during a body has failed only if upstream has kept it waiting.
		x.noteFailure(x.about, err)
	case status >= http.StatusBadRequest && hub.IsOutage(&hub.Error{Status: status}):
		// Of what passes through, only an outage: other errors may be what the caller wanted to learn.
		x.noteFailure(x.about, hub.Errorf(status, "upstream answered %d %s", status, http.StatusText(status)))
	case x.result == passedThrough && !x.isTelemetry():
		x.usage.PassedThrough(x.job)
	}
	x.usage.Request(x.job, x.waited)
}

// isTelemetry finds the requests whose answers clients ignore.
func (x *exchange) isTelemetry() bool { return strings.HasPrefix(x.path, "/api/telemetry/") }

// noteFailure counts err, unless it only says that a file or a range does not exist.
func (x *exchange) noteFailure(about hub.Route, err error) {
	e, _ := describe(err)
	if isAbsent(e) || x.isTelemetry() {
		return
	}
	x.usage.Failed(x.job, failureOf(x.subject(about), e))
}

func failureOf(subject api.Subject, e api.Error) api.Failure {
	return api.Failure{Subject: subject, Status: e.Status, Code: e.Code, Message: cmp.Or(e.Message, http.StatusText(e.Status))}
}

// subject names what the request has asked for.
func (x *exchange) subject(about hub.Route) api.Subject {
	s := api.Subject{Repo: about.Repo, Revision: about.Revision, Sender: x.sender()}
	if about.Op == hub.OpInfo {
		s.Revision = cmp.Or(about.Revision, hub.DefaultRevision)
	} else if about.Op == hub.OpResolve {
		s.Path = about.Path
	} else if named := hub.NamedRepos(x.path); about.Repo.ID == "" && len(named) > 0 {
		s.Repo = named[0]
	} else if about.Repo.ID == "" {
		s.Path = redacted(x.path)
	}
	return s
}

// explainMiss adds to a job's cold transfer why the file is not cached.
func (s *Server) explainMiss(tally *usage.Transfer, f catalog.File) {
	if tally.Job != nil {
		tally.File.Miss = s.catalog.WhyMissed(f)
	}
}

// noteSource tells the job where the bytes of a cold transfer have come from.
func (s *Server) noteSource(tally usage.Transfer, f catalog.File) {
	// Unread leaves what the transfer has recorded of the file's use as it is.
	tally.File.Unread, tally.File.Miss = true, api.Miss{From: s.cfg.Fetcher.MainSource(f.Blob)}
	tally.Job.Used(tally.File)
}

// noteLookup tells the job what the catalog has found for a route.
func (x *exchange) noteLookup(route hub.Route) {
	x.about = route
	ref := x.foundRef(route)
	if x.req.Stale {
		x.usage.Stale(x.job, ref)
	}
	if route.Op == hub.OpInfo || route.Op == hub.OpTree || route.Op == hub.OpPathsInfo {
		x.catalog.Told(&x.req, route.Repo, ref.Revision)
	}
	if ref.Commit != "" || route.Op == hub.OpRefs || route.Op == hub.OpAuthCheck {
		x.job.Resolved(ref, route.Op == hub.OpInfo && route.Revision != "" && x.query() == "")
	}
}

// noteQuery tells the job of an answered read of the API, if a list has to name it.
func (x *exchange) noteQuery(route hub.Route, body []byte) {
	if x.job == nil {
		return
	}
	if q := api.QueryOf(route, x.query(), body); q != "" {
		x.job.Queried(api.UsedQuery{Ref: x.foundRef(route), Query: q})
	}
}

func (x *exchange) foundRef(route hub.Route) api.Ref {
	if x.req.Commit == "" {
		return api.Ref{Repo: route.Repo}
	}
	return api.Ref{Repo: route.Repo, Revision: cmp.Or(route.Revision, hub.DefaultRevision), Commit: x.req.Commit}
}

// noteSnapshot records what came of a prefetch's question. That is no part of a
// job's usage, but the job will be held to a locked or stale commit that it has bound.
func (x *exchange) noteSnapshot(q api.SnapshotRequest, snapshot api.Snapshot, err error) {
	if err != nil {
		x.noteFailure(hub.Route{Repo: q.Repo, Revision: q.Revision}, err)
		// An offline job will ask nothing more.
		f := x.fallbackFor(hub.Route{Op: hub.OpInfo, Repo: q.Repo, Revision: cmp.Or(q.Commit, q.Revision)})
		if f != nil && !q.DryRun {
			f.borrow()
		}
		return
	}
	if x.req.Job == "" || q.DryRun {
		return
	}
	j := x.usage.Jobs.Get(x.req.Job)
	ref := api.Ref{Repo: q.Repo, Revision: cmp.Or(q.Revision, hub.DefaultRevision), Commit: snapshot.Commit}
	if q.Commit != "" && !hub.IsCommit(ref.Revision) {
		j.Locked(ref)
	}
	if snapshot.Stale {
		x.usage.Stale(j, ref)
	}
}

// senders are keyed hashes of the caller's token and of its run's key, as far as it has them.
func (x *exchange) senders() (hashes []string) {
	for _, secret := range []string{x.req.Caller.Token, x.req.Run} {
		if secret != "" {
			mac := hmac.New(sha256.New, x.cfg.Secret)
			mac.Write([]byte("report\x00" + secret))
			hashes = append(hashes, hex.EncodeToString(mac.Sum(nil)[:16]))
		}
	}
	return hashes
}

// sender is to whom the names in this request may be shown: its token or, without one, its run.
// Its address is not enough, since other jobs share that.
func (x *exchange) sender() string { return cmp.Or(x.senders()...) }

// viewer says whose names and files the caller may be shown.
func (x *exchange) viewer() job.Viewer {
	return job.Viewer{Senders: x.senders(), Visible: x.visibility()}
}
