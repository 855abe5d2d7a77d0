package job

import (
	"slices"

	"hfcache/internal/api"
	"hfcache/internal/hub"
)

// maxFailures kinds are kept in one list. The oldest make way.
const maxFailures = 500

// Viewer is who reads a report or the status.
type Viewer struct {
	// Senders are the values of api.Failure.Sender that are the viewer's own.
	Senders []string
	// Visible reports whether the viewer is known to be allowed a repo.
	Visible func(hub.Repo) bool
}

// Everything is the viewer who reads the cache's directory, and so can see every repo anyway.
var Everything = Viewer{Visible: func(hub.Repo) bool { return true }}

// report leaves out the repos that v may not read.
func (v Viewer) report(r api.Report) api.Report {
	hidden := map[hub.Repo]bool{}
	for _, used := range r.Repos {
		if !v.Visible(used.Repo) {
			hidden[used.Repo.Key()] = true
		}
	}
	for _, lock := range r.Locked {
		if !v.Visible(lock.Repo) {
			hidden[lock.Repo.Key()] = true
		}
	}
	files := len(r.Used)
	r.Used = visible(v, r.Used, func(f api.UsedFile) hub.Repo { return f.Repo })
	r.Repos = visible(v, r.Repos, func(used api.UsedRepo) hub.Repo { return used.Repo })
	r.Stale = visible(v, r.Stale, func(ref api.Ref) hub.Repo { return ref.Repo })
	r.Locked = visible(v, r.Locked, func(lock api.Lock) hub.Repo { return lock.Repo })
	r.Queries = visible(v, r.Queries, func(q api.UsedQuery) hub.Repo { return q.Repo })
	r.Failed = v.Failures(r.Failed)
	r.HiddenFiles, r.HiddenRepos = files-len(r.Used), len(hidden)
	return r
}

func visible[T any](v Viewer, list []T, repo func(T) hub.Repo) []T {
	return slices.DeleteFunc(slices.Clone(list), func(item T) bool { return !v.Visible(repo(item)) })
}

// Failures returns a copy of a list without the names that v may not see.
//
// A failure is often about a repo of which nothing is known: upstream answers for a
// private repo as for a missing one, and in an outage it does not answer at all.
// Such a name goes back only to the token or the run that sent it.
func (v Viewer) Failures(list []api.Failure) []api.Failure {
	shown := make([]api.Failure, len(list))
	for i, f := range list {
		own := f.Sender != "" && slices.Contains(v.Senders, f.Sender)
		open := f.Repo.ID != "" && v.Visible(f.Repo) || f.Repo.ID == "" && f.Sender == ""
		if !own && !open {
			f = api.Failure{Status: f.Status, Code: f.Code, Requests: f.Requests, Last: f.Last, Job: f.Job}
		}
		f.Sender = ""
		shown[i] = f
	}
	return shown
}

// AddFailure adds to a list that has one entry for each repo, cause and sender, the
// latest last. It reports whether an older entry had to go.
func AddFailure(list *[]api.Failure, f api.Failure) (dropped bool) {
	*list = slices.DeleteFunc(*list, func(old api.Failure) bool {
		same := old.Repo == f.Repo && old.Status == f.Status && old.Code == f.Code && old.Sender == f.Sender
		if same {
			f.Requests += old.Requests
		}
		return same
	})
	dropped = len(*list) == maxFailures
	if dropped {
		*list = slices.Delete(*list, 0, 1)
	}
	*list = append(*list, f)
	return dropped
}
