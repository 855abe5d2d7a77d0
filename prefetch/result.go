package prefetch

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/internal/plain"
	"hfcache/internal/report"
	"hfcache/prefetch/pick"
)

// The values of RepoResult.Status.
const (
	StatusCached  = "cached"  // all that was asked for is there and verified
	StatusPlanned = "planned" // a dry run, or a run that stopped first
	StatusFailed  = "failed"
	StatusSkipped = "skipped" // it failed, but the job may not load it
)

// Result is what a run did. The JSON names are public: add fields, never rename one.
type Result struct {
	OK     bool   `json:"ok"`
	DryRun bool   `json:"dry_run"`
	Job    string `json:"job,omitempty"`
	// Amounts counts the bytes that several files share once.
	Amounts
	KeepSeconds int64        `json:"keep_seconds"`
	Repos       []RepoResult `json:"repos"`
	Home        *HomeResult  `json:"hf_home,omitempty"`
	Sizes
	// Errors and Warnings include those of the repos, with their names and origins.
	Errors   []string `json:"errors"`
	Warnings []string `json:"warnings"`
}

// Amounts sums up whole files.
type Amounts struct {
	Files        int     `json:"files"`
	Bytes        int64   `json:"bytes"`
	CachedBytes  int64   `json:"cached_bytes"` // there before the run
	FetchedBytes int64   `json:"fetched_bytes"`
	Seconds      float64 `json:"seconds"`
	// Sources leaves out what another job's download has brought.
	Sources api.Sources `json:"sources"`
}

// RepoResult is what a run did for one revision of one repo.
type RepoResult struct {
	Repo     hub.Repo `json:"repo"`
	Revision string   `json:"revision"`
	Commit   string   `json:"commit"`
	Locked   bool     `json:"locked"` // the commit is the lock file's
	Status   string   `json:"status"`
	Weights  bool     `json:"weights"`
	Amounts
	Paths    []string      `json:"paths"`
	Headers  []string      `json:"headers"` // safetensors files with only their header cached
	NeededBy []pick.Origin `json:"needed_by"`
	Error    string        `json:"error,omitempty"`
}

func (a *Amounts) add(f *file) {
	a.Bytes += f.Size
	if f.fetched {
		a.FetchedBytes += f.Size
	} else if f.Cached {
		a.CachedBytes += f.Size
	}
}

func (r *run) result() *Result {
	res := &Result{
		DryRun: r.DryRun, Job: r.Client.Job(), KeepSeconds: int64(r.kept.Seconds()), Sizes: r.sizes,
		Repos: []RepoResult{}, Errors: []string{}, Warnings: append([]string{}, r.warnings...),
	}
	if r.home != nil && !r.DryRun {
		res.Home = &r.placed
	}
	// A doubt says that a job may load something that is not cached.
	doubt := func(text string) { res.Warnings = append(res.Warnings, text) }
	if r.strict {
		doubt = func(text string) { res.Errors = append(res.Errors, text+" (an error with --strict)") }
	}
	for _, text := range r.doubts {
		doubt(text)
	}
	distinct := map[content]*file{}
	for _, t := range r.targets {
		repo := t.result()
		res.Repos, res.Files = append(res.Repos, repo), res.Files+repo.Files
		res.Sources = res.Sources.Plus(repo.Sources)
		for _, f := range t.files {
			if key := t.contentOf(f); distinct[key] == nil || f.fetched {
				distinct[key] = f
			}
		}
		for _, note := range t.notes {
			res.Warnings = append(res.Warnings, t.name()+": "+note)
		}
		for _, text := range t.openDoubts() {
			doubt(t.name() + ": " + text)
		}
		for _, f := range t.failures {
			if f.origins == nil {
				f.origins = repo.NeededBy
			}
			text := fmt.Sprintf("%s: %s; needed by %s", t.name(), oneLine(f.err), places(f.origins, 5))
			if repo.Status == StatusSkipped {
				doubt(text + ", " + t.needs[0].Optional)
			} else {
				res.Errors = append(res.Errors, text)
			}
		}
	}
	for _, f := range distinct {
		res.add(f)
	}
	for _, problem := range r.problems {
		res.Errors = append(res.Errors, oneLine(problem))
	}
	slices.SortStableFunc(res.Repos, func(a, b RepoResult) int { return cmp.Compare(a.Repo.Key().String(), b.Repo.Key().String()) })
	res.OK, res.Seconds = len(res.Errors) == 0, time.Since(r.started).Round(time.Millisecond).Seconds()
	res.Sources = res.Sources.Within(res.Seconds)
	return res
}

func (t *target) result() RepoResult {
	sel := t.selection()
	res := RepoResult{
		Repo: t.repo, Revision: t.revision, Commit: t.snapshot.Commit, Locked: t.locked, Status: StatusPlanned,
		Weights: slices.ContainsFunc(sel.Files, pick.IsWeights),
		Amounts: Amounts{Files: len(sel.Files), Seconds: t.elapsed.Round(time.Millisecond).Seconds(), Sources: t.sources},
		Paths:   append([]string{}, sel.Files...), Headers: append([]string{}, sel.Headers...),
	}
	for _, f := range t.files {
		res.add(f)
	}
	seen := map[pick.Origin]bool{}
	for _, need := range t.needs {
		if !seen[need.Origin] {
			seen[need.Origin], res.NeededBy = true, append(res.NeededBy, need.Origin)
		}
	}
	switch {
	case len(t.failures) > 0 && t.optional():
		res.Status, res.Error = StatusSkipped, oneLine(t.failures[0].err)
	case len(t.failures) > 0:
		res.Status, res.Error = StatusFailed, oneLine(t.failures[0].err)
	case t.warmed:
		res.Status = StatusCached
	}
	return res
}

func oneLine(err error) string { return strings.ReplaceAll(plain.Error(err.Error()), "\n", "; ") }

// places names the first few distinct places among origins.
func places(origins []pick.Origin, shown int) string {
	var names []string
	seen := map[string]bool{}
	for _, origin := range origins {
		if name := origin.String(); !seen[name] {
			seen[name], names = true, append(names, name)
		}
	}
	return report.Examples(names, shown, " and ")
}
