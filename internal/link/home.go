package link

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"hfcache/internal/opens"
	"hfcache/storage"
	"hfcache/storage/dir"
	"hfcache/storage/hfhome"
	"hfcache/storage/view"
)

// ErrOtherDirectory is what a JobConfig's Check wraps if the cache does not see the view at all.
var ErrOtherDirectory = errors.New("the cache uses another directory")

// startInHome links in the home itself if the cache can. It cannot from another volume, or
// as a service that may write only its own directory. A home that is still empty then gets its
// hub folder in the cache directory, and a symbolic link to that.
func startInHome(store *storage.Store, cfg JobConfig) (*Job, error) {
	hub := hfhome.At(cfg.Home).Dir()
	inCache := view.HomeInCache(store.Dir, cfg.Home)
	if target, _ := os.Readlink(hub); target == hfhome.At(inCache).Dir() {
		if err := view.CreateHome(store.Dir, inCache); err != nil { // the cache may have been deleted
			return nil, err
		}
		return joinHome(store, cfg, inCache)
	}
	j, err := joinHome(store, cfg, cfg.Home)
	if err != nil || j.NotLinked == nil || errors.Is(j.NotLinked, ErrOtherDirectory) {
		return j, err
	}
	entries, _ := os.ReadDir(hub) // if it cannot be read, it cannot be removed below
	movable := len(entries) == 0 && view.CreateHome(store.Dir, inCache) == nil
	if !movable {
		return j, nil
	}
	// If another job of the home does the same at this moment, one of the two links wins.
	_ = unix.Rmdir(hub)
	_ = os.Symlink(hfhome.At(inCache).Dir(), hub)
	if target, _ := os.Readlink(hub); target != hfhome.At(inCache).Dir() {
		return j, nil
	}
	if err := j.Close(); err != nil {
		return nil, err
	}
	return joinHome(store, cfg, inCache)
}

func joinHome(store *storage.Store, cfg JobConfig, home string) (*Job, error) {
	if _, err := hfhome.Open(home); err != nil {
		return nil, fmt.Errorf("cannot write to --hf-home %s: %w", cfg.Home, err)
	}
	home, err := hfhome.RealPath(home) // as the cache records it
	if err != nil {
		return nil, err
	}
	own := view.Config{Job: cfg.ID, Home: home, Umask: umaskIn(hfhome.At(home).Dir())}
	if isNoexec(home) && !isNoexec(cfg.Home) {
		own.ProgramsIn = cfg.Home
	}
	j, err := newJob(store, own)
	if err != nil {
		return nil, err
	}
	if watched := j.watchHome(); !watched || cfg.Offline {
		_ = j.Note(view.Use{Repo: view.WholeHome}) // the view has just been written
	}
	hfhome.At(home).BarRemoval()() // an eviction that began before the job is over now
	j.NotLinked = cfg.Check(j.Name())
	return j, nil
}

// umaskIn returns what the group and others may not do with a client's new files and
// folders in hub. A group that shares hub may do everything.
func umaskIn(hub string) (umask fs.FileMode) {
	root, err := os.OpenRoot(hub)
	if err != nil {
		return 0o077
	}
	defer root.Close()
	mode, _ := dir.NewFileMode(root) // after a failure, nobody else gets anything
	umask = 0o077 &^ (mode | mode&0o044>>2)
	if info, err := root.Stat("."); err == nil && dir.IsShared(info) {
		umask &^= 0o070
	}
	return umask
}

// watchHome notes what the job takes from its home without a request, as a client does that
// is offline or loads by commit. It reports whether it will see all of that.
func (j *Job) watchHome() bool {
	repos, err := os.ReadDir(j.HubCache())
	for _, repo := range repos {
		if !repo.IsDir() || !strings.Contains(repo.Name(), "--") {
			continue
		}
		for _, part := range []string{"blobs", "refs", "trees"} {
			if err := j.watchPart(repo.Name(), part); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return false
			}
		}
	}
	return err == nil
}

func (j *Job) watchPart(repo, part string) error {
	folder, err := os.OpenFile(filepath.Join(j.HubCache(), repo, part), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer folder.Close()
	seen := map[string]bool{}
	tell := opens.Handlers{Opened: func(name string) {
		if !seen[name] {
			seen[name] = true
			_ = j.Note(j.useOf(repo, part, name)) // nothing can be done about a full disk here
		}
	}}
	if part == "blobs" {
		tell.Written = func(name string) { j.written(view.Use{Repo: repo, Blob: name}) }
	}
	_, err = j.opens.Watch(folder, tell)
	return err
}

// useOf says what it means that a file in a part of a repo's folder has been opened.
func (j *Job) useOf(repo, part, name string) view.Use {
	repoDir := filepath.Join(j.HubCache(), repo)
	switch {
	case name == opens.Lost:
		return view.Use{Repo: view.WholeHome}
	case part == "trees":
		return view.Use{Repo: repo, Commit: strings.TrimSuffix(name, ".json")}
	case part == "refs":
		return view.Use{Repo: repo, Commit: hfhome.RefCommit(repoDir, name)}
	}
	use := view.Use{Repo: repo, Blob: name}
	if info, err := os.Lstat(j.LinkPath(use)); err == nil && isShared(info) {
		use.Shared = true
	}
	return use
}

// markUsed dates the snapshots that the job has used, for eviction.
func (j *Job) markUsed() {
	home := hfhome.At(j.Home())
	journal := j.Journal()
	used := map[string]bool{}
	for _, use := range journal {
		used[use.Repo] = true
	}
	var placed []hfhome.Placed
	for repo := range used {
		placed = append(placed, home.PlacedIn(repo)...)
	}
	for snapshot := range journal.Used(placed) {
		_ = home.MarkUsed(snapshot) // at worst it is evicted early
	}
}
