// Package usage counts what one process has done: in all, by the minute, and
// for each job. It keeps that in the process's index, and adds what the
// directory's other indexes hold when it is asked.
package usage

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/internal/lru"
	"hfcache/storage/index"
)

const (
	historyPrefix = "h/"
	historyLife   = 24 * time.Hour
)

// counters are those of an api.Usage that upstream's client does not keep.
type counters struct {
	hits, misses, links, failures, stale, passed atomic.Int64
	served, linked, saved, waited                atomic.Int64
}

func (c *counters) usage(upstream *hub.Meter) api.Usage {
	return api.Usage{
		Hits: c.hits.Load(), Misses: c.misses.Load(), LinkedFiles: c.links.Load(), Failures: c.failures.Load(), StaleAnswers: c.stale.Load(), PassedThrough: c.passed.Load(),
		BytesServed: c.served.Load(), BytesLinked: c.linked.Load(), BytesSaved: c.saved.Load(),
		BytesFetched: upstream.Bytes.Load(), UpstreamRequests: upstream.Requests.Load(),
		UpstreamWaitSeconds: time.Duration(c.waited.Load()).Seconds(),
	}
}

// Tracker is safe for concurrent use. While nothing happens, it does nothing.
type Tracker struct {
	// LinkFailures counts the calls of NotLinked.
	LinkFailures atomic.Int64

	index    *index.Index
	upstream *hub.Meter
	total    counters

	downloads *lru.Map[downloadKey, *download]

	// jobs keeps the latest jobs in memory. alive also finds those that have left
	// it while a transfer or a pending save holds them, so that no id has two.
	jobs   *lru.Map[string, *Job]
	jobsMu sync.Mutex // orders loading, and guards alive and loaded
	alive  map[string]weak.Pointer[Job]
	loaded int

	storedMu   sync.Mutex
	lastStored stored

	failedMu sync.Mutex
	failed   failures

	zipMu sync.Mutex // one writer serves all jobs, since each is large
	zip   *gzip.Writer

	sampling  atomic.Bool // a sample is due at the end of this minute
	historyMu sync.Mutex
	sampled   api.Usage // the totals at the last sample
	timer     *time.Timer
}

// New returns a Tracker. upstream counts all of the process's work there.
func New(index *index.Index, upstream *hub.Meter) *Tracker {
	return &Tracker{
		index: index, upstream: upstream, zip: gzip.NewWriter(nil),
		downloads: lru.New[downloadKey, *download](maxDownloads),
		jobs:      lru.New[string, *Job](filesInMemory),
		alive:     map[string]weak.Pointer[Job]{},
	}
}

// Close writes what is pending to the index.
func (t *Tracker) Close() {
	t.sample(time.Now())
	t.jobsMu.Lock()
	defer t.jobsMu.Unlock()
	for _, pointer := range t.alive {
		if job := pointer.Value(); job != nil {
			job.save()
		}
	}
}

// Totals is the usage since the process started.
func (t *Tracker) Totals() api.Usage { return t.total.usage(t.upstream) }

// Request counts a finished request. job may be nil.
func (t *Tracker) Request(job *Job, waited time.Duration) {
	if waited > 0 {
		t.each(job, func(c *counters) { c.waited.Add(int64(waited)) })
	}
	job.touch()
	t.Active()
}

// PassedThrough counts a request for a route that is never cached. job may be nil.
func (t *Tracker) PassedThrough(job *Job) { t.each(job, func(c *counters) { c.passed.Add(1) }) }

// Stale counts an answer that upstream could not confirm. job may be nil.
func (t *Tracker) Stale(job *Job, ref api.Ref) {
	t.each(job, func(c *counters) { c.stale.Add(1) })
	job.change(func() {
		if len(job.saved.Stale) < maxRepos && !slices.Contains(job.saved.Stale, ref) {
			job.saved.Stale = append(job.saved.Stale, ref)
		}
	})
}

func (t *Tracker) each(job *Job, count func(*counters)) {
	if count(&t.total); job != nil {
		count(&job.counters)
	}
}

// Active has the current minute sampled when it ends.
func (t *Tracker) Active() {
	if t.sampling.Load() || !t.sampling.CompareAndSwap(false, true) {
		return
	}
	t.historyMu.Lock()
	defer t.historyMu.Unlock()
	now := time.Now()
	t.timer = time.AfterFunc(now.Truncate(time.Minute).Add(time.Minute).Sub(now), func() {
		t.sampling.Store(false)
		if t.sample(now) {
			t.Active() // a download may go on without requests
		}
	})
}

func (t *Tracker) sample(at time.Time) (changed bool) {
	t.historyMu.Lock()
	defer t.historyMu.Unlock()
	if t.timer != nil {
		t.timer.Stop()
	}
	totals := t.Totals()
	if totals == t.sampled {
		return false
	}
	data, _ := json.Marshal(api.Sample{Time: at.Truncate(time.Minute).UTC(), Usage: totals.Minus(t.sampled)}) // plain data
	t.index.Put(fmt.Sprint(historyPrefix, time.Now().UnixNano()), data, historyLife)
	t.sampled = totals
	return true
}

// History returns the minutes of the last day that had traffic in any process
// on the directory, oldest first.
func (t *Tracker) History() []api.Sample {
	others := t.stored().otherHistory
	t.historyMu.Lock()
	defer t.historyMu.Unlock()
	minutes := map[int64]api.Usage{}
	if totals := t.Totals(); totals != t.sampled {
		minutes[time.Now().Truncate(time.Minute).Unix()] = totals.Minus(t.sampled)
	}
	for _, sample := range append(decodeAll[api.Sample](t.index.Values(historyPrefix)), others...) {
		minutes[sample.Time.Unix()] = minutes[sample.Time.Unix()].Plus(sample.Usage)
	}
	history := make([]api.Sample, 0, len(minutes))
	for _, minute := range slices.Sorted(maps.Keys(minutes)) {
		history = append(history, api.Sample{Time: time.Unix(minute, 0).UTC(), Usage: minutes[minute]})
	}
	return history
}
