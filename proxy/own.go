package proxy

import (
	"net/http"
	"strings"

	"hfcache/internal/api"
	"hfcache/internal/hub"
)

// ownRoute returns the handler of a route that is hfcache's and serves no file, or nil.
func (x *exchange) ownRoute() func() error {
	switch x.path {
	case "/", "":
		return x.only(http.MethodGet, x.servePage)
	case "/healthz":
		return x.only(http.MethodGet, x.serveOK)
	case "/readyz":
		return x.only(http.MethodGet, x.serveReady)
	case "/metrics":
		return x.only(http.MethodGet, func() error { return x.metrics.handler(x.fiber) })
	case api.InfoPath:
		return x.only(http.MethodGet, func() error { return x.sendJSON(api.Info{Service: api.Service, Version: x.cfg.Version}) })
	case api.StatusPath:
		return x.only(http.MethodGet, x.serveStatus)
	case api.ReportPath:
		return x.only(http.MethodGet, x.serveReport)
	case api.ListPath:
		return x.only(http.MethodGet, x.serveList)
	case api.ReposPath:
		return x.only(http.MethodGet, x.serveRepos)
	case api.ViewPath:
		return x.only(http.MethodGet, x.serveViewCheck)
	case api.SnapshotPath:
		return x.only(http.MethodPost, x.serveSnapshot)
	case api.PlanPath:
		return x.only(http.MethodPost, x.servePlan)
	case api.ReleasePath:
		return x.only(http.MethodPost, x.serveRelease)
	case api.WarmPath:
		return x.only(http.MethodPost, x.serveWarm)
	case api.FlushPath:
		return x.only(http.MethodPost, x.serveFlush)
	case "/v1/telemetry", xetPrefix + "v1/telemetry":
		// hf_xet reports to the host that it downloads from, with our token.
		return func() error { return x.sendJSON(struct{}{}) }
	case "/api/agent-harnesses":
		// Every fresh Python client asks. An empty list is what it assumes otherwise.
		return func() error { return x.send(jsonType, []byte(`{"standardEnvVars":[],"harnesses":{}}`)) }
	case "/favicon.ico":
		return x.notFound
	}
	if strings.HasPrefix(x.path, "/-/") && !strings.HasPrefix(x.path, xetPrefix) && !strings.HasPrefix(x.path, lfsPrefix) {
		return x.notFound
	}
	return nil
}

func (x *exchange) notFound() error {
	return hub.Errorf(http.StatusNotFound, "hfcache has no such route")
}

func (x *exchange) only(method string, handler func() error) func() error {
	if x.method == method || method == http.MethodGet && x.reading() {
		return func() error {
			defer x.releaseLargeBody()
			return handler()
		}
	}
	return func() error {
		x.set("Allow", method)
		return hub.Errorf(http.StatusMethodNotAllowed, "this route takes %s", method)
	}
}

func (x *exchange) serveOK() error { return x.send("text/plain; charset=utf-8", []byte("ok\n")) }

// serveReady does not depend on upstream: an outage is when the cache is needed most.
func (x *exchange) serveReady() error {
	if x.draining.Load() {
		return hub.Errorf(http.StatusServiceUnavailable, "hfcache is shutting down")
	}
	return x.serveOK()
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
