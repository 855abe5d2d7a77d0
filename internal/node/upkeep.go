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
)

// maintain keeps the directory within its limits until ctx ends. An idle cache
// leaves the disk alone unless its volume runs short: garbage is collected only
// on the heels of downloads.
func (n *Node) maintain(ctx context.Context, authGrace time.Duration) {
	tick := time.NewTicker(maintainCheck)
	defer tick.Stop()
	var last time.Time
	var fetched int64
	space := n.Store.Space()
	for due := space.Used > space.Capacity; ; {
		if due {
			last = time.Now()
			_, sweepErr := inventory.New(n.Store, n.log).Sweep(ctx, authGrace, false)
			if _, err := n.Store.Collect(false); (err != nil || sweepErr != nil) && ctx.Err() == nil {
				n.log.Warn("cannot collect all garbage", "err", errors.Join(sweepErr, err))
			}
		}
		select {
		case <-tick.C:
		case <-ctx.Done():
			return
		}
		n.Store.Shrink()
		before := fetched
		fetched = n.fetcher.Fetches()
		// Eviction leaves records, which may be what takes the inodes.
		due = fetched != before && (time.Since(last) > collectEvery || time.Since(last) > sweepEvery && n.Store.ShortOfInodes())
	}
}
