package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/e2e/shared/site"
	"hfcache/internal/testkit/hubtest"
)

const mib = site.MiB

var cdnGets = hubtest.Match{Class: hubtest.CDN, Method: http.MethodGet}

func TestMain(m *testing.M) { site.Main(m) }

func models(s *site.Site, n int, size int64) []site.Model {
	var all []site.Model
	for i := range n {
		all = append(all, s.Model(fmt.Sprintf("org/m%d", i), size))
	}
	return all
}

// churn pulls more than fits through three processes at once, and calls sample meanwhile.
func churn(t *testing.T, s *site.Site, sample func(), flags ...string) {
	all := models(s, 18, 3*mib)
	servers := []*harness.Server{s.Serve(flags...), s.Serve(flags...), s.Serve(flags...)}
	s.Hub.Inject(cdnGets, hubtest.Throttle(30*mib))
	var clients errgroup.Group
	for i, server := range servers {
		clients.Go(func() (err error) {
			for _, m := range all[6*i : 6*i+6] {
				err = errors.Join(err, m.Get(server.URL).Finish())
			}
			return err
		})
	}
	done := make(chan error)
	go func() { done <- clients.Wait() }()
	for running := true; running; sample() {
		select {
		case err := <-done:
			site.Must(t, err)
			running = false
		case <-time.After(5 * time.Millisecond):
		}
	}
	for _, server := range servers {
		site.Idle(t, server)
	}
	if blobs := len(s.Glob("blobs/sha256/*/*.use")); blobs < 3 || blobs > 7 {
		t.Errorf("%d files are cached where 7 fit", blobs)
	}
}

// usedAtOnce is disk use that the directory has really had. One pass, as by du, may see both an
// evicted file and the one that took its place. So this counts what two passes have both seen.
func usedAtOnce(s *site.Site) (used int64) {
	type file struct {
		path  string
		inode uint64
	}
	pass := func() map[file]int64 {
		sizes := map[file]int64{}
		site.Walk(s.Dir, func(path string, info fs.FileInfo) {
			stat := info.Sys().(*syscall.Stat_t)
			sizes[file{path, stat.Ino}] = stat.Blocks * 512
		})
		return sizes
	}
	first, second := pass(), pass()
	for f, size := range first {
		used += min(size, second[f])
	}
	return used
}

func TestMaxSizeHoldsAcrossProcesses(t *testing.T) {
	s := site.New(t)
	churn(t, s, func() {
		if used := usedAtOnce(s); used > 24*mib {
			t.Errorf("%d bytes were in use", used)
		}
	}, "--max-size", "24MiB")
	if said, used := site.JSON[listing](s, 0, "ls").Used, s.DiskUse(); said < used || said > used+mib {
		t.Errorf("ls says %d bytes are used, and du %d", said, used)
	}
}

func TestMinFreeHoldsAcrossProcesses(t *testing.T) {
	s := site.New(t)
	s.Mount(64 * mib)
	// Processes that reserve in the same instant overshoot until they have looked again.
	lowest := int64(64 * mib)
	churn(t, s, func() { lowest = min(lowest, s.Free()) }, "--min-free", "40MiB")
	if free := s.Free(); free < 40*mib-mib/4 || lowest < 33*mib {
		t.Errorf("%d bytes are free, and at one time %d", free, lowest)
	}
}

func TestDefaultFloorSuitsASmallVolume(t *testing.T) {
	s := site.New(t)
	s.Mount(20 * mib)
	m := models(s, 2, 9*mib+mib*3/4)
	server := s.Serve()
	s.Fill(server, m[0])
	s.AwaitUnread(m[0])
	s.Fill(server, m[1])
	s.WantCached(false, m[0]) // both would fit, but for the floor
}

func TestEvictsLeastRecentlyUsedByAnyProcess(t *testing.T) {
	s := site.New(t)
	m := models(s, 6, 2*mib)
	one, other := s.Serve("--max-size", "9MiB"), s.Serve("--max-size", "9MiB")
	s.Fill(one, m[:4]...)
	s.Hit(other, m[0])
	s.Fill(one, m[4])
	s.WantCached(false, m[1])
	s.WantCached(true, m[0], m[2], m[3])
	s.Hit(one, m[2])
	s.Fill(other, m[5])
	s.WantCached(false, m[3])
	s.WantCached(true, m[0], m[2], m[4])
}

func TestSparesWhatIsReadOrFilled(t *testing.T) {
	s := site.New(t)
	// The file that is read must be too large for the socket buffers.
	read, filled, small, large := s.Model("org/read", 24*mib), s.Model("org/filled", 4*mib), s.Model("org/small", 2*mib), s.Model("org/large", 8*mib)
	one, other := s.Serve("--max-size", "32MiB"), s.Serve("--max-size", "32MiB")
	s.Fill(one, read)
	reading := read.Get(one.URL)
	site.Must(t, reading.ReadTo(1))
	gate := s.Hub.Inject(hubtest.Match{Class: hubtest.CDN, Path: filled.SHA256()}, hubtest.HoldAt(2*mib))
	filling := filled.Get(one.URL)
	site.Must(t, filling.ReadTo(mib))
	s.Fill(other, small)

	site.Must(t, large.Get(other.URL).Finish())
	other.WaitLog("passed through uncached")
	s.WantCached(true, read, small) // evicting small would have been in vain
	if left := site.JSON[collected](s, 1, "gc", "--max-size", "1MiB"); left.Over < 27*mib {
		t.Errorf("gc: %+v", left)
	}
	gate.Remove()
	site.Must(t, filling.Finish())
	site.Must(t, reading.Finish())
	site.Idle(t, one)
	s.WantCached(true, read)
	s.AwaitUnread(read)
	s.Fill(other, large)
	s.WantCached(false, read)
}

func TestSparesWhatIsPinnedOrKept(t *testing.T) {
	s := site.New(t)
	m := models(s, 7, 2*mib)
	server := s.Serve("--max-size", "9MiB")
	s.Fill(server, m[0])
	s.Run("pin", "org/m0").OK(t)
	harness.Run(t, "prefetch", "--endpoint", server.URL, "org/m1").OK(t)
	harness.Run(t, "prefetch", "--endpoint", server.URL, "--keep", "0s", "org/m2").OK(t)
	s.Fill(s.Serve("--max-size", "9MiB"), m[3:]...)
	s.WantCached(true, m[0], m[1])
	s.WantCached(false, m[2], m[3], m[4])

	tooMuch := []string{"prefetch", "--endpoint", server.URL, "org/m2", "org/m3", "org/m4"}
	if ran := harness.Run(t, tooMuch...); ran.Code != 1 || !strings.Contains(ran.Stdout+ran.Stderr, "pinned") {
		t.Errorf("a prefetch that does not fit beside them: %v", ran)
	}
	s.Run("rm", "org/m1").OK(t)
	harness.Run(t, tooMuch...).OK(t)
}

func TestKeepIsCappedInTime(t *testing.T) {
	s := site.New(t)
	m := s.Model("org/model", 2*mib)
	harness.Run(t, "prefetch", "--endpoint", s.Serve("--max-keep", "1s").URL, "--keep", "24h", "org/model").OK(t)
	harness.Eventually(t, "the keep to end", func() bool { return s.Run("gc", "--max-size", "1MiB").Code == 0 })
	s.WantCached(false, m)
	if keeps := s.Glob("records/keeps/*"); len(keeps) > 0 {
		t.Errorf("the keep's record stays: %v", keeps)
	}
}

func TestKeepIsCappedInSize(t *testing.T) {
	s := site.New(t)
	m := models(s, 3, 2*mib)
	server := s.Serve("--max-keep-size", "5MiB")
	// The first prefetch counts although its files have not arrived.
	gate := s.Hub.Inject(cdnGets, hubtest.HoldAt(mib))
	first := harness.Start(t, harness.Command(t, "prefetch", "--endpoint", server.URL, "org/m0", "org/m1"))
	<-gate.Reached()
	second := harness.Start(t, harness.Command(t, "prefetch", "--endpoint", server.URL, "org/m2"))
	harness.Eventually(t, "both plans", func() bool { return strings.Count(server.Log(), "path=/-/plan") == 2 })
	gate.Remove()
	first.Wait().OK(t)
	if result := second.Wait().OK(t); !strings.Contains(result.Stderr, "--max-keep-size") {
		t.Errorf("no warning: %v", result)
	}

	site.JSON[collected](s, 1, "gc", "--max-size", "1MiB")
	s.WantCached(true, m[0], m[1])
	s.WantCached(false, m[2])
}

func TestTooLargeIsStreamedVerified(t *testing.T) {
	s := site.New(t)
	small, large := s.Model("org/small", 2*mib), s.Model("org/large", 12*mib)
	server, other := s.Serve("--max-size", "8MiB"), s.Serve("--max-size", "8MiB")
	s.Fill(server, small)
	site.Must(t, large.Get(server.URL).Finish())
	server.WaitLog("passed through uncached")
	site.Must(t, large.Resume(server.URL, 5*mib).Finish())
	s.WantCached(true, small)
	s.WantCached(false, large)

	// A process that has verified the file can check each block before it is sent.
	once := s.Hub.Inject(hubtest.Match{Class: hubtest.CDN, Count: 1}, hubtest.CorruptAt(mib))
	if err := large.Get(server.URL).Finish(); err != nil || once.Hits() != 1 {
		t.Errorf("%v, after %d bad answers", err, once.Hits())
	}

	flip := s.Hub.Inject(cdnGets, hubtest.CorruptAt(mib))
	bad := large.Get(other.URL)
	if err := bad.Finish(); err == nil || errors.Is(err, site.ErrWrong) {
		t.Fatalf("a corrupt download ended with %v", err)
	}
	flip.Remove()
	if d := large.Resume(server.URL, bad.Off); d.Status != http.StatusConflict {
		t.Errorf("its resumption got status %d", d.Status)
	}
	site.Must(t, large.Get(other.URL).Finish())
}
