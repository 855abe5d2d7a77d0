package proxy

import (
	"bytes"
	"encoding/json"
	"slices"
	"time"

	"hfcache/internal/hub"
)

const lfsPrefix = "/-/lfs/"

// serveLFSBatch points the downloads that upstream confirms at the cache. Uploads pass through.
func serveLFSBatch(x *exchange, route hub.Route) error {
	body, err := x.readBody()
	if err != nil {
		return err
	}
	var batch hub.LFSBatch
	if json.Unmarshal(body, &batch) != nil || batch.Operation != hub.LFSDownload {
		resp, err := x.forward(bytes.NewReader(body), int64(len(body)))
		if err != nil {
			return err
		}
		return x.relay(resp, nil)
	}
	objects, err := x.catalog.ConfirmLFS(&x.req, route.Repo, batch)
	x.lookedUp(route)
	if err != nil {
		x.set("LFS-Authenticate", `Basic realm="Hugging Face"`) // so that git offers its credentials
		return err
	}
	answer := hub.LFSBatch{Transfer: "basic", Objects: slices.Clone(objects)}
	for i, object := range objects {
		if object.Error != nil {
			continue
		}
		t := ticket{Repo: route.Repo, Path: object.OID, Size: object.Size, Token: x.req.Caller.Token, Expires: expiry()}
		answer.Objects[i].Authenticated, answer.Objects[i].Actions = true, map[string]hub.LFSAction{hub.LFSDownload: {
			Href: x.base() + lfsPrefix + x.tickets.seal(forLFS, t) + "/" + object.OID, ExpiresIn: int64(ticketLife / time.Second),
		}}
	}
	if body, err = json.Marshal(answer); err != nil {
		return err
	}
	return x.send(hub.LFSContentType, body)
}

func serveLFSObject(x *exchange) error {
	t, err := x.tickets.redeem(&x.req.Caller, forLFS, x.param("ticket"))
	if err != nil {
		return err
	}
	f, err := x.catalog.LFSObject(&x.req, t.Repo, t.Path, t.Size)
	x.lookedUp(t.route())
	if err != nil {
		return err
	}
	part, err := x.rangeOf(x.header("Range"), f.Size)
	if err != nil {
		return err
	}
	return x.deliver(f, delivery{part: part, total: f.Size})
}
