package node

import (
	"context"
	"errors"
	"time"

	"hfcache/internal/catalog/inventory"
)

const (
	maintainEvery = time.Hour
	maintainCheck = 15 * time.Second
)

// maintain collects garbage until ctx ends. It works only on the heels of
// downloads, so that an idle cache leaves the disk alone.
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
		before := fetched
		fetched = n.fetcher.Fetches()
		due = fetched != before && time.Since(last) > maintainEvery
	}
}
