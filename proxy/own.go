package proxy

import (
	"net/http"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/internal/job"
)

func serveInfo(x *exchange) error {
	x.set("Cache-Control", "no-store")
	return x.sendJSON(api.Info{Service: api.Service, Version: x.cfg.Version, RunKey: job.NewRunKey()})
}

func serveOK(x *exchange) error { return x.send(textType, []byte("ok\n")) }

// serveReady says whether a cached file would be served. It does not depend on
// upstream: an outage is when the cache is needed most.
func serveReady(x *exchange) error {
	if x.draining.Load() {
		return hub.Errorf(http.StatusServiceUnavailable, "hfcache is shutting down")
	}
	if err := x.admission.checkRoom(); err != nil {
		return err
	}
	return serveOK(x)
}

// visibility says whose names and files the caller may be shown.
func (x *exchange) visibility() func(hub.Repo) bool {
	known := map[hub.Repo]bool{}
	return func(repo hub.Repo) bool {
		if _, ok := known[repo]; !ok {
			known[repo] = x.catalog.Visible(x.req.Caller.Token, repo)
		}
		return known[repo]
	}
}
