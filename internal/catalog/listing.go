package catalog

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"time"

	"hfcache/internal/catalog/access"
	"hfcache/internal/catalog/lookups"
	"hfcache/internal/catalog/records"
	"hfcache/internal/hub"
	"hfcache/storage/dir"
)

const (
	// A listing that no prefetch has asked for is fetched only up to pagesOnDemand.
	pagesOnDemand = 10
	// maxPages is the longest listing. The Hub puts 1,000 files and folders on a page.
	maxPages = 2000
	// maxSiblings files are named in repo info that is made from a listing. Clients
	// read the tree instead when info names more, or none.
	maxSiblings = 50_000
	// relistAfter is how long a commit that could not be listed is left alone.
	relistAfter = time.Minute
)

// minimalInfo is enough repo info for a snapshot download.
func minimalInfo(l *records.Listing, repo hub.Repo, commit string) ([]byte, error) {
	if l.Len() > maxSiblings {
		return json.Marshal(map[string]any{"id": repo.ID, "sha": commit})
	}
	siblings := []sibling{}
	for e, err := range l.Files {
		if err != nil {
			return nil, err
		}
		siblings = append(siblings, sibling{e.Path})
	}
	return json.Marshal(map[string]any{"id": repo.ID, "sha": commit, "siblings": siblings})
}

// storedListing returns a commit's listing, if it is stored.
func (a *attempt) storedListing(commit string, r reach) (*records.Listing, bool) {
	if a.imported != nil {
		return a.imported, true
	}
	return find(a.records.Listings, records.RevisionKey{Repo: a.key, Revision: commit}, r)
}

// errUnlisted means that there is no complete listing to be had. Questions
// about the commit then go upstream one by one.
var errUnlisted = hub.Errorf(http.StatusNotImplemented, "upstream gives no complete listing of this commit")

// errTooLong refuses a commit with more than maxPages. Its files can still be downloaded by name.
var errTooLong = hub.Errorf(http.StatusUnprocessableEntity,
	"this commit's listing is longer than the limit of %d pages, which on the Hub is %d million files and folders: download its files by name", maxPages, maxPages/1000)

// tooLongKey is where the index remembers errTooLong, since finding out takes that many requests.
func (a *attempt) tooLongKey(commit string) string { return a.indexKey(current, "too long", commit) }

// listing returns the complete listing of the attempt's commit.
func (a *attempt) listing(pages int) (*records.Listing, error) {
	key := records.RevisionKey{Repo: a.key, Revision: a.commit}
	return lookup(a, func() string { return listingLookup(a.commit, pages) }, func(r reach) (*records.Listing, error) {
		if listing, ok := a.storedListing(key.Revision, r); ok && a.pass.May(a.commit, access.Listing, r) {
			return listing, nil
		}
		if until, _ := a.unlisted.Get(key); r == current && pages == pagesOnDemand && time.Now().Before(until) {
			return nil, errUnlisted
		}
		if _, known := a.cfg.Index.Get(a.tooLongKey(a.commit)); known && pages == maxPages && a.pass.Full() {
			return nil, errTooLong
		}
		return nil, errUnknown
	}, listAsker(a.commit, pages))
}

func listingLookup(commit string, pages int) string {
	if pages == pagesOnDemand {
		return "listing\x00" + commit
	}
	return "full listing\x00" + commit
}

// tryListing fetches a listing if that is quick. It answers for every file of
// the commit, and is the only source of digests on some mirrors.
func (a *attempt) tryListing(commit string) (*records.Listing, bool) {
	key := records.RevisionKey{Repo: a.key, Revision: commit}
	if listing, ok := a.storedListing(commit, current); ok {
		return listing, true
	}
	if until, _ := a.unlisted.Get(key); time.Now().Before(until) {
		return nil, false
	}
	l := startLookup(a, listingLookup(commit, pagesOnDemand), listAsker(commit, pagesOnDemand))
	if !l.Await(a.req.Ctx, lookups.Patience{Silence: silence, Until: time.Now().Add(silence)}) {
		return nil, false
	}
	listing, _ := l.Value.(*records.Listing)
	return listing, l.Err == nil
}

func listAsker(commit string, pages int) asker[*records.Listing] {
	return func(ctx context.Context, a *attempt) (*records.Listing, hub.Origin, error) {
		listing, origin, err := a.askListing(ctx, commit, pages)
		switch {
		case err == nil:
			a.pass.Given(commit, access.Listing, origin)
		case errors.Is(err, errTooLong):
			a.cfg.Index.Put(a.tooLongKey(commit), []byte{1}, indexTTL)
		case lacksRoute(err), pages == pagesOnDemand && dir.IsFull(err):
			if a.pass.Full() && !hub.IsDoubtful(err) {
				a.unlisted.Put(records.RevisionKey{Repo: a.key, Revision: commit}, time.Now().Add(relistAfter), 1)
			}
			err = errUnlisted
		default:
			a.pass.Refused(err)
		}
		return listing, origin, err
	}
}

// askListing fetches a listing and stores it.
func (a *attempt) askListing(ctx context.Context, commit string, pages int) (*records.Listing, hub.Origin, error) {
	all, query := a.records.WriteListing(records.RevisionKey{Repo: a.key, Revision: commit}), "recursive=true&expand=false"
	defer all.Close()
	var origin hub.Origin
	for page := 0; query != ""; page++ {
		if page == maxPages {
			return nil, origin, errTooLong
		}
		if page == pages {
			return nil, origin, errUnlisted
		}
		// A fault late in a long listing should not cost the pages before it.
		reply, err := hub.Retry(ctx, a.hub, time.Now().Add(min(time.Duration(page)*RetryFor, 6*time.Minute)), func() (*hub.Reply, error) {
			return a.hub.Ask(ctx, a.pass.Caller, hub.Query{Target: a.pass.Spelling().APIPath("tree", commit) + "?" + query})
		})
		if err != nil {
			return nil, origin, err
		}
		entries, ok := records.Decode[[]records.Entry](reply.Body)
		if !ok || slices.ContainsFunc(entries, unusable) {
			return nil, origin, errUnlisted
		}
		if err := all.Add(entries); err != nil {
			return nil, origin, err
		}
		query, origin = reply.Next, reply.Origin
	}
	listing, err := all.Finish()
	return listing, origin, err
}

// unusable reports whether an entry lacks a digest, or has had one masked for this caller.
func unusable(e records.Entry) bool {
	if e.Type != records.TypeFile {
		return false // a folder, or a type that is new to us
	}
	return !e.HasDigest() || e.Size < 0 || e.XetHash != "" && !hub.IsHex(e.XetHash, 64)
}

func isUnlisted(err error) bool { return errors.Is(err, errUnlisted) }
