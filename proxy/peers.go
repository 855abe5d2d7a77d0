package proxy

import (
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"

	"github.com/gofiber/fiber/v3"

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

// addPeerRoutes registers the routes on which the members of a fleet talk to each other.
func (s *Server) addPeerRoutes() {
	fleet := s.cfg.Peers
	add := func(methods []string, path string, h handler) {
		s.add(methods, path, func(x *exchange) error {
			if !x.fromPeer() {
				return hub.Errorf(http.StatusForbidden, "this route is for the members of this cache's fleet")
			}
			fleet.ReachedAt(string(x.wire.Host()))
			return h(x)
		})
	}
	s.add(get, peers.ConnectPath, serveConnect)
	add(get, peers.BlobPath, serveBlob)
	add(post, peers.PingPath, answerPeer(func(q struct{}) struct{} { return q }))
	add(post, peers.ProgressPath, answerPeer(fleet.Progress))
	add(post, peers.BindPath, answerPeer(s.catalog.Scopes.AnswerPeer))
	add(post, peers.SeenPath, answerPeer(s.catalog.HasSeen))
	add(post, peers.TaintsPath, answerPeer(fleet.MergeTaints))
	add(post, peers.ResumePath, answerPeer(fleet.AnswerResume))
	add(post, peers.WatchPath, answerPeer(fleet.Watch))
	add(post, peers.UncheckedPath, answerPeer(fleet.StillUnchecked))
	add(post, peers.JoinPath, answerPeer(fleet.Join))
	add(post, peers.LeavePath, answerPeer(func(q peers.Leave) (none struct{}) { fleet.Leave(q); return none }))
}

// answerPeer is the handler of a route that takes and gives JSON.
func answerPeer[Q, A any](answer func(Q) A) handler {
	return func(x *exchange) error {
		body, err := x.readBody()
		if err != nil {
			return err
		}
		var q Q
		if err := json.Unmarshal(body, &q); err != nil {
			return hub.Errorf(http.StatusBadRequest, "cannot read the request: %v", err)
		}
		return x.sendJSON(answer(q))
	}
}

// serveConnect hands the connection to the fleet, and serves it again once it has proved the secret.
func serveConnect(x *exchange) error {
	if x.header("Upgrade") != peers.Protocol || x.fromPeer() {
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
		} else if !errors.Is(err, peers.ErrOtherUpstream) && s.peerWarning.Due(warnEvery) {
			s.log.Warn("a peer did not prove the fleet's secret", "peer", raw.RemoteAddr().String(), "err", err)
		}
	})
	return nil
}

// serveBlob sends a range of a blob that is cached or on its way. It never starts a download.
func serveBlob(x *exchange) error {
	args := x.wire.QueryArgs()
	size, err := strconv.ParseInt(string(args.Peek("size")), 10, 64)
	blob := digest.Blob{Key: digest.Key(args.Peek("key")), Size: size}
	if err != nil || size <= 0 || !blob.Key.Valid() || !blob.Key.Checkable() {
		return hub.Errorf(http.StatusBadRequest, "a blob is named by a key with its digest, and by its size")
	}
	part, err := x.rangeOf(x.header("Range"), size)
	if err != nil {
		return err
	}
	cached, err := x.cfg.Filler.Follow(x.ctx, blob, part.Off, part.Len)
	if errors.Is(err, fs.ErrNotExist) {
		return hub.Errorf(http.StatusNotFound, "this cache neither has that blob nor is filling it")
	} else if err != nil {
		return err
	}
	if cached.Body == nil {
		cached.Body = &memoryBody{cached.Bytes}
	}
	x.describeRange(part, size)
	x.transfers.Add(1)
	x.streaming, x.wire.Response.ImmediateHeaderFlush = true, true
	x.wire.Response.SetBodyStream(&peerTransfer{transfer{exchange: x, delivery: delivery{part: part}, body: cached.Body}}, int(part.Len))
	return nil
}

// peerTransfer is a transfer that belongs to no file, client or job.
type peerTransfer struct{ transfer }

// CloseWithError ends the exchange.
func (t *peerTransfer) CloseWithError(err error) error {
	t.body.Close()
	t.cfg.Peers.Sent.Add(t.sent)
	t.finish(t.sent, err)
	t.transfers.Add(-1)
	return nil
}

func serveMembers(x *exchange) error {
	members := []string{}
	if x.cfg.Peers != nil {
		members = x.cfg.Peers.Members()
	}
	return x.sendJSON(api.Members{Members: members})
}

// relayToMember passes a prefetch's request on, so that a client needs to reach and trust only one cache.
// If the member is this one, local answers it.
func relayToMember(path string, local handler) handler {
	return func(x *exchange) error {
		if x.fromPeer() {
			return fiber.ErrNotFound // a request is relayed only once
		}
		addr := x.param("member")
		x.path = path
		if x.cfg.Peers.IsSelf(addr) {
			return local(x)
		}
		return relayTo(x, addr)
	}
}

func relayTo(x *exchange, addr string) error {
	if err := x.context.BeginWait(nil); err != nil {
		return err
	}
	upload := x.upload()
	req, err := http.NewRequestWithContext(x.ctx, x.method, "http://"+addr+scopeForPeers(x)+x.path+"?"+x.query(), upload)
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

// scopeForPeers leaves out the view, which only this cache's directory has.
func scopeForPeers(x *exchange) string { return api.Scope{Run: x.req.Run, Job: x.req.Job}.Path() }

// askPeers gets one of our own routes from every other member, as the caller. It returns
// the answers by address, and the members that gave none. One that says 404 has nothing
// to add. A lone cache asks nobody, and neither does one that a member has asked.
func askPeers[T any](x *exchange, path string) (answers map[string]T, silent []string) {
	if x.cfg.Peers == nil || x.fromPeer() {
		return nil, nil
	}
	answers = map[string]T{}
	for _, a := range x.cfg.Peers.Gather(x.ctx, scopeForPeers(x)+path, x.req.Caller.Token) {
		var answer T
		if a.Status == http.StatusOK && json.Unmarshal(a.Body, &answer) == nil {
			answers[a.Addr] = answer
		} else if a.Status != http.StatusNotFound {
			silent = append(silent, a.Addr)
		}
	}
	return answers, silent
}

// addPeerCopies adds what the other members hold to the listing of one repo.
func (x *exchange) addPeerCopies(listing *api.Listing) {
	listings, silent := askPeers[api.Listing](x, api.ReposPath+"?"+x.query())
	listing.SilentPeers = silent
	for _, addr := range slices.Sorted(maps.Keys(listings)) {
		for _, theirs := range listings[addr].Commits {
			i := slices.IndexFunc(listing.Commits, func(c api.Commit) bool { return c.Commit == theirs.Commit })
			if i < 0 {
				i = len(listing.Commits)
				listing.Commits = append(listing.Commits, api.Commit{
					Repo: theirs.Repo, Commit: theirs.Commit, Refs: theirs.Refs, TotalFiles: theirs.TotalFiles, State: api.StateOf(0, theirs.TotalFiles),
				})
			}
			listing.Commits[i].Peers = append(listing.Commits[i].Peers, api.PeerCopy{Address: addr, Files: theirs.Files, Complete: theirs.Complete})
		}
	}
}
