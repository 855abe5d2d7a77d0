package hfhome

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

const (
	maxRefSize  = 1 << 10
	maxTreeSize = 1 << 30
)

// Repo is what a client's cache holds of one repo.
type Repo struct {
	Kind     string            // "models", "datasets", "spaces" or "kernels"
	ID       string            // as the folder spells it
	Refs     map[string]string // branch or tag to commit
	Files    []File
	Problems []error // what was passed over, each naming its path
}

// File is one file of one snapshot.
type File struct {
	Commit string
	Path   string // within the repo, with forward slashes
	Source string // the regular file that holds the bytes
	ETag   string // the name that the client knew it by, unverified; "" if unknown
	Size   int64
}

// Scan lists the repos in dir, which is an HF_HOME or the hub folder inside
// one. It changes nothing, and follows no link that leads out of dir.
func Scan(dir string) ([]Repo, error) {
	root, err := realPath(dir)
	if err != nil {
		return nil, err
	}
	repos, err := scanFolder(root)
	if err != nil || len(repos) > 0 {
		return repos, err
	}
	// The hub folder is often a link to a larger disk.
	inner, err := realPath(filepath.Join(root, "hub"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return scanFolder(inner)
}

func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

func scanFolder(root string) ([]Repo, error) {
	entries, err := os.ReadDir(root)
	if err != nil {
		return nil, err
	}
	var repos []Repo
	for _, entry := range entries {
		kind, id, ok := parseFolderName(entry.Name())
		if !ok || entry.Type().IsRegular() {
			continue
		}
		s := scanner{root: root, repo: Repo{Kind: kind, ID: id, Refs: map[string]string{}}}
		s.dir, _, err = s.follow(filepath.Join(root, entry.Name()))
		if s.ok(err) {
			s.walk(refsDir, s.addRef)
			s.walk(snapshotsDir, s.addFile)
		}
		repos = append(repos, s.repo)
	}
	return repos, nil
}

// scanner reads the repo folder dir, below root.
type scanner struct {
	root, dir string
	repo      Repo

	treeCommit string // the commit that tree lists
	tree       tree
}

func (s *scanner) ok(err error) bool {
	if err != nil {
		s.repo.Problems = append(s.repo.Problems, err)
	}
	return err == nil
}

// walk visits all but the folders under sub, each with its name relative to sub.
func (s *scanner) walk(sub string, visit func(path, name string) error) {
	top := filepath.Join(s.dir, sub)
	s.ok(filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case path == top && errors.Is(err, fs.ErrNotExist):
		case err != nil:
			s.ok(err)
		case path == top && !entry.IsDir():
			return fmt.Errorf("%s is not a folder", path)
		case !entry.IsDir() && entry.Name() != ".DS_Store":
			s.ok(visit(path, filepath.ToSlash(path[len(top)+1:])))
		}
		return nil
	}))
}

func (s *scanner) addRef(path, name string) error {
	source, _, err := s.regular(path)
	if err != nil {
		return err
	}
	commit, err := readRef(os.Open(source))
	if err == nil {
		s.repo.Refs[name] = commit
	}
	return err
}

func (s *scanner) addFile(path, name string) error {
	commit, file, _ := strings.Cut(name, "/")
	if !isCommit(commit) || file == "" {
		return fmt.Errorf("%s is not in the snapshot of a commit", path)
	}
	source, size, err := s.regular(path)
	if err != nil {
		return err
	}
	etag := s.blobName(path)
	if etag == "" {
		etag = s.listedETag(commit, file)
	}
	s.repo.Files = append(s.repo.Files, File{Commit: commit, Path: file, Source: source, ETag: etag, Size: size})
	return nil
}

// blobName follows one link only: the repo's blob may in turn be a link into
// the store that repos share, where files have other names.
func (s *scanner) blobName(path string) string {
	target, err := os.Readlink(path)
	if err != nil {
		return ""
	}
	if !filepath.IsAbs(target) {
		target = filepath.Join(filepath.Dir(path), target)
	}
	if filepath.Base(filepath.Dir(target)) != blobsDir {
		return ""
	}
	return filepath.Base(target)
}

func (s *scanner) listedETag(commit, file string) string {
	if s.treeCommit != commit {
		s.treeCommit, s.tree = commit, tree{}
		content, err := s.read(filepath.Join(s.dir, treesDir, commit+".json"), maxTreeSize)
		if err != nil || json.Unmarshal(content, &s.tree) != nil || s.tree.Version != treeVersion {
			s.tree = tree{} // clients ignore such a listing too
		}
	}
	entry := s.tree.Files[file]
	return cmp.Or(entry.LFSSHA256, entry.BlobID)
}

func (s *scanner) read(path string, limit int64) ([]byte, error) {
	source, size, err := s.regular(path)
	if err != nil {
		return nil, err
	}
	if size > limit {
		return nil, fmt.Errorf("%s is too large: %d bytes", path, size)
	}
	return os.ReadFile(source)
}

func (s *scanner) regular(path string) (source string, size int64, err error) {
	source, info, err := s.follow(path)
	if err != nil {
		return "", 0, err
	}
	if !info.Mode().IsRegular() {
		return "", 0, fmt.Errorf("%s is not a regular file", path)
	}
	return source, info.Size(), nil
}

func (s *scanner) follow(path string) (string, fs.FileInfo, error) {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return "", nil, fmt.Errorf("%s is a broken link: %w", path, err)
	}
	if rel, err := filepath.Rel(s.root, target); err != nil || !filepath.IsLocal(rel) {
		return "", nil, fmt.Errorf("%s leads outside %s", path, s.root)
	}
	info, err := os.Stat(target)
	return target, info, err
}
