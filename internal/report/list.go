package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"hfcache/internal/api"
	"hfcache/internal/hub"
)

// OwnCopies returns the files of a commit that the job's client has in its own
// cache, or nothing if that is not known.
type OwnCopies func(api.UsedRepo) []string

// entry is what a list asks of one revision.
type entry struct {
	commit  string
	whole   map[string]bool // by path; false asks for a safetensors header
	queries []api.Query
	guess   bool   // ask for what vLLM would load
	doubt   string // what the entry cannot know
}

func (e *entry) add(path string, probed bool) {
	e.whole[path] = e.whole[path] || !probed || !strings.HasSuffix(path, ".safetensors")
}

// List returns a YAML list for prefetch --from with which the job can run again
// while the Hub is down, and a sentence for each thing that the list cannot
// know. own may be nil.
func List(r api.Report, own OwnCopies) (list string, doubts []string) {
	if r.LinkedFiles > 0 {
		own = nil // a job that gets links starts with an empty cache of its own
	}
	entries, unseen := entriesOf(r, own)
	if unseen && r.LinkedFiles == 0 {
		doubts = append(doubts, "The job's HF_HOME is not at hand, so files that a snapshot took from there are missing: write the list where the job ran.")
	}
	if gaps := leftOut(r); gaps != "" {
		doubts = append(doubts, gaps)
	}
	if r.PassedThrough > 0 {
		doubts = append(doubts, Count(r.PassedThrough, "request", "requests")+" went to routes that are never cached, and will fail while the Hub is down.")
	}
	var out strings.Builder
	out.WriteString("# What a job used. Warm it with: hfcache prefetch --from FILE\n")
	out.WriteString("# It lacks any repo that the job read from its HF_HOME without a request: offline, or by commit hash.\n")
	for _, doubt := range doubts {
		fmt.Fprintf(&out, "# %s\n", doubt)
	}
	for _, f := range r.Failed {
		if !canBeListed(f) && !f.Hidden() {
			fmt.Fprintf(&out, "# Left out, since a prefetch cannot get it either: %s\n", PlainText(f.Name()+": "+f.Cause()))
		}
	}
	out.WriteString("repos:")
	if len(entries) == 0 {
		out.WriteString(" []")
	}
	out.WriteString("\n")
	for _, ref := range slices.SortedFunc(maps.Keys(entries), func(a, b api.Ref) int {
		return cmp.Or(cmp.Compare(a.Repo.String(), b.Repo.String()), cmp.Compare(a.Revision, b.Revision))
	}) {
		e := entries[ref]
		e.write(&out, ref)
		if e.doubt != "" {
			doubts = append(doubts, ref.Repo.String()+": "+e.doubt)
		}
	}
	return out.String(), doubts
}

// entriesOf has an entry for each repo and revision, as the job spelt them.
// unseen is set if a snapshot that downloaded some files may have had others.
func entriesOf(r api.Report, own OwnCopies) (entries map[api.Ref]*entry, unseen bool) {
	entries = map[api.Ref]*entry{}
	entryOf := func(repo hub.Repo, revision, commit string) *entry {
		key := api.Ref{Repo: repo, Revision: cmp.Or(revision, hub.DefaultRevision)}
		if entries[key] == nil {
			entries[key] = &entry{commit: commit, whole: map[string]bool{}}
		}
		return entries[key]
	}
	given := map[api.Ref]bool{} // commits of which the cache has given a whole file
	for _, f := range r.Used {
		entryOf(f.Repo, f.Revision, f.Commit).add(f.Path, f.Probed)
		key := api.Ref{Repo: f.Repo, Commit: f.Commit}
		given[key] = given[key] || f.Whole()
	}
	for _, used := range r.Repos {
		e := entryOf(used.Repo, used.Revision, used.Commit)
		var copies []string
		if own != nil {
			copies = own(used)
		}
		for _, path := range copies {
			e.add(path, false)
		}
		if !used.Snapshot || len(copies) > 0 {
			continue
		}
		if given[api.Ref{Repo: used.Repo, Commit: used.Commit}] {
			unseen = true
			continue
		}
		const doubt = "The job asked for a snapshot and downloaded nothing, so its HF_HOME may have had the files. "
		e.guess = used.Repo.Kind == hub.Model
		if e.guess {
			e.doubt = doubt + "load_format stands in for them."
		} else {
			e.doubt = doubt + "Name them with include, or subset and split."
		}
	}
	for _, used := range r.Queries {
		if e := entryOf(used.Repo, used.Revision, used.Commit); used.Query == api.OtherQuery {
			e.doubt = "The job sent a query that a list cannot hold, and that will fail while the Hub is down."
		} else if !slices.Contains(e.queries, used.Query) {
			e.queries = append(e.queries, used.Query)
		}
	}
	unanswered := func(s api.Subject, what string) {
		e := entryOf(s.Repo, s.Revision, "")
		e.doubt = "A request " + what + ", so what the job would have asked for next is not known."
		if s.Path != "" {
			e.add(s.Path, false)
		}
	}
	// A job that is killed while it waits ends before its request is known to have failed.
	for _, w := range r.Waiting {
		if w.Repo.ID != "" && w.Revision != "" && !w.Prefetch {
			unanswered(w.Subject, "was still waiting")
		}
	}
	for _, f := range r.Failed {
		if canBeListed(f) {
			unanswered(f.Subject, "failed")
		}
	}
	return entries, unseen
}

// canBeListed is false for what upstream has refused, since it would refuse a prefetch too.
func canBeListed(f api.Failure) bool { return f.Repo.ID != "" && f.Revision != "" && !f.Refused() }

// write relies on every escape that %q writes for valid UTF-8 meaning the same in YAML.
func (e *entry) write(out *strings.Builder, ref api.Ref) {
	if e.doubt != "" {
		fmt.Fprintf(out, "  # %s\n", e.doubt)
	}
	fmt.Fprintf(out, "  - repo: %q\n    revision: %q\n    recorded: %q\n", ref.Repo, ref.Revision, cmp.Or(e.commit, "unknown"))
	if e.guess {
		out.WriteString("    load_format: auto\n")
	}
	if len(e.queries) > 0 {
		out.WriteString("    queries:\n")
	}
	for _, q := range e.queries {
		fmt.Fprintf(out, "      - %q\n", q)
	}
	paths := slices.Sorted(maps.Keys(e.whole))
	for _, key := range []string{"files", "headers"} {
		heading := "    " + key + ":\n"
		for _, path := range paths {
			if e.whole[path] == (key == "files") {
				fmt.Fprintf(out, "%s      - %q\n", heading, path)
				heading = ""
			}
		}
	}
}
