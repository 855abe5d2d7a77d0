package hfhome

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"

	"hfcache/storage/dir"
)

// Claim writes receipts for files that have none, which makes them hfcache's. It takes
// the read-only blobs for which keyOf knows a key, and the links to them.
func (h *Home) Claim(keyOf func(etag string, info fs.FileInfo) string) (files int, err error) {
	defer h.BarRemoval()()
	err = h.eachFolder(func(_ Snapshot, f *folder, root *os.Root) (err error) {
		claimed := map[string]bool{}
		for _, p := range pointers(root) {
			info, statErr := root.Lstat(p.content)
			if statErr != nil || !isReadOnly(info) || !isCommit(p.commit) || p.content == p.name {
				continue
			}
			if key := keyOf(path.Base(p.content), info); key != "" && !f.files[p.content].owns(info) {
				err = cmp.Or(err, f.noteFile(receipt{Commit: p.commit, File: p.content, Key: key}, info))
				claimed[p.content] = true
				files++
			}
			if claimed[p.content] {
				err = cmp.Or(err, f.noteFile(receipt{Commit: p.commit, File: p.name}, p.info), f.claimSnapshot(root, p))
			}
		}
		return err
	})
	return files, err
}

// claimSnapshot takes what came with a snapshot's files: its listing, markers and refs.
func (f *folder) claimSnapshot(root *os.Root, p pointer) (err error) {
	if _, known := f.snapshots[p.commit]; known {
		return nil
	}
	claim := func(name string, info fs.FileInfo) {
		err = cmp.Or(err, f.noteFile(receipt{Commit: p.commit, File: name}, info))
	}
	walkFiles(root, path.Join(absentDir, p.commit), claim)
	listing := path.Join(treesDir, p.commit+".json")
	if info, err := root.Lstat(listing); err == nil {
		claim(listing, info)
	}
	for _, ref := range f.refsByCommit(root)[p.commit] {
		err = cmp.Or(err, f.note(receipt{Commit: p.commit, Ref: ref}))
	}
	return cmp.Or(err, f.note(receipt{Commit: p.commit, Used: p.info.ModTime()}))
}

// Damage is a file of hfcache's whose content was wrong.
type Damage struct {
	Path   string
	Mended bool // else it has been removed
	// Kept is where its content is now, if someone had written that.
	Kept []string
}

// Mend checks the files that hfcache placed. A bad one is replaced by the file that
// source gives for its key, or else removed. suspect picks those to hash; changed
// says that the file has been written since it was placed.
func (h *Home) Mend(suspect func(c Content, changed bool) bool, source func(key string) (path string, ok bool)) (damage []Damage, err error) {
	defer h.BarRemoval()()
	err = h.eachFolder(func(_ Snapshot, f *folder, root *os.Root) (err error) {
		for _, name := range slices.Sorted(maps.Keys(f.files)) {
			r := f.files[name]
			info, statErr := root.Lstat(name)
			if statErr != nil || r.Key == "" || r.Found || !isContentName(name) || !info.Mode().IsRegular() {
				continue
			}
			if !suspect(Content{Key: r.Key, Info: info}, !r.unchanged(info)) || r.hasContentAt(f.path(name)) {
				continue
			}
			good, ok := source(r.Key)
			w := &writer{folder: f, root: root, mode: info.Mode().Perm(), hardLinks: r.Size >= minShared && (isReadOnly(info) || dir.IsLinked(info))}
			if ok {
				err = errors.Join(err, w.restore(r, info, good))
			} else {
				err = errors.Join(err, w.withdraw(name))
			}
			damage = append(damage, Damage{Path: f.path(name), Mended: ok, Kept: w.kept})
		}
		return err
	})
	return damage, err
}

// restore puts the content of good in the place of a bad file. The home may be another user's.
func (w *writer) restore(r receipt, bad fs.FileInfo, good string) error {
	out, err := w.placeContent(r.Commit, r.File, Entry{Path: r.File, Key: r.Key}, Source{Path: good})
	if err == nil && out.How != Linked {
		dir.Inherit(w.root, r.File, bad)
	}
	return err
}

// withdraw takes a bad file out of the clients' sight.
func (w *writer) withdraw(name string) error {
	if err := w.keepAside(name, name); err != nil {
		return err
	}
	if err := w.root.Remove(name); !errors.Is(err, fs.ErrNotExist) { // keeping it may have moved it
		return err
	}
	return nil
}
