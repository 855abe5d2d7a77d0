package api

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"hfcache/internal/hub"
)

// Usage counts what the cache did. A hit or a miss is one download of a file,
// however many ranges it took. A linked file counts as one too.
type Usage struct {
	Hits                int64   `json:"hits"`
	Misses              int64   `json:"misses"`
	LinkedFiles         int64   `json:"linked_files"`
	Failures            int64   `json:"failures"`       // requests for what the cache could not supply
	StaleAnswers        int64   `json:"stale_answers"`  // which upstream could not confirm
	PassedThrough       int64   `json:"passed_through"` // requests for routes that are never cached
	BytesServed         int64   `json:"bytes_served"`
	BytesLinked         int64   `json:"bytes_linked"`  // no part of BytesServed
	BytesSaved          int64   `json:"bytes_saved"`   // the size of the hits
	BytesFetched        int64   `json:"bytes_fetched"` // from upstream
	UpstreamRequests    int64   `json:"upstream_requests"`
	UpstreamWaitSeconds float64 `json:"upstream_wait_seconds"` // summed over requests, which may overlap
	Sources             Sources `json:"sources"`
}

// Metered is the usage that a meter has counted.
func Metered(m *hub.Meter) Usage {
	sources := SourcesOf(m)
	return Usage{BytesFetched: sources.Upstream.Bytes, UpstreamRequests: m.Requests.Load(), Sources: sources}
}

// Plus returns u + v.
func (u Usage) Plus(v Usage) Usage { return u.add(v, 1) }

// Minus returns u - v.
func (u Usage) Minus(v Usage) Usage { return u.add(v, -1) }

func (u Usage) add(v Usage, sign int64) Usage {
	u.Hits += sign * v.Hits
	u.Misses += sign * v.Misses
	u.LinkedFiles += sign * v.LinkedFiles
	u.Failures += sign * v.Failures
	u.StaleAnswers += sign * v.StaleAnswers
	u.PassedThrough += sign * v.PassedThrough
	u.BytesServed += sign * v.BytesServed
	u.BytesLinked += sign * v.BytesLinked
	u.BytesSaved += sign * v.BytesSaved
	u.BytesFetched += sign * v.BytesFetched
	u.UpstreamRequests += sign * v.UpstreamRequests
	u.UpstreamWaitSeconds += float64(sign) * v.UpstreamWaitSeconds
	u.Sources = u.Sources.add(v.Sources, sign)
	return u
}

// Report is what the cache did for one job. Each process records and stores its
// part as a Report, and MergeReports adds the parts up. So it is a stored format too.
type Report struct {
	Job      string    `json:"job"`
	Started  time.Time `json:"started"`
	LastUsed time.Time `json:"last_used"`
	Usage
	Waiting []Wait      `json:"waiting"` // now, the longest first
	Missed  []UsedFile  `json:"missed"`  // those of Used that have Missed set
	Used    []UsedFile  `json:"used"`
	Repos   []UsedRepo  `json:"repos"`
	Stale   []Ref       `json:"stale"` // what the job was given without upstream's confirmation
	Locked  []Lock      `json:"locked"`
	Failed  []Failure   `json:"failed"`
	Queries []UsedQuery `json:"queries"`
	// NotLinked says why files had to be downloaded although links were asked for.
	NotLinked      []string       `json:"not_linked"`
	NotLinkedRepos []UnlinkedRepo `json:"not_linked_repos,omitempty"`
	// ListErrors says what `run --no-wait` could not fetch of its list. Only its own report has them.
	ListErrors []string `json:"list_errors,omitempty"`
	// HiddenFiles and HiddenRepos count what is left out because the caller may not read it.
	HiddenFiles int `json:"hidden_files"`
	HiddenRepos int `json:"hidden_repos"`
	// Truncated is set when the job used more than a scope lists.
	Truncated bool `json:"truncated"`
	// SilentPeers are the members of the fleet whose part is missing.
	SilentPeers []string `json:"silent_peers,omitempty"`
}

// UsedFile is a file that a job asked for.
type UsedFile struct {
	Repo     hub.Repo `json:"repo"`
	Revision string   `json:"revision"` // the branch or tag that led to Commit, else Commit
	Commit   string   `json:"commit"`
	Path     string   `json:"path"`
	Size     int64    `json:"size"`
	// Probed is set when the job only read small ranges, such as a header.
	Probed bool `json:"probed,omitempty"`
	// Unread is set when the job only sent a HEAD, as a client with its own copy does.
	Unread bool `json:"unread,omitempty"`
	Linked bool `json:"linked,omitempty"`
	// Missed is set when any part of it was not cached.
	Missed bool `json:"missed,omitempty"`
	Miss   Miss `json:"miss,omitzero"`
}

// Whole reports whether the cache gave the job the whole file.
func (f UsedFile) Whole() bool { return !f.Probed && !f.Unread }

// Join adds another use of the same file.
func (f *UsedFile) Join(other UsedFile) {
	whole := f.Whole() || other.Whole()
	f.Probed = !whole && (f.Probed || other.Probed)
	f.Unread = f.Unread && other.Unread
	f.Linked = f.Linked || other.Linked
	f.Missed = f.Missed || other.Missed
	f.Miss.join(other.Miss)
}

// Ref is a branch, tag or commit as a job named it. Revision and Commit are
// empty for a question about the repo as a whole, such as its refs.
type Ref struct {
	Repo     hub.Repo `json:"repo"`
	Revision string   `json:"revision"`
	Commit   string   `json:"commit"`
}

// Lock is a branch or tag that a lock file has set in the job's scope.
type Lock struct {
	Ref
	// Ignored is set when the job got another commit, because the lock was not its own.
	Ignored bool `json:"ignored,omitempty"`
}

// UsedRepo is a revision that a job asked about.
type UsedRepo struct {
	Ref
	// Files counts the entries of Report.Used. With none, only metadata was used.
	Files int `json:"files"`
	// Snapshot is set when the job asked as snapshot_download does, which then
	// takes the files that the client has already without a further request.
	Snapshot bool `json:"snapshot,omitempty"`
}

// UnlinkedRepo is a repo of which files were not linked, for one of the reasons in Report.NotLinked.
type UnlinkedRepo struct {
	Repo   hub.Repo `json:"repo"`
	Reason string   `json:"reason"`
}

// MergeReports adds up what several processes or caches did for one job. Its
// lists are sorted and never nil. What two of them hide is counted twice.
func MergeReports(reports ...Report) Report {
	var all Report
	for _, r := range reports {
		if all.Started.IsZero() || !r.Started.IsZero() && r.Started.Before(all.Started) {
			all.Started = r.Started
		}
		if r.LastUsed.After(all.LastUsed) {
			all.LastUsed = r.LastUsed
		}
		all.Job, all.Usage, all.Truncated = cmp.Or(all.Job, r.Job), all.Plus(r.Usage), all.Truncated || r.Truncated
		all.HiddenFiles, all.HiddenRepos = all.HiddenFiles+r.HiddenFiles, all.HiddenRepos+r.HiddenRepos
		all.Used = append(all.Used, r.Used...)
		all.Repos = append(all.Repos, r.Repos...)
		all.Stale = append(all.Stale, r.Stale...)
		all.Locked = append(all.Locked, r.Locked...)
		all.Failed = append(all.Failed, r.Failed...)
		all.Queries = append(all.Queries, r.Queries...)
		all.NotLinked = append(all.NotLinked, r.NotLinked...)
		all.NotLinkedRepos = append(all.NotLinkedRepos, r.NotLinkedRepos...)
		all.Waiting = append(all.Waiting, r.Waiting...)
	}
	all.Used = merged(all.Used, compareFiles, (*UsedFile).Join)
	all.Locked = merged(all.Locked, func(a, b Lock) int { return compareRefs(a.Ref, b.Ref) }, nil)
	all.NotLinked = merged(all.NotLinked, strings.Compare, nil)
	all.NotLinkedRepos = merged(all.NotLinkedRepos, func(a, b UnlinkedRepo) int {
		return cmp.Or(compareRepos(a.Repo, b.Repo), cmp.Compare(a.Reason, b.Reason))
	}, nil)
	all.Waiting = sortedWaits(all.Waiting)
	all.completeRepos()
	all.Failed = MergeFailures(all.Failed)
	all.markIgnoredLocks()
	all.Missed = []UsedFile{}
	for _, f := range all.Used {
		if f.Missed {
			all.Missed = append(all.Missed, f)
		}
	}
	return all
}

// markIgnoredLocks finds the locks whose branch the job has used, but never at their commit.
func (r *Report) markIgnoredLocks() {
	commits := map[Ref][]string{}
	for _, used := range r.Repos {
		branch := Ref{Repo: used.Repo.Key(), Revision: used.Revision}
		commits[branch] = append(commits[branch], used.Commit)
	}
	for i, lock := range r.Locked {
		got := commits[Ref{Repo: lock.Repo.Key(), Revision: lock.Revision}]
		r.Locked[i].Ignored = len(got) > 0 && !slices.Contains(got, lock.Commit)
	}
}

// completeRepos makes Repos cover Used, and names a commit by its branch where
// one process has seen the branch and another only the commit.
func (r *Report) completeRepos() {
	files, names, resolved := map[Ref]int{}, map[Ref]string{}, map[hub.Repo]bool{}
	for _, f := range r.Used {
		r.Repos = append(r.Repos, UsedRepo{Ref: Ref{f.Repo, f.Revision, f.Commit}})
		files[Ref{Repo: f.Repo, Commit: f.Commit}]++
	}
	slices.SortStableFunc(r.Repos, func(a, b UsedRepo) int { return compareRefs(a.Ref, b.Ref) })
	for _, used := range r.Repos {
		resolved[used.Repo] = resolved[used.Repo] || used.Commit != ""
		if used.Revision != used.Commit {
			key := Ref{Repo: used.Repo, Commit: used.Commit}
			names[key] = cmp.Or(names[key], used.Revision)
		}
	}
	rename := func(repo hub.Repo, revision *string, commit string) {
		if *revision == commit {
			*revision = cmp.Or(names[Ref{Repo: repo, Commit: commit}], commit)
		}
	}
	for i := range r.Used {
		rename(r.Used[i].Repo, &r.Used[i].Revision, r.Used[i].Commit)
	}
	for i := range r.Stale {
		rename(r.Stale[i].Repo, &r.Stale[i].Revision, r.Stale[i].Commit)
	}
	renameSubject := func(s *Subject) {
		if hub.IsCommit(s.Revision) {
			rename(s.Repo, &s.Revision, s.Revision)
		}
	}
	for i := range r.Failed {
		renameSubject(&r.Failed[i].Subject)
	}
	for i := range r.Waiting {
		renameSubject(&r.Waiting[i].Subject)
	}
	for i := range r.Queries {
		rename(r.Queries[i].Repo, &r.Queries[i].Revision, r.Queries[i].Commit)
	}
	r.Stale = merged(r.Stale, compareRefs, nil)
	r.Queries = merged(r.Queries, func(a, b UsedQuery) int { return cmp.Or(compareRefs(a.Ref, b.Ref), cmp.Compare(a.Query, b.Query)) }, nil)
	r.Repos = slices.DeleteFunc(r.Repos, func(used UsedRepo) bool { return used.Commit == "" && resolved[used.Repo] })
	for i := range r.Repos {
		used := &r.Repos[i]
		rename(used.Repo, &used.Revision, used.Commit)
		used.Files = files[Ref{Repo: used.Repo, Commit: used.Commit}]
	}
	r.Repos = merged(r.Repos, func(a, b UsedRepo) int { return compareRefs(a.Ref, b.Ref) },
		func(into *UsedRepo, other UsedRepo) { into.Snapshot = into.Snapshot || other.Snapshot })
}

// merged sorts items and keeps one of those that compare equal. join may be nil.
func merged[T any](items []T, compare func(a, b T) int, join func(into *T, other T)) []T {
	slices.SortStableFunc(items, compare)
	out := []T{}
	for _, item := range items {
		if last := len(out) - 1; last < 0 || compare(out[last], item) != 0 {
			out = append(out, item)
		} else if join != nil {
			join(&out[last], item)
		}
	}
	return out
}

func compareRepos(a, b hub.Repo) int { return strings.Compare(a.String(), b.String()) }

func compareRefs(a, b Ref) int {
	return cmp.Or(compareRepos(a.Repo, b.Repo), cmp.Compare(a.Revision, b.Revision), cmp.Compare(a.Commit, b.Commit))
}

func compareFiles(a, b UsedFile) int {
	return cmp.Or(compareRepos(a.Repo, b.Repo), cmp.Compare(a.Commit, b.Commit), cmp.Compare(a.Path, b.Path))
}
