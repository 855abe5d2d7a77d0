package hfhome

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// probedFiles are what transformers and vLLM look for in any model. Offline, a
// marker tells them that a file does not exist, and is not merely uncached.
const probedFiles = `adapter_config.json added_tokens.json chat_template.jinja chat_template.json config.json
	generation_config.json merges.txt model.safetensors model.safetensors.index.json preprocessor_config.json
	processor_config.json pytorch_model.bin pytorch_model.bin.index.json special_tokens_map.json tokenizer.json
	tokenizer.model tokenizer_config.json video_preprocessor_config.json vocab.json vocab.txt`

// Home writes into the hub folder of an HF_HOME. It only adds files and moves
// refs, takes no locks, and is safe beside clients and other writers.
type Home struct {
	dir      string
	symlinks bool
}

// Snapshot names a commit of a repo, with the ID in the spelling that clients will use.
type Snapshot struct{ Kind, ID, Commit string }

// Entry is a file of a commit.
type Entry struct {
	Path   string
	Size   int64
	ETag   string // the blob's name
	BlobID string // git's
	SHA256 string // LFS files only
}

// Open creates the hub folder in hfHome if need be, and checks that it can be written.
func Open(hfHome string) (*Home, error) {
	h := At(hfHome)
	if err := makeDirs(h.dir); err != nil {
		return nil, err
	}
	probe := filepath.Join(h.dir, tempPrefix+rand.Text()+tempSuffix)
	if h.symlinks = os.Symlink(".", probe) == nil; !h.symlinks {
		if err := Bytes(nil).copyTo(probe); err != nil {
			return nil, err
		}
	}
	return h, os.Remove(probe)
}

// At returns a Home for Find alone. It creates nothing.
func At(hfHome string) *Home { return &Home{dir: filepath.Join(hfHome, "hub")} }

// Find returns a regular file that already holds an entry's content. As the
// clients do, it trusts a file that has the right name and size.
func (h *Home) Find(s Snapshot, e Entry) (path string, ok bool) {
	pointer, blob, err := h.paths(s, e)
	if err != nil {
		return "", false
	}
	for _, candidate := range []string{pointer, blob} {
		if hasSize(candidate, e.Size) {
			path, err := filepath.EvalSymlinks(candidate)
			return path, err == nil
		}
	}
	return "", false
}

// Put adds a file to a snapshot by reflink, else hard link, else copy. It uses
// src only if Find finds nothing. Without symbolic links the snapshot holds the
// file itself.
func (h *Home) Put(s Snapshot, e Entry, src Source) error {
	pointer, blob, err := h.paths(s, e)
	if err != nil || hasSize(pointer, e.Size) {
		return err
	}
	tempDir := h.in(s, blobsDir)
	if hasSize(blob, e.Size) {
		src.Path, _ = filepath.EvalSymlinks(blob) // if it just vanished, src.Write remains
	} else if h.symlinks && blob != "" {
		if err := publish(tempDir, blob, src.linkTo); err != nil {
			return err
		}
	}
	if !h.symlinks || blob == "" {
		return publish(tempDir, pointer, src.linkTo)
	}
	target := strings.Repeat("../", 2+strings.Count(e.Path, "/")) + blobsDir + "/" + e.ETag
	return publish(tempDir, pointer, func(temp string) error { return os.Symlink(target, temp) })
}

// Finish records the commit's whole listing, then points revision at the commit.
// Call it once the files are in place: from then on clients use the snapshot.
func (h *Home) Finish(s Snapshot, revision string, listing []Entry) error {
	if err := cmp.Or(s.check(), checkPath(revision)); err != nil {
		return err
	}
	sweep(h.in(s, blobsDir))
	if err := makeDirs(h.in(s, snapshotsDir, s.Commit)); err != nil {
		return err
	}
	t := tree{Version: treeVersion, Files: make(map[string]treeEntry, len(listing))}
	for _, e := range listing {
		entry := treeEntry{Size: e.Size, BlobID: cmp.Or(e.BlobID, e.ETag), LFSSHA256: e.SHA256}
		if e.SHA256 != "" {
			entry.LFSSize = &e.Size
		}
		t.Files[e.Path] = entry
	}
	content, err := json.Marshal(t)
	if err != nil {
		return err
	}
	if err := h.create(s, h.in(s, treesDir, s.Commit+".json"), content); err != nil {
		return err
	}
	for name := range strings.FieldsSeq(probedFiles) {
		if _, listed := t.Files[name]; !listed && s.Kind == "models" {
			if err := h.create(s, h.in(s, absentDir, s.Commit, name), nil); err != nil {
				return err
			}
		}
	}
	ref := h.in(s, refsDir, revision)
	if old, _ := os.ReadFile(ref); revision == s.Commit || bytes.Equal(old, []byte(s.Commit)) {
		return nil
	}
	return publish(h.in(s, blobsDir), ref, Bytes([]byte(s.Commit)).copyTo)
}

// create writes a file unless it exists.
func (h *Home) create(s Snapshot, path string, content []byte) error {
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	return publish(h.in(s, blobsDir), path, Bytes(content).copyTo)
}

// paths refuses any name that would lead out of the repo's folder. blob is
// empty when the ETag, which a mirror may make up, cannot name a file.
func (h *Home) paths(s Snapshot, e Entry) (pointer, blob string, err error) {
	if err := cmp.Or(s.check(), checkPath(e.Path)); err != nil {
		return "", "", err
	}
	if checkPath(e.ETag) == nil && !strings.Contains(e.ETag, "/") && len(e.ETag) < 200 {
		blob = h.in(s, blobsDir, e.ETag)
	}
	return h.in(s, snapshotsDir, s.Commit, e.Path), blob, nil
}

func (h *Home) in(s Snapshot, parts ...string) string {
	return filepath.Join(h.dir, folderName(s.Kind, s.ID), filepath.Join(parts...))
}

func (s Snapshot) check() error {
	if _, _, ok := parseFolderName(folderName(s.Kind, s.ID)); !ok || !isCommit(s.Commit) {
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

func hasSize(path string, size int64) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Size() == size
}
