package s3

import (
	"context"
	"sync"
	"time"

	"hfcache/internal/stall"
)

// A pulse is the progress of all reads together. A fleet that starts at once
// makes a store queue requests, and to take that for a failure would send the
// whole fleet to the Hub.
type pulse struct {
	mu     sync.Mutex
	last   time.Time
	timers map[*stall.Timer]struct{}
}

// watch returns a context that ends when no read has progressed for limit.
func (p *pulse) watch(ctx context.Context, limit time.Duration) (_ context.Context, stop func()) {
	ctx, timer := stall.Start(ctx, limit)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timers == nil {
		p.timers = map[*stall.Timer]struct{}{}
	}
	p.timers[timer] = struct{}{}
	return ctx, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.timers, timer)
		timer.Stop()
	}
}

func (p *pulse) beat() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.last = time.Now()
	for timer := range p.timers {
		timer.Restart()
	}
}

func (p *pulse) silence() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Since(p.last)
}
