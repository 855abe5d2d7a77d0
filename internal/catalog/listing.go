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
)

const (
	// A listing that no prefetch has asked for is fetched only up to casualPages.
	casualPages = 10
	maxPages    = 1000
	// relistAfter is how long a commit that could not be listed is left alone.
	relistAfter = time.Minute
)

// minimalInfo is enough repo info for a snapshot download.
func minimalInfo(l *records.Listing, repo hub.Repo, commit string) ([]byte, error) {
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
func (v *view) storedListing(commit string, r reach) (*records.Listing, bool) {
	return find(v.records.Listings, records.RevisionKey{Repo: v.key, Revision: commit}, r)
}

// errUnlisted means that there is no complete listing to be had. Questions
// about the commit then go upstream one by one.
var errUnlisted = hub.Errorf(http.StatusNotImplemented, "upstream gives no complete listing of this commit, or it has too many files")

// listing returns the complete listing of the view's commit.
func (v *view) listing(pages int) (*records.Listing, error) {
	key := records.RevisionKey{Repo: v.key, Revision: v.commit}
	return lookup(v, func() string { return listingLookup(v.commit, pages) }, func(r reach) (*records.Listing, error) {
		if listing, ok := v.storedListing(key.Revision, r); ok && v.pass.May(v.commit, access.Listing, r) {
			return listing, nil
		}
		if until, _ := v.unlisted.Get(key); r == current && pages == casualPages && time.Now().Before(until) {
			return nil, errUnlisted
		}
		return nil, errUnknown
	}, listAsker(v.commit, pages))
}

func listingLookup(commit string, pages int) string {
	if pages == casualPages {
		return "listing\x00" + commit
	}
	return "full listing\x00" + commit
}

// tryListing fetches a listing if that is quick. It answers for every file of
// the commit, and is the only source of digests on some mirrors.
func (v *view) tryListing(commit string) (*records.Listing, bool) {
	key := records.RevisionKey{Repo: v.key, Revision: commit}
	if listing, ok := v.storedListing(commit, current); ok {
		return listing, true
	}
	if until, _ := v.unlisted.Get(key); time.Now().Before(until) {
		return nil, false
	}
	l := begin(v, listingLookup(commit, casualPages), listAsker(commit, casualPages))
	if !l.Await(lookups.Patience{Silence: silence, Until: time.Now().Add(silence)}) {
		return nil, false
	}
	listing, _ := l.Value.(*records.Listing)
	return listing, l.Err == nil
}

func listAsker(commit string, pages int) asker[*records.Listing] {
	return func(ctx context.Context, v *view) (*records.Listing, hub.Origin, error) {
		listing, origin, err := v.askListing(ctx, commit, pages)
		switch {
		case err == nil:
			v.records.Listings.Put(records.RevisionKey{Repo: v.key, Revision: commit}, listing)
			v.pass.Given(commit, access.Listing, origin)
		case lacksRoute(err):
			if v.pass.Full() && !hub.IsDoubtful(err) {
				v.unlisted.Put(records.RevisionKey{Repo: v.key, Revision: commit}, time.Now().Add(relistAfter), 1)
			}
			err = errUnlisted
		default:
			v.pass.Refused(err)
		}
		return listing, origin, err
	}
}

func (v *view) askListing(ctx context.Context, commit string, pages int) (*records.Listing, hub.Origin, error) {
	all, query := []records.Entry{}, "recursive=true&expand=false"
	var origin hub.Origin
	for page := 0; query != ""; page++ {
		if page == pages {
			return nil, origin, errUnlisted
		}
		// A fault late in a long listing should not cost the pages before it.
		reply, err := hub.Retry(ctx, v.hub, time.Now().Add(min(time.Duration(page)*RetryFor, 6*time.Minute)), func() (*hub.Reply, error) {
			return v.hub.Ask(ctx, v.pass.Caller, hub.Query{Target: v.repo.APIPath("tree", commit) + "?" + query})
		})
		if err != nil {
			return nil, origin, err
		}
		entries, ok := records.Decode[[]records.Entry](reply.Body)
		if !ok || slices.ContainsFunc(entries, unusable) {
			return nil, origin, errUnlisted
		}
		all, query, origin = append(all, entries...), reply.Next, reply.Origin
	}
	for i := range all {
		all[i].ETag, all[i].Judged = "", false
	}
	return records.NewListing(all), origin, nil
}

// unusable reports whether an entry lacks a digest, or has had one masked for this caller.
func unusable(e records.Entry) bool {
	if e.Type != records.TypeFile {
		return false // a folder, or a type that is new to us
	}
	return e.Key() == "" || e.Size < 0 || e.XetHash != "" && !hub.IsHex(e.XetHash, 64)
}

func isUnlisted(err error) bool { return errors.Is(err, errUnlisted) }
