package shared

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	"hfcache/internal/api"
	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/e2e/shared/site"
	"hfcache/internal/testkit/hubtest"
)

func getJSON[T any](t *testing.T, url string) (value T) {
	t.Helper()
	response, err := http.Get(url)
	site.Must(t, err)
	defer response.Body.Close()
	site.Must(t, json.NewDecoder(response.Body).Decode(&value))
	return value
}

func TestReportsAndHistoryOfTheReleaseAreCarriedOver(t *testing.T) {
	s := site.New(t)
	release := s.With(harness.Release(t))
	m, downloads := s.Model("org/model", site.MiB), int64(0)
	download := func(server *harness.Server) {
		downloads++
		site.Must(t, m.Get(server.URL+api.JobPrefix+"job").Finish())
	}
	// A process shows what the others have saved, which takes them a moment.
	wantAll := func(when string, server *harness.Server) {
		t.Helper()
		harness.Eventually(t, fmt.Sprint(downloads, " downloads in the report and the history ", when), func() bool {
			report, history := getJSON[api.Report](t, server.URL+api.JobPrefix+"job"+api.ReportPath), int64(0)
			for _, sample := range getJSON[api.Status](t, server.URL+api.StatusPath).History {
				history += sample.BytesServed
			}
			return report.BytesServed == downloads*site.MiB && report.Misses == 1 && len(report.Used) == 1 && history == report.BytesServed
		})
	}
	old := release.Serve()
	download(old)
	old.Stop().OK(t)
	current := s.Serve()
	wantAll("after an upgrade", current)

	old = release.Serve()
	download(old)
	download(current)
	wantAll("beside the release", current)
	release.Run("gc").OK(t)
	s.Run("gc").OK(t)
	download(old)
	old.Stop().OK(t)
	current.Stop().OK(t)
	wantAll("after both have ended", s.Serve())
}

func TestTheReleaseSharesLongListings(t *testing.T) {
	s := site.New(t)
	release := s.With(harness.Release(t))
	content, files := hubtest.Generated(1, 1000), hubtest.Files{}
	for i := range 17_000 {
		files[fmt.Sprintf("%05d.bin", i)] = content
	}
	var models []site.Model
	for i, writer := range []*site.Site{release, s} {
		repo := s.Hub.AddRepo(fmt.Sprint("org/many", i), files)
		writer.Run("prefetch", repo.Name(), "--include", "00000.bin").OK(t)
		// Only the listing tells that this file has the cached content.
		models = append(models, site.Model{File: content, Path: repo.ResolvePath("main", "12345.bin")})
	}
	for _, reader := range []*site.Site{release, s} {
		server := reader.Serve("--offline")
		for _, m := range models {
			site.Must(t, m.Get(server.URL).Finish())
		}
	}
}
