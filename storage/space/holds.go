package space

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"hfcache/storage/digest"
	"hfcache/storage/dir"
	"hfcache/storage/hfhome"
	"hfcache/storage/view"
)

// Kind says what made a hold.
type Kind int

// Pins and keeps name their blobs, cached or not, in records. Jobs and homes have
// links to theirs, or copies.
const (
	Keep Kind = iota + 1 // a prefetch; the owner is its job
	Pin                  // `hfcache pin`; the owner is repo@commit
	Job                  // a linking job's view; the owner is the job
	Home                 // one snapshot in a home; the owner is the home's path
)

// A Hold is a reason not to evict some blobs. One that has ended shields nothing,
// and lies about until it is collected or evicted.
type Hold struct {
	Kind  Kind
	Owner string
	Keys  []digest.Key
	Until time.Time // zero while no end is in sight

	// Of a keep.
	Name    string   // for EndKeep
	Commits []string // as repo@commit
	sizes   []int64  // the room for each key
	written time.Time

	// Of a job or a home.
	files      []hfhome.Content // the links and copies
	overhead   int64            // the bytes of all else that it has on the disk
	snapshot   hfhome.Placed
	neighbours []hfhome.Placed // all snapshots of its home
}

// Ended reports whether the hold is over at a time.
func (h Hold) Ended(now time.Time) bool { return !h.Until.IsZero() && now.After(h.Until) }

// holdRecord is a pin or a keep as it is stored.
type holdRecord struct {
	Owner   string       `json:"owner,omitempty"` // of a pin
	Until   time.Time    `json:"until,omitzero"`
	Keys    []digest.Key `json:"keys"`
	Sizes   []int64      `json:"sizes,omitempty"`
	Job     string       `json:"job,omitempty"` // the owner of a keep
	Commits []string     `json:"commits,omitempty"`
}

// readHold reads a pin or a keep.
func (s *Space) readHold(file recordFile) (Hold, error) {
	var r holdRecord
	err := s.readRecord(file.name, &r)
	h := Hold{
		Kind: Keep, Owner: cmp.Or(r.Owner, r.Job), Keys: r.Keys, Until: r.Until,
		Name: path.Base(file.name), Commits: r.Commits, sizes: r.Sizes, written: file.modified,
	}
	if path.Dir(file.name) == pinFolder {
		h.Kind = Pin
	}
	return h, err
}

// Holds lists the pins, the keeps or the holds of jobs, the first to end first. Keeps that
// have ended are left out. For homes, see Homes.
func (s *Space) Holds(kind Kind) (holds []Hold, err error) {
	switch kind {
	case Job:
		holds, err = s.jobHolds()
	case Pin, Keep:
		held := s.held()
		holds = slices.DeleteFunc(slices.Clone(held.holds), func(h Hold) bool { return h.Kind != kind })
		err = held.err
	}
	slices.SortFunc(holds, func(a, b Hold) int { return cmp.Or(a.Until.Compare(b.Until), cmp.Compare(a.Name, b.Name)) })
	return holds, err
}

// jobHolds reads the views. The hold of a job that is not running has an end.
func (s *Space) jobHolds() (holds []Hold, err error) {
	err = view.Each(s.dir, func(v *view.View) {
		h := Hold{Kind: Job, Owner: v.Job(), Until: v.End()}
		h.files, h.overhead = v.Contents()
		h.Keys = keysOf(h.files)
		holds = append(holds, h)
	})
	return holds, err
}

// homeHolds reads the homes that count towards the limits. The hold of a snapshot
// that no ref or job needs, and whose files are not held otherwise, ended at its last use.
func (s *Space) homeHolds(held func(digest.Key) bool) (holds []Hold) {
	for _, record := range s.homes() {
		if record.Apart {
			continue
		}
		placed, _ := hfhome.At(record.Path).Placed() // a process in a container may not see it
		isSpare := map[hfhome.Snapshot]bool{}
		for _, p := range s.spareSnapshots(record.Path, placed, held) {
			isSpare[p.Snapshot] = true
		}
		for _, p := range placed {
			if !s.onVolume(p.Files[0].Info) {
				continue // its repo's folder is a link to another disk
			}
			h := Hold{Kind: Home, Owner: record.Path, files: p.Files, snapshot: p, neighbours: placed}
			if isSpare[p.Snapshot] {
				h.Until = cmp.Or(p.Used, time.Unix(0, 0))
			}
			holds = append(holds, h)
		}
	}
	return holds
}

// holders names the pins, keeps and jobs of one moment. One that changes gets another name.
type holders map[string]bool

func (s *Space) holders(held *heldSet) holders {
	names := holders{}
	for _, h := range held.holds {
		names[fmt.Sprint(h.Name, h.written.UnixNano())] = true
	}
	_ = view.Each(s.dir, func(v *view.View) { // what cannot be listed holds nothing in a scan either
		names[fmt.Sprint(v.Name(), v.End().IsZero())] = true
	})
	return names
}

func (h holders) anyGoneFrom(later holders) bool {
	for name := range h {
		if !later[name] {
			return true
		}
	}
	return false
}

func keysOf(files []hfhome.Content) (keys []digest.Key) {
	for _, file := range files {
		if key := digest.Key(file.Key); key.Valid() {
			keys = append(keys, key)
		}
	}
	return keys
}

// PinRecord names the record of an owner's pin.
func PinRecord(owner string) string { return pinFolder + "/" + recordName(owner) }

// Pin shields keys from eviction until the same owner unpins them.
func (s *Space) Pin(owner string, keys []digest.Key) error {
	if err := s.writeRecord(PinRecord(owner), holdRecord{Owner: owner, Keys: keys}); err != nil {
		return err
	}
	path := s.recordPath(PinRecord(owner))
	if err := dir.SyncPath(path); err != nil {
		return err
	}
	_ = dir.SyncPath(filepath.Dir(path)) // not every file system syncs directories
	return nil
}

// Unpin ends an owner's pin.
func (s *Space) Unpin(owner string) error { return s.Remove(s.recordPath(PinRecord(owner))) }

// Pinned reports whether owner has a pin.
func (s *Space) Pinned(owner string) bool {
	_, err := os.Stat(s.recordPath(PinRecord(owner)))
	return !errors.Is(err, fs.ErrNotExist)
}

// Held returns a test of whether a stored key is pinned or kept now.
func (s *Space) Held() func(digest.Key) bool { return s.held().has }
