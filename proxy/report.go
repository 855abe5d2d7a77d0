package proxy

import (
	"maps"
	"net/http"
	"slices"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/internal/report"
)

// serveList sends the list that would warm the cache for the job.
func serveList(x *exchange) error {
	r, err := x.jobReport()
	if err != nil {
		return err
	}
	list, _ := report.List(r, nil) // its comments say what it cannot know
	return x.send(textType, []byte(list))
}

func serveReport(x *exchange) error {
	r, err := x.jobReport()
	if err != nil {
		return err
	}
	return x.sendJSON(r)
}

func (x *exchange) jobReport() (api.Report, error) {
	x.set("Cache-Control", "no-store")
	x.links.Settle()
	viewer := x.viewer()
	viewer.Given = func(repo hub.Repo, commit, path string) bool {
		return x.catalog.Given(x.req.Caller.Token, repo, commit, path)
	}
	r, ok := x.usage.Jobs.Report(x.req.Job, viewer)
	others, silent := askPeers[api.Report](x, api.ReportPath)
	if len(others) > 0 {
		r, ok = api.MergeReports(append(slices.Collect(maps.Values(others)), r)...), true
	}
	r.SilentPeers = silent
	if !ok {
		return r, hub.Errorf(http.StatusNotFound, "this cache has seen no job %q: check the id, and that the job's HF_ENDPOINT ended in %sID", x.req.Job, api.JobPrefix)
	}
	return r, nil
}
