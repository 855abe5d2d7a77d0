package peers

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"hfcache/internal/hub"
)

const (
	// A member that is alive may be waiting for upstream. After lookupTimeout this
	// cache asks upstream itself, in time for a client that gives up at 10 s.
	lookupTimeout = 5 * time.Second

	gatherTimeout  = 5 * time.Second
	gatherParallel = 128
	maxGathered    = 64 << 20 // of all answers together
)

// MemberFor returns the member that asks upstream about a repo for the whole
// fleet, or "" if this cache should ask for itself.
func (f *Fleet) MemberFor(repo hub.Repo) string {
	members := f.rank(repo.Key().String())
	if len(members) == 0 || f.IsSelf(members[0]) || !f.isUsable(members[0]) || pending(f.late, members[0]) {
		return ""
	}
	return members[0]
}

// RoundTrip puts a question to the member that MemberFor has named, and returns
// its whole answer. It fails soon if the member is dead, frozen or slow.
func (f *Fleet) RoundTrip(req *http.Request) (*http.Response, error) {
	addr := req.URL.Host
	ctx, cancel := context.WithTimeoutCause(req.Context(), lookupTimeout, errLate)
	defer cancel()
	ctx, done := f.whileAlive(ctx, addr)
	defer done()
	resp, err := f.send(req.WithContext(ctx))
	if err == nil {
		err = buffer(resp)
	}
	switch {
	case err == nil:
		return resp, nil
	case errors.Is(context.Cause(ctx), errLate):
		// It stays a parent and a tracker, since its way to upstream may be all that is slow.
		f.late.Put(addr, time.Now().Add(avoidSlow), 1)
	case ctx.Err() == nil:
		f.markDown(addr, err)
	}
	return nil, err
}

// buffer replaces a response's body by a copy in memory, up to one byte more than a reply may have.
func buffer(resp *http.Response) error {
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, hub.MaxReply+1))
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return err
}

// Answer is what one member said.
type Answer struct {
	Addr   string
	Status int // 0 if it said nothing
	Body   []byte
}

// Gather gets target, an escaped path and query, from every other member with a caller's token.
func (f *Fleet) Gather(ctx context.Context, target, token string) []Answer {
	ctx, cancel := context.WithTimeout(ctx, gatherTimeout)
	defer cancel()
	members := f.others(f.Members())
	answers := make([]Answer, len(members))
	var size atomic.Int64
	var group errgroup.Group
	group.SetLimit(gatherParallel)
	for i, addr := range members {
		group.Go(func() error {
			answers[i] = f.get(ctx, addr, target, token, &size)
			return nil
		})
	}
	_ = group.Wait() // none fails
	// An address may have turned out to be this cache's own.
	return slices.DeleteFunc(answers, func(a Answer) bool { return f.IsSelf(a.Addr) })
}

func (f *Fleet) get(ctx context.Context, addr, target, token string, size *atomic.Int64) Answer {
	if f.isDown(addr) {
		return Answer{Addr: addr}
	}
	ctx, done := f.whileAlive(ctx, addr)
	defer done()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+addr+target, nil)
	if err != nil {
		return Answer{Addr: addr}
	}
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := f.send(req)
	if err != nil {
		return Answer{Addr: addr}
	}
	defer resp.Body.Close()
	if resp.ContentLength < 0 || size.Add(resp.ContentLength) > maxGathered {
		return Answer{Addr: addr}
	}
	body, _ := io.ReadAll(resp.Body) // one that is cut short does not decode
	return Answer{Addr: addr, Status: resp.StatusCode, Body: body}
}

// Relay sends a client's request on to a member. It may take any time, for as
// long as the member answers pings. The caller closes the response's body, and
// ends the request's context, which stops the pings.
func (f *Fleet) Relay(req *http.Request) (*http.Response, error) {
	addr := req.URL.Host
	if !slices.Contains(f.Members(), addr) {
		return nil, errors.New("it is no member of this fleet")
	}
	// Unlike a question, it is sent even to a member that counts as down, if that is back.
	if err := f.ping(addr); err != nil {
		return nil, err
	}
	ctx, _ := f.whileAlive(req.Context(), addr)
	return f.send(req.WithContext(ctx))
}
