package report

import (
	"strings"
	"testing"

	"hfcache/internal/api"
	"hfcache/internal/hub"
)

func TestListHasWhatTheJobStillWaitsFor(t *testing.T) {
	repo, commit := hub.Repo{Kind: hub.Model, ID: "org/model"}, strings.Repeat("a", 40)
	list, doubts := List(api.MergeReports(api.Report{
		Repos: []api.UsedRepo{{Ref: api.Ref{Repo: repo, Revision: "v1", Commit: commit}}},
		Waiting: []api.Wait{
			{Subject: api.Subject{Repo: repo, Revision: commit, Path: "unanswered"}},
			{Subject: api.Subject{Repo: repo, Revision: commit, Path: "prefetched"}, Prefetch: true},
			{Subject: api.Subject{Path: "/api/whoami-v2"}},
		},
	}), nil)
	want := "  - repo: \"org/model\"\n    revision: \"v1\"\n    recorded: \"" + commit + "\"\n    files:\n      - \"unanswered\"\n"
	if !strings.HasSuffix(list, want) || strings.Count(list, "- repo:") != 1 || len(doubts) != 1 {
		t.Errorf("doubts %q, and the list:\n%s", doubts, list)
	}
}
