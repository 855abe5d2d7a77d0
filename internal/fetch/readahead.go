package fetch

import (
	"sync"
	"time"

	"hfcache/internal/catalog"
)

// A snapshot of many small files is bound by round trips, not by bytes. So when
// clients have missed a run of neighbours in a listing, the next few are fetched
// before they ask. At worst that wastes aheadFiles requests at the end of a run.
const (
	runBeforeAhead = 16
	aheadFiles     = 32
	aheadSize      = 256 << 10
	// runSlack is how far from its end a run may be continued: clients work on
	// several files at once.
	runSlack = 8
	runPause = 10 * time.Second
)

// run is a stretch of a listing in which files have just been missed.
type run struct {
	mu         sync.Mutex
	first, end int // indexes of entries
	taken      int
	at         time.Time
}

// extend notes a miss, and returns the indexes to fetch ahead.
func (r *run) extend(index int) (from, to int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if index < r.first-runSlack || index > r.end+runSlack || time.Since(r.at) > runPause {
		r.first, r.end, r.taken = index, index, 0
	}
	r.at = time.Now()
	if index >= r.first && index < r.end-runSlack {
		return 0, 0 // it is on its way already
	}
	r.first, r.end, r.taken = min(r.first, index), max(r.end, index+1), r.taken+1
	// A client that filters leaves gaps, and what is in them is not wanted.
	if r.taken < runBeforeAhead || r.taken < (r.end-r.first)*3/4 {
		return 0, 0
	}
	from, to = r.end, max(r.end, index+1+aheadFiles)
	r.end, r.taken = to, r.taken+to-from
	return from, to
}

// readAhead follows a miss of a small file.
func (c *Fetcher) readAhead(f catalog.File) {
	if f.Size > aheadSize {
		return
	}
	index, ok := c.catalog.Position(f)
	if !ok {
		return
	}
	from, to := c.runs.Ensure(catalog.Name{Repo: f.Repo.Key(), Commit: f.Commit}, func() *run { return &run{} }).extend(index)
	for _, next := range c.catalog.Neighbours(f, from, to) {
		if next.Size <= aheadSize && !c.store.Has(next.Blob) {
			c.cfg.Filler.Start(next.Blob, c.sources(next))
		}
	}
}
