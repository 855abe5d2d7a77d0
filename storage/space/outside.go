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
	var q queue
	r.Free = volume.Free
	if o.Home != nil && need().any() {
		placed, _ := o.Home.Placed() // what cannot be listed stays
		hfhome.MarkLinkedElsewhere(placed)
		spare := hfhome.Spare(placed, func(p hfhome.Placed, c hfhome.Content) bool {
			// Only the cache knows whether a job is using what jobs have brought.
			return p.ForJobs || time.Now().Before(p.Until) || o.Held(c.Key)
		})
		for _, p := range spare {
			q.offer(candidate{evictable: outsideSnapshot{o.Home, p, &r}})
		}
		r.Free += hfhome.Frees(placed, spare)
	}
	if (budget{capacity: r.Free}).fits(o.Need) && !o.DryRun {
		q.evict(len(q.candidates), need, func(c candidate) { c.remove(c.used) })
		r.Free = volume.Free + r.Removed
	}
	r.Fits = budget{capacity: r.Free}.fits(o.Need)
	return r
}

// outsideSnapshot is a spare snapshot in the home of an Outside.
type outsideSnapshot struct {
	home   *hfhome.Home
	placed hfhome.Placed
	result *OutsideRoom
}

func (s outsideSnapshot) lastUse(*heldSet) (time.Time, bool) { return s.placed.Used, true }

func (s outsideSnapshot) idle() bool { return true }

func (s outsideSnapshot) remove(time.Time) bool {
	removed, err := s.home.Remove(s.placed, nil)
	for _, c := range removed {
		if c.IsLastLink() {
			s.result.Removed += c.Info.Size()
		}
	}
	if !errors.Is(err, hfhome.ErrBusy) {
		s.result.Err = errors.Join(s.result.Err, err)
	}
	return err == nil
}
