// Package importer copies a client's cache into a cache directory. Only upstream
// says which bytes belong to a name, unless the operator trusts the client's cache.
package importer

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"time"

	"hfcache/internal/catalog"
	"hfcache/internal/catalog/inventory"
	"hfcache/internal/hub"
	"hfcache/internal/report"
	"hfcache/storage"
	"hfcache/storage/digest"
	"hfcache/storage/hfhome"
	"hfcache/storage/space"
)

// Config configures an import.
type Config struct {
	Store    *storage.Store
	Upstream *Upstream
	Policy   catalog.Policy // which repos to take
	// Trust names repos that are to be served even if upstream does not confirm them.
	Trust  []hub.Repo
	DryRun bool // leaves Store as it is, and reads no large file
	Log    *slog.Logger
}

// Result is the JSON output of import. It counts each content once, and only if it is cached at the end.
type Result struct {
	DryRun        bool  `json:"dry_run"`
	Repos         int   `json:"repos"`  // of which a file is cached
	Linked        int   `json:"linked"` // by reflink
	Copied        int   `json:"copied"`
	AlreadyCached int   `json:"already_cached"`
	Bytes         int64 `json:"bytes"` // linked and copied
	// Failed names what was left out because it is damaged or does not fit, each with the cause.
	Failed []string `json:"failed"`
	// Skipped names files that upstream does not have in their commit.
	Skipped     []string      `json:"skipped"`
	Filtered    []hub.Repo    `json:"filtered"` // by --allow and --deny
	Unconfirmed []Unconfirmed `json:"unconfirmed"`
}

// Unconfirmed is a commit or branch that upstream has not confirmed.
type Unconfirmed struct {
	Repo     hub.Repo `json:"repo"`
	Revision string   `json:"revision"`
	Reason   string   `json:"reason"`
	Trusted  bool     `json:"trusted"` // it is served all the same
}

// taken is content that the import has stored or found.
type taken struct {
	how   storage.Adoption
	repos []hub.Repo
}

type run struct {
	Config
	inventory *inventory.Inventory
	result    Result
	taken     map[digest.Blob]*taken
	room      *space.Allowance
}

// Run imports repos, the most recently downloaded first. Its only error is the end of ctx.
func Run(ctx context.Context, repos []hfhome.Repo, cfg Config) (Result, error) {
	r := &run{
		Config: cfg, inventory: inventory.New(cfg.Store, cfg.Log), taken: map[digest.Blob]*taken{}, room: cfg.Store.Disk.Allowance(cfg.DryRun),
		result: Result{DryRun: cfg.DryRun, Failed: []string{}, Skipped: []string{}, Filtered: []hub.Repo{}, Unconfirmed: []Unconfirmed{}},
	}
	for _, source := range newestFirst(repos) {
		repo, err := hub.ParseRepo(source.Kind + "/" + source.ID)
		switch {
		case ctx.Err() != nil:
		case err != nil:
			r.fail(source.ID, err)
		case cfg.Policy.Permit(repo) != nil:
			r.result.Filtered = append(r.result.Filtered, repo)
		default:
			r.importRepo(ctx, repo, source)
		}
	}
	r.count()
	return r.result, ctx.Err()
}

func newestFirst(repos []hfhome.Repo) []hfhome.Repo {
	newest := map[string]time.Time{}
	for _, repo := range repos {
		for _, f := range repo.Files {
			if info, err := os.Stat(f.Source); err == nil && info.ModTime().After(newest[repo.Kind+repo.ID]) {
				newest[repo.Kind+repo.ID] = info.ModTime()
			}
		}
	}
	return slices.SortedStableFunc(slices.Values(repos), func(a, b hfhome.Repo) int {
		return newest[b.Kind+b.ID].Compare(newest[a.Kind+a.ID])
	})
}

func (r *run) fail(what string, err error) {
	r.result.Failed = append(r.result.Failed, fmt.Sprintf("%s: %v", what, err))
}

func (r *run) importRepo(ctx context.Context, repo hub.Repo, source hfhome.Repo) {
	for _, problem := range source.Problems {
		r.fail(repo.String(), problem)
	}
	var unconfirmed []file
	for _, f := range source.Files {
		unconfirmed = append(unconfirmed, file{File: f})
	}
	// This comes first, so that no request is spent on a repo that cannot stay.
	if err := r.checkRoom(unconfirmed); err != nil {
		r.fail(repo.String(), err)
		return
	}
	r.Log.Info("importing", "repo", repo, "files", len(source.Files))
	files, doubts := r.confirm(ctx, repo, source)
	// Only now are the digests known of files that the client has not named by them.
	if err := r.checkRoom(files); err != nil {
		r.fail(repo.String(), err)
		return
	}
	trusted := slices.ContainsFunc(r.Trust, repo.Is)
	for _, revision := range slices.Sorted(maps.Keys(doubts)) {
		r.result.Unconfirmed = append(r.result.Unconfirmed, Unconfirmed{repo, revision, reasonOf(doubts[revision]), trusted && hub.IsCommit(revision)})
	}
	claimed := r.store(ctx, repo, files, trusted)
	if len(claimed) == 0 || r.DryRun || ctx.Err() != nil {
		return
	}
	if err := r.inventory.NoteImport(inventory.Unconfirmed{Repo: repo, Files: claimed, Refs: source.Refs}, trusted); err != nil {
		r.fail(repo.String(), err)
	}
}

// confirm returns the files to store, and the commits and branches that upstream has not confirmed, with the reasons.
func (r *run) confirm(ctx context.Context, repo hub.Repo, source hfhome.Repo) (files []file, doubts map[string]error) {
	byCommit, doubts := map[string][]hfhome.File{}, map[string]error{}
	for _, f := range source.Files {
		if hub.ValidPath(f.Path) {
			byCommit[f.Commit] = append(byCommit[f.Commit], f)
		} else {
			r.fail(repo.String(), fmt.Errorf("%q is not a name of a file in a repo", f.Path))
		}
	}
	// Branches come first, since the answer for one also describes its commit.
	var refusal error
	for revision, commit := range source.Refs {
		if byCommit[commit] == nil || hub.IsCommit(revision) || refusal != nil {
			continue
		}
		err := r.Upstream.confirmBranch(ctx, repo, revision, commit)
		if refusesRepo(err) {
			refusal = err
		} else if err != nil {
			doubts[revision] = err
		}
	}
	for _, commit := range slices.Sorted(maps.Keys(byCommit)) {
		var listed map[string]digest.Blob
		err := refusal
		if err == nil {
			listed, err = r.Upstream.list(ctx, repo, commit, byCommit[commit])
		}
		if refusesRepo(err) {
			refusal = err
		}
		if err != nil {
			doubts[commit] = err
			maps.DeleteFunc(doubts, func(revision string, _ error) bool { return revision != commit && source.Refs[revision] == commit })
		}
		for _, f := range byCommit[commit] {
			blob, ok := listed[f.Path]
			if err == nil && !ok {
				r.result.Skipped = append(r.result.Skipped, repo.String()+"/"+f.Path)
			} else {
				files = append(files, file{File: f, blob: blob, confirmed: ok})
			}
		}
	}
	return files, doubts
}

// reasonOf explains the Hub's refusals, whose own words speak of a login.
func reasonOf(err error) string {
	switch hub.CodeOf(err) {
	case hub.CodeRepoNotFound:
		return "upstream has no such repo, or it is private and HF_TOKEN may not read it"
	case hub.CodeGatedRepo:
		return "the repo is gated, and HF_TOKEN may not read it"
	}
	return err.Error()
}

func refusesRepo(err error) bool {
	return hub.CodeOf(err) == hub.CodeRepoNotFound || hub.CodeOf(err) == hub.CodeGatedRepo
}

// count fills in the result from what is cached now, since other processes and holds take room too.
func (r *run) count() {
	repos, evicted := map[hub.Repo]bool{}, map[string]int{}
	for blob, t := range r.taken {
		stays := r.DryRun || r.Store.Has(blob)
		for _, repo := range t.repos {
			if stays {
				repos[repo] = true
			} else {
				evicted[repo.String()]++
			}
		}
		switch {
		case !stays:
		case t.how == storage.AlreadyCached:
			r.result.AlreadyCached++
		case t.how == storage.Linked:
			r.result.Linked++
			r.result.Bytes += blob.Size
		default:
			r.result.Copied++
			r.result.Bytes += blob.Size
		}
	}
	r.result.Repos = len(repos)
	for repo, n := range evicted {
		r.fail(repo, fmt.Errorf("not enough room: %s evicted again", report.Count(n, "file was", "files were")))
	}
	r.result.Failed = slices.Compact(slices.Sorted(slices.Values(r.result.Failed)))
	r.result.Skipped = slices.Compact(slices.Sorted(slices.Values(r.result.Skipped)))
	slices.SortStableFunc(r.result.Unconfirmed, func(a, b Unconfirmed) int { return cmp.Compare(a.Repo.String(), b.Repo.String()) })
}
