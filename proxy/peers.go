package proxy

import (
	"encoding/json"
	"net"
	"net/http"
	"slices"
	"strings"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/internal/peers"
	"hfcache/storage/digest"
)

// fromPeer reports whether the request came on a connection that has proved the fleet's secret.
func (x *exchange) fromPeer() bool {
	_, ok := x.wire.Conn().(*peers.Conn)
	return ok
}

// peerRoute returns the handler of a route that is about the fleet, or nil.
func (x *exchange) peerRoute() func() error {
	fleet := x.cfg.Peers
	switch {
	case x.path == api.MembersPath:
		return x.only(http.MethodGet, x.serveMembers)
	case fleet == nil:
		return nil
	case strings.HasPrefix(x.path, api.MembersPath+"/") && !x.fromPeer():
		return x.relayToMember
	case x.path == peers.ConnectPath && !x.fromPeer():
		return x.only(http.MethodGet, x.serveConnect)
	case !strings.HasPrefix(x.path, peers.Prefix):
		return nil
	case !x.fromPeer():
		return func() error {
			return hub.Errorf(http.StatusForbidden, "this route is for the members of this cache's fleet")
		}
	}
	fleet.ReachedAt(string(x.wire.Host()))
	switch x.path {
	case peers.PingPath:
		return answerPeer(x, func(q struct{}) struct{} { return q })
	case peers.HasPath:
		return answerPeer(x, func(b digest.Blob) bool { return b.Key.Valid() && x.store.Has(b) })
	case peers.JoinPath:
		return answerPeer(x, fleet.Join)
	case peers.LeavePath:
		return answerPeer(x, func(q peers.Leave) (none struct{}) { fleet.Leave(q); return none })
	}
	return nil
}

// answerPeer is the handler of a route that takes and gives JSON.
func answerPeer[Q, A any](x *exchange, answer func(Q) A) func() error {
	return x.only(http.MethodPost, func() error {
		body, err := x.readBody(maxQueryBody)
		if err != nil {
			return err
		}
		var q Q
		if err := json.Unmarshal(body, &q); err != nil {
			return hub.Errorf(http.StatusBadRequest, "cannot read the request: %v", err)
		}
		return x.sendJSON(answer(q))
	})
}

// serveConnect hands the connection to the fleet, and serves it again once it has proved the secret.
func (x *exchange) serveConnect() error {
	if x.header("Upgrade") != peers.Protocol {
		return hub.Errorf(http.StatusUpgradeRequired, "this route takes Upgrade: %s", peers.Protocol)
	}
	x.wire.SetStatusCode(http.StatusSwitchingProtocols)
	x.set("Connection", "Upgrade")
	x.set("Upgrade", peers.Protocol)
	// Not the handler's argument, which is reused afterwards while a shutdown may still close it.
	s, raw := x.Server, x.wire.Conn()
	x.wire.Hijack(func(net.Conn) {
		conn, err := s.cfg.Peers.Accept(raw)
		if err == nil {
			_ = s.app.Server().ServeConn(conn) // as for any client that goes away
		} else if s.peerWarning.due() {
			s.log.Warn("a peer did not prove the fleet's secret", "peer", raw.RemoteAddr().String(), "err", err)
		}
	})
	return nil
}

func (x *exchange) serveMembers() error {
	members := []string{}
	if x.cfg.Peers != nil {
		members = x.cfg.Peers.Members()
	}
	return x.sendJSON(api.Members{Members: members})
}

// relayToMember passes a prefetch's request on, so that a client needs to reach and trust only one cache.
func (x *exchange) relayToMember() error {
	addr, path, _ := strings.Cut(strings.TrimPrefix(x.path, api.MembersPath+"/"), "/")
	if x.path = "/" + path; x.method != http.MethodPost || !slices.Contains([]string{api.SnapshotPath, api.PlanPath, api.WarmPath, api.FlushPath}, x.path) {
		return x.notFound()
	}
	if x.cfg.Peers.IsSelf(addr) {
		return x.ownRoute()()
	}
	upload := x.upload()
	req, err := http.NewRequestWithContext(x.ctx, x.method, "http://"+addr+x.scoped(x.path)+"?"+x.query(), upload)
	if err != nil {
		return hub.Errorf(http.StatusBadRequest, "%q is not the address of a member", addr)
	}
	req.ContentLength = int64(x.wire.Request.Header.ContentLength())
	for _, name := range []string{"Authorization", "Content-Type", "User-Agent", hub.HeaderPrefetch} {
		req.Header.Set(name, x.header(name))
	}
	resp, err := x.cfg.Peers.Relay(req)
	if err != nil {
		upload.end()
		// Not a 5xx: it has been tried twice, and the client should go on with the others.
		return hub.Errorf(http.StatusFailedDependency, "it cannot be reached: %v", err)
	}
	return x.relay(resp, upload.end)
}

// scoped puts a path into the request's job scope.
func (x *exchange) scoped(path string) string {
	if x.req.Job == "" {
		return path
	}
	return api.JobPrefix + x.req.Job + path
}
