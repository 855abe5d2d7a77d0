package peers

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"hfcache/internal/retry"
)

// A slow member is waited for, since going without it costs a copy from upstream. A dead or
// frozen one is left out. Only a ping tells them apart, because a member answers that at once.

// A member that is down is tried in the background, less and less often.
const firstRetry, longestRetry = time.Second, 10 * time.Second

// ping fails, and marks a member as down, if it refuses or stays silent. Any byte from it
// counts as an answer, since the ping may be queued behind content. Pings that overlap share one.
func (f *Fleet) ping(addr string) error {
	_, err, _ := f.pings.Do(addr, func() (any, error) {
		ctx, cancel := context.WithCancelCause(f.ctx)
		defer cancel(nil)
		go func() { cancel(f.awaitSilence(ctx, addr)) }()
		_, err := exchangeJSON[struct{}](ctx, f, addr, PingPath, struct{}{})
		if err == nil || errors.Is(err, errLate) {
			return nil, nil
		}
		f.markDown(addr, err)
		return nil, err
	})
	return err
}

// awaitSilence returns errSilent once no byte has come from a member for too long, or errLate after
// callTimeout. It counts short sleeps, so that time in which this process did not run is not held against the member.
func (f *Fleet) awaitSilence(ctx context.Context, addr string) error {
	received := &f.contact(addr).received
	var silence time.Duration
	for range callTimeout / pingAfter {
		before := received.Load()
		if err := retry.Sleep(ctx, pingAfter); err != nil {
			return err
		}
		silence += pingAfter
		if received.Load() != before {
			silence = 0
		}
		if silence >= silenceLimit || silence >= shortSilence && !f.cfg.overloaded() {
			return errSilent
		}
	}
	return errLate
}

// whileAlive returns a context for a request to a member, which ends if the member turns out to be down.
// A ping outlasts the request, or the next request would wait for the same member again.
func (f *Fleet) whileAlive(ctx context.Context, addr string) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.start(func() {
		for wait := pingAfter; retry.Sleep(ctx, wait) == nil; wait = pingEvery {
			if err := f.ping(addr); err != nil {
				cancel(err)
			}
		}
	})
	return ctx, func() { cancel(nil) }
}

func (f *Fleet) isDown(addr string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.down[addr]
}

// markDown leaves a member out until it answers again. No client waits to find that out.
func (f *Fleet) markDown(addr string, cause error) {
	if f.IsSelf(addr) {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	started := f.memberStarted
	if f.down[addr] || !f.start(func() { f.awaitReturn(addr, started) }) {
		return
	}
	f.down[addr] = true
	f.Failures.Add(1)
	if !errors.Is(cause, ErrOtherUpstream) { // dial has said so
		f.log.Warn("going on without a peer", "peer", addr, "err", cause)
	}
}

// awaitReturn takes a member back once it has the taints that it may have missed, or has left the list.
func (f *Fleet) awaitReturn(addr string, started <-chan struct{}) {
	delays := retry.Delays(cmp.Or(f.cfg.firstRetry, firstRetry), longestRetry)
	for f.awaitRetry(delays.NextBackOff(), started) && slices.Contains(f.listed(), addr) {
		f.mu.Lock()
		started = f.memberStarted // before the ping, so that a start during it is not missed
		f.mu.Unlock()
		if f.ping(addr) == nil && f.exchangeTaints(addr, f.allTaints()) == nil {
			f.log.Info("a peer is back", "peer", addr)
			break
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.down, addr)
}

// awaitRetry waits for a delay, or until some member has started. It is false if the fleet is closed.
func (f *Fleet) awaitRetry(delay time.Duration, started <-chan struct{}) bool {
	select {
	case <-time.After(delay):
	case <-started:
	case <-f.ctx.Done():
	}
	return f.ctx.Err() == nil
}

// retryDownMembers tries them all at once. While members disagree about who is up, they take separate copies.
func (f *Fleet) retryDownMembers() {
	f.mu.Lock()
	defer f.mu.Unlock()
	close(f.memberStarted)
	f.memberStarted = make(chan struct{})
}
