package hfhome

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"hfcache/storage/dir"
)

const (
	// receiptsFile lies in a repo's folder, where clients pass over it.
	receiptsFile = ".hfcache.jsonl"
	// maxReceipts is the bytes of that file that are read: some million files.
	maxReceipts = 1 << 30
	// maxSuperseded lines may pile up before the file is written anew.
	maxSuperseded = 64
)

// receipt is one line of a repo's receipts file. It is about a file, else a ref,
// else a snapshot, and replaces earlier lines about the same.
type receipt struct {
	Commit string `json:"commit"`
	// Job marks content that was placed for a job, and a snapshot that no prefetch has completed.
	Job bool `json:"job,omitempty"`

	File     string `json:"file,omitempty"` // within the repo's folder
	Key      string `json:"key,omitempty"`  // of content; links and markers have none
	Size     int64  `json:"size,omitempty"`
	Modified int64  `json:"modified,omitempty"` // Unix nanoseconds, when it was placed or hashed
	Found    bool   `json:"found,omitempty"`    // someone else placed it
	Cloned   bool   `json:"cloned,omitempty"`

	Ref  string `json:"ref,omitempty"`
	Lock string `json:"lock,omitempty"` // the lock file that gave the ref its commit

	Used  time.Time `json:"used,omitzero"` // when the snapshot was last prefetched, or used by a job
	Until time.Time `json:"until,omitzero"`
}

// unchanged reports whether a file is as it was when the receipt was written.
func (r receipt) unchanged(info fs.FileInfo) bool {
	return r.Size == info.Size() && r.Modified == info.ModTime().UnixNano()
}

// isUntouched reports whether hfcache placed a file, and nobody has written it since.
func (r receipt) isUntouched(info fs.FileInfo) bool {
	return r.File != "" && !r.Found && r.unchanged(info)
}

// owns reports whether a file is the one that hfcache placed, and not one that a
// client has put there since. Clients make no read-only files, so changed content
// that is read-only is a link of ours that someone has touched or written through.
func (r receipt) owns(info fs.FileInfo) bool {
	return r.isUntouched(info) || r.Key != "" && !r.Found && isReadOnly(info)
}

// hasContentAt hashes a file, and reports whether it has the bytes that were placed.
func (r receipt) hasContentAt(path string) bool { return Entry{Key: r.Key, Size: r.Size}.IsAt(path) }

func isReadOnly(info fs.FileInfo) bool { return info.Mode().IsRegular() && info.Mode()&0o222 == 0 }

// folder is a repo's folder with its receipts. Jobs may write to it, so what is
// written or removed there goes through an os.Root.
type folder struct {
	dir string

	mu                     sync.Mutex
	files, refs, snapshots map[string]receipt
	lines                  int
}

func newFolder(repoDir string) *folder {
	return &folder{dir: repoDir, files: map[string]receipt{}, refs: map[string]receipt{}, snapshots: map[string]receipt{}}
}

// readFolder passes over what it cannot read: those files then count as someone else's.
func readFolder(repoDir string) *folder {
	f := newFolder(repoDir)
	file, err := f.openRegular(receiptsFile, os.O_RDONLY)
	if err != nil {
		return f
	}
	defer file.Close()
	for lines := bufio.NewScanner(io.LimitReader(file, maxReceipts)); lines.Scan(); {
		var r receipt
		if json.Unmarshal(lines.Bytes(), &r) == nil && isCommit(r.Commit) {
			f.enter(r)
		}
	}
	return f
}

func (f *folder) openRegular(name string, flag int) (*os.File, error) {
	root, err := openFolder(f.dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return onlyRegular(root.OpenFile(name, flag|syscall.O_NONBLOCK, 0o666))
}

func (f *folder) enter(r receipt) {
	f.lines++
	switch {
	case r.File != "":
		f.files[r.File] = r
	case r.Ref != "":
		f.refs[r.Ref] = r
	default:
		if earlier, ok := f.snapshots[r.Commit]; ok && r.Job { // a job's use ends nothing that a prefetch has promised
			r.Job = earlier.Job
			if earlier.Until.After(r.Until) {
				r.Until = earlier.Until
			}
		}
		f.snapshots[r.Commit] = r
	}
}

func (f *folder) file(name string) receipt {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.files[name]
}

// note appends a receipt in one write, so that processes need no lock among
// them. The newline comes first, which ends a line that a crash has cut short.
func (f *folder) note(r receipt) error {
	line, err := json.Marshal(r)
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	file, err := f.openRegular(receiptsFile, os.O_WRONLY|os.O_APPEND|os.O_CREATE)
	if err != nil {
		return fmt.Errorf("in %s: %w", f.dir, err)
	}
	if f.lines == 0 {
		f.shareWithGroup(file)
	}
	f.enter(r)
	_, err = file.Write(append([]byte{'\n'}, line...))
	return errors.Join(err, file.Close())
}

// shareWithGroup lets a group that shares the folder write a file in place.
func (f *folder) shareWithGroup(file *os.File) {
	folder, folderErr := os.Stat(f.dir)
	info, err := file.Stat()
	if err == nil && folderErr == nil && dir.IsShared(folder) {
		_ = file.Chmod(info.Mode() | 0o060) // it may be another user's already
	}
}

// noteFile completes a receipt from the file as it is.
func (f *folder) noteFile(r receipt, info fs.FileInfo) error {
	r.Size, r.Modified = info.Size(), info.ModTime().UnixNano()
	return f.note(r)
}

func (f *folder) superseded() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.lines - len(f.files) - len(f.refs) - len(f.snapshots)
}

// rewrite saves the receipts that still hold. The home must be locked exclusively.
func (f *folder) rewrite() error {
	var content bytes.Buffer
	for _, receipts := range []map[string]receipt{f.snapshots, f.refs, f.files} {
		for _, name := range slices.Sorted(maps.Keys(receipts)) {
			if err := json.NewEncoder(&content).Encode(receipts[name]); err != nil {
				return err
			}
		}
	}
	root, err := openFolder(f.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	old, err := root.Lstat(receiptsFile)
	if err != nil {
		return err
	}
	return dir.Replace(root, dir.TempIn("."), receiptsFile, func(temp string) error {
		err := dir.WriteNew(root, temp, 0o600, dir.Bytes(content.Bytes()))
		dir.Inherit(root, temp, old) // this may be root's gc in a user's home
		return err
	})
}

func (f *folder) path(name string) string { return filepath.Join(f.dir, name) }
