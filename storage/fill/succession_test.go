package fill

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"hfcache/storage"
	"hfcache/storage/dir"
)

// remains describes the files of a leader that has died.
type remains struct {
	phase           phase
	entered         int64 // of the first chunk
	exposed, noData bool
}

// leave puts the remains of successive leaders into a blob's folder.
func leave(t *testing.T, s *Filler, c *content, all ...remains) {
	f := &fill{filler: s, blob: c.Blob, layout: layoutOf(c.Size)}
	for i, r := range all {
		file, err := s.dir.Create(f.journalPath(i+1), dir.SharedMode)
		must(t, err)
		j := &journal{file, journalHeader{Size: f.size, ChunkSize: f.chunkSize, Data: uint64(i), Lineage: 1}}
		progress := make([]int64, f.chunks())
		progress[0] = r.entered
		must(t, errors.Join(j.begin(r.phase, r.exposed, progress), j.write(atHeartbeat, make([]byte, 8)), file.Close()))
		if !r.noData {
			must(t, os.WriteFile(f.dataPath(j.Data), slices.Concat(c.bytes[:r.entered], make([]byte, c.Size-r.entered)), dir.PartialMode))
		}
	}
}

func TestSuccession(t *testing.T) {
	const size, some = 3 * mib, 2 * mib
	for name, test := range map[string]struct {
		left    []remains
		taken   int64
		tainted bool
	}{
		"a fill":                          {[]remains{{entered: some, exposed: true}}, some, false},
		"the later of two":                {[]remains{{entered: 1}, {entered: some}}, some, false},
		"a half-made copy":                {[]remains{{entered: some, exposed: true}, {phase: inheriting, entered: 1, exposed: true}}, some, false},
		"a copy whose original is gone":   {[]remains{{entered: some, noData: true}, {phase: inheriting, entered: 1, exposed: true}}, 0, true},
		"lost bytes that a client saw":    {[]remains{{entered: some, exposed: true, noData: true}}, 0, true},
		"lost bytes that nobody saw":      {[]remains{{entered: some, noData: true}}, 0, false},
		"bad bytes that a client saw":     {[]remains{{phase: rejected, entered: size, exposed: true}}, 0, true},
		"bad bytes that nobody saw":       {[]remains{{phase: rejected, entered: size}}, 0, false},
		"a verified file":                 {[]remains{{phase: verified, entered: size, exposed: true}}, size, false},
		"a published and evicted file":    {[]remains{{phase: verified, entered: size, exposed: true, noData: true}}, 0, false},
		"a copy of a file that is no use": {[]remains{{phase: rejected}, {phase: inheriting}}, 0, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, c := open(t, storage.Config{}), newContent(1, size)
			leave(t, s, c, test.left...)
			c.fetch(t, s)
			if taken := size - c.fetched.Load(); taken != test.taken {
				t.Errorf("%d bytes were taken over, want %d", taken, test.taken)
			}
			err := c.read(t.Context(), open(t, storage.Config{Dir: s.dir.Path()}), c.source(), 1, size-1)
			if test.tainted && !errors.Is(err, storage.ErrTainted) || !test.tainted && err != nil {
				t.Errorf("a resumption in another process: %v", err)
			}
			if left, _ := filepath.Glob(s.dir.Path("partial", "*")); len(left) > 0 {
				t.Errorf("left behind: %v", left)
			}
		})
	}
}

func TestStaleCandidateStandsDown(t *testing.T) {
	s, c := open(t, storage.Config{}), newContent(1, mib)
	leave(t, s, c, remains{}, remains{entered: 1})
	f := newFill(s, c.Blob, nil)
	f.sources.add(c.source())
	must(t, os.Remove(f.journalPath(1)))
	if err := f.lead(t.Context(), 1); !errors.Is(err, errSuperseded) || c.fetched.Load() > 0 {
		t.Errorf("it led beside a later term: %v", err)
	}
	if files, _ := filepath.Glob(filepath.Join(s.fillFolder(c.Blob), "*.journal")); !slices.Equal(files, []string{f.journalPath(2)}) {
		t.Errorf("the journals are %v", files)
	}
}

// Stores of one process lock each other out as processes do.
func TestStoresRaceForBlobs(t *testing.T) {
	root := t.TempDir()
	var stores []*Filler
	for range 4 {
		stores = append(stores, open(t, storage.Config{Dir: root}))
	}
	r := rand.New(rand.NewPCG(1, 1))
	for i, size := range slices.Repeat([]int{0, 1, 64 << 10, 64<<10 + 1, ProbeSize, 2*minChunk + 1}, 3) {
		c := newContent(byte(i), size)
		var readers errgroup.Group
		for _, s := range slices.Repeat(stores, 2) {
			off, delay := r.Int64N(c.Size/2+1), time.Duration(r.IntN(3))*time.Millisecond
			readers.Go(func() error {
				time.Sleep(delay)
				return c.read(t.Context(), s, c.source(), off, c.Size-off)
			})
		}
		must(t, readers.Wait())
		if fetched := c.fetched.Load(); fetched != c.Size {
			t.Errorf("%d bytes were fetched for a blob of %d", fetched, c.Size)
		}
	}
}
