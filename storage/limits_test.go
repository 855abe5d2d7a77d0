package storage

import (
	"bytes"
	"errors"
	"io/fs"
	"syscall"
	"testing"

	"hfcache/storage/digest"
	"hfcache/storage/dir"
)

// withoutDescriptors runs do while the process can open no file.
func withoutDescriptors(t *testing.T, do func()) {
	var limit syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 0, Max: limit.Max}))
	defer func() { must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }()
	do()
}

func TestLackOfDescriptorsLosesNothing(t *testing.T) {
	s, pinned := open(t, Config{}), newContent(1, mib)
	pinned.put(t, s)
	must(t, s.Pin("owner", []digest.Key{pinned.Key}))
	// A header cannot be hashed again, so it goes if it seems to have changed.
	header := digest.Blob{Key: pinned.Key.Head(), Size: 3}
	must(t, s.put(header, bytes.NewReader([]byte("abc"))))
	s = open(t, Config{Dir: s.cfg.Dir})
	info, _ := s.Info(pinned.Key)

	withoutDescriptors(t, func() {
		for _, b := range []digest.Blob{pinned.Blob, header} {
			if _, err := s.ReadCached(Request{Blob: b, Len: 1}); err == nil || errors.Is(err, fs.ErrNotExist) {
				t.Errorf("reading %s gave %v", b.Key, err)
			}
		}
		s.heldBlobs()
	})
	// An eviction that chose its files then goes on now.
	s.evict(candidate{key: pinned.Key, used: info.LastUsed})
	if !s.Has(pinned.Blob) || !s.Has(header) || !s.heldBlobs()[pinned.Key] {
		t.Errorf("cached afterwards: the pinned file %v, the header %v", s.Has(pinned.Blob), s.Has(header))
	}
}

func TestInodesHaveTheSameFloorAsSpace(t *testing.T) {
	large := dir.Volume{Size: 100 << 30, Inodes: 6_400_000}
	for _, c := range []struct {
		volume    dir.Volume
		minFree   int64
		isDefault bool
		want      int64
	}{
		{large, 25 << 30, false, 1_600_000}, // a kubelet evicts pods at 5%
		{large, 5 << 30, true, maxDefaultFreeInodes},
		{large, 0, false, leastFreeInodes},
		{dir.Volume{Size: 1 << 30, Inodes: dir.Unlimited}, 1 << 30, false, 0},
	} {
		if got := minFreeInodes(c.volume, c.minFree, c.isDefault); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}
