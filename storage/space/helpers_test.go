package space

import (
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"hfcache/storage/digest"
	"hfcache/storage/dir"
	"hfcache/storage/layout"
	"hfcache/storage/view"
	"hfcache/storage/writeback"
)

const mib = 1 << 20

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fixture is a Space with a clock that moves only when it is told to.
type fixture struct {
	*Space
	t       *testing.T
	elapsed atomic.Int64
}

// open makes a cache of a size, or of any size with 0, that may fill its volume.
func open(t *testing.T, maxSize int64) *fixture { return openAt(t, t.TempDir(), maxSize) }

func openAt(t *testing.T, root string, maxSize int64) *fixture {
	t.Helper()
	log := slog.New(slog.DiscardHandler)
	d, err := dir.Open(root, log)
	must(t, err)
	f, start := &fixture{t: t}, time.Now()
	f.Space = Open(Config{
		Blobs:  layout.Blobs{Dir: d, Writes: writeback.New(d, log)},
		Limits: Limits{MaxSize: Amount{Bytes: maxSize}, MinFree: &Amount{}, MaxKept: Amount{Percent: 100}},
		Log:    log,
		Volume: d.Volume,
		Now:    func() time.Time { return start.Add(time.Duration(f.elapsed.Load())) },
	})
	t.Cleanup(f.Close)
	return f
}

func (f *fixture) advance(d time.Duration) { f.elapsed.Add(int64(d)) }

// blob names the nth blob. Nothing here looks at content, so it has none.
func blob(n int, size int64) digest.Blob {
	return digest.Blob{Key: digest.SHA256(fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, n)))), Size: size}
}

// store caches a blob as the store would, unless it is cached, and marks it used.
func (f *fixture) store(b digest.Blob) error {
	f.advance(time.Millisecond)
	path := f.blobs.Path(b.Key)
	if !f.blobs.Has(b) {
		file, err := f.Create(f.dir.Path("tmp", "download"), b.Size)
		if err != nil {
			return err
		}
		must(f.t, file.Close())
		must(f.t, f.dir.Rename(file.Name(), path))
		must(f.t, os.WriteFile(path+layout.UseSuffix, []byte("\n"), 0o600))
		f.Count(dir.BlockSize)
	}
	return dir.SetTime(path+layout.UseSuffix, f.now())
}

// fetch stores blobs of 1 MiB.
func (f *fixture) fetch(numbers ...int) {
	f.t.Helper()
	for _, n := range numbers {
		must(f.t, f.store(blob(n, mib)))
	}
}

// wantCached checks which of the blobs 0 to 9 are cached.
func (f *fixture) wantCached(want string) {
	f.t.Helper()
	got := ""
	for n := range 10 {
		if f.blobs.Has(blob(n, mib)) {
			got += fmt.Sprint(n)
		}
	}
	if got != want {
		f.t.Errorf("cached: %s, want %s", got, want)
	}
}

func (f *fixture) pin(n int) {
	f.t.Helper()
	must(f.t, f.Pin(fmt.Sprint("owner", n), []digest.Key{blob(n, mib).Key}))
}

// keep keeps a blob of 1 MiB.
func (f *fixture) keep(n int, opts KeepOptions) {
	f.t.Helper()
	plan, err := f.Plan([]digest.Blob{blob(n, mib)})
	must(f.t, err)
	must(f.t, f.Keep(&plan, opts))
}

// link gives a job a cached blob of 1 MiB.
func (f *fixture) link(job *view.View, n int) {
	f.t.Helper()
	file, err := os.Open(f.blobs.Path(blob(n, mib).Key))
	must(f.t, err)
	defer file.Close()
	must(f.t, file.Chmod(dir.BlobMode))
	_, _, err = job.Link(file, blob(n, mib).Key)
	must(f.t, err)
}
