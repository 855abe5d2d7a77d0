package node

import (
	"context"
	"errors"
	"time"

	"hfcache/internal/catalog/inventory"
)

const (
	maintainCheck = 5 * time.Second
	collectEvery  = time.Hour
	// sweepEvery applies while the volume is short of inodes.
	sweepEvery = time.Minute
	// collectedRecord is empty, and was last written when a collection began.
	collectedRecord = "collected"
)

// maintain keeps the directory within its limits until ctx ends. An idle cache
// leaves the disk alone unless its volume runs short: garbage is collected only
// after downloads.
func (n *Node) maintain(ctx context.Context, authGrace time.Duration) {
	tick := time.NewTicker(maintainCheck)
	defer tick.Stop()
	var last time.Time
	var fetched int64
	space := n.Store.Disk.Usage()
	for due := space.Used > space.Capacity; ; {
		if due {
			last = time.Now()
			n.collect(ctx, authGrace)
		}
		select {
		case <-tick.C:
		case <-ctx.Done():
			return
		}
		n.Store.Disk.Shrink()
		before := fetched
		fetched = n.fetcher.Fetches()
		// Eviction leaves records, which may be what takes the inodes.
		due = fetched != before && (time.Since(last) > collectEvery || time.Since(last) > sweepEvery && n.Store.Disk.ShortOfInodes())
	}
}

func (n *Node) collect(ctx context.Context, authGrace time.Duration) {
	_ = n.Store.PutRecord(collectedRecord, nil) // at worst the next process collects too
	_, sweepErr := inventory.New(n.Store, n.log).Sweep(ctx, authGrace, false)
	if _, err := n.Store.Disk.Collect(false); (err != nil || sweepErr != nil) && ctx.Err() == nil {
		n.log.Warn("cannot collect all garbage", "err", errors.Join(sweepErr, err))
	}
}

// CollectIfDue collects garbage unless some process has done so within the hour. It is
// for a cache that lives as long as one command, and waits until ctx ends at most.
func (n *Node) CollectIfDue(ctx context.Context, authGrace time.Duration) {
	if last, ok := n.Store.RecordTime(collectedRecord); ok && time.Since(last).Abs() < collectEvery {
		return
	}
	done := make(chan struct{})
	n.upkeep.Go(func() {
		defer close(done)
		n.collect(ctx, authGrace)
	})
	select {
	case <-done:
	case <-ctx.Done():
	}
}
