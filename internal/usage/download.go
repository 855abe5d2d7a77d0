package usage

import (
	"sync"
	"time"

	"hfcache/internal/api"
	"hfcache/storage"
)

// sameDownload is how long after a miss further cold ranges still belong to it.
const sameDownload = time.Minute

// Transfer is one GET of a file, or of a range of it.
type Transfer struct {
	Job      *Job // may be nil
	Client   string
	File     api.UsedFile
	Key      storage.Key
	Off, Len int64
	Cold     bool
}

func (t Transfer) whole() bool { return t.Len == t.File.Size }

type downloadKey struct {
	job    *Job
	client string
	blob   storage.Key
}

// download joins the transfers of one client and file, so that a download
// counts once whether it takes one request or a thousand.
type download struct {
	mu       sync.Mutex
	bytes    int64
	tail     bool      // the last byte has been sent
	missed   bool      // it has been counted, as a miss
	inWhole  int       // cold transfers of the whole file that are running
	lastCold time.Time // of a range
}

func (t *Tracker) download(tr Transfer) *download {
	return t.downloads.Ensure(downloadKey{tr.Job, tr.Client, tr.Key}, func() *download { return &download{} })
}

// Begin counts a miss at once, so that a download that is given up still shows.
func (t *Tracker) Begin(tr Transfer) {
	tr.Job.note(tr.File, tr.kind(), tr.Cold)
	if !tr.Cold {
		return
	}
	d := t.download(tr)
	d.mu.Lock()
	defer d.mu.Unlock()
	isNew := !d.missed && time.Since(d.lastCold) > sameDownload
	if tr.whole() {
		// A probe that went before is part of this download; another whole GET is not.
		isNew = !d.missed || d.inWhole > 0
		d.inWhole++
	} else {
		d.lastCold = time.Now()
	}
	if isNew {
		d.missed = true
		t.each(tr.Job, func(c *counters) { c.misses.Add(1) })
	}
}

// End counts a hit once all of a file's bytes have been sent without a miss.
func (t *Tracker) End(tr Transfer, sent int64) {
	t.each(tr.Job, func(c *counters) { c.served.Add(sent) })
	hit := func(c *counters) { c.hits.Add(1) }
	if tr.whole() && sent == tr.Len && !tr.Cold {
		t.each(tr.Job, hit)
		return
	}
	d := t.download(tr)
	d.mu.Lock()
	defer d.mu.Unlock()
	if tr.whole() && tr.Cold {
		d.inWhole--
	}
	d.bytes += sent
	d.tail = d.tail || tr.Off+sent == tr.File.Size
	if !d.tail || d.bytes < tr.File.Size {
		return
	}
	if !d.missed && !tr.Cold {
		t.each(tr.Job, hit)
	}
	d.bytes, d.missed = d.bytes-tr.File.Size, false
	d.tail = d.bytes > 0
}

func (t Transfer) kind() useKind {
	if t.whole() || t.Len > storage.ProbeSize {
		return read
	}
	return probed
}
