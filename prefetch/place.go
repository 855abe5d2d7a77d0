package prefetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"hfcache/internal/hub"
	"hfcache/internal/report"
	"hfcache/internal/retry"
	"hfcache/storage/digest"
	"hfcache/storage/dir"
	"hfcache/storage/hfhome"
	"hfcache/storage/layout"
)

// HomeResult is what a run did in --hf-home. Each file counts in one of the first three.
type HomeResult struct {
	Linked      int    `json:"linked"` // by hard link or reflink
	Copied      int    `json:"copied"`
	Present     int    `json:"present"` // there already
	LinkedBytes int64  `json:"linked_bytes"`
	CopiedBytes int64  `json:"copied_bytes"`
	NotLinked   string `json:"not_linked,omitempty"` // why files were copied
	Mended      int    `json:"mended"`               // replaced, since their content was wrong
	// RemovedBytes went with old snapshots, to make room on the home's disk.
	RemovedBytes int64 `json:"removed_bytes"`
}

func (h *HomeResult) summary() string {
	text := fmt.Sprintf("In --hf-home: %s linked (%s), %d copied (%s), %d there already.",
		report.Count(h.Linked, "file", "files"), report.Size(h.LinkedBytes), h.Copied, report.Size(h.CopiedBytes), h.Present)
	if h.NotLinked != "" {
		text += " Not linked: " + h.NotLinked + "."
	}
	if h.RemovedBytes > 0 {
		text += " Old snapshots of " + report.Size(h.RemovedBytes) + " made room."
	}
	return text
}

// placement is one file to put into a snapshot of the clients' cache, or at dest if that is set.
type placement struct {
	target   *target
	file     *file
	snapshot hfhome.Snapshot
	dest     string

	outcome hfhome.Outcome
	kept    []string // where the bytes are that stood in its place
	err     error
}

// placements groups the files to write by content, so that each is downloaded once.
func (r *run) placements(wanted func(*file) bool) [][]*placement {
	var groups [][]*placement
	index := map[content]int{}
	add := func(p *placement) {
		if !wanted(p.file) {
			return
		}
		key := p.target.contentOf(p.file)
		if _, ok := index[key]; !ok {
			index[key], groups = len(groups), append(groups, nil)
		}
		groups[index[key]] = append(groups[index[key]], p)
	}
	// The clients' cache comes first: a dest may be edited, so it is no source.
	for _, t := range r.targets {
		if r.home == nil {
			break
		}
		snapshots := t.homeSnapshots()
		for _, f := range t.files {
			for _, s := range snapshots {
				add(&placement{target: t, file: f, snapshot: s})
			}
		}
	}
	for _, t := range r.targets {
		for _, d := range t.dests {
			add(&placement{target: t, file: d.file, dest: d.path})
		}
	}
	return groups
}

// place writes the cached files into --hf-home and to their destinations.
func (r *run) place(ctx context.Context) {
	groups := r.placements(func(f *file) bool { return f.done })
	var total int64
	for _, group := range groups {
		total += group[0].file.Size
	}
	r.progress = r.startProgress("written", total)
	defer r.progress.stop()
	r.askForLinks(ctx, slices.Concat(groups...))
	if r.home != nil {
		defer r.home.BarRemoval()()
	}
	each(ctx, groups, func(group []*placement) { r.placeGroup(ctx, group) })
	for _, p := range slices.Concat(groups...) {
		p.target.noteKept(cmp.Or(p.dest, p.file.Path+" in "+r.HFHome), p.kept...)
	}
	if ctx.Err() != nil {
		return
	}

	errs, mended := map[*target]map[string]error{}, map[string]bool{}
	for _, p := range slices.Concat(groups...) {
		switch {
		case p.dest != "" && p.err != nil:
			p.target.fail(p.err)
		case p.err != nil:
			if errs[p.target] == nil {
				errs[p.target] = map[string]error{}
			}
			errs[p.target][p.file.Path] = adviseSharing(p.err)
		case p.dest == "":
			r.placed.add(p)
			if p.outcome.Mended {
				mended[p.file.blob] = true
			}
		}
	}
	if r.Store != nil && r.placed.CopiedBytes > 0 {
		r.Store.Disk.CountCopies(r.HFHome, r.placed.CopiedBytes)
	}
	r.reportMended(mended)
	each(ctx, r.targets, func(t *target) {
		t.failFiles("not in "+r.HFHome, errs[t])
		if r.home != nil && t.warmed && errs[t] == nil {
			r.finish(t)
		}
	})
}

// noteKept warns that something else stood in the place of a file, and says where it is now.
func (t *target) noteKept(file string, kept ...string) {
	for _, path := range kept {
		t.note(report.Kept(file, path))
	}
}

// askForLinks asks about each file as the job's client would, so that the cache
// puts it among the home's blobs. Only the snapshots are then left to lay out.
func (r *run) askForLinks(ctx context.Context, placements []*placement) {
	each(ctx, placements, func(p *placement) {
		if r.Linking != nil && p.dest == "" {
			repo := hub.Repo{Kind: p.target.repo.Kind, ID: p.snapshot.ID}
			_ = r.Linking.AskAsJob(ctx, repo, p.snapshot.Commit, p.file.Path) // what is missing is copied
		}
	})
}

func (h *HomeResult) add(p *placement) {
	switch p.outcome.How {
	case hfhome.Present:
		h.Present++
	case hfhome.Linked, hfhome.Cloned:
		h.Linked++
		h.LinkedBytes += p.file.Size
	case hfhome.Copied:
		h.Copied++
		h.CopiedBytes += p.file.Size
		if h.NotLinked == "" && p.outcome.NotLinked != nil {
			h.NotLinked = whyCopied(p.outcome.NotLinked)
		}
	}
	if p.outcome.Mended {
		h.Mended++
	}
}

func whyCopied(err error) string {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "the cache's files are not in --dir on this machine"
	case errors.Is(err, syscall.EXDEV):
		return "the cache's directory is on another file system or mount"
	case errors.Is(err, fs.ErrPermission):
		return "the files are another user's, or the file system has no hard links"
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno
	}
	return err.Error()
}

// reportMended warns of files that had been changed. Other homes had the same
// change if they link to the same files.
func (r *run) reportMended(keys map[string]bool) {
	if len(keys) == 0 {
		return
	}
	r.warnf("replaced %s in %s whose content was wrong: if a job wrote there, mount the home read-only or run jobs as another user than root",
		report.Count(r.placed.Mended, "file", "files"), r.HFHome)
	if r.Store == nil {
		return
	}
	others, err := r.Store.Disk.MendHomes(keys)
	if len(others) > 0 {
		r.warnf("replaced %s with the same change in other homes, such as %s", report.Count(len(others), "file", "files"), others[0].Path)
	}
	for _, other := range others {
		for _, kept := range other.Kept {
			r.warnf("%s", report.Kept(other.Path, kept))
		}
	}
	if err != nil {
		r.warnf("other homes may have the same change, and could not be mended: %v", err)
	}
}

func (r *run) placeGroup(ctx context.Context, group []*placement) {
	var local string
	if path, ok := layout.Intact(r.CacheDir, group[0].file.blob); ok {
		local = path
	}
	shown := &countingWriter{meter: r.progress.overall, limit: group[0].file.Size}
	defer shown.fill()
	findInHome := func(p *placement) {
		if local == "" && p.dest == "" {
			local, _ = r.home.Find(p.snapshot, p.file.homeEntry())
		}
	}
	for _, p := range group {
		findInHome(p)
	}
	for _, p := range group {
		src := hfhome.Source{Path: local, Write: func(w io.Writer) error { return r.download(ctx, p, io.MultiWriter(w, shown)) }}
		p.err = r.retry(ctx, p.target.name(), func() (err error) {
			if p.dest == "" {
				p.outcome, err = r.home.Put(p.snapshot, p.file.homeEntry(), src)
				p.kept = append(p.kept, p.outcome.Kept...)
				return err
			}
			return p.writeDest(src)
		})
		findInHome(p)
	}
}

// writeDest copies a file to its dest. It never makes a hard link, so the copy may be edited.
func (p *placement) writeDest(src hfhome.Source) error {
	if p.file.homeEntry().IsAt(p.dest) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(p.dest), os.ModePerm); err != nil {
		return err
	}
	kept, err := dir.Output{Path: p.dest, Write: src.CopyTo, CloneOf: src.Path}.Save()
	if kept != "" {
		p.kept = append(p.kept, kept)
	}
	return err
}

// download copies a file from the cache, and fails unless it arrived intact.
func (r *run) download(ctx context.Context, p *placement, w io.Writer) error {
	body, err := r.Client.Open(ctx, p.target.repo, p.target.snapshot.Commit, p.file.Path)
	if err != nil {
		return err
	}
	defer body.Close()
	err = p.file.homeEntry().Verify(io.TeeReader(body, w))
	if errors.Is(err, digest.ErrCorrupt) {
		return retry.After(0, fmt.Errorf("%w: run `hfcache verify` on the cache", err))
	}
	return err
}
