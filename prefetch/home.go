package prefetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/internal/report"
	"hfcache/prefetch/pick"
	"hfcache/storage/digest"
	"hfcache/storage/dir"
	"hfcache/storage/hfhome"
)

// openHome checks --hf-home before anything is fetched.
func (r *run) openHome() (err error) {
	if r.HFHome == "" {
		return nil
	}
	if r.DryRun {
		r.home = hfhome.At(r.HFHome)
		return nil
	}
	if r.home, err = hfhome.Open(r.HFHome); err != nil {
		return fmt.Errorf("cannot write to --hf-home %s: %w", r.HFHome, adviseSharing(err))
	}
	r.home.Purpose = r.HomeFor
	if r.Store != nil && r.HomeFor != hfhome.ForOneJob { // that counts as part of its view
		if err := r.Store.Disk.AddHome(r.HFHome); err != nil {
			r.warnf("the files in %s will not count towards --max-size: %v", r.HFHome, err)
		}
	}
	return nil
}

func adviseSharing(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w (users who share a home need a common group, and `chmod -R g+w` and `g+s` on its folders)", err)
	}
	return err
}

// homeSnapshots are a target's places in the home. Offline, a client finds a repo
// only in the spelling that it was given, and `matrix` prints ids in lower case.
func (t *target) homeSnapshots() []hfhome.Snapshot {
	s := hfhome.Snapshot{Kind: string(t.repo.Kind), ID: t.repo.ID, Commit: t.snapshot.Commit}
	lower := s
	if slices.ContainsFunc(t.needs, func(n pick.Need) bool { return n.Origin.Test != "" && n.Origin.Role == pick.RoleModel }) {
		lower.ID = strings.ToLower(s.ID)
	}
	return slices.Compact([]hfhome.Snapshot{s, lower})
}

func homeEntry(f api.File) hfhome.Entry {
	return hfhome.Entry{Path: f.Path, Size: f.Size, ETag: f.ETag, BlobID: f.OID, SHA256: f.SHA256, Weights: pick.IsWeights(f.Path)}
}

func (f *file) homeEntry() hfhome.Entry {
	e := homeEntry(f.File)
	e.Key = f.blob
	return e
}

// inHome returns a file of the home that clients would take for f.
func (r *run) inHome(t *target, f api.File) (path string, ok bool) {
	for _, s := range t.homeSnapshots() {
		if path, ok := r.home.Locate(s, homeEntry(f)); ok {
			return path, true
		}
	}
	return "", false
}

// matchHome fits the selections to what the home has already.
func (r *run) matchHome(ctx context.Context) {
	each(ctx, r.targets, func(t *target) {
		if r.home == nil || t.refusal != nil || len(t.files) == 0 {
			return
		}
		for _, s := range t.homeSnapshots() {
			r.protectRef(ctx, t, s)
		}
		for _, f := range t.files {
			path, found := r.inHome(t, f.File)
			if key := f.homeEntry().ContentKey(); found && !f.Cached && key != "" && r.Store != nil && !r.DryRun && ctx.Err() == nil {
				f.Cached = r.adopt(path, digest.Blob{Key: digest.Key(key), Size: f.Size}) == nil // else it is fetched
			}
		}
	})
}

// adopt verifies a file of the home and stores it, by link if it can.
func (r *run) adopt(path string, blob digest.Blob) error {
	_, err := r.Store.Adopt(path, blob, func(src, dst string) (bool, error) {
		linked, err := dir.Link(src, dst)
		if err == nil && !linked && r.Remote {
			err = errors.ErrUnsupported
		}
		return linked, err
	})
	return err
}

// protectRef sees to it that a ref never moves to less than it had, since offline
// jobs may need all of that. The selection grows by what would be lost. But a run
// that wants no weights downloads none: it leaves the ref where it is, if the old
// snapshot serves it too and no lock file asks for the new one.
func (r *run) protectRef(ctx context.Context, t *target, s hfhome.Snapshot) {
	old := s
	old.Commit = r.home.Ref(s, t.revision).Commit
	if old.Commit == "" || old == s {
		return
	}
	had := r.home.Paths(old)
	lost := r.lostFiles(ctx, t, had, r.home.Paths(s))
	if len(lost) == 0 {
		return
	}
	var total, toFetch int64
	for _, f := range lost {
		if _, found := r.inHome(t, f); !found && !f.Cached && pick.IsWeights(f.Path) {
			toFetch += f.Size
		}
		total += f.Size
	}
	if toFetch > 0 && r.Lock == "" && t.weightless() && r.serves(ctx, t, old, had) {
		t.unmoved = append(t.unmoved, s)
		t.note(fmt.Sprintf("%s stays at %.12s in %s, which has weights that this run would not bring for %.12s: prefetch with weights to move it",
			t.revision, old.Commit, r.HFHome, s.Commit))
		return
	}
	for _, f := range lost {
		t.files[f.Path] = &file{File: f}
	}
	r.say(fmt.Sprintf("%s: adding %s (%s) that %s has at the old commit; `hfcache rm` ends that",
		t.name(), report.Count(len(lost), "file", "files"), report.Size(total), r.HFHome))
}

var shardNumber = regexp.MustCompile(`-\d+-of-\d+`)

// lostFiles returns the files of t's commit that take the place of those in had,
// and are neither selected nor present.
func (r *run) lostFiles(ctx context.Context, t *target, had, present []string) (lost []api.File) {
	wanted, has := map[string]bool{}, map[string]bool{}
	for _, path := range had {
		wanted[shardNumber.ReplaceAllString(path, "")] = true
	}
	for _, path := range present {
		has[path] = true
	}
	weights := false
	for _, f := range t.snapshot.Files {
		switch {
		case has[f.Path] || t.files[f.Path] != nil:
		case wanted[shardNumber.ReplaceAllString(f.Path, "")]:
			lost, has[f.Path] = append(lost, f), true
		default:
			continue
		}
		weights = weights || pick.IsWeights(f.Path)
	}
	if weights || t.repo.Kind != hub.Model || !slices.ContainsFunc(had, pick.IsWeights) {
		return lost
	}
	// The weights have other names now.
	commit := pick.Commit{ID: t.snapshot.Commit, Files: t.snapshot.Files, Read: r.reader(ctx, t), Offline: true}
	choice, _ := commit.Choose(pick.Need{Repo: t.repo, Model: &pick.Model{}}) // the commit may have none
	for _, path := range choice.Files {
		if f, ok := commit.Find(path); ok && !has[path] && t.files[path] == nil {
			lost = append(lost, f)
		}
	}
	return lost
}

func (t *target) weightless() bool {
	return !slices.ContainsFunc(t.selection().Files, pick.IsWeights) ||
		!slices.ContainsFunc(t.needs, func(n pick.Need) bool { return !n.Small && (n.Model == nil || n.Model.Format != "dummy") })
}

// serves reports whether an old snapshot has the selected files, as far as its
// commit has them, and all those that were asked for by name.
func (r *run) serves(ctx context.Context, t *target, old hfhome.Snapshot, had []string) bool {
	slices.Sort(had)
	lacks := func(path string) bool {
		_, found := slices.BinarySearch(had, path)
		return !found && t.files[path] != nil
	}
	if !slices.ContainsFunc(t.selection().Files, lacks) {
		return true
	}
	listed, err := r.Client.Snapshot(ctx, api.SnapshotRequest{Repo: t.repo, Revision: old.Commit, DryRun: true})
	return err == nil && !slices.ContainsFunc(listed.Files, func(f api.File) bool { return lacks(f.Path) }) &&
		!slices.ContainsFunc(t.needs, func(n pick.Need) bool { return slices.ContainsFunc(n.Files, lacks) })
}

// finish moves no ref to a snapshot with gaps: a job may be using the old one.
func (r *run) finish(t *target) {
	for _, f := range t.files {
		if !f.done {
			return
		}
	}
	if len(t.files) == 0 && len(t.failures) > 0 {
		return
	}
	listing := make([]hfhome.Entry, len(t.snapshot.Files))
	for i, f := range t.snapshot.Files {
		listing[i] = homeEntry(f)
	}
	for _, s := range t.homeSnapshots() {
		obstacle, err := r.home.Finish(s, listing, time.Now().Add(r.kept))
		if obstacle != "" && slices.ContainsFunc(listing, func(e hfhome.Entry) bool {
			_, found := r.home.Locate(s, e)
			return !found && strings.HasSuffix(e.Path, ".safetensors")
		}) {
			t.note("a client's own listing names weights that are absent, so vLLM will refuse the snapshot offline: delete " + obstacle)
		}
		if err == nil && !slices.Contains(t.unmoved, s) {
			err = r.moveRef(t, s)
		}
		if err != nil {
			t.fail(fmt.Errorf("write to %s: %w", r.HFHome, adviseSharing(err)))
		}
	}
}

func (r *run) moveRef(t *target, s hfhome.Snapshot) error {
	var lock string
	if r.Lock != "" {
		lock, _ = filepath.Abs(r.Lock)
		lock = cmp.Or(lock, r.Lock)
	}
	if old := r.home.Ref(s, t.revision); old.Lock != "" && old.Lock != lock && old.Commit != s.Commit {
		t.note(fmt.Sprintf("%s moves from %.12s to %.12s in %s, though the lock file %s had bound it: jobs that use that file need a prefetch with it, or a home of their own",
			t.revision, old.Commit, s.Commit, r.HFHome, old.Lock))
	}
	kept, err := r.home.Point(s, t.revision, lock)
	t.noteKept("the ref "+t.revision+" in "+r.HFHome, kept...)
	return err
}
