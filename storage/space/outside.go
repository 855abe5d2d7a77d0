package space

import (
	"errors"
	"time"

	"hfcache/storage/dir"
	"hfcache/storage/hfhome"
)

// Outside is a volume that no cache looks after, and what a prefetch would copy to it.
type Outside struct {
	Path string // any that exists on the volume
	Need int64
	// Home is on the volume, or nil. Its spare snapshots may be evicted, unless Held says so of their content.
	Home   *hfhome.Home
	Held   func(key string) bool
	DryRun bool
}

// OutsideRoom is what Outside.MakeRoom has come to.
type OutsideRoom struct {
	Fits    bool
	Free    int64 // now, or else if all spare snapshots went
	Removed int64
	Err     error // of the snapshots that could not be removed
}

// MakeRoom evicts snapshots, the least recently prefetched first, until Need fits
// above the default floor. It evicts none if even all would not make Need fit.
func (o Outside) MakeRoom() OutsideRoom { return o.makeRoom(dir.VolumeOf(o.Path)) }

func (o Outside) makeRoom(volume dir.Volume) (r OutsideRoom) {
	need := func() room {
		l := limits{blobLimit: dir.Unlimited, minFree: volume.DefaultFloor(), free: volume.Free + r.Removed}
		return l.lack(0, o.Need)
	}
	var spare []hfhome.Placed
	r.Free = volume.Free
	if o.Home != nil && need().any() {
		placed, _ := o.Home.Placed() // what cannot be listed stays
		hfhome.MarkLinkedElsewhere(placed)
		spare = hfhome.Spare(placed, func(p hfhome.Placed, c hfhome.Content) bool {
			// Only the cache knows whether a job is using what jobs have brought.
			return p.ForJobs || time.Now().Before(p.Until) || o.Held(c.Key)
		})
		r.Free += hfhome.Frees(placed, spare)
	}
	if (budget{capacity: r.Free}).fits(o.Need) && !o.DryRun {
		evictFrom(&spare, len(spare), need, func(p hfhome.Placed) { r.evict(o.Home, p) })
		r.Free = volume.Free + r.Removed
	}
	r.Fits = budget{capacity: r.Free}.fits(o.Need)
	return r
}

// evict removes a snapshot from a home, and counts the bytes that went with it.
func (r *OutsideRoom) evict(home *hfhome.Home, p hfhome.Placed) {
	removed, err := home.Remove(p, nil)
	for _, c := range removed {
		if c.IsLastLink() {
			r.Removed += c.Info.Size()
		}
	}
	if !errors.Is(err, hfhome.ErrBusy) {
		r.Err = errors.Join(r.Err, err)
	}
}
