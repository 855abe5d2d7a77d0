package link

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"hfcache/internal/opens"
	"hfcache/storage"
	"hfcache/storage/digest"
	"hfcache/storage/dir"
	"hfcache/storage/hfhome"
	"hfcache/storage/view"
)

// firstLockDescriptor is above those that scripts redirect.
const firstLockDescriptor = 100

// JobConfig describes the command of a `run` that links.
type JobConfig struct {
	ID string
	// Home is the HF_HOME that lasts, or "" for a cache that ends with the job.
	Home string
	// Offline says that the job cannot download again what is evicted from its home.
	Offline bool
	// Check asks the cache whether it can link for the view of that name.
	Check func(view string) error
}

// Job is what `run` keeps for its command: the view, and the uses of the home.
type Job struct {
	*view.View
	// NotLinked is why the cache cannot link into the job's home, if so. The job has the home all the same.
	NotLinked error

	store *storage.Store
	lock  int // the descriptor that the command inherits
	opens opens.Watcher
}

// StartJob makes a view in the cache directory. The caller closes the Job before the store.
func StartJob(store *storage.Store, cfg JobConfig) (*Job, error) {
	if cfg.Home != "" {
		j, err := startInHome(store, cfg)
		if err == nil && j.NotLinked == nil {
			j.NotLinked = store.Disk.AddHome(j.Home())
		}
		return j, err
	}
	j, err := newJob(store, view.Config{Job: cfg.ID, HubCache: true, ProgramsIn: placeForPrograms(store.Dir.Path())})
	if err != nil {
		return nil, err
	}
	if err := cfg.Check(j.Name()); err != nil {
		return nil, errors.Join(err, j.Close())
	}
	j.watchLinks()
	return j, nil
}

func newJob(store *storage.Store, cfg view.Config) (*Job, error) {
	v, err := view.Create(store.Dir, cfg)
	if err != nil {
		return nil, fmt.Errorf("cannot make a view in %s: %w", store.Dir.Path(), err)
	}
	// Unlike Go's own, this descriptor stays open in the command, so its files stay whole if hfcache is killed.
	lock, err := unix.FcntlInt(v.Lock().Fd(), unix.F_DUPFD, firstLockDescriptor)
	if err != nil {
		return nil, errors.Join(err, v.Close())
	}
	return &Job{View: v, store: store, lock: lock}, nil
}

// placeForPrograms returns "" if programs can be run from folder, and else a place where they can, if there is one.
func placeForPrograms(folder string) string {
	if !isNoexec(folder) {
		return ""
	}
	userCache, _ := os.UserCacheDir()
	for _, other := range []string{os.TempDir(), "/var/tmp", userCache} {
		if unix.Access(other, unix.W_OK) == nil && !isNoexec(other) {
			return other
		}
	}
	return ""
}

// Environment is what leads clients to the job's own cache. What libraries derive from
// a snapshot holds its paths and its edits, so that goes where the snapshot does.
func (j *Job) Environment() []string {
	if j.Home() != "" {
		return []string{"HF_DATASETS_CACHE=" + j.Datasets()}
	}
	env := []string{"HFCACHE_VIEW=" + j.Files(), "HF_DATASETS_CACHE=" + j.Datasets(), "HF_MODULES_CACHE=" + j.Modules()}
	if j.Programs() != "" {
		env = append(env, "HFCACHE_PROGRAMS="+j.Programs())
	}
	return env
}

// Verify fails, and names the files, if any that the job has shared with the cache was changed.
func (j *Job) Verify() error {
	j.opens.Close()
	names := changedFiles(j.store, j.View)
	if len(names) == 0 {
		return nil
	}
	return fmt.Errorf("the job's result cannot be trusted, since this or another job has changed the content or the mode of %s: "+
		"copy linked files before you change them; the cache fetches them again", strings.Join(names, ", "))
}

// changedFiles checks the blobs that a job has hard links to. That makes the cache drop the bad ones.
func changedFiles(store *storage.Store, v *view.View) (names []string) {
	bad, apart := map[string]bool{}, map[string]bool{}
	for _, use := range v.Journal() {
		key := view.KeyOf(use.Blob)
		if !use.Shared || !key.Valid() || apart[string(key)] {
			continue
		}
		info, err := os.Lstat(v.LinkPath(use))
		if store.IsStored(key, info) || err != nil {
			continue
		}
		// The cache has let go of this file, and so does not check it.
		apart[string(key)] = true
		if v.Home() == "" && isChanged(v.LinkPath(use), key, v.Began()) {
			bad[use.Blob] = true
		}
	}
	journal := v.Journal()
	for _, use := range journal {
		if use.Changed {
			apart[string(view.KeyOf(use.Blob))] = true
		}
	}
	var damage []hfhome.Damage
	if len(apart) > 0 {
		damage, _ = store.Disk.MendHomes(apart) // `hfcache verify` reports what cannot be mended
	}
	// A change counts only if it was found after the job had got the file.
	for _, use := range slices.Backward(journal) {
		mended := slices.ContainsFunc(damage, func(d hfhome.Damage) bool { return d.Path == v.LinkPath(use) })
		if use.Changed {
			bad[use.Blob] = true
		} else if use.Shared && (bad[use.Blob] || mended) {
			names = append(names, nameOf(v, use))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func nameOf(v *view.View, use view.Use) string {
	if use.Name != "" {
		return use.Name
	}
	return hfhome.NameOfBlob(filepath.Join(v.HubCache(), use.Repo), use.Blob)
}

// isChanged hashes a file only if it has been written since a time.
func isChanged(path string, key digest.Key, since time.Time) bool {
	info, err := os.Lstat(path)
	if err != nil || !info.Mode().IsRegular() {
		return false
	}
	if info.Mode().Perm() != dir.BlobMode {
		return true
	}
	return !info.ModTime().Before(since) && !hfhome.Entry{Key: string(key), Size: info.Size()}.IsAt(path)
}

// Close ends the job. If processes of the command live on, its files stay until they have ended too.
func (j *Job) Close() error {
	j.opens.Close()
	if j.Home() != "" {
		j.markUsed()
	}
	keepForSurvivors(filepath.Join("views", j.Name()))
	_ = unix.Close(j.lock)
	if err := j.View.Close(); err != nil {
		return fmt.Errorf("cannot remove all that the job has left; `hfcache gc` as root will: %w", err)
	}
	return nil
}
