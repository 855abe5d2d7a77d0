package prefetch

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/prefetch/pick"
)

// maxLinks is how far configs that name other repos are followed.
const maxLinks = 4

// choice is what a need came to. Many tests have the same need.
type choice struct {
	pick.Choice
	err error
}

// resolve turns needs into targets with their files, in rounds: a repo's
// configs may name further repos.
func (r *run) resolve(ctx context.Context, needs []pick.Need) {
	type key struct {
		repo     hub.Repo
		revision string
	}
	known := map[key]*target{}
	seen := map[string]bool{}
	for round := 0; len(needs) > 0; round++ {
		var open []*target
		for _, need := range needs {
			id := fingerprint(need)
			if seen[id] {
				continue
			}
			seen[id] = true
			if round > maxLinks {
				r.fail(fmt.Errorf("%s is more than %d configs away from %s: name it yourself", need.Repo, maxLinks, need.Origin))
				continue
			}
			k := key{need.Repo, cmp.Or(need.Revision, hub.DefaultRevision)}
			t := known[k]
			if t == nil {
				t = &target{repo: k.repo, revision: k.revision, choices: map[string]choice{}, files: map[string]*file{}, headers: map[string]bool{}}
				known[k], r.targets = t, append(r.targets, t)
			}
			if t.chosen == len(t.needs) {
				open = append(open, t)
			}
			t.needs = append(t.needs, need)
		}
		each(ctx, open, func(t *target) { t.linked = r.choose(ctx, t) })
		needs = nil
		for _, t := range open {
			needs, t.linked = append(needs, t.linked...), nil
		}
	}
	r.targets = slices.DeleteFunc(r.targets, (*target).wrongGuess)
	r.checkDests()
}

func fingerprint(need pick.Need) string {
	text, _ := json.Marshal(need) // it holds only text and switches
	return string(text)
}

// choiceKey is the same for all needs that select the same files.
func choiceKey(need pick.Need) string {
	need.Origin, need.Test = pick.Origin{Role: need.Origin.Role}, ""
	return fingerprint(need)
}

// choose deals with a target's new needs, and returns the needs that they lead to.
func (r *run) choose(ctx context.Context, t *target) (linked []pick.Need) {
	defer func(started time.Time) { t.elapsed += time.Since(started) }(time.Now())
	if t.chosen == 0 {
		r.snapshot(ctx, t)
	}
	needs := t.needs[t.chosen:]
	t.chosen = len(t.needs)
	if t.refusal != nil {
		return nil
	}
	commit := pick.Commit{ID: t.snapshot.Commit, Files: t.snapshot.Files, Read: r.reader(ctx, t), Offline: r.HFHome != "" && !r.Online}
	for _, need := range needs {
		origin, key := need.Origin, choiceKey(need)
		c, ok := t.choices[key]
		if !ok {
			c.Choice, c.err = commit.Choose(need)
			t.choices[key] = c
			t.want(commit, c.Choice)
		}
		if c.err == nil && need.Dest != "" {
			c.err = t.addDest(c.Files, need.Dest, origin)
		}
		if c.err != nil {
			t.fail(c.err, origin)
		}
		for _, next := range c.Needs {
			next.Origin.File, next.Origin.Test = origin.File, origin.Test
			next.Test = need.Test
			linked = append(linked, next)
		}
	}
	return linked
}

func (r *run) snapshot(ctx context.Context, t *target) {
	req := api.SnapshotRequest{Repo: t.repo, Revision: t.revision, DryRun: r.DryRun, Update: r.Update}
	if !r.Update {
		req.Commit = r.locked[lockKey{t.repo.Key(), t.revision}].Commit
	}
	t.locked = req.Commit != ""
	if !t.locked && !r.Update && len(r.locked) > 0 && !hub.IsCommit(t.revision) {
		t.note(r.Lock + " does not have it yet, so today's commit is used")
	}
	t.refusal = r.retry(ctx, t.name(), func() (err error) {
		t.snapshot, err = r.Client.Snapshot(ctx, req)
		return err
	})
	switch {
	case t.refusal != nil && t.locked:
		t.fail(fmt.Errorf("locked to %s by %s (--update renews that): %w", req.Commit, r.Lock, explain(t.refusal)))
	case isNotFound(t.refusal) && t.repo.Kind == hub.Model && t.needs[0].Origin.Role == pick.RoleListed:
		t.fail(fmt.Errorf("%w; if it is a dataset, write datasets/%s", explain(t.refusal), t.repo.ID))
	case t.refusal != nil:
		t.fail(explain(t.refusal))
	case t.snapshot.Stale && r.Update && !hub.IsCommit(t.revision):
		t.fail(fmt.Errorf("upstream could not confirm where %s points now, which --update needs: try again when it answers", cmp.Or(t.revision, hub.DefaultRevision)))
	case t.snapshot.Stale:
		t.note("upstream could not confirm the commit, so it is the last one known")
	}
	if t.snapshot.Unshared != "" {
		t.note("the lock holds only for a job with this HF_TOKEN, since " + t.snapshot.Unshared)
	}
}

// reader reads a target's files through the cache, each once.
func (r *run) reader(ctx context.Context, t *target) func(path string) ([]byte, error) {
	type outcome struct {
		content []byte
		err     error
	}
	read := map[string]outcome{}
	return func(path string) ([]byte, error) {
		o, ok := read[path]
		if !ok {
			o.err = explain(r.retry(ctx, t.name(), func() error {
				body, err := r.Client.Open(ctx, t.repo, t.snapshot.Commit, path)
				if err != nil {
					return err
				}
				defer body.Close()
				o.content, err = io.ReadAll(io.LimitReader(body, pick.MaxReadSize))
				return err
			}))
			read[path] = o
		}
		return o.content, o.err
	}
}

func (t *target) want(commit pick.Commit, c pick.Choice) {
	for _, path := range c.Files {
		if found, ok := commit.Find(path); ok && t.files[path] == nil {
			t.files[path] = &file{File: found}
		}
	}
	for _, path := range c.Headers {
		t.headers[path] = true
	}
	for _, note := range c.Notes {
		t.note(note)
	}
	t.doubts = append(t.doubts, c.Doubts...)
}

// addDest takes a folder, or a path that ends in '/', for the place to put the file in.
func (t *target) addDest(files []string, place string, origin pick.Origin) error {
	if len(files) != 1 {
		return fmt.Errorf("dest takes a single file, but %d are selected: name one under files", len(files))
	}
	if rest, ok := strings.CutPrefix(place, "~/"); ok {
		home, err := os.UserHomeDir()
		if err != nil {
			return fmt.Errorf("dest %s: %w", place, err)
		}
		place = home + "/" + rest
	}
	if info, err := os.Stat(place); strings.HasSuffix(place, "/") || err == nil && info.IsDir() {
		if !hub.ValidPath(files[0]) {
			return fmt.Errorf("the name %q would lead out of %s", files[0], place)
		}
		place = filepath.Join(place, path.Base(files[0]))
	} else if err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("dest %s is neither a file nor a folder", place)
	}
	place, err := filepath.Abs(place)
	if err == nil {
		t.dests = append(t.dests, dest{file: t.files[files[0]], path: place, origin: origin})
	}
	return err
}

// checkDests keeps the first of the entries that share a destination.
func (r *run) checkDests() {
	taken := map[string]content{}
	for _, t := range r.targets {
		t.dests = slices.DeleteFunc(t.dests, func(d dest) bool {
			first, ok := taken[d.path]
			if !ok {
				taken[d.path] = t.contentOf(d.file)
			} else if first != t.contentOf(d.file) {
				t.fail(errors.New("another entry puts a different file at "+d.path), d.origin)
			}
			return ok
		})
	}
}
