package fill

import (
	"context"
	"io"
	"sync"
)

// crew is the workers that fetch a leader's chunks in parallel.
type crew struct {
	*leader
	ctx    context.Context // ends at the first worker's failure
	parent context.Context
	opened func() // called when a range has been answered
}

// work fetches chunks until none is left. Each takes a connection from the
// shared pool or from reserved, which may be nil.
func (c *crew) work(reserved chan struct{}) error {
	for c.unclaimed() {
		pool := c.filler.sharedPool
		select {
		case pool <- struct{}{}:
		case reserved <- struct{}{}:
			pool = reserved
		case <-c.ctx.Done():
			return nil
		}
		release := sync.OnceFunc(func() { <-pool })
		var err error
		if chunk, ok := c.claim(false); ok {
			err = c.fetch(chunk, release)
		}
		if release(); err != nil {
			return err
		}
	}
	return nil
}

func (c *crew) unclaimed() bool {
	c.chunksMu.Lock()
	defer c.chunksMu.Unlock()
	for c.cursor < len(c.claimed) && c.claimed[c.cursor] {
		c.cursor++
	}
	return c.cursor < len(c.claimed)
}

// fetch gets the rest of a claimed chunk. When the source is in trouble it
// calls release, so that one caller's rate limit holds up nobody else.
func (c *crew) fetch(chunk int, release func()) error {
	// A body with the entire blob must outlive the crew.
	ctx, cancel := context.WithCancel(c.parent)
	detach := context.AfterFunc(c.ctx, cancel)
	have := c.entered[chunk]
	body, whole, err := c.source.Open(ctx, c.start(chunk)+have, c.length(chunk)-have, func(err error) {
		release()
		c.noteTrouble(err)
	})
	if err == nil && whole && detach() && c.offerWhole(cancelingBody{body, cancel}) {
		return errWhole
	}
	defer cancel()
	defer detach()
	if err != nil {
		return err
	}
	defer body.Close()
	if whole {
		return errWhole
	}
	c.opened()
	return c.write(chunk, body, c.length(chunk))
}

func (c *crew) offerWhole(body io.ReadCloser) (taken bool) {
	c.chunksMu.Lock()
	defer c.chunksMu.Unlock()
	if taken = c.whole == nil; taken {
		c.whole = body
	}
	return taken
}

type cancelingBody struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (b cancelingBody) Close() error {
	defer b.cancel()
	return b.ReadCloser.Close()
}
