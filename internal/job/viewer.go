package job

import (
	"slices"

	"hfcache/internal/api"
	"hfcache/internal/hub"
)

// Viewer is who reads a report or the status.
type Viewer struct {
	// Senders are the hashes in api.Subject.Sender that are the viewer's own.
	Senders []string
	// Visible reports whether the viewer is known to be allowed a repo.
	Visible func(hub.Repo) bool
	// Given, if set, reports whether upstream has given the viewer a file, or with no path a commit's metadata.
	Given func(repo hub.Repo, commit, path string) bool

	seesAll bool
}

// Everything is the viewer who reads the cache's directory, and so can see every repo anyway.
var Everything = Viewer{Visible: func(hub.Repo) bool { return true }, seesAll: true}

// report leaves out the repos that v may not read.
func (v Viewer) report(r api.Report) api.Report {
	r.Failed = v.Failures(r.Failed)
	r.Waiting = slices.Clone(r.Waiting)
	for i, w := range r.Waiting {
		r.Waiting[i].Subject = v.subject(w.Subject)
	}
	given := v.givenRepos(r)
	shown := func(repo hub.Repo) bool { return given[repo] || v.Visible(repo) }
	hidden := map[hub.Repo]bool{}
	for _, used := range r.Repos {
		if !shown(used.Repo) {
			hidden[used.Repo.Key()] = true
		}
	}
	for _, lock := range r.Locked {
		if !shown(lock.Repo) {
			hidden[lock.Repo.Key()] = true
		}
	}
	files := len(r.Used)
	r.Used = only(r.Used, func(f api.UsedFile) bool { return shown(f.Repo) })
	r.Repos = only(r.Repos, func(used api.UsedRepo) bool { return shown(used.Repo) })
	r.Stale = only(r.Stale, func(ref api.Ref) bool { return shown(ref.Repo) })
	r.Locked = only(r.Locked, func(lock api.Lock) bool { return shown(lock.Repo) })
	r.Queries = only(r.Queries, func(q api.UsedQuery) bool { return shown(q.Repo) })
	r.NotLinkedRepos = only(r.NotLinkedRepos, func(u api.UnlinkedRepo) bool { return shown(u.Repo) })
	r.HiddenFiles, r.HiddenRepos = files-len(r.Used), len(hidden)
	return r
}

// givenRepos finds the repos of which upstream has given v all that the job has used. Behind a
// mirror that cannot answer for a whole repo, nothing else shows that v may read one.
func (v Viewer) givenRepos(r api.Report) map[hub.Repo]bool {
	given, withFiles := map[hub.Repo]bool{}, map[api.Ref]bool{}
	check := func(repo hub.Repo, commit, path string) {
		soFar, checked := given[repo]
		if v.Given != nil && (soFar || !checked) && !v.Visible(repo) {
			given[repo] = v.Given(repo, commit, path)
		}
	}
	for _, f := range r.Used {
		withFiles[api.Ref{Repo: f.Repo, Commit: f.Commit}] = true
		check(f.Repo, f.Commit, f.Path)
	}
	for _, used := range r.Repos {
		if used.Commit != "" && !withFiles[api.Ref{Repo: used.Repo, Commit: used.Commit}] {
			check(used.Repo, used.Commit, "")
		}
	}
	return given
}

func only[T any](list []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(list), func(item T) bool { return !keep(item) })
}

// subject returns s without its sender, or nothing if v may not see its names.
//
// A request that waits or fails is often about a repo of which nothing is known: upstream
// answers for a private repo as for a missing one, and in an outage it does not answer
// at all. Such a name goes back only to who has sent it.
func (v Viewer) subject(s api.Subject) api.Subject {
	own := s.Sender != "" && slices.Contains(v.Senders, s.Sender)
	open := s.Repo.ID != "" && v.Visible(s.Repo) || s.Repo.ID == "" && s.Sender == ""
	if !own && !open && !v.seesAll {
		return api.Subject{}
	}
	s.Sender = ""
	return s
}

// Failures returns a copy of a list without the names that v may not see.
func (v Viewer) Failures(list []api.Failure) []api.Failure {
	shown := slices.Clone(list)
	for i, f := range list {
		shown[i].Subject = v.subject(f.Subject)
		if shown[i].Hidden() {
			shown[i].Message = ""
		}
	}
	return shown
}
