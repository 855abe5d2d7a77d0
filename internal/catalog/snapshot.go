package catalog

import (
	"cmp"
	"iter"
	"net/http"
	"slices"
	"strings"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/catalog/lookups"
	"hfcache/internal/catalog/records"
	"hfcache/internal/hub"
)

// Snapshot is a commit whose files are described as they are needed, since there may be millions.
type Snapshot struct {
	api.Snapshot // without its Files
	// EachFile yields them, sorted by path. An error is the last that it yields.
	EachFile iter.Seq2[api.File, error]
}

// Snapshot resolves and lists a revision, and leaves every record that a job
// will need. It fails unless the caller may read the repo's files.
func (c *Catalog) Snapshot(req *Request, q api.SnapshotRequest) (Snapshot, error) {
	revision := cmp.Or(q.Revision, hub.DefaultRevision)
	start := c.patientAttempt(req, q.Repo, cmp.Or(q.Commit, revision))
	start.mustAsk, start.dryRun = q.Update, q.DryRun
	return answer(start, func(a *attempt) (Snapshot, error) {
		if a.pass.Refusal() != nil {
			return Snapshot{}, a.pass.Refusal()
		}
		files, err := a.snapshotFiles()
		if err != nil {
			return Snapshot{}, err
		}
		var unshared string
		switch {
		case q.DryRun || hub.IsCommit(revision):
		case q.Commit != "":
			if unshared, err = a.lockTo(revision); err != nil {
				return Snapshot{}, err
			}
		case !a.fixed: // the commit may go into a lock file
			a.noteOn(records.HistoryKey{RevisionKey: a.refKey(), Commit: a.commit})
		}
		a.leaveRecords()
		return Snapshot{api.Snapshot{Commit: a.commit, Stale: req.Stale, Unshared: unshared}, files}, nil
	})
}

// patientAttempt is for a prefetch or an import. It checks access anew, and gives upstream longer than a client would.
func (c *Catalog) patientAttempt(req *Request, repo hub.Repo, revision string) attempt {
	a := c.attempt(req, repo, revision)
	a.check.Recheck, a.check.Wait, a.check.Revision = true, true, revision
	a.check.Patience = lookups.Patience{Silence: prefetchSilence, Until: req.Start.Add(time.Minute)}
	return a
}

func (a *attempt) snapshotFiles() (iter.Seq2[api.File, error], error) {
	body, infoErr := a.info(false)
	if infoErr != nil && !lacksRoute(infoErr) {
		return nil, infoErr
	}
	if a.commit == "" {
		if err := a.resolveByTree(); err != nil {
			return nil, err
		}
	}
	listing, err := a.listing(maxPages)
	var siblings []sibling
	if isUnlisted(err) {
		siblings = namedFiles(body)
	}
	if len(siblings) > 0 {
		// This mirror has no usable tree, so each file is asked about.
		var files []api.File
		for _, sibling := range siblings {
			f, err := a.file(sibling.Name)
			if err != nil {
				return nil, err
			}
			files = append(files, a.describe(f, records.Entry{}))
		}
		slices.SortFunc(files, func(a, b api.File) int { return strings.Compare(a.Path, b.Path) })
		return func(yield func(api.File, error) bool) {
			for i := 0; i < len(files) && yield(files[i], nil); i++ {
			}
		}, nil
	}
	if err != nil {
		return nil, err
	}
	// A listing proves nothing about access, so where upstream has not said, try a file.
	if !a.pass.Full() {
		err = a.tryLargestFile(listing)
	}
	return func(yield func(api.File, error) bool) {
		for e, err := range listing.Files {
			if !yield(a.describe(a.fileOf(a.commit, e), e), err) {
				return
			}
		}
	}, err
}

func (a *attempt) tryLargestFile(listing *records.Listing) (err error) {
	var largest records.Entry
	for e, err := range listing.Files {
		if err != nil {
			return err
		}
		if e.Size >= largest.Size {
			largest = e
		}
	}
	if largest.Path != "" {
		_, err = a.file(largest.Path)
	}
	return err
}

// resolveByTree finds the commit on a mirror without repo info, by asking about a listed file.
func (a *attempt) resolveByTree() error {
	reply, err := a.verbatim(Query{Route: hub.Route{Op: hub.OpTree}, Xet: func(File) bool { return false }})
	entries, _ := records.Decode[[]records.Entry](reply.Body)
	if i := slices.IndexFunc(entries, func(e records.Entry) bool { return e.Type == records.TypeFile }); i >= 0 {
		_, err = a.file(entries[i].Path)
		return err
	}
	if err == nil || lacksRoute(err) {
		err = hub.Errorf(http.StatusNotFound, "upstream cannot list %s at %s", a.repo, a.revision)
	}
	return err
}

func (a *attempt) describe(f File, e records.Entry) api.File {
	file := api.File{Path: f.Path, Size: f.Size, ETag: f.ETag, OID: e.OID, XetHash: e.XetHash, Cached: a.store.Has(f.Blob)}
	if f.Verified && f.XetHash != "" {
		file.SHA256 = f.ETag
	} else if f.Verified {
		file.OID = f.ETag
	}
	return file
}

// leaveRecords makes sure that other processes, and other caches of the bucket,
// can answer for the attempt's commit without upstream.
func (a *attempt) leaveRecords() {
	commit := records.RevisionKey{Repo: a.key, Revision: a.commit}
	a.restoreCommit(a.refKey(), a.commit)
	a.records.Infos.Share(commit)
	a.records.Listings.Share(commit)
	// The bucket may have newer records than these stale ones.
	if !a.req.Stale {
		a.pass.Share()
		a.records.Refs.Share(a.refKey())
		a.records.Branches.Share(a.key)
	}
}

// Selected looks up a selection's files, then its headers.
func (c *Catalog) Selected(req *Request, sel api.Selection) ([]File, error) {
	return answer(c.attempt(req, sel.Repo, sel.Commit), func(a *attempt) ([]File, error) {
		listing, _ := a.storedListing(a.commit, current)
		files := make([]File, 0, len(sel.Files)+len(sel.Headers))
		for _, path := range slices.Concat(sel.Files, sel.Headers) {
			if listing != nil && a.pass.Full() {
				if e, err := listing.File(path); err == nil {
					files = append(files, a.fileOf(a.commit, e))
					continue
				}
			}
			f, err := a.file(path)
			if err != nil {
				return nil, err
			}
			files = append(files, f)
		}
		return files, nil
	})
}
