package usage

import (
	"sync"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/job"
	"hfcache/storage/digest"
	"hfcache/storage/fill"
)

const (
	// maxDownloads are followed at a time.
	maxDownloads = 4096
	// givenUpAfter so long without a transfer, a download is over.
	givenUpAfter = 10 * time.Minute
	// stragglersFor so long after a cold range, another belongs to the same miss.
	stragglersFor = time.Minute
)

// Transfer is one GET of a file, or of a range of it.
type Transfer struct {
	Job      *job.Job // may be nil
	Client   string
	File     api.UsedFile
	Key      digest.Key
	Off, Len int64
	Cold     bool
}

func (t Transfer) whole() bool { return t.Len == t.File.Size }

type downloadKey struct {
	job, client string
	blob        digest.Key
}

func (t Transfer) downloadKey() downloadKey {
	return downloadKey{t.Job.ID(), t.Client, t.Key}
}

// download joins the transfers of one client and file, so that a download
// counts once whether it takes one request or a thousand.
type download struct {
	mu        sync.Mutex
	running   int // transfers
	coldWhole int // of those, the cold ones of the whole file
	lastEnd   time.Time
	lastCold  time.Time // when a cold range last began
	progress
}

// progress is what has been sent towards a whole file. Ranges may overlap, so
// their bytes alone could add up to more files than the client has got.
type progress struct {
	bytes        int64
	heads, tails int  // how often the first and the last byte have been sent
	missed       bool // the download has been counted, as a miss
	surplus      bool // this is what a finished download has left over
}

// forgetIfGivenUp needs d.mu.
func (d *download) forgetIfGivenUp() {
	if d.running == 0 && time.Since(d.lastEnd) > givenUpAfter {
		d.progress = progress{}
	}
}

func (t *Tracker) download(tr Transfer) *download {
	return t.downloads.Ensure(tr.downloadKey(), func() *download { return &download{} })
}

// plain transfers are nearly all, and leave no state behind if they succeed.
func (t Transfer) plain() bool { return t.whole() && !t.Cold }

// Begin counts a miss at once, so that a download that is given up still shows.
func (t *Tracker) Begin(tr Transfer) {
	tr.Job.Transferring(1)
	tr.File.Probed, tr.File.Missed = tr.isProbe(), tr.Cold
	tr.Job.Used(tr.File)
	if !tr.plain() && t.download(tr).begin(tr) {
		t.count(tr.Job, api.Usage{Misses: 1})
	}
}

func (d *download) begin(tr Transfer) (isMiss bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.forgetIfGivenUp()
	d.running++
	switch {
	case !tr.Cold:
	case tr.whole():
		// A probe that went before is part of this download; another whole GET is not.
		isMiss = !d.missed || d.coldWhole > 0
		d.coldWhole++
	default:
		isMiss = !d.missed && time.Since(d.lastCold) > stragglersFor
		d.lastCold = time.Now()
	}
	d.missed = d.missed || isMiss
	return isMiss
}

// End counts a hit once all of a file's bytes have been sent without a miss.
func (t *Tracker) End(tr Transfer, sent int64) {
	var isHit bool
	if tr.plain() && sent == tr.Len {
		d, followed := t.downloads.Get(tr.downloadKey())
		isHit = !followed || !d.completeMiss()
	} else {
		isHit = t.download(tr).end(tr, sent)
	}
	u := api.Usage{BytesServed: sent}
	if isHit {
		u.Hits, u.BytesSaved = 1, tr.File.Size
	}
	t.count(tr.Job, u)
	tr.Job.Transferring(-1)
}

// completeMiss reports whether a whole file from the cache has ended a download
// that began with a miss: a cold probe, or an attempt that broke off.
func (d *download) completeMiss() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.forgetIfGivenUp()
	if d.running > 0 {
		return false
	}
	missed := d.missed
	d.progress = progress{}
	return missed
}

func (d *download) end(tr Transfer, sent int64) (isHit bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	// The counts start at zero if the download was crowded out meanwhile.
	if tr.plain() {
		d.forgetIfGivenUp()
	} else {
		d.running = max(0, d.running-1)
		if tr.whole() {
			d.coldWhole = max(0, d.coldWhole-1)
		}
	}
	d.lastEnd, d.bytes = time.Now(), d.bytes+sent
	if sent > 0 && tr.Off == 0 {
		d.heads++
	}
	if sent > 0 && tr.Off+sent == tr.File.Size {
		d.tails++
	}
	if d.heads > 0 && d.tails > 0 && d.bytes >= tr.File.Size {
		isHit = !d.missed && !tr.Cold
		d.progress = progress{bytes: d.bytes - tr.File.Size, heads: d.heads - 1, tails: d.tails - 1, surplus: true}
	}
	if d.running == 0 && d.surplus {
		d.surplus = false
		if d.heads == 0 || tr.whole() {
			d.progress = progress{missed: d.missed} // the rest was overlap, or a probe
		}
	}
	return isHit
}

func (t Transfer) isProbe() bool { return !t.whole() && t.Off+t.Len <= fill.ProbeSize }
