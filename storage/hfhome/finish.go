package hfhome

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"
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
	f := h.folder(s)
	sweep(f.path(blobsDir))
	if err := makeDirs(h.in(s, snapshotsDir, s.Commit)); err != nil {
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
		if t.Files[e.Path] = entry; e.Weights && s.Kind == "models" {
			has, format := hasSize(h.in(s, snapshotsDir, s.Commit, e.Path), e.Size), path.Ext(e.Path)
			if other, seen := present[format]; seen && other != has {
				partial = true
			}
			present[format] = has
			if absent = absent || !has; has && format == ".safetensors" {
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
	if partial = partial || absent && inFolder && !atRoot; !partial {
		err = f.create(s.Commit, name, content)
	} else if old, readErr := f.read(name, int64(len(content))+1); bytes.Equal(old, content) {
		_ = os.Remove(f.path(name)) // another prefetch may have been first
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
	return obstacle, cmp.Or(err, f.note(receipt{Commit: s.Commit, Used: time.Now(), Until: until}))
}

// create writes a file unless it exists.
func (f *folder) create(commit, name string, content []byte) error {
	if _, err := os.Stat(f.path(name)); err == nil {
		return nil
	}
	return f.place(&receipt{Commit: commit, File: name}, Bytes(content).copyTo)
}

func (f *folder) read(name string, limit int64) ([]byte, error) {
	file, err := openRegular(f.dir, name, os.O_RDONLY)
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
	content, _ := f.read(path.Join(refsDir, revision), maxRefSize)
	if commit := strings.TrimSpace(string(content)); isCommit(commit) {
		return commit
	}
	return ""
}

// Point points a revision at a finished snapshot: from then on clients use it.
// lock is the lock file that names the commit, or "".
func (h *Home) Point(s Snapshot, revision, lock string) error {
	if err := cmp.Or(s.check(), checkPath(revision)); err != nil || revision == s.Commit {
		return err
	}
	f, name, old := h.folder(s), path.Join(refsDir, revision), h.Ref(s, revision)
	if old.Commit != s.Commit || lock != "" && lock != old.Lock {
		if err := f.note(receipt{Commit: s.Commit, Ref: revision, Lock: lock}); err != nil {
			return err
		}
	}
	if content, _ := f.read(name, maxRefSize); string(content) == s.Commit {
		return nil
	}
	// Older clients write a ref in place.
	return publish(f.path(blobsDir), f.path(name), f.shared([]byte(s.Commit)))
}

// Paths lists the files that a snapshot has.
func (h *Home) Paths(s Snapshot) (paths []string) {
	top := h.in(s, snapshotsDir, s.Commit)
	_ = filepath.WalkDir(top, func(file string, entry fs.DirEntry, _ error) error { // clients cannot read those either
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() && file != top {
			paths = append(paths, filepath.ToSlash(file[len(top)+1:]))
		}
		return nil
	})
	return paths
}
