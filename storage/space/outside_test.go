package space

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"hfcache/storage/dir"
	"hfcache/storage/hfhome"
)

func TestRoomOutsideTheCache(t *testing.T) {
	// The volume is full, and its floor is 50 bytes. Three snapshots of 1,000 bytes have no ref.
	full := dir.Volume{Size: 1000}
	for name, c := range map[string]struct {
		need         int64
		dryRun       bool
		backedUp     string // snapshots whose file has a hard link outside the home
		held         string
		fits         bool
		left         string
		removedBytes int64
	}{
		"the oldest goes first":              {need: 900, fits: true, left: "23", removedBytes: 1000},
		"the floor stays free":               {need: 990, fits: true, left: "3", removedBytes: 2000},
		"the floor is given up last":         {need: 2990, fits: true, removedBytes: 3000},
		"held content stays":                 {need: 900, held: "1", fits: true, left: "13", removedBytes: 1000},
		"none goes if all are too few":       {need: 3001, left: "123"},
		"a dry run only counts":              {need: 2000, dryRun: true, fits: true, left: "123"},
		"none goes if links keep too much":   {need: 1500, backedUp: "12", left: "123"},
		"a dry run knows of those links too": {need: 1500, backedUp: "12", dryRun: true, left: "123"},
	} {
		t.Run(name, func(t *testing.T) {
			home, err := hfhome.Open(t.TempDir())
			must(t, err)
			for _, digit := range []string{"1", "2", "3"} {
				s := hfhome.Snapshot{Kind: "models", ID: "org/m", Commit: strings.Repeat(digit, 40)}
				e := hfhome.Entry{Path: "weights", Size: 1000, ETag: digit, Key: digit}
				_, putErr := home.Put(s, e, hfhome.Source{Write: dir.Bytes(make([]byte, e.Size))})
				_, finishErr := home.Finish(s, []hfhome.Entry{e}, time.Time{})
				must(t, errors.Join(putErr, finishErr))
				if file, _ := home.Locate(s, e); strings.Contains(c.backedUp, digit) {
					must(t, os.Link(file, filepath.Join(t.TempDir(), "backup")))
				}
			}

			got := Outside{Need: c.need, Home: home, Held: func(key string) bool { return key == c.held }, DryRun: c.dryRun}.makeRoom(full)

			placed, err := home.Placed()
			must(t, errors.Join(err, got.Err))
			left := ""
			for _, p := range placed {
				left += p.Commit[:1]
			}
			if got.Fits != c.fits || got.Removed != c.removedBytes || left != c.left {
				t.Errorf("%+v, and %q are left", got, left)
			}
		})
	}
}
