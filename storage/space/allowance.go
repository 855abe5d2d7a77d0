package space

import (
	"hfcache/storage/digest"
	"hfcache/storage/dir"
	"hfcache/storage/view"
)

// Allowance is the room for one who adds blobs over a while, and wants none of them to
// evict another. It goes by the holds at its start. It is not safe for concurrent use.
type Allowance struct {
	space *Space
	left  int64
	// These are the keys and sizes of the blobs whose room a hold has.
	keys  map[digest.Key]bool
	sizes map[int64]bool
}

// Allowance returns all the room that no hold has. Unless dryRun is set, it first removes what ended jobs have left.
func (s *Space) Allowance(dryRun bool) *Allowance {
	_, _ = view.Collect(s.dir, dryRun) // Space.Collect reports what cannot be removed
	held := s.held()
	linked := s.scanLinked(held.has)
	a := &Allowance{space: s, left: s.budget(held, nil).left(), keys: map[digest.Key]bool{}, sizes: map[int64]bool{}}
	for key := range held.kinds {
		if info, cached := s.blobs.Stat(key); cached && !dir.IsLinked(info) {
			a.keys[key], a.sizes[info.Size()] = true, true
		}
	}
	for _, b := range linked.fixedBlobs {
		a.keys[b.Key], a.sizes[b.Size] = true, true
	}
	return a
}

// Left is what has not been taken.
func (a *Allowance) Left() int64 { return max(0, a.left) }

// Cost is what Take would take: nothing for a blob whose room a hold has already.
// A blob whose key is not known yet may be any held one of its size.
func (a *Allowance) Cost(b digest.Blob) int64 {
	if a.keys[a.space.blobs.Resolve(b.Key)] || b.Key == "" && a.sizes[b.Size] {
		return 0
	}
	return RoomFor(b.Size)
}

// Take counts a blob as added.
func (a *Allowance) Take(b digest.Blob) { a.left -= a.Cost(b) }
