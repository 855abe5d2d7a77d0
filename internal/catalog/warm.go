package catalog

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/storage"
)

// warmFiles are fetched at a time, for all prefetches together.
const warmFiles = 32

// Snapshot resolves and lists a revision, and leaves every record that a job
// will need. It fails unless the caller may read the repo's files.
func (c *Catalog) Snapshot(req *Request, q api.SnapshotRequest) (api.Snapshot, error) {
	revision := cmp.Or(q.Revision, hub.DefaultRevision)
	start := c.view(req, q.Repo, cmp.Or(q.Commit, revision))
	start.recheck, start.patient, start.unbinding = true, true, q.DryRun
	return answer(start, func(v *view) (api.Snapshot, error) {
		if v.refusal != nil {
			return api.Snapshot{}, v.refusal
		}
		files, err := v.snapshotFiles()
		if err != nil {
			return api.Snapshot{}, err
		}
		if q.Commit != "" && req.Job != "" && !q.DryRun && !hub.IsCommit(revision) {
			if err := v.lockTo(revision); err != nil {
				return api.Snapshot{}, err
			}
		}
		v.leaveRecords()
		return api.Snapshot{Commit: v.commit, Stale: req.Stale, Files: files}, nil
	})
}

func (v *view) snapshotFiles() ([]api.File, error) {
	body, infoErr := v.info(false)
	if infoErr != nil && !lacksRoute(infoErr) {
		return nil, infoErr
	}
	if v.commit == "" {
		if err := v.resolveByTree(); err != nil {
			return nil, err
		}
	}
	files := []api.File{}
	listing, err := v.listing(maxPages)
	if siblings := parseInfo(body).Siblings; isUnlisted(err) && len(siblings) > 0 {
		// This mirror has no usable tree, so each file is asked about.
		for _, sibling := range siblings {
			f, err := v.file(sibling.Name)
			if err != nil {
				return nil, err
			}
			files = append(files, v.describe(f, Entry{}))
		}
		slices.SortFunc(files, func(a, b api.File) int { return strings.Compare(a.Path, b.Path) })
		return files, nil
	}
	if err != nil {
		return nil, err
	}
	var largest Entry
	for e := range listing.files {
		files = append(files, v.describe(v.fileOf(v.commit, e), e))
		if e.Size >= largest.Size {
			largest = e
		}
	}
	// A listing proves nothing about access, so where upstream has not said, try a file.
	if !v.whole && len(files) > 0 {
		_, err = v.file(largest.Path)
	}
	return files, err
}

// resolveByTree finds the commit on a mirror without repo info, by asking about a listed file.
func (v *view) resolveByTree() error {
	reply, err := v.asIs(Query{Route: hub.Route{Op: hub.OpTree}, Xet: func(File) bool { return false }})
	entries, _ := decode[[]Entry](reply.Body)
	if i := slices.IndexFunc(entries, func(e Entry) bool { return e.Type == typeFile }); i >= 0 {
		_, err = v.file(entries[i].Path)
		return err
	}
	if err == nil || lacksRoute(err) {
		err = hub.Errorf(http.StatusNotFound, "upstream cannot list %s at %s", v.repo, v.revision)
	}
	return err
}

func (v *view) describe(f File, e Entry) api.File {
	file := api.File{Path: f.Path, Size: f.Size, ETag: f.ETag, OID: e.OID, XetHash: e.XetHash, Cached: v.store.Has(f.Blob)}
	if f.Verified && f.XetHash != "" {
		file.SHA256 = f.ETag
	} else if f.Verified {
		file.OID = f.ETag
	}
	return file
}

// leaveRecords makes sure that other processes, and other caches of the bucket,
// can answer for the view's commit without upstream.
func (v *view) leaveRecords() {
	if v.whole && !v.req.Stale {
		if _, ok := v.branches.find(v.key, current); !ok || v.req.Asked {
			v.await(fly(v, "refs", askBranches)) // only llama.cpp needs it, and mirrors lack it
		}
	}
	commit := revisionKey{v.key, v.commit}
	v.restoreCommit(v.refKey(), v.commit)
	v.infos.share(commit)
	v.listings.share(commit)
	// What is stale here may have been superseded there.
	if !v.req.Stale {
		v.repos.share(v.key)
		v.repos.share(v.canonical().Key())
		v.grants.share(v.grantKey())
		v.refs.share(v.refKey())
		v.branches.share(v.key)
	}
}

// selected looks up a selection's files, then its headers.
func (c *Catalog) selected(req *Request, sel api.Selection) ([]File, error) {
	return answer(c.view(req, sel.Repo, sel.Commit), func(v *view) ([]File, error) {
		listing, _ := v.listings.find(revisionKey{v.key, v.commit}, current)
		var files []File
		for _, path := range slices.Concat(sel.Files, sel.Headers) {
			if listing != nil && v.whole {
				if e, ok := listing.entry(path); ok && e.Type == typeFile {
					files = append(files, v.fileOf(v.commit, e))
					continue
				}
			}
			f, err := v.file(path)
			if err != nil {
				return nil, err
			}
			files = append(files, f)
		}
		return files, nil
	})
}

// headerOnly reports whether the ith of a selection's files is kept as a header.
// A file that is no larger than a probe is fetched whole.
func headerOnly(sel api.Selection, i int, f File) bool {
	return i >= len(sel.Files) && f.Size > storage.ProbeSize
}

// Plan checks that selections fit, and keeps them.
func (c *Catalog) Plan(req *Request, q api.PlanRequest) (api.Plan, error) {
	var blobs []storage.Blob
	for _, sel := range q.Selections {
		req.Start = time.Now()
		files, err := c.selected(req, sel)
		if err != nil {
			return api.Plan{}, err
		}
		for i, f := range files {
			if headerOnly(sel, i, f) && !c.store.Has(f.Blob) {
				f.Blob = storage.Blob{Key: f.Key.Head(), Size: cmp.Or(c.store.HeadSize(f.Key), probeLength)}
			}
			blobs = append(blobs, f.Blob)
		}
	}
	keep := min(max(0, q.KeepSeconds), int64(c.cfg.MaxKeep/time.Second))
	plan, err := c.store.Plan(blobs)
	result := api.Plan{Fits: err == nil, Bytes: plan.Bytes, CachedBytes: plan.Cached, KeepSeconds: keep}
	if err != nil {
		result.Reason = err.Error()
	} else if !q.DryRun {
		return result, c.store.Keep(plan, time.Duration(keep)*time.Second)
	}
	return result, nil
}

// Warming is a selection that the caller may have cached.
type Warming struct {
	catalog   *Catalog
	selection api.Selection
	files     []File
}

// Warm checks a selection. Run fetches it.
func (c *Catalog) Warm(req *Request, sel api.Selection) (*Warming, error) {
	files, err := c.selected(req, sel)
	return &Warming{c, sel, files}, err
}

// Run caches the files, the largest first, until ctx ends. It calls tell from
// many goroutines.
func (w *Warming) Run(ctx context.Context, tell func(event api.WarmEvent, failure error)) {
	c := w.catalog
	order := make([]int, len(w.files))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(w.files[b].Size, w.files[a].Size) })
	var group sync.WaitGroup
	defer group.Wait()
	for _, i := range order {
		f := w.files[i]
		fetch := func() {
			event := api.WarmEvent{Path: f.Path, Done: true}
			var err error
			if headerOnly(w.selection, i, f) {
				event.Hit, err = c.keepHeader(ctx, f)
				event.Bytes = c.store.HeadSize(f.Key)
			} else {
				var key storage.Key
				key, event.Hit, err = c.store.Fetch(ctx, f.Blob, c.source(f), func(n int64) { tell(api.WarmEvent{Path: f.Path, Bytes: n}, nil) })
				if event.Blob = string(key); err == nil {
					event.Bytes = f.Size
					c.upload(f.Blob)
				}
			}
			tell(event, err)
		}
		// What is cached does not queue behind other prefetches' downloads.
		if c.store.Has(f.Blob) {
			fetch()
			continue
		}
		select {
		case c.warmSlots <- struct{}{}:
		case <-ctx.Done():
			return
		}
		group.Go(func() {
			defer func() { <-c.warmSlots }()
			fetch()
		})
	}
}
