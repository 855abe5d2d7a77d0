// Package view is the folder of links that one job has in the cache directory: how
// it is made, kept alive, read and collected.
package view

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"golang.org/x/sys/unix"

	"hfcache/internal/retry"
	"hfcache/storage/dir"
	"hfcache/storage/hfhome"
)

// The names under the cache directory and in a view's folder.
const (
	viewsFolder    = "views"
	viewLock       = "lock"
	viewRecord     = "view.json"
	viewFiles      = "files"
	viewHub        = "hub"
	viewJournal    = "uses.jsonl"
	viewModules    = "modules"
	programsFolder = "programs"
	homesFolder    = "homes"

	// The job may be any user. On the host, the view's own folder keeps others out.
	viewFilesMode = 0o775 | fs.ModeSetgid
	viewHubMode   = 0o777 | fs.ModeSetgid
)

var viewName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$`)

// CheckName returns an error unless name can name a view.
func CheckName(name string) error {
	if !viewName.MatchString(name) {
		return fmt.Errorf("%q is not a view's name: use up to 128 letters, digits, '.', '_' and '-', starting with a letter or digit", name)
	}
	return nil
}

// Config describes a view. It is stored in it.
type Config struct {
	Name string `json:"-"` // by default a random one
	Job  string `json:"job,omitempty"`
	// Owner tells jobs apart that use one Name in turn: the files of another are not taken over.
	Owner string `json:"owner,omitempty"`
	// SeenAt is the path at which the job has the view's files; by default their own.
	SeenAt string `json:"seen_at"`
	// Grace is how long the view outlives the last process that holds it.
	Grace time.Duration `json:"grace_ns,omitempty"`
	// HubCache gives the view a folder that serves as the job's HF_HUB_CACHE.
	HubCache bool `json:"hub_cache,omitempty"`
	// ProgramsIn is set if the job's cache is on a noexec mount. It is a folder on another mount.
	ProgramsIn string `json:"programs_in,omitempty"`
	// Home is the real path of the job's HF_HOME, if that lasts. The job's links
	// are then there, and the view only says what the job uses.
	Home string `json:"home,omitempty"`
	// Umask has the permissions that a client's new files in Home would lack.
	Umask fs.FileMode `json:"umask,omitempty"`
	// Writable is set by Create if the cache can write in the folders that the job makes.
	Writable bool `json:"writable,omitempty"`
	// Began is set by Create, by the file system's clock.
	Began time.Time `json:"began,omitzero"`
	// Closed is set by Close: the files then stay only until the next collection.
	Closed bool `json:"closed,omitempty"`
}

// A View is a folder of hard links to the blobs that one job uses. Mounted
// read-only, it shows the job those and no others. The links keep the blobs from
// eviction, by any release, and readable after removal.
type View struct {
	dir *dir.Dir
	cfg Config
	// These are nil in a view that another process holds.
	lock        *os.File
	stopBeating func()
}

func (v *View) path(parts ...string) string {
	return v.dir.Path(viewsFolder, v.cfg.Name, filepath.Join(parts...))
}

// Name is the view's folder under views.
func (v *View) Name() string { return v.cfg.Name }

// Job is the job that the view is for.
func (v *View) Job() string { return v.cfg.Job }

// Home is Config.Home.
func (v *View) Home() string { return v.cfg.Home }

// Umask is Config.Umask.
func (v *View) Umask() fs.FileMode { return v.cfg.Umask }

// Began is Config.Began.
func (v *View) Began() time.Time { return v.cfg.Began }

// FoldersStayWritable is Config.Writable.
func (v *View) FoldersStayWritable() bool { return v.cfg.Writable }

// Files is the folder that holds the links, and that a container mounts read-only. In
// HubCache it lies at the top, so that a container can rename no folder on the way to it.
func (v *View) Files() string { return v.path(v.filesPath()...) }

// SeenAt is where the job has Files.
func (v *View) SeenAt() string { return v.cfg.SeenAt }

// HubCache is the job's HF_HUB_CACHE, or "" if the view does not know it.
func (v *View) HubCache() string {
	switch {
	case v.cfg.Home != "":
		return hfhome.At(v.cfg.Home).Dir()
	case v.cfg.HubCache:
		return v.path(viewHub)
	}
	return ""
}

// Datasets is the job's HF_DATASETS_CACHE, beside HubCache.
func (v *View) Datasets() string { return filepath.Join(v.HubCache(), "..", hfhome.DatasetsDir) }

// Modules is the job's HF_MODULES_CACHE, if Config.HubCache is set.
func (v *View) Modules() string { return v.path(viewModules) }

// Programs is the folder for the job's shared libraries, if Config.ProgramsIn is set.
func (v *View) Programs() string {
	if v.cfg.ProgramsIn == "" {
		return ""
	}
	return filepath.Join(v.cfg.ProgramsIn, v.abovePrograms(), programsFolder)
}

// abovePrograms names the folder in Config.ProgramsIn. That of a home lasts as the home does.
func (v *View) abovePrograms() string {
	if v.cfg.Home != "" {
		return "hfcache-programs"
	}
	return "hfcache-" + v.cfg.Name
}

// OpenPrograms opens Programs.
func (v *View) OpenPrograms() (*os.Root, error) {
	return enterFrom(v.cfg.ProgramsIn, v.abovePrograms(), programsFolder)
}

// OpenHubCache opens HubCache.
func (v *View) OpenHubCache() (*os.Root, error) {
	if v.cfg.Home != "" {
		return os.OpenRoot(v.HubCache())
	}
	return v.enter(viewHub)
}

// enter opens a folder of the view. A job on the host could put a link in its place.
func (v *View) enter(names ...string) (*os.Root, error) {
	return enterFrom(v.dir.Path(viewsFolder), append([]string{v.cfg.Name}, names...)...)
}

// enterFrom follows no link below top.
func enterFrom(top string, names ...string) (*os.Root, error) {
	folder, err := os.OpenRoot(top)
	for _, name := range names {
		if err != nil {
			break
		}
		parent := folder
		folder, err = dir.Enter(parent, name)
		_ = parent.Close()
	}
	return folder, err
}

// makeFolder opens a folder, which it makes if need be, and gives it a mode and its parent's owner.
func makeFolder(parent *os.Root, name string, mode fs.FileMode) (*os.Root, error) {
	if err := parent.Mkdir(name, mode.Perm()); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	folder, err := dir.Enter(parent, name)
	if err != nil {
		return nil, err
	}
	if above, err := parent.Stat("."); err == nil {
		dir.Inherit(folder, ".", above) // root may run a job in a user's cache
	}
	_ = folder.Chmod(".", mode) // a folder that is taken up may be another user's
	return folder, nil
}

// makeJobFolder makes a folder that a job of any user may fill. It reports whether all below it will be writable too.
func makeJobFolder(parent *os.Root, name string) (writable bool, err error) {
	root, err := makeFolder(parent, name, viewHubMode)
	if err != nil {
		return false, err
	}
	defer root.Close()
	folder, err := root.Open(".")
	if err != nil {
		return false, err
	}
	defer folder.Close()
	return overrideUmask(folder) == nil, nil // not every file system has ACLs
}

// HomeInCache is the place in the cache directory for a home that cannot have links where it is.
func HomeInCache(d *dir.Dir, hfHome string) string {
	return d.Path(homesFolder, fmt.Sprintf("%.16x", sha256.Sum256([]byte(hfHome))))
}

// CreateHome makes what HomeInCache names, if need be.
func CreateHome(d *dir.Dir, home string) error {
	if err := d.MkdirAll(home); err != nil {
		return err
	}
	root, err := os.OpenRoot(home)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, name := range []string{viewHub, hfhome.DatasetsDir} {
		if _, err := makeJobFolder(root, name); err != nil {
			return err
		}
	}
	return nil
}

// Lock is the file whose lock keeps the view alive. A process that inherits it does so too.
func (v *View) Lock() *os.File { return v.lock }

// Create makes a view, or takes up the one of that name that a killed process has left.
func Create(d *dir.Dir, cfg Config) (*View, error) {
	cfg.Name = cmp.Or(cfg.Name, rand.Text())
	if err := CheckName(cfg.Name); err != nil {
		return nil, err
	}
	if !d.LocksWork {
		return nil, errors.New("locks do not work in the cache directory, so the end of a job could not be told")
	}
	v := &View{dir: d, cfg: cfg}
	v.cfg.SeenAt = filepath.Clean(cmp.Or(cfg.SeenAt, v.Files()))
	if err := v.takeLock(); err != nil {
		return nil, err
	}
	if err := v.createFolders(); err != nil {
		return nil, errors.Join(err, v.remove(), v.lock.Close())
	}
	v.stopBeating = v.beat()
	_, _ = Collect(d, false) // gc reports what cannot be removed
	return v, nil
}

// takeLock creates the view's folder and takes its lock.
func (v *View) takeLock() (err error) {
	path, attempts := v.path(viewLock), 0
	v.lock, err = dir.LockName(path, func() error {
		attempts++
		if attempts > 10 { // a collector may remove the folder at any step
			return fmt.Errorf("another running cache has the view %s", v.cfg.Name)
		}
		return v.dir.Touch(path, time.Now())
	})
	return err
}

func (v *View) createFolders() error {
	earlier, err := read(v.dir, v.cfg.Name)
	if err != nil || earlier.cfg.Owner != v.cfg.Owner {
		if err := cmp.Or(v.empty(), v.dir.ReplaceFile(v.path(viewJournal), nil, dir.SharedMode)); err != nil {
			return err
		}
	}
	if info, err := os.Stat(v.path(viewJournal)); err == nil {
		v.cfg.Began = cmp.Or(earlier.cfg.Began, info.ModTime())
	}
	if err := v.createProgramsFolder(); err != nil {
		return err
	}
	if v.cfg.Home != "" {
		v.cfg.Writable = true // whoever may link into a home may write in all of it
		return v.save()
	}
	if v.cfg.HubCache {
		if err := v.createJobFolders(); err != nil {
			return err
		}
	}
	if err := v.createLinksFolder(); err != nil {
		return err
	}
	return v.save()
}

func (v *View) createJobFolders() error {
	own, err := v.enter()
	if err != nil {
		return err
	}
	defer own.Close()
	for _, name := range []string{viewHub, hfhome.DatasetsDir, viewModules} {
		if v.cfg.Writable, err = makeJobFolder(own, name); err != nil {
			return err
		}
	}
	return nil
}

func (v *View) createProgramsFolder() error {
	if v.cfg.ProgramsIn == "" {
		return nil
	}
	// The folder above Programs keeps out the same users as the view's own.
	access, err := os.Stat(v.path())
	if err != nil {
		return err
	}
	elsewhere, err := os.OpenRoot(v.cfg.ProgramsIn)
	if err != nil {
		return err
	}
	defer elsewhere.Close()
	above, err := makeFolder(elsewhere, v.abovePrograms(), 0o700)
	if err != nil {
		return err
	}
	defer above.Close()
	dir.Inherit(above, ".", access)
	_, err = makeJobFolder(above, programsFolder)
	return err
}

func (v *View) save() error {
	record, _ := json.Marshal(v.cfg) // plain data
	return v.dir.ReplaceFile(v.path(viewRecord), record, dir.SharedMode)
}

// overrideUmask gives a folder a default ACL that allows everything. Otherwise a job
// that is root in its container would leave folders that only root can remove.
func overrideUmask(folder *os.File) error {
	const version, owner, group, others, rwx = 2, 0x01, 0x04, 0x20, 7
	acl := binary.LittleEndian.AppendUint32(nil, version)
	for _, tag := range []uint64{owner, group, others} {
		acl = binary.LittleEndian.AppendUint64(acl, tag|rwx<<16|0xffffffff<<32)
	}
	return unix.Fsetxattr(int(folder.Fd()), "system.posix_acl_default", acl, 0)
}

// beat keeps the lock's time recent, since Grace counts from there.
func (v *View) beat() (stop func()) {
	if v.cfg.Grace == 0 {
		return func() {}
	}
	touch := func() { _ = dir.SetTime(v.path(viewLock), time.Now()) } // at worst the grace is shorter
	stopTouching := retry.Every(min(max(v.cfg.Grace/10, time.Millisecond), time.Minute), touch)
	return func() {
		stopTouching()
		touch()
	}
}

// Open returns the view of a `run`, which another process holds, in order to add to it.
func Open(d *dir.Dir, name string) (*View, error) {
	v, err := read(d, name)
	if err == nil && v.HubCache() == "" {
		return nil, fs.ErrNotExist
	}
	return v, err
}

// read returns a View even when its record cannot be read.
func read(d *dir.Dir, name string) (*View, error) {
	v := &View{dir: d, cfg: Config{Name: name}}
	if err := CheckName(name); err != nil {
		return v, err
	}
	record, err := os.ReadFile(v.path(viewRecord))
	if err == nil {
		err = json.Unmarshal(record, &v.cfg)
	}
	return v, err
}

// Close ends a view that Create has returned, unless another process has inherited its
// lock. With a Grace, the cache may only be restarting beside its job. Then the files stay
// until a collection, which eviction starts with, and the folders, which may be mounted, for the Grace.
func (v *View) Close() (err error) {
	v.stopBeating()
	if v.cfg.Grace == 0 {
		_ = v.lock.Close()
		_, err := v.collect(false, dir.Moment)
		return err
	}
	defer v.lock.Close()
	v.cfg.Closed = true
	if v.save() != nil {
		return v.empty()
	}
	return nil
}
