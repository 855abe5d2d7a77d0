package catalog

import (
	"cmp"
	"encoding/json"
	"errors"
	"iter"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"hfcache/internal/catalog/access"
	"hfcache/internal/catalog/records"
	"hfcache/internal/hub"
)

const (
	pageSize = 1000
	// cursorPrefix tells our cursors from upstream's.
	cursorPrefix = "hfcache-"
)

// Query is a read of the Hub's API about one repo.
type Query struct {
	hub.Route
	RawQuery    string
	Body        []byte // of paths-info
	ContentType string
	// Xet says whether a file's Xet hash may be shown.
	Xet func(File) bool
}

// Reply is the answer to a Query.
type Reply = records.Reply

// API answers repo info, tree, paths-info and refs. What a commit's info and
// listing can answer needs no question of its own; the rest is cached as asked.
func (c *Catalog) API(req *Request, q Query) (Reply, error) {
	params, _ := url.ParseQuery(q.RawQuery) // upstream judges what we cannot read
	revision := q.Revision
	if q.Op == hub.OpInfo {
		revision = cmp.Or(revision, hub.DefaultRevision)
	}
	return answer(c.attempt(req, q.Repo, revision), func(a *attempt) (Reply, error) {
		switch q.Op {
		case hub.OpInfo:
			return a.infoReply(q, params)
		case hub.OpRefs:
			return a.refsReply(q)
		}
		return a.treeReply(q, params)
	})
}

func isOn(value string) bool { return value == "1" || strings.EqualFold(value, "true") }

// onlyThese reports whether params has no other names.
func onlyThese(params url.Values, names ...string) bool {
	for name := range params {
		if !slices.Contains(names, name) {
			return false
		}
	}
	return true
}

func (a *attempt) infoReply(q Query, params url.Values) (Reply, error) {
	if len(params) == 0 {
		body, err := a.info(q.Revision == "")
		return Reply{Body: body}, err
	}
	if a.pass.Full() && onlyThese(params, "expand", "expand[]", "blobs") {
		body, err := a.info(q.Revision == "")
		if err != nil && !lacksRoute(err) {
			return Reply{}, err
		}
		if derived, ok := a.deriveInfo(body, params); ok {
			return Reply{Body: derived}, nil
		}
	}
	return a.verbatim(q)
}

// deriveInfo answers expand and blobs from the plain info and the listing, where they suffice.
func (a *attempt) deriveInfo(plain []byte, params url.Values) ([]byte, bool) {
	fields, ok := records.Decode[map[string]json.RawMessage](plain)
	if !ok {
		return nil, false
	}
	if isOn(params.Get("blobs")) {
		listing, ok := a.storedListing(a.commit, current)
		if !ok {
			return nil, false
		}
		siblings, err := siblingsOf(listing)
		if err != nil {
			return nil, false
		}
		fields["siblings"] = siblings
	}
	if wanted := slices.Concat(params["expand"], params["expand[]"]); len(wanted) > 0 {
		if slices.ContainsFunc(wanted, func(name string) bool { return fields[name] == nil }) {
			return nil, false
		}
		for name := range fields {
			if name != "id" && name != "_id" && !slices.Contains(wanted, name) {
				delete(fields, name)
			}
		}
	}
	body, err := json.Marshal(fields)
	return body, err == nil
}

func siblingsOf(l *records.Listing) (json.RawMessage, error) {
	type lfs struct {
		SHA256      string `json:"sha256"`
		Size        int64  `json:"size"`
		PointerSize int64  `json:"pointerSize"`
	}
	type blob struct {
		sibling
		BlobID string `json:"blobId"`
		Size   int64  `json:"size"`
		LFS    *lfs   `json:"lfs,omitempty"`
	}
	if l.Len() > maxSiblings {
		return nil, errUnknown
	}
	siblings := []blob{}
	for e, err := range l.Files {
		if err != nil {
			return nil, err
		}
		b := blob{sibling: sibling{e.Path}, BlobID: e.OID, Size: e.Size}
		if e.LFS != nil {
			b.LFS = &lfs{e.LFS.OID, e.LFS.Size, e.LFS.PointerSize}
		}
		siblings = append(siblings, b)
	}
	return json.Marshal(siblings)
}

// treeReply answers tree and paths-info.
func (a *attempt) treeReply(q Query, params url.Values) (Reply, error) {
	paths, plain := q.paths()
	offset, ours := strings.CutPrefix(params.Get("cursor"), cursorPrefix)
	plain = plain && !isOn(params.Get("expand")) && (ours || offset == "") && onlyThese(params, "recursive", "expand", "limit", "cursor")
	// Without the whole repo, a listing serves those to whom upstream has given it.
	mayList := a.pass.Full() || a.pass.May(a.commitAt(lastKnown), access.Listing, lastKnown)
	if mayList {
		if err := a.resolve(); err != nil {
			return Reply{}, err
		}
	}
	if !plain || !mayList || a.commit == "" {
		return a.verbatim(q)
	}
	pages := pagesOnDemand
	if ours {
		pages = maxPages
	}
	// If this very query's reply is cached, use it: fetching the listing may be slow or fail.
	if _, listed := a.storedListing(a.commit, current); !listed {
		if _, err := a.recallVerbatim(q, current); !errors.Is(err, errUnknown) && !lacksRoute(err) {
			return a.verbatim(q)
		}
	}
	listing, err := a.listing(pages)
	if isUnlisted(err) || hub.IsOutage(err) {
		if known, ok := a.listingOfKnownFiles(); ok {
			listing, err = known, nil
		}
	}
	if isUnlisted(err) {
		return a.verbatim(q)
	}
	if err != nil {
		return Reply{}, err
	}
	if q.Op == hub.OpTree {
		skip, _ := strconv.Atoi(offset)
		return a.treePage(q, listing, params, max(0, skip))
	}
	entries, seen := []records.Entry{}, map[string]bool{}
	for _, path := range paths {
		e, err := listing.Entry(strings.Trim(path, "/"))
		if err == nil && !seen[e.Path] {
			entries, seen[e.Path] = append(entries, e), true
		} else if err != nil && !errors.Is(err, records.ErrNoEntry) {
			return a.verbatim(q)
		}
	}
	return Reply{Body: a.encodeEntries(q, entries)}, nil
}

// paths reads the body of paths-info, and reports whether it asks for no more than a listing has.
func (q Query) paths() (paths []string, plain bool) {
	if q.Op != hub.OpPathsInfo {
		return nil, true
	}
	if strings.Contains(q.ContentType, "json") {
		body, ok := records.Decode[struct {
			Paths  []string `json:"paths"`
			Expand bool     `json:"expand"`
		}](q.Body)
		return body.Paths, ok && !body.Expand
	}
	form, err := url.ParseQuery(string(q.Body))
	return form["paths"], err == nil && onlyThese(form, "paths", "expand") && !isOn(form.Get("expand"))
}

// treePage lists a folder. A cursor counts the entries below it, at any depth, that earlier pages have passed.
func (a *attempt) treePage(q Query, listing *records.Listing, params url.Values, skip int) (Reply, error) {
	limit, err := strconv.Atoi(params.Get("limit"))
	if err != nil || limit < 1 || limit > pageSize {
		limit = pageSize
	}
	folder := strings.TrimPrefix(q.Path+"/", "/")
	first, err := listing.Position(folder)
	if err != nil {
		return Reply{}, err
	}
	page, at := []records.Entry{}, first+min(skip, math.MaxInt32)
	var next string
	for e, err := range below(listing, folder, &at, isOn(params.Get("recursive"))) {
		if err != nil {
			return Reply{}, err
		}
		if len(page) == limit {
			params.Set("cursor", cursorPrefix+strconv.Itoa(at-first))
			next = a.target(q) + "?" + params.Encode()
			break
		}
		page = append(page, e)
	}
	if at == first && q.Path != "" {
		return Reply{}, entryNotFound(a.commit, q.Path)
	}
	return Reply{Body: a.encodeEntries(q, page), Next: next}, nil
}

// below yields what is in a folder from the position at, which it keeps up to date.
// Unless recursive is set it jumps over the content of subfolders, without reading it.
func below(l *records.Listing, folder string, at *int, recursive bool) iter.Seq2[records.Entry, error] {
	return func(yield func(records.Entry, error) bool) {
		for jumped := true; jumped; {
			jumped = false
			for e, err := range l.From(*at) {
				name, inside := strings.CutPrefix(e.Path, folder)
				if sub, _, deep := strings.Cut(name, "/"); err == nil && inside && deep && !recursive {
					var after int
					if after, err = l.Position(folder + sub + "0"); err == nil { // "0" follows the slash
						*at, jumped = max(after, *at+1), true
						break
					}
				}
				if err == nil && !inside || !yield(e, err) || err != nil {
					return
				}
				*at++
			}
		}
	}
}

func (a *attempt) encodeEntries(q Query, entries []records.Entry) []byte {
	for i, e := range entries {
		if e.XetHash != "" && !q.Xet(a.fileOf(a.commit, e)) {
			entries[i].XetHash = ""
		}
	}
	body, _ := json.Marshal(entries) // plain data
	return body
}
