package prefetch

import (
	"cmp"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"io"
	"os"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/storage/hfhome"
)

// downloadSilence is how long a download from the cache may make no progress.
const downloadSilence = 2 * time.Minute

// placement is one file to put into the clients' cache, or at dest if that is set.
type placement struct {
	target *target
	file   *file
	dest   string
	err    error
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
		for _, f := range t.files {
			if r.HFHome != "" {
				add(&placement{target: t, file: f})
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
	each(ctx, groups, func(group []*placement) { r.placeGroup(ctx, group) })

	errs := map[*target]map[string]error{}
	for _, group := range groups {
		for _, p := range group {
			if p.err != nil && p.dest != "" {
				p.target.fail(fmt.Errorf("write %s: %w", p.dest, p.err))
			} else if p.err != nil {
				if errs[p.target] == nil {
					errs[p.target] = map[string]error{}
				}
				errs[p.target][p.file.Path] = p.err
			}
		}
	}
	each(ctx, r.targets, func(t *target) {
		if t.failFiles("not in "+r.HFHome, errs[t]); r.home != nil && t.warmed && errs[t] == nil {
			r.finish(t)
		}
	})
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
	if err := r.home.Finish(t.homeSnapshot(), t.revision, listing); err != nil {
		t.fail(fmt.Errorf("write to %s: %w", r.HFHome, err))
	}
}

func (r *run) placeGroup(ctx context.Context, group []*placement) {
	var local string
	if r.LocalBlob != nil && group[0].file.blob != "" {
		if path, ok := r.LocalBlob(group[0].file.blob); ok {
			local = path
		}
	}
	shown := &countingWriter{meter: r.progress.overall, limit: group[0].file.Size}
	defer shown.fill()
	for _, p := range group {
		if local == "" && r.home != nil {
			local, _ = r.home.Find(p.target.homeSnapshot(), homeEntry(p.file.File))
		}
	}
	for _, p := range group {
		src := hfhome.Source{Path: local, Write: func(w io.Writer) error { return r.download(ctx, p, io.MultiWriter(w, shown)) }}
		p.err = r.retry(ctx, p.target.name(), func() error {
			if p.dest == "" {
				return r.home.Put(p.target.homeSnapshot(), homeEntry(p.file.File), src)
			} else if holds(p.dest, p.file.File) {
				return nil
			}
			return hfhome.WriteFile(p.dest, src)
		})
		if local == "" && p.dest == "" {
			local, _ = r.home.Find(p.target.homeSnapshot(), homeEntry(p.file.File))
		}
	}
}

// download copies a file from the cache, and fails unless it arrived intact.
func (r *run) download(ctx context.Context, p *placement, w io.Writer) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(downloadSilence, func() { cancel(fmt.Errorf("%s stopped sending", r.Client.Endpoint())) })
	defer watchdog.Stop()
	body, err := r.Client.Open(ctx, p.target.repo, p.target.snapshot.Commit, p.file.Path)
	if err != nil {
		return err
	}
	defer body.Close()
	return verify(p.file.File, io.TeeReader(body, io.MultiWriter(w, feeder{watchdog})))
}

// feeder holds off a watchdog for as long as bytes arrive.
type feeder struct{ watchdog *time.Timer }

func (f feeder) Write(p []byte) (int, error) {
	f.watchdog.Reset(downloadSilence)
	return len(p), nil
}

// holds reports whether the file at path is known to have f's content.
func holds(path string, f api.File) bool {
	local, err := os.Open(path)
	if err != nil {
		return false
	}
	defer local.Close()
	info, err := local.Stat()
	_, want := digest(f)
	return err == nil && info.Size() == f.Size && want != "" && verify(f, local) == nil
}

// verify reads content, and checks it against f's size and any hash that f has.
func verify(f api.File, content io.Reader) error {
	hasher, want := digest(f)
	size, err := io.CopyBuffer(hasher, io.LimitReader(content, f.Size+1), make([]byte, min(f.Size+1, 1<<20)))
	if err != nil {
		return err
	}
	if size != f.Size {
		return fmt.Errorf("got %d bytes, expected %d", size, f.Size)
	}
	if got := hex.EncodeToString(hasher.Sum(nil)); got != cmp.Or(want, got) {
		return fmt.Errorf("its hash is %s, expected %s: run `hfcache verify` on the cache", got, want)
	}
	return nil
}

func digest(f api.File) (hasher hash.Hash, want string) {
	if hub.IsHex(f.SHA256, 64) {
		return sha256.New(), f.SHA256
	}
	hasher = sha1.New()
	_, _ = fmt.Fprintf(hasher, "blob %d\x00", f.Size)
	// The OID of an LFS file is that of its pointer, and is not its ETag.
	if hub.IsHex(f.OID, 40) && f.OID == f.ETag {
		want = f.OID
	}
	return hasher, want
}

func (t *target) homeSnapshot() hfhome.Snapshot {
	return hfhome.Snapshot{Kind: string(t.repo.Kind), ID: t.repo.ID, Commit: t.snapshot.Commit}
}

func homeEntry(f api.File) hfhome.Entry {
	return hfhome.Entry{Path: f.Path, Size: f.Size, ETag: f.ETag, BlobID: f.OID, SHA256: f.SHA256}
}
