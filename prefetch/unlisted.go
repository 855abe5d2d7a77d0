package prefetch

import (
	"errors"
	"fmt"
	"slices"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/internal/report"
)

// listed is what a run has fetched. Files go by their commit alone, since a repo may have several names.
type listed struct {
	repos          map[hub.Repo]bool
	commits        map[string]bool
	files, headers map[[2]string]bool // by commit and path
}

func (r *Result) listed() listed {
	l := listed{map[hub.Repo]bool{}, map[string]bool{}, map[[2]string]bool{}, map[[2]string]bool{}}
	for _, repo := range r.Repos {
		l.repos[repo.Repo.Key()], l.commits[repo.Commit] = true, repo.Commit != ""
		for _, path := range repo.Paths {
			l.files[[2]string{repo.Commit, path}] = true
		}
		for _, path := range repo.Headers {
			l.headers[[2]string{repo.Commit, path}] = true
		}
	}
	return l
}

// CheckUse returns an error if a job has used anything that this run did not fetch, wherever
// it came from, or if that cannot be ruled out. hubDir is the job's own cache.
func (r *Result) CheckUse(job api.Report, hubDir string) error {
	l := r.listed()
	var sure, doubtful []string
	// ownFiles has what the client holds of each commit that it asked about.
	ownFiles := map[[2]string]bool{}
	for _, used := range job.Repos {
		if !l.commits[used.Commit] && (used.Commit != "" || !l.repos[used.Repo.Key()]) {
			sure = append(sure, nameAt(used.Repo, used.Revision))
			continue
		}
		for _, path := range OwnCopies(hubDir)(api.UsedRepo{Ref: used.Ref, Snapshot: true}) {
			key := [2]string{used.Commit, path}
			ownFiles[key] = true
			if used.Snapshot && !l.files[key] {
				doubtful = append(doubtful, used.Repo.String()+"/"+path)
			}
		}
	}
	for _, f := range job.Used {
		key := [2]string{f.Commit, f.Path}
		// A HEAD alone only asks whether a file exists, unless the client has its own copy.
		read := f.Whole() || f.Probed && !l.headers[key] || f.Unread && ownFiles[key]
		if read && l.commits[f.Commit] && !l.files[key] {
			sure = append(sure, f.Repo.String()+"/"+f.Path)
		}
	}
	if job.HiddenRepos > 0 {
		sure = append(sure, report.Count(job.HiddenRepos, "repo", "repos")+" that only another token may read")
	}
	switch {
	case len(sure) > 0:
		return fmt.Errorf("the job used what is not listed: %s; add that to the list", firstFew(sure))
	case len(doubtful) > 0:
		return fmt.Errorf("the job asked for a snapshot, and may have taken from %s what is not listed: %s; list that, or start the job with an empty cache, as --link does",
			hubDir, firstFew(doubtful))
	case job.Truncated || len(job.SilentPeers) > 0:
		return errors.New("the job's report is incomplete, so the job may have used what is not listed")
	}
	return nil
}

func firstFew(names []string) string {
	return report.Examples(slices.Compact(slices.Sorted(slices.Values(names))), 10, ", ")
}
