package hfhome

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Purpose says whom files are placed for.
type Purpose int

const (
	// ForPrefetch keeps a snapshot for as long as a ref points to it.
	ForPrefetch Purpose = iota
	// ForJobs lets a snapshot go by its last use, with the links and refs that clients have made for it.
	ForJobs
	// ForOneJob is for a cache that is new, and ends with its job. What it holds is not
	// hashed again. It gets no hard links, since a container may write there.
	ForOneJob
)

// Received notes that a repo's blobs have got a file for a job, either linked by the
// cache or downloaded by the client. From then on it is hfcache's to count and remove.
func (h *Home) Received(s Snapshot, e Entry, info fs.FileInfo, cloned bool) error {
	_, blob, err := names(s, e)
	if err != nil {
		return err
	}
	f := newFolder(h.in(s)) // adding needs no earlier receipts
	return cmp.Or(
		f.noteFile(receipt{Commit: s.Commit, File: blob, Key: e.ContentKey(), Cloned: cloned, Job: true}, info),
		f.note(receipt{Commit: s.Commit, Used: time.Now(), Job: true}))
}

// PlacedIn is Placed for the one repo with that folder.
func (h *Home) PlacedIn(repo string) []Placed {
	kind, id, ok := parseFolderName(repo)
	if !ok {
		return nil
	}
	root, err := openFolder(filepath.Join(h.dir, repo))
	if err != nil {
		return nil
	}
	defer root.Close()
	return readFolder(filepath.Join(h.dir, repo)).placed(root, Snapshot{Kind: kind, ID: id})
}

// MarkUsed notes that a job has used a snapshot.
func (h *Home) MarkUsed(s Snapshot) error {
	defer h.BarRemoval()()
	return h.folder(s).note(receipt{Commit: s.Commit, Used: time.Now(), Job: true})
}

// HasBlob reports whether one of the snapshot's files has this name among its repo's blobs.
func (p Placed) HasBlob(name string) bool {
	return slices.ContainsFunc(p.Files, func(c Content) bool { return path.Base(c.name) == name })
}

// removeClientsPart removes what clients have made for the files that a job has
// received: their links, and if the snapshot has nothing else, its refs, listing and markers.
func (f *folder) removeClientsPart(root *os.Root, p Placed, refs []string) (err error) {
	var links []string
	wholly := p.ForJobs
	for _, link := range pointers(root) {
		if link.commit != p.Commit || f.files[link.name].owns(link.info) {
			continue
		}
		received := f.files[link.content].Job && link.content != link.name
		if received && p.HasBlob(path.Base(link.content)) {
			links = append(links, link.name)
		} else {
			wholly = false
		}
	}
	if wholly {
		for _, ref := range refs {
			err = cmp.Or(err, removeIfThere(root, path.Join(refsDir, ref)))
		}
		links = append(links, path.Join(treesDir, p.Commit+".json"))
		walkFiles(root, path.Join(absentDir, p.Commit), func(name string, _ fs.FileInfo) { links = append(links, name) })
	}
	for _, name := range links {
		err = cmp.Or(err, removeIfThere(root, name))
	}
	return err
}

func removeIfThere(root *os.Root, name string) error {
	if err := removeWithParents(root, name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// removePrepared removes what the datasets library has made of a commit. Its tables
// name images and sounds by their paths in the snapshot, and it never checks those.
func (h *Home) removePrepared(commit string) error {
	home, err := os.OpenRoot(filepath.Dir(h.dir))
	if err != nil {
		return err
	}
	defer home.Close()
	prepared, err := fs.Glob(home.FS(), path.Join(DatasetsDir, "*/*/*", commit))
	for _, name := range prepared {
		err = cmp.Or(err, home.RemoveAll(name))
	}
	return err
}

// RefCommit returns the commit that a ref in a repo's folder points to, or "".
func RefCommit(repoDir, revision string) string { return newFolder(repoDir).refCommit(revision) }

// NameOfBlob names a file among a repo's blobs as owner/name/path, or else by its own path.
func NameOfBlob(repoDir, blob string) string {
	if root, err := openFolder(repoDir); err == nil {
		defer root.Close()
		_, id, _ := parseFolderName(filepath.Base(repoDir))
		for _, link := range pointers(root) {
			if link.content == path.Join(blobsDir, blob) {
				return id + strings.TrimPrefix(link.name, path.Join(snapshotsDir, link.commit))
			}
		}
	}
	return filepath.Join(repoDir, blobsDir, blob)
}
