package hfhome

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"hfcache/storage/dir"
)

// lockPatience bounds the wait for the home's lock: its holder may be frozen.
const lockPatience = 2 * time.Second

// Home is the hub folder of an HF_HOME. Files appear there in one step, so it is
// safe beside clients and other writers.
type Home struct {
	// Purpose may be set before the first file is added.
	Purpose Purpose

	dir      string
	symlinks bool
	fileMode fs.FileMode // what a client's new file would get

	mu      sync.Mutex
	folders map[string]*folder
}

// Snapshot names a commit of a repo, with the ID in the spelling that clients will use.
type Snapshot struct{ Kind, ID, Commit string }

// How is the way in which a file came into a home.
type How int

// The ways.
const (
	Present How = iota // it was there already
	Cloned             // by reflink
	Linked             // by hard link
	Copied
)

// Outcome is what Put did.
type Outcome struct {
	How       How
	NotLinked error // why it was copied, although it is linkable
	Mended    bool  // a file with other content was in its place
	// Kept is where that content is now, unless hfcache had written it.
	Kept []string
}

// Open creates the hub folder in hfHome if need be, and checks that it can be written.
func Open(hfHome string) (*Home, error) {
	h := At(hfHome)
	if err := makeHub(h.dir); err != nil {
		return nil, err
	}
	hub, err := os.OpenRoot(h.dir)
	if err != nil {
		return nil, err
	}
	defer hub.Close()
	if h.fileMode, err = dir.NewFileMode(hub); err != nil {
		return nil, err
	}
	probe := dir.TempIn(".")
	h.symlinks = hub.Symlink(".", probe) == nil
	if h.symlinks {
		err = hub.Remove(probe)
	}
	return h, err
}

// At returns a Home that is not to be added to. It creates nothing.
func At(hfHome string) *Home {
	return &Home{dir: filepath.Join(hfHome, "hub"), folders: map[string]*folder{}}
}

// RealPath is the one name of a home, whichever links lead to it or to its hub folder.
func RealPath(hfHome string) (string, error) {
	hub, err := filepath.EvalSymlinks(At(hfHome).Dir())
	if err == nil && filepath.Base(hub) == "hub" {
		return filepath.Dir(hub), nil
	}
	return filepath.EvalSymlinks(hfHome)
}

// Dir is the hub folder.
func (h *Home) Dir() string { return h.dir }

// BarRemoval keeps Remove away, in all processes, until release is called. Those who add
// files call it first: a file that they find must not go before their snapshot links to it.
func (h *Home) BarRemoval() (release func()) {
	unlock, _ := h.lock(syscall.LOCK_SH, lockPatience) // a frozen Remove must not stop a job
	h.forgetFolders()
	return func() {
		unlock()
		for _, f := range h.forgetFolders() {
			if f.superseded() > maxSuperseded {
				unlock, ok := h.lock(syscall.LOCK_EX, 0)
				if ok {
					_ = readFolder(f.dir).rewrite() // the longer file says the same
				}
				unlock()
			}
		}
	}
}

// lock locks the hub folder. On a file system that has no locks, it succeeds.
func (h *Home) lock(how int, patience time.Duration) (unlock func(), ok bool) {
	// NFS keeps a lock on a folder within one host, and does not need it open for writing.
	hub, err := os.OpenFile(h.dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return func() {}, false
	}
	err = dir.Lock(hub, how, patience)
	return func() { _ = hub.Close() }, err == nil || errors.Is(err, dir.ErrNoLocks)
}

func (h *Home) folder(s Snapshot) *folder {
	h.mu.Lock()
	defer h.mu.Unlock()
	repoDir := h.in(s)
	if h.folders[repoDir] == nil {
		h.folders[repoDir] = readFolder(repoDir)
	}
	return h.folders[repoDir]
}

func (h *Home) forgetFolders() map[string]*folder {
	h.mu.Lock()
	defer h.mu.Unlock()
	folders := h.folders
	h.folders = map[string]*folder{}
	return folders
}

// Locate returns a regular file with an entry's name and size, in its snapshot
// or among the repo's blobs. That is all that clients check, and proves nothing
// about the content.
func (h *Home) Locate(s Snapshot, e Entry) (file string, ok bool) {
	pointer, blob, err := names(s, e)
	for _, name := range []string{pointer, blob} {
		if err == nil && hasSize(h.in(s, name), e.Size) {
			file, err := filepath.EvalSymlinks(h.in(s, name))
			return file, err == nil
		}
	}
	return "", false
}

// Find is Locate for a file that has the right content.
func (h *Home) Find(s Snapshot, e Entry) (file string, ok bool) {
	pointer, blob, err := names(s, e)
	if err != nil {
		return "", false
	}
	f := h.folder(s)
	for _, name := range slices.Compact([]string{f.behind(pointer, blob), blob}) {
		if f.intact(s, name, e, "") {
			file, err := filepath.EvalSymlinks(f.path(name))
			return file, err == nil
		}
	}
	return "", false
}

// Put adds a file to a snapshot by reflink, else hard link if it IsLinkable, else copy,
// unless it is there with the right content. Without symbolic links the snapshot has the
// file itself. Other bytes that were in its place are kept aside.
func (h *Home) Put(s Snapshot, e Entry, src Source) (out Outcome, err error) {
	pointer, blob, err := names(s, e)
	if err != nil {
		return out, err
	}
	f := h.folder(s)
	current := f.behind(pointer, blob)
	present := f.intact(s, current, e, src.Path)
	if present && !f.sharesEditable(current, e) {
		return out, nil
	}
	w, err := f.newWriter(h.fileMode)
	if err != nil {
		return out, err
	}
	defer w.close()
	w.hardLinks = h.Purpose != ForOneJob && IsLinkable(e.Path, e.Size)
	if present {
		return w.placeContent(s.Commit, current, e, src)
	}
	mended := exists(f.path(pointer))
	defer func() { out.Mended, out.Kept = mended, w.kept }()
	hasBlob := current != blob && (h.Purpose == ForOneJob && hasSize(f.path(blob), e.Size) || f.intact(s, blob, e, src.Path))
	if !h.symlinks || blob == "" {
		if hasBlob {
			src.Path, _ = filepath.EvalSymlinks(f.path(blob)) // if it just vanished, src.Write remains
		}
		return w.placeContent(s.Commit, pointer, e, src)
	}
	if !hasBlob {
		mended = mended || exists(f.path(blob))
		if out, err = w.placeContent(s.Commit, blob, e, src); err != nil {
			return out, err
		}
	}
	if current == blob {
		return out, nil
	}
	link := func(temp string) error { return w.root.Symlink(linkTarget(pointer, blob), temp) }
	return out, w.place(&receipt{Commit: s.Commit, File: pointer}, e.Path, link)
}

// sharesEditable reports whether hfcache has hard-linked a file that jobs may edit, as earlier releases did.
func (f *folder) sharesEditable(name string, e Entry) bool {
	info, err := os.Lstat(f.path(name))
	return err == nil && !IsLinkable(e.Path, e.Size) && isReadOnly(info) && dir.IsLinked(info) && f.file(name).owns(info)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func linkTarget(pointer, blob string) string {
	return strings.Repeat("../", strings.Count(pointer, "/")) + blob
}

// behind returns blob if pointer is the usual link to it, and else pointer.
func (f *folder) behind(pointer, blob string) string {
	if target, _ := os.Readlink(f.path(pointer)); blob != "" && target == linkTarget(pointer, blob) {
		return blob
	}
	return pointer
}

// intact reports whether a file has an entry's content. It hashes the file, unless that is a
// hard link of the checked file at trusted, or is unchanged since it was placed or hashed.
func (f *folder) intact(s Snapshot, name string, e Entry, trusted string) bool {
	info, err := os.Stat(f.path(name))
	if err != nil || !info.Mode().IsRegular() || info.Size() != e.Size {
		return false
	}
	if source, err := os.Stat(trusted); err == nil && os.SameFile(source, info) {
		return true
	}
	known, key := f.file(name), e.ContentKey()
	switch {
	case key == "":
		return known.File == "" || known.unchanged(info)
	case known.Key == key && known.unchanged(info):
		return true
	case !e.IsAt(f.path(name)):
		return false
	}
	// Without the receipt it is only hashed again.
	_ = f.noteFile(receipt{Commit: s.Commit, File: name, Key: key, Found: !known.owns(info), Cloned: known.Cloned, Job: known.Job}, info)
	return true
}

// names returns an entry's places in its repo's folder, and refuses any that
// would lead out of it. blob is empty when the ETag, which a mirror may make up,
// cannot name a file.
func names(s Snapshot, e Entry) (pointer, blob string, err error) {
	if err := cmp.Or(s.check(), checkPath(e.Path)); err != nil {
		return "", "", err
	}
	if checkPath(e.ETag) == nil && !strings.Contains(e.ETag, "/") && len(e.ETag) < 200 {
		blob = path.Join(blobsDir, e.ETag)
	}
	return path.Join(snapshotsDir, s.Commit, e.Path), blob, nil
}

func (h *Home) in(s Snapshot, parts ...string) string {
	return filepath.Join(h.dir, FolderName(s.Kind, s.ID), filepath.Join(parts...))
}

func (s Snapshot) check() error {
	if _, _, ok := parseFolderName(FolderName(s.Kind, s.ID)); !ok || !isCommit(s.Commit) {
		return fmt.Errorf("%s/%s at %q is not a commit of a repo", s.Kind, s.ID, s.Commit)
	}
	return nil
}

func checkPath(path string) error {
	if !fs.ValidPath(path) || path == "." {
		return fmt.Errorf("the name %q would lead out of its folder", path)
	}
	return nil
}
