package fetch

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/catalog"
	"hfcache/internal/hub"
	"hfcache/storage/digest"
	"hfcache/storage/fill"
	"hfcache/storage/space"
)

// warmFiles small files, and as many large ones, are fetched at a time for all
// prefetches together. Each prefetch has one more place of each kind to itself.
const warmFiles = 32

// headerOnly reports whether the ith of a selection's files is kept as a header.
// A file that is no larger than a probe is fetched whole.
func headerOnly(sel api.Selection, i int, f catalog.File) bool {
	return i >= len(sel.Files) && f.Size > fill.ProbeSize
}

// Plan checks that selections fit, and keeps them.
func (c *Fetcher) Plan(req *catalog.Request, q api.PlanRequest) (api.Plan, error) {
	var blobs []digest.Blob
	var commits []string
	for _, sel := range q.Selections {
		req.Start = time.Now()
		files, err := c.catalog.Selected(req, sel)
		if err != nil {
			return api.Plan{}, err
		}
		commits = append(commits, sel.Repo.Key().String()+"@"+sel.Commit)
		for i, f := range files {
			if headerOnly(sel, i, f) && !c.store.Has(f.Blob) {
				f.Blob = digest.Blob{Key: f.Key.Head(), Size: cmp.Or(c.store.HeadSize(f.Key), probeLength)}
			}
			blobs = append(blobs, f.Blob)
		}
	}
	keep := min(max(0, q.KeepSeconds), int64(c.cfg.MaxKeep/time.Second))
	plan, err := c.store.Disk.Plan(blobs)
	result := api.Plan{Fits: err == nil, Bytes: plan.Bytes, CachedBytes: plan.Cached, KeepSeconds: keep}
	var keepErr error
	if err != nil {
		result.Reason = err.Error()
	} else if !q.DryRun {
		keepErr = c.store.Disk.Keep(&plan, space.KeepOptions{For: time.Duration(keep) * time.Second, ID: q.KeepID, Job: req.Job, Commits: commits})
	}
	if keep > 0 {
		result.UnkeptBytes, result.TooManyKeeps = plan.Unkept, plan.TooManyKeeps
	}
	return result, keepErr
}

// Warming is a selection that the caller may have cached.
type Warming struct {
	// OnFetch, if set, is called when a file that is not cached has its turn, and its result when that is over.
	OnFetch func(catalog.File) (end func())

	fetcher   *Fetcher
	selection api.Selection
	files     []catalog.File
	meter     hub.Meter
}

// Warm checks a selection. Run fetches it.
func (c *Fetcher) Warm(req *catalog.Request, sel api.Selection) (*Warming, error) {
	files, err := c.catalog.Selected(req, sel)
	w := &Warming{fetcher: c, selection: sel, files: files}
	for i := range files {
		files[i].Caller.Meter = cmp.Or(files[i].Caller.Meter, &w.meter)
	}
	return w, err
}

// NeedsUpstream reports whether anything of the selection has to be fetched.
func (w *Warming) NeedsUpstream() bool {
	store := w.fetcher.store
	for i, f := range w.files {
		hasHeader := headerOnly(w.selection, i, f) && store.HeadSize(f.Key) > 0
		if !hasHeader && !store.Has(f.Blob) {
			return true
		}
	}
	return false
}

// Run caches the files, the largest first, until ctx ends. It calls tell from
// many goroutines.
func (w *Warming) Run(ctx context.Context, tell func(event api.WarmEvent, failure error)) {
	var small, large []int
	for i, f := range w.files {
		if f.Size < fill.SmallSize || headerOnly(w.selection, i, f) {
			small = append(small, i)
		} else {
			large = append(large, i)
		}
	}
	var group sync.WaitGroup
	group.Go(func() { w.runAll(ctx, large, w.fetcher.large, tell) })
	w.runAll(ctx, small, w.fetcher.small, tell)
	group.Wait()
}

// runAll caches the files at some indexes, each in its own place or one of shared.
func (w *Warming) runAll(ctx context.Context, indexes []int, shared chan struct{}, tell func(api.WarmEvent, error)) {
	slices.SortStableFunc(indexes, func(a, b int) int { return cmp.Compare(w.files[b].Size, w.files[a].Size) })
	own := make(chan struct{}, 1)
	var group sync.WaitGroup
	defer group.Wait()
	for _, i := range indexes {
		// What is cached does not queue behind downloads.
		if ctx.Err() == nil && w.fetcher.store.Has(w.files[i].Blob) {
			w.runOne(ctx, i, tell)
			continue
		}
		place := own
		select {
		case own <- struct{}{}:
		case shared <- struct{}{}:
			place = shared
		case <-ctx.Done():
			return
		}
		group.Go(func() {
			defer func() { <-place }()
			w.runOne(ctx, i, tell)
		})
	}
}

func (w *Warming) urgency() fill.Urgency {
	if w.selection.Yield {
		return fill.Yielding
	}
	return fill.Ahead
}

func (w *Warming) runOne(ctx context.Context, i int, tell func(api.WarmEvent, error)) {
	c, f := w.fetcher, w.files[i]
	event := api.WarmEvent{Path: f.Path, Done: true}
	if w.OnFetch != nil && !c.store.Has(f.Blob) {
		defer w.OnFetch(f)()
	}
	var err error
	if headerOnly(w.selection, i, f) {
		event.Hit, err = c.keepHeader(ctx, f)
		event.Bytes = c.store.HeadSize(f.Key)
	} else {
		var key digest.Key
		from := c.sources(f)
		from.Urgency = w.urgency()
		key, event.Hit, err = c.cfg.Filler.Fetch(ctx, f.Blob, from, func(n int64) { tell(api.WarmEvent{Path: f.Path, Bytes: n}, nil) })
		event.Blob = string(key)
		if err == nil {
			event.Bytes = f.Size
			c.upload(f.Blob)
		}
	}
	event.Sources = api.SourcesOf(&w.meter)
	tell(event, err)
}
