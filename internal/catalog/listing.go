package catalog

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"hfcache/internal/hub"
	"hfcache/storage/digest"
)

const (
	// A listing that no prefetch has asked for is fetched only up to casualPages.
	casualPages = 10
	maxPages    = 1000
	// relistAfter is how long a commit that could not be listed is left alone.
	relistAfter = time.Minute

	typeFile      = "file"
	typeDirectory = "directory"
)

// Entry is a file or folder of a commit, in the Hub's JSON.
type Entry struct {
	Type    string `json:"type"`
	OID     string `json:"oid,omitempty"`
	Size    int64  `json:"size"`
	LFS     *LFS   `json:"lfs,omitempty"`
	XetHash string `json:"xetHash,omitempty"`
	Path    string `json:"path"`
	// ETag is upstream's, for a file whose digest is not known. No listing has one.
	ETag string `json:"etag,omitempty"`
}

// LFS describes the content behind an LFS pointer.
type LFS struct {
	OID         string `json:"oid"`
	Size        int64  `json:"size"`
	PointerSize int64  `json:"pointerSize"`
}

// key returns the key of the content if a digest of it is known, else "".
func (e Entry) key() digest.Key {
	switch {
	case e.LFS != nil && hub.IsHex(e.LFS.OID, 64):
		return digest.SHA256(e.LFS.OID)
	case e.LFS == nil && hub.IsHex(e.OID, 40) && strings.Trim(e.OID, "0") != "":
		return digest.GitBlob(e.OID)
	}
	return ""
}

// Listing is every entry of a commit. It is never changed once it is shared.
type Listing struct {
	Entries []Entry `json:"entries"` // sorted by path

	byXetOnce sync.Once
	byXet     map[string]int
}

func (l *Listing) search(path string) (int, bool) {
	return slices.BinarySearchFunc(l.Entries, path, func(e Entry, path string) int { return strings.Compare(e.Path, path) })
}

func (l *Listing) entry(path string) (Entry, bool) {
	if i, ok := l.search(path); ok {
		return l.Entries[i], true
	}
	return Entry{}, false
}

// below returns everything in a folder, at any depth.
func (l *Listing) below(folder string) []Entry {
	if folder == "" {
		return l.Entries
	}
	first, _ := l.search(folder + "/")
	end, _ := l.search(folder + "0") // the character after the slash
	return l.Entries[first:end]
}

func (l *Listing) files(yield func(Entry) bool) {
	for _, e := range l.Entries {
		if e.Type == typeFile && !yield(e) {
			return
		}
	}
}

func (l *Listing) withXetHash(hash string) (Entry, bool) {
	l.byXetOnce.Do(func() {
		l.byXet = map[string]int{}
		for i, e := range l.Entries {
			if e.LFS != nil {
				l.byXet[e.LFS.OID], l.byXet[e.XetHash] = i, i
			}
		}
	})
	if i, ok := l.byXet[hash]; ok {
		return l.Entries[i], true
	}
	return Entry{}, false
}

// minimalInfo is enough repo info for a snapshot download.
func (l *Listing) minimalInfo(repo hub.Repo, commit string) []byte {
	siblings := []map[string]string{}
	for e := range l.files {
		siblings = append(siblings, map[string]string{"rfilename": e.Path})
	}
	body, _ := json.Marshal(map[string]any{"id": repo.ID, "sha": commit, "siblings": siblings}) // only strings
	return body
}

// errUnlisted means that there is no complete listing to be had. Questions
// about the commit then go upstream one by one.
var errUnlisted = hub.Errorf(http.StatusNotImplemented, "upstream gives no complete listing of this commit, or it has too many files")

// listing returns the complete listing of the view's commit.
func (v *view) listing(pages int) (*Listing, error) {
	key := revisionKey{v.key, v.commit}
	return lookup(v, func() string { return listingFlight(v.commit, pages) }, func(r reach) (*Listing, error) {
		if listing, ok := v.listings.find(key, r); ok && v.may(v.commit, listingItem, r) {
			return listing, nil
		}
		if until, _ := v.unlisted.Get(key); r == current && pages == casualPages && time.Now().Before(until) {
			return nil, errUnlisted
		}
		return nil, errUnknown
	}, listAsker(v.commit, pages))
}

func listingFlight(commit string, pages int) string {
	if pages == casualPages {
		return "listing\x00" + commit
	}
	return "full listing\x00" + commit
}

// tryListing fetches a listing if that is quick. It answers for every file of
// the commit, and is the only source of digests on some mirrors.
func (v *view) tryListing(commit string) (*Listing, bool) {
	key := revisionKey{v.key, commit}
	if listing, ok := v.listings.find(key, current); ok {
		return listing, true
	}
	if until, _ := v.unlisted.Get(key); time.Now().Before(until) {
		return nil, false
	}
	f := fly(v, listingFlight(commit, casualPages), listAsker(commit, casualPages))
	select {
	case <-f.done:
		listing, _ := f.value.(*Listing)
		return listing, f.err == nil
	case <-time.After(time.Until(f.started.Add(patience))):
		return nil, false
	}
}

func listAsker(commit string, pages int) asker[*Listing] {
	return func(ctx context.Context, v *view) (*Listing, hub.Origin, error) {
		listing, origin, err := v.askListing(ctx, commit, pages)
		switch {
		case err == nil:
			v.listings.put(revisionKey{v.key, commit}, listing)
			v.grantItem(commit, listingItem, origin)
		case lacksRoute(err):
			if v.whole {
				v.unlisted.Put(revisionKey{v.key, commit}, time.Now().Add(relistAfter), 1)
			}
			err = errUnlisted
		default:
			v.refused(err)
		}
		return listing, origin, err
	}
}

func (v *view) askListing(ctx context.Context, commit string, pages int) (*Listing, hub.Origin, error) {
	listing, query := &Listing{Entries: []Entry{}}, "recursive=true&expand=false"
	var origin hub.Origin
	for page := 0; query != ""; page++ {
		if page == pages {
			return nil, origin, errUnlisted
		}
		// A fault late in a long listing should not cost the pages before it.
		reply, err := hub.Retry(ctx, time.Now().Add(min(time.Duration(page)*RetryFor, 6*time.Minute)), func() (*hub.Reply, error) {
			return v.hub.Ask(ctx, v.caller, hub.Query{Target: v.repo.APIPath("tree", commit) + "?" + query})
		})
		if err != nil {
			return nil, origin, err
		}
		entries, ok := decode[[]Entry](reply.Body)
		if !ok || slices.ContainsFunc(entries, unusable) {
			return nil, origin, errUnlisted
		}
		listing.Entries, query, origin = append(listing.Entries, entries...), reply.Next, reply.Origin
	}
	for i := range listing.Entries {
		listing.Entries[i].ETag = ""
	}
	slices.SortFunc(listing.Entries, func(a, b Entry) int { return strings.Compare(a.Path, b.Path) })
	listing.Entries = slices.CompactFunc(listing.Entries, func(a, b Entry) bool { return a.Path == b.Path })
	return listing, origin, nil
}

// unusable reports whether an entry lacks a digest, or has had one masked for this caller.
func unusable(e Entry) bool {
	if e.Type == typeDirectory {
		return false
	}
	return e.Type != typeFile || e.key() == "" || e.Size < 0 || e.XetHash != "" && !hub.IsHex(e.XetHash, 64)
}

func isUnlisted(err error) bool { return errors.Is(err, errUnlisted) }
