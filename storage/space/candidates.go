package space

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"hfcache/storage/digest"
	"hfcache/storage/dir"
	"hfcache/storage/layout"
)

// candidate is something that eviction may remove, as a scan found it.
type candidate struct {
	evictable
	room room // that its removal frees, at least
	used time.Time
}

// evictable is a blob, a snapshot in a home, or a leftover.
type evictable interface {
	// lastUse is false if it is held now, or if removing it would no longer free space.
	// The time is zero if no use can have followed the scan.
	lastUse(held *heldSet) (time.Time, bool)
	// idle is false while it is being read or written.
	idle() bool
	// remove removes it, unless it is busy or has been used after a time.
	remove(unusedSince time.Time) bool
}

// blobRoom is what a blob takes, with its companion file.
func blobRoom(size int64) room { return room{dir.RoundUp(size) + dir.BlockSize, 2} }

// RemoveBlob deletes a stored blob, held or not. Those who are reading it can finish.
func (s *Space) RemoveBlob(key digest.Key) error {
	info, stored := s.blobs.Stat(key)
	err := s.deleteBlob(key)
	if stored && err == nil {
		s.logDeparture(removedEvent, key, info.Size())
	}
	return err
}

func (s *Space) deleteBlob(key digest.Key) error {
	path := s.blobs.Path(key)
	return errors.Join(s.Remove(path), s.Remove(path+layout.UseSuffix))
}

type storedBlob struct {
	*Space
	key digest.Key
}

func (b storedBlob) lastUse(held *heldSet) (time.Time, bool) {
	info, ok := b.blobs.Info(b.key)
	return info.LastUsed, ok && !info.Linked && !held.has(b.key)
}

// whileIdle calls do unless the blob is being read, and keeps readers out meanwhile.
func (b storedBlob) whileIdle(do func() bool) bool {
	return b.whileUnlocked(b.blobs.Path(b.key), do)
}

// whileUnlocked calls do unless someone has a lock on path. Where locks do not work, nobody has.
func (s *Space) whileUnlocked(path string, do func() bool) bool {
	f, err := dir.LockFile(path, 0)
	if err != nil {
		return !s.dir.LocksWork && !errors.Is(err, dir.ErrLocked) && do()
	}
	defer f.Close()
	return do()
}

func (b storedBlob) idle() bool { return b.whileIdle(func() bool { return true }) }

func (b storedBlob) remove(unusedSince time.Time) bool {
	return b.whileIdle(func() bool {
		info, ok := b.blobs.Info(b.key)
		if !ok || info.Linked || info.LastUsed.After(unusedSince) || b.deleteBlob(b.key) != nil {
			return false
		}
		// An empty folder would keep its inode. Removing one that is not empty fails.
		if b.dir.Remove(filepath.Dir(b.blobs.Path(b.key))) == nil {
			b.Count(-dir.BlockSize)
		}
		b.evicted(info)
		return true
	})
}

// smallBlob is the size below which not every eviction is logged by default.
const smallBlob = 1 << 20

// evicted is called once for each blob that this process evicts, for whatever reason.
func (s *Space) evicted(blob layout.BlobInfo) {
	s.Evictions.Add(1)
	s.logDeparture(evictedEvent, blob.Key, blob.Size)
	// A dataset's many small files would flood the log, so those get one line a second.
	level, second := slog.LevelInfo, s.now().Unix()
	if s.lastEviction.Swap(second) == second && blob.Size < smallBlob {
		level = slog.LevelDebug
	}
	s.log.Log(s.ctx, level, "evicted", "blob", blob.Key, "bytes", blob.Size, "last_used", blob.LastUsed)
}

// leftover is an abandoned download or temporary file.
type leftover struct {
	*Space
	path string
}

func (l leftover) lastUse(*heldSet) (time.Time, bool) {
	_, err := os.Lstat(l.path)
	return time.Time{}, err == nil
}

func (l leftover) idle() bool {
	info, err := os.Lstat(l.path)
	if err != nil {
		return true
	}
	_, changed := l.dir.Use(l.path, info)
	return l.since(changed) >= abandonedUnderPressure
}

func (l leftover) remove(time.Time) bool { return l.idle() && l.Remove(l.path) == nil }
