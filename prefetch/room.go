package prefetch

import (
	"fmt"
	"os"
	"path/filepath"

	"hfcache/internal/report"
	"hfcache/storage/digest"
	"hfcache/storage/dir"
	"hfcache/storage/space"
)

// checkRoom refuses a run whose local copies cannot fit. The cache checks its
// own directory, and links from there take no room.
func (r *run) checkRoom() error {
	hub := filepath.Join(r.HFHome, "hub")
	_, homeDevice := dir.Nearest(hub)
	_, cacheDevice := dir.Nearest(r.CacheDir)
	cache, err := os.Stat(r.CacheDir)
	linkable := err == nil && cache.IsDir() && cacheDevice == homeDevice
	volumes := map[uint64]*space.Outside{} // by device
	need := func(path string, size int64) {
		existing, device := dir.Nearest(path)
		if volumes[device] == nil {
			volumes[device] = &space.Outside{Path: existing, DryRun: r.DryRun}
		}
		volumes[device].Need += size
	}
	for _, group := range r.placements(func(*file) bool { return true }) {
		missing := !linkable && group[0].dest == ""
		for _, p := range group {
			if p.dest != "" {
				if info, err := os.Stat(p.dest); err != nil || info.Size() != p.file.Size {
					need(p.dest, p.file.Size)
				}
			} else if missing {
				_, found := r.home.Locate(p.snapshot, p.file.homeEntry())
				missing = !found
			}
		}
		if missing {
			need(hub, group[0].file.Size)
		}
	}
	if v := volumes[homeDevice]; v != nil && r.home != nil && !linkable {
		v.Home, v.Held = r.home, r.heldContent()
	}
	for _, v := range volumes {
		room := v.MakeRoom()
		r.placed.RemovedBytes += room.Removed
		if room.Err != nil {
			r.warnf("cannot remove an old snapshot from %s: %s", r.HFHome, oneLine(room.Err))
		}
		if !room.Fits {
			return fmt.Errorf("the plan does not fit, so no weights were fetched: its copies need %s on the disk of %s, which has %s free; make room there, or select less",
				report.Size(v.Need), v.Path, report.Size(room.Free))
		}
	}
	return nil
}

// heldContent returns a test of whether this run wants some content, or the cache pins or keeps it.
func (r *run) heldContent() func(key string) bool {
	wanted := map[string]bool{}
	for _, t := range r.targets {
		for _, f := range t.files {
			wanted[f.homeEntry().ContentKey()] = true
		}
	}
	held := func(digest.Key) bool { return false }
	if r.Store != nil {
		held = r.Store.Disk.Held()
	}
	return func(key string) bool { return wanted[key] || held(digest.Key(key)) }
}
