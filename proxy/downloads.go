package proxy

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/catalog"
	"hfcache/internal/hub"
	"hfcache/storage/digest"
)

// A download's speed is measured over at least minSpan, and about speedSpan.
const (
	minSpan   = 500 * time.Millisecond
	speedSpan = 10 * time.Second
)

// downloads follows, for the status page, the files that clients are reading
// before they are cached. Those that have no fill are passing through.
type downloads struct {
	lastOversized atomic.Pointer[oversizedFile]

	mu    sync.Mutex
	cold  map[digest.Blob]*coldFile
	marks map[string][]mark // by name, the oldest first
}

// coldFile lasts while it has transfers.
type coldFile struct {
	file      catalog.File
	transfers int
	sent      atomic.Int64
}

// oversizedFile is one for which the cache had no room.
type oversizedFile struct {
	at   time.Time
	size int64
}

// mark is how far a download had come when someone looked.
type mark struct {
	at    time.Time
	bytes int64
}

// begin notes a transfer of a cold file. fits is asked once for those that overlap.
func (d *downloads) begin(f catalog.File, fits func(digest.Blob) bool) *coldFile {
	d.mu.Lock()
	if d.cold == nil {
		d.cold = map[digest.Blob]*coldFile{}
	}
	c, joined := d.cold[f.Blob]
	if !joined {
		c = &coldFile{file: f}
		d.cold[f.Blob] = c
	}
	c.transfers++
	d.mu.Unlock()
	if !joined && !fits(f.Blob) {
		d.lastOversized.Store(&oversizedFile{time.Now(), f.Size})
	}
	return c
}

// advance counts bytes that a client has been sent. c may be nil.
func (c *coldFile) advance(n int64) {
	if c != nil {
		c.sent.Add(n)
	}
}

// end undoes begin. c may be nil.
func (d *downloads) end(c *coldFile) {
	if c == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	c.transfers--
	if c.transfers == 0 {
		delete(d.cold, c.file.Blob)
	}
}

func (d *downloads) coldFiles() []*coldFile {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Values(d.cold))
}

// measure gives each download the speed that it has had since earlier looks.
func (d *downloads) measure(running []api.Download, now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	earlier := d.marks
	d.marks = map[string][]mark{}
	for i, download := range running {
		marks := slices.DeleteFunc(slices.Clone(earlier[download.Name]), func(m mark) bool { return now.Sub(m.at) > speedSpan || m.bytes > download.Bytes })
		if len(marks) > 0 && now.Sub(marks[0].at) >= minSpan {
			speed := int64(float64(download.Bytes-marks[0].bytes) / now.Sub(marks[0].at).Seconds())
			running[i].BytesPerSecond = &speed
			if speed > 0 {
				running[i].SecondsLeft = new((download.Size - download.Bytes + speed - 1) / speed)
			}
		}
		if len(marks) == 0 || now.Sub(marks[len(marks)-1].at) >= minSpan {
			marks = append(marks, mark{now, download.Bytes})
		}
		d.marks[download.Name] = marks
	}
}

// runningDownloads returns the fills and what passes through, the largest first.
func (s *Server) runningDownloads(visible func(hub.Repo) bool) []api.Download {
	running, repos, filling := []api.Download{}, []hub.Repo{}, map[digest.Key]bool{}
	add := func(repo hub.Repo, path string, d api.Download) {
		d.Name = repo.String() + "/" + path
		running, repos = append(running, d), append(repos, repo)
	}
	for _, fill := range s.cfg.Filler.Fills() {
		name, _ := fill.Name.(catalog.Name)
		filling[fill.Key] = true
		add(name.Repo, name.Path, api.Download{Size: fill.Size, Bytes: fill.Bytes})
	}
	for _, c := range s.downloads.coldFiles() {
		if f := c.file; !filling[f.Key] && !s.store.Has(f.Blob) {
			add(f.Repo, f.Path, api.Download{Size: f.Size, Bytes: min(c.sent.Load(), f.Size), Uncached: true})
		}
	}
	s.downloads.measure(running, time.Now())
	for i, repo := range repos {
		if repo.ID == "" || !visible(repo) {
			running[i].Name = ""
		}
	}
	slices.SortFunc(running, func(a, b api.Download) int {
		return cmp.Or(cmp.Compare(b.Size, a.Size), strings.Compare(a.Name, b.Name))
	})
	return running
}
