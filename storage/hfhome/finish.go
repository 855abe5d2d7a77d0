package hfhome

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"hfcache/storage/dir"
)

// probedFiles are what transformers and vLLM look for in any model. Offline, a
// marker tells them that a file does not exist, and is not merely uncached.
const probedFiles = `adapter_config.json added_tokens.json chat_template.jinja chat_template.json config.json
	generation_config.json merges.txt model.safetensors model.safetensors.index.json preprocessor_config.json
	processor_config.json pytorch_model.bin pytorch_model.bin.index.json special_tokens_map.json tokenizer.json
	tokenizer.model tokenizer_config.json video_preprocessor_config.json vocab.json vocab.txt`

// Finish completes a snapshot whose files are in place, given the commit's whole
// listing, and notes that a job may need it until a time.
//
// Clients check a snapshot against its listing in trees/. Offline, vLLM asks for
// all *.safetensors and then loads some, so a model that has only a part of its
// weights of one format gets no listing. With all its safetensors in subfolders, vLLM asks for
// the other formats too. obstacle is the path of a listing that a client has left.
func (h *Home) Finish(s Snapshot, listing []Entry, until time.Time) (obstacle string, err error) {
	if err := s.check(); err != nil {
		return "", err
	}
	f, err := h.folder(s).newWriter(h.fileMode)
	if err != nil {
		return "", err
	}
	defer f.close()
	dir.RemoveTemps(f.root, blobsDir, time.Now().Add(-tempLife))
	if err := makeDirs(f.root, path.Join(snapshotsDir, s.Commit)); err != nil {
		return "", err
	}
	t := tree{Version: treeVersion, Files: make(map[string]treeEntry, len(listing))}
	present, partial := map[string]bool{}, false // by the extension of weights
	var atRoot, inFolder, absent bool
	for _, e := range listing {
		entry := treeEntry{Size: e.Size, BlobID: cmp.Or(e.BlobID, e.ETag), LFSSHA256: e.SHA256}
		if e.SHA256 != "" {
			entry.LFSSize = &e.Size
		}
		t.Files[e.Path] = entry
		if e.Weights && s.Kind == "models" {
			has, format := hasSize(h.in(s, snapshotsDir, s.Commit, e.Path), e.Size), path.Ext(e.Path)
			if other, seen := present[format]; seen && other != has {
				partial = true
			}
			present[format] = has
			absent = absent || !has
			if has && format == ".safetensors" {
				nested := strings.Contains(e.Path, "/")
				atRoot, inFolder = atRoot || !nested, inFolder || nested
			}
		}
	}
	content, err := json.Marshal(t)
	if err != nil {
		return "", err
	}
	name := path.Join(treesDir, s.Commit+".json")
	partial = partial || absent && inFolder && !atRoot
	if !partial {
		err = f.create(s.Commit, name, content)
	} else if old, readErr := f.read(name, int64(len(content))+1); bytes.Equal(old, content) {
		_ = f.root.Remove(name) // another prefetch may have been first
	} else if readErr == nil {
		obstacle = f.path(name)
	}
	for probed := range strings.FieldsSeq(probedFiles) {
		if _, listed := t.Files[probed]; !listed && s.Kind == "models" && err == nil {
			err = f.create(s.Commit, path.Join(absentDir, s.Commit, probed), nil)
		}
	}
	f.mu.Lock()
	if earlier := f.snapshots[s.Commit].Until; earlier.After(until) {
		until = earlier
	}
	f.mu.Unlock()
	return obstacle, cmp.Or(err, f.note(receipt{Commit: s.Commit, Used: time.Now(), Until: until, Job: h.Purpose != ForPrefetch}))
}

// create writes a file unless it exists.
func (w *writer) create(commit, name string, content []byte) error {
	if exists(w.path(name)) {
		return nil
	}
	return w.place(&receipt{Commit: commit, File: name}, name, func(temp string) error { return w.copy(Bytes(content), temp, w.mode) })
}

func (f *folder) read(name string, limit int64) ([]byte, error) {
	file, err := f.openRegular(name, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit))
}

// Ref is where a branch or tag points in a home.
type Ref struct {
	Commit string // "" if the home lacks it
	Lock   string // the lock file that gave it that commit, if one did
}

// Ref reads a revision of s's repo.
func (h *Home) Ref(s Snapshot, revision string) Ref {
	f := h.folder(s)
	ref := Ref{Commit: f.refCommit(revision)}
	f.mu.Lock()
	defer f.mu.Unlock()
	if known := f.refs[revision]; known.Commit == ref.Commit {
		ref.Lock = known.Lock
	}
	return ref
}

func (f *folder) refCommit(revision string) string {
	commit, _ := readRef(f.openRegular(path.Join(refsDir, revision), os.O_RDONLY)) // then there is none
	return commit
}

// Point points a revision at a finished snapshot: from then on clients use it.
// lock is the lock file that names the commit, or "". If the ref held anything
// but a commit, kept says where that is now.
func (h *Home) Point(s Snapshot, revision, lock string) (kept []string, err error) {
	if err := cmp.Or(s.check(), checkPath(revision)); err != nil || revision == s.Commit {
		return nil, err
	}
	w, err := h.folder(s).newWriter(h.fileMode)
	if err != nil {
		return nil, err
	}
	defer w.close()
	name, old := path.Join(refsDir, revision), h.Ref(s, revision)
	if old.Commit != s.Commit || lock != "" && lock != old.Lock {
		if err := w.note(receipt{Commit: s.Commit, Ref: revision, Lock: lock}); err != nil {
			return nil, err
		}
	}
	if content, _ := w.read(name, maxRefSize); string(content) == s.Commit {
		return nil, nil
	}
	err = w.publish(name, func(temp string) error {
		if exists(w.path(name)) && w.refCommit(revision) == "" {
			if err := w.keepAside(name, revision); err != nil {
				return err
			}
		}
		// Older clients write a ref in place, so a group that shares the folder must be able to.
		return w.copy(Bytes([]byte(s.Commit)), temp, w.mode|groupBits(w.root, ".")&0o060)
	})
	return w.kept, err
}

// Paths lists the files that a snapshot has.
func (h *Home) Paths(s Snapshot) []string { return slices.Sorted(maps.Keys(Sizes(h.dir, s))) }

// Sizes returns the sizes of the files that a snapshot has in a hub folder, by path.
func Sizes(hubDir string, s Snapshot) map[string]int64 {
	sizes := map[string]int64{}
	snapshot := os.DirFS(filepath.Join(hubDir, FolderName(s.Kind, s.ID), snapshotsDir, s.Commit))
	_ = fs.WalkDir(snapshot, ".", func(name string, _ fs.DirEntry, _ error) error { // clients cannot read those either
		if info, err := fs.Stat(snapshot, name); err == nil && info.Mode().IsRegular() {
			sizes[name] = info.Size()
		}
		return nil
	})
	return sizes
}
