package hub

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"
	"time"
)

// Fleet names, for each repo, the one cache that asks upstream about it, so that
// upstream's count of requests does not grow with the number of caches.
type Fleet interface {
	// MemberFor returns that cache's address, or "" if this one should ask for itself.
	MemberFor(Repo) string
	// RoundTrip fails soon if the member does not answer.
	http.RoundTripper
}

const (
	// When a member has only an old answer, upstream is given confirmFor to give a
	// new one. After a failure it is not tried for confirmPause.
	confirmFor, confirmPause = 1500 * time.Millisecond, 10 * time.Second
	// memberCursor marks the query of a page that only a member can give.
	memberCursor = "&hfcache-member"
)

// UseFleet sends lookups through f. It must be called before the first request. No member is
// asked about a repo that wasWritten, since a member has not seen the writes that pass through here.
func (c *Client) UseFleet(f Fleet, wasWritten func(Repo) bool) { c.fleet, c.wasWritten = f, wasWritten }

// lookUp gets the answer to a question, from the repo's member if there is one.
// If the member fails, or has only a stale answer, upstream is asked.
func (c *Client) lookUp(ctx context.Context, req request) (*answer, error) {
	var onlyMember bool
	req.target, onlyMember = strings.CutSuffix(req.target, memberCursor)
	a := c.askMember(ctx, req)
	var refusal error
	if a != nil && a.StatusCode >= http.StatusBadRequest {
		e := responseError(a.Response)
		e.Origin, refusal = a.origin(c.cfg.Now()), e
		if IsOutage(e) || e.Code == CodeNotServed {
			a = nil // its --allow and --deny are not ours
		}
	}
	switch {
	case a == nil && onlyMember:
		return nil, Errorf(http.StatusBadGateway, "the peer that began this listing does not go on with it")
	case a == nil:
		return c.exchange(ctx, req, c.lookupPatience())
	case a.origin(c.cfg.Now()).Stale && !onlyMember && time.Since(time.Unix(0, c.unconfirmed.Load())) > confirmPause:
		limited, cancel := context.WithTimeout(ctx, confirmFor)
		defer cancel() // a reply has been read by then, and a file's body is not wanted
		if direct, err := c.exchange(limited, req, c.lookupPatience()); !IsOutage(err) && !IsDoubtful(err) {
			return direct, err
		}
		c.unconfirmed.Store(time.Now().UnixNano())
	}
	if refusal != nil {
		return nil, refusal
	}
	return a, nil
}

// askMember returns the member's response, or nil if there is none to ask or it fails.
func (c *Client) askMember(ctx context.Context, req request) *answer {
	if c.fleet == nil || req.caller.Member || req.caller.Direct || req.header.Get("Range") != "" {
		return nil
	}
	path, _, _ := strings.Cut(req.target, "?")
	route, _ := ParseRoute(path)
	if route.Op == OpOther || route.Op == OpLFSBatch || route.Op == OpXetToken {
		return nil
	}
	member := c.fleet.MemberFor(route.Repo)
	if member == "" || c.wasWritten(route.Repo) {
		return nil
	}
	question, err := http.NewRequestWithContext(ctx, req.method, "http://"+member+"/"+strings.TrimLeft(req.target, "/"), bytes.NewReader(req.body))
	if err != nil {
		return nil
	}
	if req.header != nil {
		question.Header = req.header.Clone()
	}
	if req.caller.Token != "" {
		question.Header.Set("Authorization", "Bearer "+req.caller.Token)
	}
	question.Header.Set("User-Agent", req.caller.UserAgent)
	question.Header.Set(HeaderVia, strings.TrimSpace(req.caller.Via+" "+c.id))
	resp, err := c.fleet.RoundTrip(question)
	req.caller.heard() // after a failure too, so that upstream gets its own time to answer
	if err != nil || resp.Header.Get(HeaderDoubtful) != "" {
		return nil
	}
	a := &answer{Response: resp, hub: resp.Header, fromMember: true, cancel: func() {}}
	switch {
	case resp.StatusCode >= http.StatusBadRequest:
		return a
	case resp.StatusCode != http.StatusOK || resp.Header.Get(HeaderResult) == "pass-through": // which it has not judged
		return nil
	}
	a.body, err = io.ReadAll(resp.Body)
	if err != nil || len(a.body) > MaxReply {
		return nil
	}
	if next := nextLink(resp.Header.Get("Link")); strings.Contains(next, "cursor=hfcache-") {
		resp.Header.Set("Link", "<"+next+memberCursor+`>; rel="next"`)
	}
	return a
}

// Location returns the URL that upstream has given for all ranges of a file, or "".
// A peer that has it need not spend a request of the quota to download the file.
func (c *Client) Location(f File) string {
	if p, ok := c.locations.Get(locationKey{target: f.target()}); ok {
		if at := p.location.Load(); at != nil && at.url != nil && !at.oneRange {
			return at.url.String()
		}
	}
	return ""
}
