package link

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"hfcache/storage/digest"
	"hfcache/storage/dir"
	"hfcache/storage/hfhome"
	"hfcache/storage/view"
)

// errNotCached means that the cache lacks a file.
var errNotCached = errors.New("the file is not cached")

// give puts a cached file at the client's blobs/ETAG, in the way that suits it.
func (l *Linker) give(d folder, o *offer) (err error) {
	switch {
	case l.isProgramApart(o.File):
		err = l.copyApart(d, o.File)
	case l.mayBeGraph(o.File):
		err = l.giveGraph(d, o)
	case l.isLinkable(o):
		err = l.link(d, o.File)
	case o.Size <= maxCopy && d.canGiveFiles():
		err = l.copy(d, o.File)
	default:
		return nil // the client's own download is the only file that it would own
	}
	if err == nil {
		l.mu.Lock()
		o.given = true
		l.mu.Unlock()
	}
	return err
}

// maxCopy is the most that is copied while a client waits for its HEAD.
const maxCopy = 64 << 20

// mustGive reports whether the client's own download of a file would not do.
func (l *Linker) mustGive(o *offer) bool {
	return l.isProgramApart(o.File) || l.mayBeGraph(o.File) || l.isLinkable(o)
}

func (l *Linker) isLinkable(o *offer) bool {
	return hfhome.IsLinkable(o.Path, o.Size) || l.isLinkedData(o)
}

// isProgramApart reports whether a file must be kept away from a noexec mount.
func (l *Linker) isProgramApart(f File) bool {
	return l.view.Programs() != "" && hfhome.IsProgram(f.Path)
}

// leadsIntoView reports whether the client's blob is a symbolic link of this Linker's.
func (l *Linker) leadsIntoView(d folder, f File) bool {
	target := path.Dir(d.target(f.blobPath()))
	return target != "." && (target == l.linkPrefix || target == l.view.Programs())
}

// link gives the client a hard link in a home, and else a symbolic link to one in the view.
func (l *Linker) link(d folder, f File) error {
	err := l.store.Share(f.Blob, func(blob *os.File, key digest.Key) error {
		if l.home != nil {
			return l.linkInPlace(d, f, blob)
		}
		name, cloned, err := l.view.Link(blob, key)
		if err != nil {
			return err
		}
		if !cloned {
			l.noteLink(f, name)
		}
		return d.symlink(f, path.Join(l.linkPrefix, name))
	})
	if errors.Is(err, fs.ErrNotExist) {
		return errNotCached
	}
	return err
}

func (l *Linker) linkInPlace(d folder, f File, blob *os.File) error {
	// All who can reach a blob may read it, also those whom the umask keeps from a client's files.
	if err := dir.CheckReaders(d.umask, d.Lstat, ".", repoFolder(f.Repo), path.Dir(f.blobPath())); err != nil {
		return err
	}
	defer l.home.BarRemoval()()
	var cloned bool
	err := d.replace(f, func(blobs *os.Root, temp string) (err error) {
		cloned, err = dir.LinkOrClone(blob.Name(), blobs, temp)
		if err != nil {
			return err
		}
		info, err := blobs.Lstat(temp)
		if err == nil {
			l.received(f, info, cloned)
		}
		return err
	})
	if err == nil && !cloned {
		l.noteLink(f, filepath.Base(blob.Name()))
	}
	return err
}

// copy gives the client a file of its own.
func (l *Linker) copy(d folder, f File) error {
	return d.replace(f, func(blobs *os.Root, temp string) error {
		info, err := l.copyTo(d, f, blobs, temp)
		if err == nil {
			l.received(f, info, false)
			l.count(f.Size)
		}
		return err
	})
}

// copyApart gives the client a symbolic link to a copy in the view's folder for programs.
func (l *Linker) copyApart(d folder, f File) error {
	programs, err := l.view.OpenPrograms()
	if err != nil {
		return err
	}
	defer programs.Close()
	if _, missing := programs.Lstat(f.ETag); missing != nil {
		err = dir.Replace(programs, dir.TempIn("."), f.ETag, func(temp string) error {
			_, err := l.copyTo(d, f, programs, temp)
			return err
		})
	}
	if err != nil {
		return err
	}
	return d.symlink(f, filepath.Join(l.view.Programs(), f.ETag))
}

// copyTo creates a copy of a cached file that belongs to the owner of d.
func (l *Linker) copyTo(d folder, f File, in *os.Root, name string) (fs.FileInfo, error) {
	blob, err := l.store.OpenBlob(f.Blob)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errNotCached
	} else if err != nil {
		return nil, err
	}
	defer blob.Close()
	own, err := d.create(in, name)
	if err != nil {
		return nil, err
	}
	defer own.Close()
	if _, err := own.ReadFrom(blob); err != nil {
		return nil, err
	}
	// This marks it used, and finds out if the owner of a hard link has written to it meanwhile.
	if _, intact := l.store.Find(f.Blob); !intact {
		return nil, errNotCached
	}
	// A home outlasts a crash, which could leave zeros in a file that was not synced.
	if l.home != nil {
		if err := own.Sync(); err != nil {
			return nil, err
		}
	}
	return own.Stat()
}

// noteLink records that the job shares a file with the cache, so that its run fails if that is changed.
func (l *Linker) noteLink(f File, digits string) {
	use := view.Use{Repo: repoFolder(f.Repo), Commit: f.Commit, Blob: digits, Name: f.Repo.String() + "/" + f.Path, Shared: true}
	l.note(use) // without the note, the cache still drops a changed file
}

// noteShared is noteLink for a file that the job's home has already.
func (l *Linker) noteShared(d folder, f File) {
	if info, err := d.Lstat(f.blobPath()); err == nil && l.home != nil && isShared(info) {
		l.noteLink(f, f.ETag)
	}
}

// isShared reports whether a file in a home is, or has been, a hard link to a cached one. A
// smaller file that is writable is the job's to edit, even if a prefetch has adopted it.
func isShared(info fs.FileInfo) bool {
	return info.Mode().IsRegular() && (info.Mode().Perm() == dir.BlobMode || dir.IsLinked(info) && info.Size() >= maxCopy)
}

// received makes a file in a home hfcache's to count and evict.
func (l *Linker) received(f File, info fs.FileInfo, cloned bool) {
	if l.home == nil {
		return
	}
	snapshot := hfhome.Snapshot{Kind: string(f.Repo.Kind), ID: f.Repo.ID, Commit: f.Commit}
	entry := hfhome.Entry{Path: f.Path, ETag: f.ETag, Key: string(l.store.Blobs.Resolve(f.Blob.Key))}
	if err := l.home.Received(snapshot, entry, info, cloned); err != nil {
		l.log.Warn("a file in a home will not count towards --max-size", "err", err)
	}
}

// count adds a job's own file to the directory's total. Otherwise only the next scan would.
func (l *Linker) count(size int64) {
	if l.home != nil {
		l.store.Disk.CountCopies(l.view.Home(), size)
	} else if l.view.HubCache() != "" {
		l.store.Disk.Count(size)
	}
}
