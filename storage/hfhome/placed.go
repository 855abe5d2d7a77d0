package hfhome

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// ErrBusy means that a snapshot stays, because a prefetch, a job or a ref needs it.
var ErrBusy = errors.New("a prefetch or a job is using it")

// Placed is a snapshot that holds files which hfcache placed.
type Placed struct {
	Snapshot
	Refs  []string  // that point to it, unless ForJobs is set
	Used  time.Time // when it was last prefetched, or used by a job
	Until time.Time // the end of the longest --keep that it was prefetched with
	Files []Content
	// ForJobs is set if only jobs have brought it. Then its refs do not keep it.
	ForJobs bool
}

// Content is a file that hfcache placed, and that takes room.
type Content struct {
	Key     string // "" if no hash is known
	Info    fs.FileInfo
	Cloned  bool
	Foreign bool // a link that hfcache did not place leads to it, so it stays

	name string
}

// Inode identifies a file on its file system, whatever its names.
func (c Content) Inode() uint64 { return c.Info.Sys().(*syscall.Stat_t).Ino }

// IsLastLink reports, of content that Remove returns, whether its bytes went with it.
func (c Content) IsLastLink() bool { return c.links() == 1 }

//nolint:unconvert // the type differs between systems
func (c Content) links() uint64 { return uint64(c.Info.Sys().(*syscall.Stat_t).Nlink) }

// Placed lists the snapshots with files of hfcache's, the least recently used first.
func (h *Home) Placed() ([]Placed, error) {
	var all []Placed
	err := h.eachFolder(func(repo Snapshot, f *folder, root *os.Root) error {
		if f.lines > 0 {
			all = append(all, f.placed(root, repo)...)
		}
		return nil
	})
	slices.SortStableFunc(all, func(a, b Placed) int { return a.Used.Compare(b.Used) })
	return all, err
}

func (h *Home) eachFolder(visit func(repo Snapshot, f *folder, root *os.Root) error) error {
	entries, err := os.ReadDir(h.dir)
	for _, entry := range entries {
		kind, id, ok := parseFolderName(entry.Name())
		if !ok {
			continue
		}
		dir := filepath.Join(h.dir, entry.Name())
		if root, openErr := openFolder(dir); openErr == nil {
			err = errors.Join(err, visit(Snapshot{Kind: kind, ID: id}, readFolder(dir), root), root.Close())
		}
	}
	return err
}

// pointer is a file of a snapshot.
type pointer struct {
	commit, name string
	content      string // the name of the file that holds its bytes
	info         fs.FileInfo
}

func pointers(root *os.Root) (all []pointer) {
	walkFiles(root, snapshotsDir, func(name string, info fs.FileInfo) {
		p := pointer{commit: strings.Split(name, "/")[1], name: name, content: name, info: info}
		if target, err := root.Readlink(name); err == nil {
			p.content = path.Join(blobsDir, path.Base(target))
		}
		all = append(all, p)
	})
	return all
}

// walkFiles visits all but the folders below top, and follows no link.
func walkFiles(root *os.Root, top string, visit func(name string, info fs.FileInfo)) {
	_ = fs.WalkDir(root.FS(), top, func(name string, entry fs.DirEntry, err error) error { // what cannot be read is not removed
		if err == nil && !entry.IsDir() && name != top {
			if info, err := root.Lstat(name); err == nil {
				visit(name, info)
			}
		}
		return nil
	})
}

func (f *folder) placed(root *os.Root, repo Snapshot) (all []Placed) {
	contents := map[string]*Content{}
	for name, r := range f.files {
		if isContentName(name) {
			if info, err := root.Lstat(name); err == nil && info.Mode().IsRegular() && r.owns(info) {
				contents[name] = &Content{Key: r.Key, Info: info, Cloned: r.Cloned, name: name}
			}
		}
	}
	byCommit, linked := map[string]map[string]bool{}, map[string]bool{}
	add := func(commit, name string) {
		if byCommit[commit] == nil {
			byCommit[commit] = map[string]bool{}
		}
		byCommit[commit][name], linked[name] = true, true
	}
	for _, p := range pointers(root) {
		if c := contents[p.content]; c != nil && isCommit(p.commit) {
			c.Foreign = c.Foreign || !f.files[p.name].owns(p.info) && !f.files[p.content].Job
			add(p.commit, p.content)
		}
	}
	for name := range contents {
		if !linked[name] { // a crash came between, or someone removed the snapshot
			add(f.files[name].Commit, name)
		}
	}
	// A running job takes the opening of a ref for a use, so they are read only where they matter.
	refs := sync.OnceValue(func() map[string][]string { return f.refsByCommit(root) })
	for _, commit := range slices.Sorted(maps.Keys(byCommit)) {
		repo.Commit = commit
		r := f.snapshots[commit]
		p := Placed{Snapshot: repo, Used: r.Used, Until: r.Until, ForJobs: r.Job}
		if !p.ForJobs {
			p.Refs = refs()[commit]
		}
		for _, name := range slices.Sorted(maps.Keys(byCommit[commit])) {
			p.Files = append(p.Files, *contents[name])
		}
		all = append(all, p)
	}
	return all
}

func isContentName(name string) bool {
	return fs.ValidPath(name) && (path.Dir(name) == blobsDir || strings.HasPrefix(name, snapshotsDir+"/"))
}

func (f *folder) refsByCommit(root *os.Root) map[string][]string {
	refs := map[string][]string{}
	walkFiles(root, refsDir, func(name string, _ fs.FileInfo) {
		revision := strings.TrimPrefix(name, refsDir+"/")
		commit := f.refCommit(revision)
		refs[commit] = append(refs[commit], revision)
	})
	return refs
}

// place is where content lies in a home.
type place struct{ kind, id, name string }

// Spare returns those of a home's snapshots that may go when room is short. One
// stays if it was prefetched and a ref points to it, if all its files are held, or if it has a held file
// that no such snapshot of its repo has.
func Spare(placed []Placed, held func(Placed, Content) bool) (spare []Placed) {
	safe := map[place]bool{}
	for _, p := range placed {
		if len(p.Refs) == 0 && slices.ContainsFunc(p.Files, func(c Content) bool { return !held(p, c) }) {
			spare = append(spare, p)
			continue
		}
		for _, c := range p.Files {
			safe[place{p.Kind, p.ID, c.name}] = true
		}
	}
	return slices.DeleteFunc(spare, func(p Placed) bool {
		return slices.ContainsFunc(p.Files, func(c Content) bool { return held(p, c) && !safe[place{p.Kind, p.ID, c.name}] })
	})
}

// MarkLinkedElsewhere makes Foreign the content that has a hard link outside its home.
func MarkLinkedElsewhere(placed []Placed) {
	names, seen := map[uint64]uint64{}, map[place]bool{}
	for _, p := range placed {
		for _, c := range p.Files {
			if at := (place{p.Kind, p.ID, c.name}); !seen[at] {
				seen[at] = true
				names[c.Inode()]++
			}
		}
	}
	for _, p := range placed {
		for i, c := range p.Files {
			p.Files[i].Foreign = c.Foreign || c.links() > names[c.Inode()]
		}
	}
}

// Frees is the bytes of those files that only the spare snapshots have.
func Frees(placed, spare []Placed) (bytes int64) {
	sizes, going := map[uint64]int64{}, map[Snapshot]bool{}
	for _, p := range spare {
		going[p.Snapshot] = true
		for _, c := range p.Files {
			sizes[c.Inode()] = c.Info.Size()
		}
	}
	for _, p := range placed {
		for _, c := range p.Files {
			if c.Foreign || !going[p.Snapshot] {
				delete(sizes, c.Inode())
			}
		}
	}
	for _, size := range sizes {
		bytes += size
	}
	return bytes
}

// Remove takes hfcache's own files out of a snapshot, and returns the content that
// has left the home with them. It fails with ErrBusy if the snapshot has been
// prefetched or pointed to since it was listed, or if inUse says so while the home is
// locked. inUse may be nil. Refs that were listed go too.
func (h *Home) Remove(p Placed, inUse func() bool) (removed []Content, err error) {
	unlock, ok := h.lock(syscall.LOCK_EX, lockPatience/8)
	defer unlock()
	if !ok || inUse != nil && inUse() {
		return nil, ErrBusy
	}
	f := readFolder(h.in(p.Snapshot))
	root, err := openFolder(f.dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	refs := f.refsByCommit(root)[p.Commit]
	if !f.snapshots[p.Commit].Used.Equal(p.Used) || !p.ForJobs && !slices.Equal(refs, p.Refs) {
		return nil, ErrBusy
	}
	// Refs first, so that no job is led to a snapshot with gaps.
	for _, ref := range refs {
		if f.refs[ref].Commit == p.Commit {
			if err := removeWithParents(root, path.Join(refsDir, ref)); err != nil {
				return nil, err
			}
			delete(f.refs, ref)
		}
	}
	if p.ForJobs && p.Kind == "datasets" {
		if err := h.removePrepared(p.Commit); err != nil {
			return nil, err
		}
	}
	errs := []error{f.removeClientsPart(root, p, refs)}
	gone := map[string]fs.FileInfo{}
	drop := func(name string) {
		r := f.files[name]
		// A file that someone has edited stays, and is theirs from now on.
		if info, err := root.Lstat(name); err == nil && r.owns(info) && (r.unchanged(info) || r.hasContentAt(f.path(name))) {
			if err := removeWithParents(root, name); err != nil {
				errs = append(errs, err)
				return
			}
			gone[name] = info
		}
		delete(f.files, name)
	}
	for name := range f.files {
		if fs.ValidPath(name) && (name == path.Join(treesDir, p.Commit+".json") ||
			strings.HasPrefix(name, path.Join(snapshotsDir, p.Commit)+"/") || strings.HasPrefix(name, path.Join(absentDir, p.Commit)+"/")) {
			drop(name)
		}
	}
	linked := map[string]bool{}
	for _, other := range pointers(root) {
		linked[other.content] = true
	}
	for _, c := range p.Files {
		if !linked[c.name] {
			drop(c.name)
		}
		c.Info = gone[c.name]
		if c.Info != nil {
			removed = append(removed, c)
		}
	}
	delete(f.snapshots, p.Commit)
	return removed, errors.Join(append(errs, f.tidy(root))...)
}

// removeWithParents also removes the folders that have become empty.
func removeWithParents(root *os.Root, name string) error {
	err := root.Remove(name)
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if info, err := root.Lstat(dir); err != nil || !info.IsDir() || root.Remove(dir) != nil {
			break
		}
	}
	return err
}

// tidy saves the receipts, or removes the folder if they are all that it holds.
func (f *folder) tidy(root *os.Root) error {
	if info, err := root.Lstat(blobsDir); err == nil && info.IsDir() {
		_ = root.Remove(blobsDir) // unless it is empty, it stays
	}
	if entries, err := fs.ReadDir(root.FS(), "."); err != nil || len(entries) > 1 {
		return f.rewrite()
	}
	err := root.Remove(receiptsFile)
	_ = syscall.Rmdir(f.dir) // a client may just have come
	return err
}
