package proxy

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/catalog"
	"hfcache/internal/fetch"
	"hfcache/internal/hub"
	"hfcache/internal/mount"
)

// When its request fails, the Hub's Python client turns to the snapshot in its own cache. A
// linked job's own cache starts empty. So before such a job is told of a failure, the snapshot
// of its usual cache is linked into its own. Nothing is stored, so that serves no other job.

// borrowAfter so long, a lookup may yet be answered, but its client is about to give up.
const borrowAfter = 6 * time.Second

const reasonBorrowed = "upstream could not confirm some repos, so the job got the copies in its usual cache, unchecked"

// fallback is the usual cache's snapshot of what one request is about.
type fallback struct {
	*Server
	usual   *mount.Mount
	request catalog.Request // a copy, since the exchange's is in use meanwhile
	ref     api.Ref
}

// fallbackFor returns nil unless the request is a linked job's, and about a snapshot.
func (x *exchange) fallbackFor(route hub.Route) *fallback {
	if x.req.View == "" || x.req.Job == "" || route.Op == hub.OpRefs || route.Op == hub.OpPathsInfo {
		return nil
	}
	usual := x.cfg.Fetcher.UsualCache(x.req.LinkedJob())
	if usual == nil {
		return nil
	}
	ref := api.Ref{Repo: route.Repo, Revision: cmp.Or(route.Revision, hub.DefaultRevision)}
	f := &fallback{Server: x.Server, usual: usual, request: x.req, ref: ref}
	f.request.Ctx = x.Server.ctx
	return f
}

// snapshot keeps to the commit that upstream or a lock has given the job, if there is one.
func (f *fallback) snapshot() mount.Snapshot {
	repo, revision := f.ref.Repo, f.ref.Revision
	return mount.Snapshot{Kind: string(repo.Kind), ID: repo.ID, Revision: revision, Commit: f.catalog.Confirmed(&f.request, repo, revision)}
}

// borrow links the snapshot into the job's cache, and returns the paths of its files.
func (f *fallback) borrow() []string {
	found, err := f.usual.Borrow(f.ctx, f.snapshot())
	if err != nil {
		return nil
	}
	j := f.usage.Jobs.Get(f.request.Job)
	f.usage.Stale(j, api.Ref{Repo: f.ref.Repo, Revision: f.ref.Revision, Commit: found.Commit})
	j.NotLinked(f.ref.Repo, reasonBorrowed)
	return found.Paths
}

// hasMoreThan reports whether the usual cache is at another commit, and has every file
// that this cache has of its own commit, and more.
func (f *fallback) hasMoreThan(commit string) bool {
	found, err := f.usual.Find(f.ctx, f.snapshot())
	if err != nil || found.Commit == commit {
		return false
	}
	cached := f.catalog.CachedPaths(f.ref.Repo, commit)
	slices.Sort(found.Paths)
	lacked := func(path string) bool {
		_, has := slices.BinarySearch(found.Paths, path)
		return !has
	}
	return len(cached) < len(found.Paths) && !slices.ContainsFunc(cached, lacked)
}

// withFallback runs a lookup. If that fails, the client finds the usual cache's snapshot in its own.
func (x *exchange) withFallback(route hub.Route, lookUp func() error) error {
	f := x.fallbackFor(route)
	if f == nil {
		return lookUp()
	}
	borrow := sync.OnceValue(f.borrow)
	timer := time.AfterFunc(borrowAfter, func() { borrow() })
	err := lookUp()
	timer.Stop()
	guessed := x.req.Stale && x.req.Commit != "" && !hub.IsCommit(f.ref.Revision)
	if guessed && x.upstreamIsDown() && f.hasMoreThan(x.req.Commit) && borrow() != nil {
		x.req.Commit = ""
		err = hub.Errorf(http.StatusServiceUnavailable, "upstream is down, and the job's usual cache has more of this repo than hfcache has")
	}
	if err == nil || errors.Is(err, catalog.ErrNoRepo) || saysAbsent(err) {
		return err
	}
	// Older clients would retry an outage for 23 s, for each file, before they look in their cache.
	if slices.Contains(borrow(), route.Path) && x.method == http.MethodHead && hub.IsOutage(err) {
		err = hub.Errorf(http.StatusFailedDependency, "%v; the job has the copy from its usual cache", err)
	}
	return err
}

func saysAbsent(err error) bool {
	e, _ := describe(err)
	return isAbsent(e)
}

func (s *Server) upstreamIsDown() bool {
	return s.cfg.Hub.Offline() || !slices.ContainsFunc(s.cfg.Hub.Health(), hub.Health.Up)
}

// borrowBlob spares a linked job the download of a file that the cache has no room for.
func (s *Server) borrowBlob(ctx context.Context, f catalog.File) {
	if usual := s.cfg.Fetcher.UsualCache(f.For); usual != nil && f.Key.Checkable() {
		_ = usual.BorrowBlob(ctx, fetch.OnMount(f)) // else the client downloads
	}
}
