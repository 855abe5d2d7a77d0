package prefetch

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"hfcache/internal/report"
	"hfcache/storage/hfhome"
)

// volume is a file system, and what a run would add to it.
type volume struct {
	device       uint64
	path         string
	free, needed int64
}

// checkRoom refuses a run whose local copies cannot fit. The cache checks its
// own directory, and links from there take no room.
func (r *run) checkRoom() error {
	home, cache := hfhome.At(r.HFHome), volume{}
	if info, err := os.Stat(r.CacheDir); err == nil && info.IsDir() {
		cache = volumeOf(r.CacheDir)
	}
	homeVolume := volumeOf(filepath.Join(r.HFHome, "hub"))
	linkable := cache.path != "" && cache.device == homeVolume.device
	volumes := map[uint64]*volume{}
	need := func(v volume, size int64) {
		if volumes[v.device] == nil {
			volumes[v.device] = &v
		}
		volumes[v.device].needed += size
	}
	for _, group := range r.placements(func(*file) bool { return true }) {
		missing := !linkable && group[0].dest == ""
		for _, p := range group {
			if p.dest != "" {
				if info, err := os.Stat(p.dest); err != nil || info.Size() != p.file.Size {
					need(volumeOf(p.dest), p.file.Size)
				}
			} else if missing {
				_, found := home.Find(p.target.homeSnapshot(), homeEntry(p.file.File))
				missing = !found
			}
		}
		if missing {
			need(homeVolume, group[0].file.Size)
		}
	}
	for _, v := range volumes {
		if v.path != "" && v.needed > v.free {
			return fmt.Errorf("the plan does not fit, so no weights were fetched: its copies need %s on the disk of %s, which has %s free; make room there, or select less",
				report.Size(v.needed), v.path, report.Size(v.free))
		}
	}
	return nil
}

// volumeOf finds the file system that path is or would be on. Its path is
// empty if the file system does not tell its size.
func volumeOf(path string) volume {
	var stat unix.Stat_t
	for unix.Stat(path, &stat) != nil && filepath.Dir(path) != path {
		path = filepath.Dir(path)
	}
	var fs unix.Statfs_t
	if unix.Statfs(path, &fs) != nil || fs.Blocks == 0 {
		return volume{}
	}
	//nolint:unconvert // the types differ between systems
	return volume{device: uint64(stat.Dev), path: path, free: int64(min(float64(fs.Bavail)*float64(fs.Bsize), 1<<62))}
}
