package hub

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"mime"
	"net/http"
	"path"
	"slices"
	"strings"
)

// A firewall, a login portal or an ingress may answer in upstream's place. This
// file alone decides whose answer it is. There are three results:
//
//   - own: it is returned as it came.
//   - foreign: it becomes an outage.
//   - doubtful: an error that may be either. See Error.Doubtful.
//
// The Hub's headers, or a body of the right shape, prove an answer. Some mirrors
// send neither, so an answer without proof is held against what that upstream is
// known to do, and against a second request whose right answer is known.

// hasHubHeaders reports whether a response has a header that the Hub, or an hfcache,
// puts on every response. What an hfcache lets pass through, it has not judged.
func hasHubHeaders(h http.Header) bool {
	quota, _, _ := strings.Cut(h.Get("RateLimit"), ";")
	result := h.Get(HeaderResult)
	return quota == `"api"` || quota == `"resolvers"` || h.Get("X-Powered-By") == "huggingface-moon" || result != "" && result != "pass-through"
}

// judge returns the error that the last response to req stands for, or nil for a
// success that is upstream's own.
func (c *Client) judge(ctx context.Context, up *upstream, req request, a *answer) error {
	route, _ := ParseRoute(strings.Split(req.target, "?")[0]) // a target that has no route is OpOther
	switch {
	case a.StatusCode >= http.StatusBadRequest:
		return c.judgeError(ctx, up, req, route, a)
	case req.download != nil && a.hub.Get(HeaderCommit) == "":
		// A signed URL has none of the Hub's headers, and some mirrors send them only
		// for HEAD. But the file's size is known, and its bytes will be hashed.
		if size := a.statedSize(); size != req.download.Size && (size >= 0 || isPage(a.Header, route.Path)) {
			return c.foreign(up, a, "in place of a file")
		}
		if req.shortcut == nil {
			c.answered(up)
		}
		return nil
	case route.Op == OpResolve:
		return c.judgeFile(ctx, up, req, route, a)
	}
	return c.judgeReply(ctx, up, req, route, a)
}

func (c *Client) judgeFile(ctx context.Context, up *upstream, req request, route Route, a *answer) error {
	linked := a.hub.Get(HeaderLinkedETag) != ""
	if IsCommit(a.hub.Get(HeaderCommit)) || linked {
		// Upstream may have redirected to a host that something else answers for.
		if !IsCommit(a.Header.Get(HeaderCommit)) && a.StatusCode < http.StatusMultipleChoices && !a.fitsFile(route.Path) {
			return c.foreign(up, a, "in place of a file")
		}
		c.learn(up, req, route, a, capabilities{NamesCommits: true, NamesDigests: linked})
		return nil
	}
	if up.capabilities().NamesCommits || a.Header.Get("ETag") == "" || isPage(a.Header, route.Path) || c.acceptsAnyRepo(ctx, up, req, route) {
		return c.foreign(up, a, "without "+HeaderCommit)
	}
	c.answered(up)
	return nil
}

// fitsFile reports whether the last hop can be the file that the hops before it describe.
func (a *answer) fitsFile(file string) bool {
	if stated, ok := parseOffset(a.hub.Get(HeaderLinkedSize)); ok && a.ContentLength >= 0 && a.Header.Get("Content-Encoding") == "" {
		return a.StatusCode == http.StatusPartialContent || a.ContentLength == stated
	}
	return !isPage(a.Header, file)
}

// statedSize is the size of the file that the last hop holds all or part of, or -1.
func (a *answer) statedSize() int64 {
	if _, _, size, ok := parseContentRange(a.Header.Get("Content-Range")); ok {
		return size
	}
	if a.StatusCode != http.StatusOK || a.Header.Get("Content-Encoding") != "" {
		return -1
	}
	return a.ContentLength
}

// isPage reports whether a response is a web page although file is none.
func isPage(h http.Header, file string) bool {
	kind, _, _ := mime.ParseMediaType(h.Get("Content-Type"))
	return strings.Contains(kind, "html") && !strings.Contains(strings.ToLower(path.Ext(file)), "htm")
}

// judgeReply also reads the body, so that one that is cut short is asked of the next upstream.
func (c *Client) judgeReply(ctx context.Context, up *upstream, req request, route Route, a *answer) error {
	var err error
	a.body, err = a.read(MaxReply+1, replyStall, req.caller)
	if err != nil {
		return networkError(a.Request.URL.Host, err)
	}
	if len(a.body) > MaxReply {
		return protocolError("upstream's answer to %s is larger than the limit of %d MiB", req.target, MaxReply>>20)
	}
	var own bool
	switch {
	case route.Op == OpAuthCheck:
		// The Hub says "OK", and so does many a health check. Taking a true answer
		// for a missing route costs little: access is then checked file by file.
		own = hasHubHeaders(a.Header) && !isPage(a.Header, "")
		if !own {
			return &Error{Status: http.StatusNotFound, Doubtful: true, Message: "upstream's answer to auth-check has none of the Hub's headers"}
		}
	case hasHubHeaders(a.Header):
		own = json.Valid(a.body)
	case bytes.Equal(bytes.TrimSpace(a.body), []byte("[]")):
		own = IsReply(route, a.body) && !c.acceptsAnyRepo(ctx, up, req, route)
	default:
		own = IsReply(route, a.body)
	}
	if !own {
		return c.foreign(up, a, "that is no complete reply of the Hub's API")
	}
	c.learn(up, req, route, a, capabilities{})
	return nil
}

// IsReply reports whether body has the shape of the Hub's reply on a route.
func IsReply(route Route, body []byte) bool {
	if route.Op == OpTree || route.Op == OpPathsInfo {
		type entry struct{ Type, Path string }
		var entries []entry
		return json.Unmarshal(body, &entries) == nil && entries != nil &&
			!slices.ContainsFunc(entries, func(e entry) bool { return e.Type == "" || e.Path == "" })
	}
	var reply struct {
		ID, SHA, Name     string
		Identity          string `json:"_id"`
		Branches, Objects []struct{}
	}
	if json.Unmarshal(body, &reply) != nil {
		return false
	}
	switch route.Op {
	case OpInfo:
		return IsCommit(reply.SHA) || reply.ID != "" && (reply.Identity != "" || strings.EqualFold(reply.ID, route.Repo.ID))
	case OpRefs:
		return reply.Branches != nil
	case OpLFSBatch:
		return reply.Objects != nil
	}
	return reply.Name != "" && reply.Identity != "" // an organization's overview
}

// acceptsAnyRepo reports whether the same request succeeds for a repo that cannot exist.
func (c *Client) acceptsAnyRepo(ctx context.Context, up *upstream, req request, route Route) bool {
	req.target = strings.Replace(req.target, "/"+route.Repo.ID+"/", "/hfcache/"+rand.Text()+"/", 1)
	a, err := c.walk(ctx, up, req)
	if err != nil {
		return true
	}
	defer a.close()
	return a.StatusCode < http.StatusBadRequest
}

func (c *Client) judgeError(ctx context.Context, up *upstream, req request, route Route, a *answer) error {
	e := responseError(a.Response)
	e.Origin = a.origin(c.cfg.Now())
	known, message := up.capabilities(), a.Header.Get(HeaderErrorMessage) != ""
	marked := message || a.Header.Get(HeaderErrorCode) != "" || e.Commit != ""
	elsewhere := c.owner(a.Request.URL, up) == nil
	switch {
	case IsOutage(e) || req.shortcut != nil || e.Status == http.StatusRequestedRangeNotSatisfiable:
		return e
	case elsewhere && !marked && a.hub.Get(HeaderCommit) != "":
		// A CDN that turns down a signed URL says nothing about the caller.
		return Errorf(http.StatusBadGateway, "upstream's file host answered %d", e.Status)
	case elsewhere && marked && req.caller.Token != "" && e.Status == http.StatusUnauthorized:
		// It is no refusal of the token, which that host has not seen.
		return &Error{Status: e.Status, Doubtful: true, Message: fmt.Sprintf("upstream %s redirects to %s, which gets no token unless it is a second --upstream: %s",
			up.base.Host, a.Request.URL.Host, e.Message)}
	case marked || hasHubHeaders(a.Header):
		if e.Code == "" && message && isForbidden(e.Status) && a.Header.Get(HeaderResult) == "" && (hasHubHeaders(a.Header) || !known.mayLack(route.Op)) {
			e.Code = CodeForbidden
		}
		if !e.Doubtful && (e.Code != "" && marked || hasHubHeaders(a.Header)) {
			c.learn(up, req, route, a, capabilities{MarksErrors: true, Marks401: e.Status == http.StatusUnauthorized})
		}
		c.answered(up)
		return e
	case elsewhere || e.Status == http.StatusProxyAuthRequired:
		return c.foreign(up, a, "without the Hub's headers")
	}

	// unusual is set if upstream would have marked an error of its own. Before the
	// Hub, a mirror may have a login of its own, with bare answers.
	unusual := known.MarksErrors && slices.Contains(known.Routes, route.Op.String())
	if e.Status == http.StatusUnauthorized {
		unusual = known.Marks401
	}
	found := c.crossCheck(ctx, up, req.caller, route, e.Status)
	if found == blocked || found == noEvidence && unusual {
		return c.foreign(up, a, "without the Hub's headers")
	}
	e.Doubtful = unusual || len(known.Routes) == 0 || found == unreachable
	if !e.Doubtful {
		c.answered(up)
	}
	return e
}

func isForbidden(status int) bool {
	return status == http.StatusForbidden || status == http.StatusUnavailableForLegalReasons
}

// finding is what a cross-check says about an upstream.
type finding int

const (
	noEvidence  finding = iota
	answering           // it answers as it did before
	blocked             // something else answers
	unreachable         // the check has met an outage
)

// crossCheck follows an error without the Hub's headers. It repeats requests that
// upstream has answered before, which something in its place cannot answer.
func (c *Client) crossCheck(ctx context.Context, up *upstream, caller Caller, route Route, status int) finding {
	known := up.capabilities()
	knownGood := slices.Clone(known.KnownGood)
	if status == http.StatusUnauthorized && !known.MarksErrors {
		// That very repo may have become private.
		knownGood = slices.DeleteFunc(knownGood, func(w knownGoodRequest) bool { return w.Repo == route.Repo.Key() })
	}
	if len(knownGood) == 0 {
		return noEvidence
	}
	// The other repos may have become private too, and a mirror says that without headers.
	// But a firewall gives one answer to everything, and a mirror another for a route that it lacks.
	if !known.MarksErrors && known.mayLack(OpAuthCheck) && route.Op != OpAuthCheck {
		knownGood = append(knownGood, knownGoodRequest{knownGood[0].Repo, http.MethodGet, knownGood[0].Repo.APIPath("auth-check")})
	}
	caller.Token = ""
	alike := true
	for _, w := range knownGood {
		a, err := c.walk(ctx, up, request{caller: caller, method: w.Method, target: w.Target, enough: func(a *answer) bool { return a.hub.Get(HeaderCommit) != "" }})
		if err != nil {
			return unreachable
		}
		own := hasHubHeaders(a.Header) || a.Header.Get(HeaderErrorCode) != "" || IsCommit(a.hub.Get(HeaderCommit))
		if !own && a.StatusCode == http.StatusOK {
			body, _ := a.read(MaxReply, replyStall, caller) // a part is no reply
			own = IsReply(Route{Op: OpInfo, Repo: w.Repo}, body)
		}
		a.close()
		if own {
			return answering
		}
		if isOutageResponse(a.Response) {
			return unreachable
		}
		alike = alike && (a.StatusCode == status || a.StatusCode < http.StatusBadRequest)
	}
	if alike || known.MarksErrors {
		return blocked
	}
	return noEvidence
}

// foreign reports an answer that is not upstream's own, and returns the outage that it counts as.
func (c *Client) foreign(up *upstream, a *answer, how string) *Error {
	kind, _, _ := mime.ParseMediaType(a.Header.Get("Content-Type"))
	what := strings.Join(strings.Fields(fmt.Sprintf("%d %s %.40s from %s, %s", a.StatusCode, http.StatusText(a.StatusCode), kind, a.Request.URL.Host, how)), " ")
	c.failures[causeForeign].Add(1)
	c.failed(up, StateDown, "something else answers in its place: "+what)
	if up.warnings.Due(warnEvery) {
		if a.body == nil {
			a.body, _ = a.read(excerptSize, excerptStall, Caller{}) // whatever has come will do
		}
		c.log.Warn("something answers in upstream's place, which counts as an outage", "upstream", up.base.String(), "answer", what,
			"server", fmt.Sprintf("%.100s", a.Header.Get("Server")), "body", string(a.body[:min(len(a.body), excerptSize)]), "judged_by", "records/"+up.recordName())
	}
	return Errorf(http.StatusBadGateway, "a firewall, login page or proxy seems to answer in place of upstream %s: got %s", up.base.Host, what)
}
