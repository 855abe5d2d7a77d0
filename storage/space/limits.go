package space

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"

	"hfcache/storage/dir"
)

const (
	// The same share of the volume's inodes stays free as of its space.
	leastFreeInodes      = 32
	maxDefaultFreeInodes = 100_000

	limitsRecord = "limits"
)

// Amount is a number of bytes, or a share of some total.
type Amount struct {
	Bytes   int64
	Percent float64
}

func (a Amount) of(total int64) int64 { return a.Bytes + int64(a.Percent/100*float64(total)) }

// Limits are what the user has set.
type Limits struct {
	MaxSize Amount  `json:"max_size"`           // of the volume; zero for no limit
	MinFree *Amount `json:"min_free,omitempty"` // of the volume; nil for its DefaultFloor
	MaxKept Amount  `json:"-"`                  // of the capacity
}

// RoomWithin is how much of a size limit blobs may take. The rest is for records and the index.
func RoomWithin(maxSize int64) int64 { return maxSize - min(max(maxSize/50, 32*dir.BlockSize), 1<<30) }

// RoomFor is how much of that a blob takes.
func RoomFor(size int64) int64 { return blobRoom(size).bytes }

// limits are Limits in bytes, for the volume as it is now.
type limits struct {
	maxSize int64
	// blobLimit is below maxSize by a margin for records and the index.
	blobLimit int64
	minFree   int64
	// free is what the volume will have left once the copies under way are written.
	free int64
	// spareInodes is negative if fewer are free than should be.
	spareInodes int64
}

func (s *Space) limits() limits {
	volume := s.volume()
	l := limits{maxSize: dir.Unlimited, blobLimit: dir.Unlimited, minFree: volume.DefaultFloor()}
	l.free = volume.Free - s.unwritten(volume)
	if size := s.cfg.MaxSize.of(volume.Size); size > 0 {
		l.maxSize = size
		l.blobLimit = RoomWithin(size)
	}
	if s.cfg.MinFree != nil {
		l.minFree = s.cfg.MinFree.of(volume.Size)
	}
	l.spareInodes = volume.FreeInodes - minFreeInodes(volume, l.minFree, s.cfg.MinFree == nil)
	return l
}

func minFreeInodes(volume dir.Volume, minFree int64, isDefault bool) int64 {
	if volume.Inodes == dir.Unlimited {
		return 0
	}
	n := max(int64(min(1, float64(minFree)/float64(volume.Size))*float64(volume.Inodes)), leastFreeInodes)
	if isDefault {
		return min(n, maxDefaultFreeInodes)
	}
	return n
}

// lack is how much must go before a directory of used bytes can take more bytes.
func (l limits) lack(used, more int64) room {
	return room{max(used+more-l.blobLimit, l.minFree+more-l.free), -l.spareInodes}
}

func (l limits) capacity(used int64) int64 { return max(0, min(l.blobLimit, used+l.free-l.minFree)) }

// ShortOfInodes reports whether the volume has fewer free inodes than it should.
func (s *Space) ShortOfInodes() bool { return s.limits().spareInodes < 0 }

// MaxSize is the size limit in bytes, or dir.Unlimited.
func (s *Space) MaxSize() int64 { return s.limits().maxSize }

// MaxBlob is the size above which no blob is stored, whatever is evicted.
func (s *Space) MaxBlob() int64 { return s.limits().blobLimit }

// MetadataMargin is the room that blobs leave for records and indexes.
func (s *Space) MetadataMargin() int64 {
	if l := s.limits(); l.blobLimit < l.maxSize {
		return l.maxSize - l.blobLimit
	}
	return dir.Unlimited
}

// RememberLimits notes this process's limits in the directory, for RecallLimits.
func (s *Space) RememberLimits() error {
	data, _ := json.Marshal(s.cfg) // plain data
	path := s.recordPath(limitsRecord)
	old, err := os.ReadFile(path)
	isDefault := s.cfg.MaxSize == Amount{} && s.cfg.MinFree == nil
	if bytes.Equal(old, data) || errors.Is(err, fs.ErrNotExist) && isDefault {
		return nil
	}
	return s.WriteFile(path, data)
}

// RecallLimits takes the limits that this process was not given from the last
// server on the directory. It must be called before any other method.
func (s *Space) RecallLimits() {
	var recorded Limits
	if s.readRecord(limitsRecord, &recorded) != nil {
		return
	}
	if s.cfg.MaxSize == (Amount{}) {
		s.cfg.MaxSize = recorded.MaxSize
	}
	if s.cfg.MinFree == nil {
		s.cfg.MinFree = recorded.MinFree
	}
}
