package hub

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// MaxReply is the largest API reply that is read into memory.
const MaxReply = 32 << 20

const (
	// fallbackAfter is how long a silent upstream is given before the next is asked too.
	fallbackAfter = 1500 * time.Millisecond
	replyStall    = 30 * time.Second
)

// Origin is what any answer says about itself.
type Origin struct {
	// Confirmed is when the Hub vouched for the answer, and Admitted when it
	// did for the caller's access: now, unless upstream is a cache.
	Confirmed, Admitted time.Time
	// Stale is set when upstream is a cache that could not reach its own upstream.
	Stale bool
	// Restricted is as in HeaderRestricted.
	Restricted bool
	// Renamed is the repo that redirects led to. Its ID is empty if there were none.
	Renamed Repo
}

func (a *answer) origin(now time.Time) Origin {
	ago := func(header string) time.Time {
		age, _ := parseOffset(a.Header.Get(header))
		return now.Add(-time.Duration(min(age, 1<<31)) * time.Second)
	}
	return Origin{
		Confirmed:  ago(HeaderAge),
		Admitted:   ago(HeaderAccessAge),
		Stale:      a.Header.Get(HeaderResult) == "stale",
		Restricted: a.Header.Get(HeaderRestricted) != "",
		Renamed:    a.renamed,
	}
}

// Query is a read of the API.
type Query struct {
	Target      string // escaped path and query
	Body        []byte // if set, it is posted
	ContentType string
}

// Reply is a successful answer to a Query.
type Reply struct {
	Origin
	Body []byte
	Next string // the query string of the next page, or ""
}

func (c *Client) lookupPatience() time.Duration {
	if len(c.upstreams) > 1 {
		return fallbackAfter
	}
	return resendAfter
}

// Ask sends a Query once. Failures are *Error.
func (c *Client) Ask(ctx context.Context, caller Caller, q Query) (*Reply, error) {
	req := request{caller: caller, method: http.MethodGet, target: q.Target}
	if q.Body != nil {
		req.method, req.body = http.MethodPost, q.Body
		req.header = http.Header{"Content-Type": {q.ContentType}}
		if q.ContentType == LFSContentType {
			req.header.Set("Accept", LFSContentType)
		}
	}
	a, err := c.lookUp(ctx, req)
	if err != nil {
		return nil, err
	}
	defer a.close()
	reply := &Reply{Origin: a.origin(c.cfg.Now()), Body: a.body}
	// Only the query is taken from the link: a mirror may name the Hub in it.
	if link := nextLink(strings.Join(a.Header.Values("Link"), ", ")); link != "" {
		next, err := url.Parse(link)
		if err != nil || next.RawQuery == "" {
			return nil, protocolError("upstream's link to the next page of %s is unusable", q.Target)
		}
		reply.Next = next.RawQuery
	}
	return reply, nil
}

// FileInfo is what upstream says about a file without sending it.
type FileInfo struct {
	Origin
	Commit  string // empty if upstream named none
	Size    int64
	ETag    string // unquoted
	Linked  bool   // ETag came from HeaderLinkedETag, so it is a digest of the content
	LFS     bool   // that digest is a SHA-256 of the content, and no git id
	XetHash string
}

// Stat asks once about a file. Failures are *Error.
func (c *Client) Stat(ctx context.Context, caller Caller, repo Repo, revision, path string) (FileInfo, error) {
	req := request{caller: caller, method: http.MethodHead, target: repo.FilePath(revision, path), enough: func(a *answer) bool {
		return a.hub.Get(HeaderCommit) != "" && a.hub.Get(HeaderLinkedETag) != "" && a.hub.Get(HeaderLinkedSize) != ""
	}}
	info, err := c.stat(ctx, req, repo, path)
	// A mirror may lack HEAD, or leave out the length there.
	if status := StatusOf(err); err == nil && info.Size < 0 || status == http.StatusMethodNotAllowed || status == http.StatusNotImplemented {
		req.method, req.header = http.MethodGet, http.Header{"Range": {"bytes=0-0"}}
		info, err = c.stat(ctx, req, repo, path)
	}
	if err == nil && info.Size < 0 {
		err = protocolError("upstream does not state the size of %s", path)
	}
	return info, err
}

func (c *Client) stat(ctx context.Context, req request, repo Repo, path string) (FileInfo, error) {
	a, err := c.lookUp(ctx, req)
	if err != nil {
		return FileInfo{}, err
	}
	defer a.close()
	linked := bareETag(a.hub.Get(HeaderLinkedETag))
	info := FileInfo{Origin: a.origin(c.cfg.Now()), Size: a.statedSize(), ETag: cmp.Or(linked, bareETag(a.Header.Get("ETag"))), Linked: linked != ""}
	if size, ok := parseOffset(a.hub.Get(HeaderLinkedSize)); ok {
		info.Size = size
	}
	if hash := a.hub.Get(HeaderXetHash); IsHex(hash, 64) {
		info.XetHash = hash
	}
	info.LFS = info.Linked && len(info.ETag) == 64
	if commit := a.hub.Get(HeaderCommit); IsCommit(commit) {
		info.Commit = commit
		// In a SHA-256 repo a git id looks just like the digest of an LFS file. The Hub
		// gives HeaderLinkedSize only for the latter, but a cache gives it for both.
		if len(commit) == 64 && a.Header.Get(HeaderResult) != "" {
			info.Linked, info.LFS = false, false
		} else if len(commit) == 64 {
			info.LFS = info.LFS && a.hub.Get(HeaderLinkedSize) != ""
		}
		c.remember(File{Caller: req.caller, Repo: repo, Commit: commit, Path: path}, a)
	}
	return info, nil
}
