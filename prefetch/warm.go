package prefetch

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/report"
)

// plan has the cache check that everything fits together, and keep it.
func (r *run) plan(ctx context.Context) error {
	req := api.PlanRequest{KeepSeconds: int64(r.Keep.Seconds()), KeepID: r.KeepID, DryRun: r.DryRun}
	for _, t := range r.targets {
		if sel := t.selection(); len(sel.Files)+len(sel.Headers) > 0 {
			req.Selections = append(req.Selections, sel)
		}
	}
	if len(req.Selections) == 0 {
		return nil
	}
	var plan api.Plan
	if err := r.retry(ctx, "the plan", func() (err error) {
		plan, err = r.Client.Plan(ctx, req)
		return err
	}); err != nil {
		return fmt.Errorf("the cache did not take the plan: %w", explain(err))
	}
	if !plan.Fits && r.AnyDisk && r.MaxSize > 0 {
		return nil // this machine's disk is of no interest
	}
	if !plan.Fits && r.DryRun && (r.AnyDisk || r.MaxSize > 0) {
		r.warnf("the plan would not fit on this machine: %s", plan.Reason)
		return nil
	}
	if !plan.Fits {
		return fmt.Errorf("the plan does not fit, so no weights were fetched: %s", plan.Reason)
	}
	r.kept = time.Duration(plan.KeepSeconds) * time.Second
	if plan.KeepSeconds < req.KeepSeconds {
		r.warnf("the cache keeps the files for %s, not %s: that is its --max-keep", r.kept, r.Keep)
	}
	if plan.TooManyKeeps {
		r.warnf("the files may be evicted before the job reads them, since the cache has as many keeps as it allows: " +
			"end some with `hfcache release`, or give prefetches a shorter --keep")
	} else if plan.UnkeptBytes > 0 {
		r.warnf("%s of the files may be evicted before the job reads them, since the cache's --max-keep-size is reached: "+
			"raise it, or end other keeps with `hfcache release`", report.Size(plan.UnkeptBytes))
	}
	return nil
}

func (r *run) warm(ctx context.Context) {
	var total int64
	for _, t := range r.targets {
		total += t.uncachedBytes()
	}
	r.progress = r.startProgress("fetched", total)
	defer r.progress.stop()
	warm := func(t *target) {
		if t.refusal == nil && ctx.Err() == nil {
			r.warmTarget(ctx, t)
			r.repeatQueries(ctx, t)
		}
	}
	if !r.background {
		each(ctx, r.targets, warm)
		return
	}
	for _, t := range r.targets {
		warm(t)
	}
}

// flush waits for the cache's uploads, and warns of those that have failed during this run.
func (r *run) flush(ctx context.Context) {
	err := r.Client.Flush(ctx, r.started)
	if err != nil && ctx.Err() == nil { // an interruption says nothing of the uploads, and there may be no bucket
		r.warnf("the files are cached, but not all of them reached the bucket: %v", err)
	}
}

func (t *target) uncachedBytes() (sum int64) {
	for _, f := range t.files {
		if !f.Cached {
			sum += f.Size
		}
	}
	return sum
}

// warming is the state of one target across the tries to warm it.
type warming struct {
	*target
	meter   *meter
	left    api.Selection
	counted map[string]int64 // the bytes of each running file that the meter shows
	errs    map[string]error // of the files that have failed, at their last try
	settled map[string]bool  // cached, or failed for good
}

func (r *run) warmTarget(ctx context.Context, t *target) {
	defer func(started time.Time) { t.elapsed += time.Since(started) }(time.Now())
	w := warming{
		target: t, meter: r.progress.meter(t.name(), t.uncachedBytes()), left: t.selection(),
		counted: map[string]int64{}, errs: map[string]error{}, settled: map[string]bool{},
	}
	defer w.meter.close()
	w.left.Yield = r.background
	var err error
	// Each try that gets further earns new retries: a large repo may take
	// several windows of the rate limit.
	for err == nil && len(w.left.Files)+len(w.left.Headers) > 0 {
		err = r.retry(ctx, t.name(), func() error { return w.try(ctx, r.Client) })
	}
	for _, path := range slices.Concat(w.left.Files, w.left.Headers) {
		if w.errs[path] == nil {
			w.errs[path] = err
		}
	}
	t.warmed = ctx.Err() == nil
	if !t.warmed { // only what has failed for good is not the interruption's doing
		maps.DeleteFunc(w.errs, func(path string, _ error) bool { return !w.settled[path] })
	}
	t.failFiles("not cached", w.errs)
}

// try returns nil if it settled any file, or if there is a new token to go on with.
func (w *warming) try(ctx context.Context, client *api.Client) error {
	var passing error
	token := client.Token()
	var sources api.Sources
	defer func() { w.sources = w.sources.Plus(sources) }()
	err := client.Warm(ctx, w.left, func(e api.WarmEvent) {
		w.show(e)
		if e.Sources.Bytes()+e.Sources.Storing.Bytes > sources.Bytes()+sources.Storing.Bytes { // events may overtake each other
			sources = e.Sources
		}
		switch {
		case !e.Done:
		case e.Error == nil:
			delete(w.errs, e.Path)
			w.settled[e.Path] = true
			if f := w.files[e.Path]; f != nil {
				f.done, f.fetched, f.blob = true, !e.Hit || !f.Cached, e.Blob
			}
		default:
			_, transient := e.Error.Retry()
			// A long download can outlast the token that it began with.
			transient = transient || e.Error.Status == http.StatusUnauthorized && client.Token() != token
			w.errs[e.Path], w.settled[e.Path] = e.Error, !transient
			if !w.settled[e.Path] && status(passing) != http.StatusTooManyRequests {
				passing = e.Error
			}
		}
	})
	before := len(w.left.Files) + len(w.left.Headers)
	settled := func(path string) bool { return w.settled[path] }
	w.left.Files, w.left.Headers = slices.DeleteFunc(w.left.Files, settled), slices.DeleteFunc(w.left.Headers, settled)
	switch {
	case len(w.left.Files)+len(w.left.Headers) < before, status(passing) == http.StatusUnauthorized:
		return nil
	case err != nil:
		return err
	case passing != nil:
		return passing
	}
	return fmt.Errorf("%s answered for other files than were asked for", client.Root())
}

func (w *warming) show(e api.WarmEvent) {
	f := w.files[e.Path]
	if f == nil || f.Cached {
		return
	}
	present := min(e.Bytes, f.Size)
	if e.Done && e.Error == nil {
		present = f.Size
	}
	w.meter.add(present - w.counted[e.Path])
	w.counted[e.Path] = present
}

// failFiles records many files' errors as one failure.
func (t *target) failFiles(outcome string, errs map[string]error) {
	if len(errs) == 0 {
		return
	}
	first := slices.Min(slices.Collect(maps.Keys(errs)))
	if len(errs) == 1 {
		t.fail(fmt.Errorf("%s is %s: %w", first, outcome, explain(errs[first])))
	} else {
		t.fail(fmt.Errorf("%d files are %s, among them %s: %w", len(errs), outcome, first, explain(errs[first])))
	}
}
