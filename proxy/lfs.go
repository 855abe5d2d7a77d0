package proxy

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"time"

	"hfcache/internal/catalog"
	"hfcache/internal/hub"
)

const lfsPrefix = "/-/lfs/"

// serveLFSBatch lets upstream say which objects the caller may have from the
// repo, and points the downloads of just those at the cache. Uploads pass through.
func (x *exchange) serveLFSBatch(route hub.Route) error {
	body, err := x.readBody(maxQueryBody)
	if err != nil {
		return err
	}
	var batch hub.LFSBatch
	downloading := json.Unmarshal(body, &batch) == nil && batch.Operation == hub.LFSDownload
	if downloading {
		batch.Transfers = []string{"basic"}
		body, _ = json.Marshal(batch) // it has just been decoded
		x.wire.Request.Header.Del("Accept-Encoding")
	}
	resp, err := x.forward(bytes.NewReader(body), int64(len(body)))
	if err != nil {
		return err
	}
	if !downloading || resp.StatusCode != http.StatusOK {
		return x.relay(resp, nil)
	}
	defer resp.Body.Close()
	var answer hub.LFSBatch
	if err := json.NewDecoder(io.LimitReader(resp.Body, hub.MaxReply)).Decode(&answer); err != nil {
		return hub.Errorf(http.StatusBadGateway, "cannot read upstream's LFS batch: %v", err)
	}
	for i := range answer.Objects {
		object := &answer.Objects[i]
		if !object.Confirmed() {
			object.Actions = nil
			continue
		}
		x.cfg.Hub.RememberLFS(x.req.Caller, *object)
		t := ticket{Repo: route.Repo, Path: object.OID, Size: object.Size, Token: x.req.Caller.Token, Expires: expiry()}
		object.Authenticated, object.Actions = true, map[string]hub.LFSAction{hub.LFSDownload: {
			Href: x.base() + lfsPrefix + x.tickets.seal(forLFS, t) + "/" + object.OID, ExpiresIn: int64(ticketLife / time.Second),
		}}
	}
	body, _ = json.Marshal(answer)
	return x.send(hub.LFSContentType, body)
}

func (x *exchange) serveLFSObject() error {
	sealed, _, _ := strings.Cut(strings.TrimPrefix(x.path, lfsPrefix), "/")
	t, err := x.tickets.open(forLFS, sealed)
	if err != nil {
		return err
	}
	part, err := x.rangeOf(x.header("Range"), t.Size)
	if err != nil {
		return err
	}
	if x.method != http.MethodGet {
		return hub.Errorf(http.StatusMethodNotAllowed, "an LFS object is fetched with GET")
	}
	x.req.Caller.Token = t.Token
	return x.deliver(catalog.LFSObject(x.req.Caller, t.Repo, t.Path, t.Size), delivery{part: part, total: t.Size})
}
