package node

import (
	"hfcache/internal/peers"
	"hfcache/storage/digest"
)

// joinFleet returns the cache's fleet, or nil if it runs alone.
func (n *Node) joinFleet(cfg Config) *peers.Fleet {
	p := cfg.Peers
	if len(p.Entries) == 0 {
		return nil
	}
	if cfg.Secret == "" {
		n.log.Warn("running without peers: they need a secret to share, in HFCACHE_SECRET or --secret-file")
		return nil
	}
	p.Secret, p.Log, p.TTL = []byte(cfg.Secret), n.log, max(cfg.Catalog.RefTTL, cfg.Catalog.AuthTTL)
	p.Has, p.UpstreamBytes = n.Store.Has, n.hub.Total.Bytes.Load
	p.Filling = func(digest.Blob) (int64, bool) { return 0, false }
	fleet := peers.New(p)
	n.hub.UseFleet(fleet)
	return fleet
}
