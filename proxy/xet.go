package proxy

import (
	"crypto/rand"
	"net/http"
	"strconv"
	"strings"
	"time"

	"hfcache/internal/catalog"
	"hfcache/internal/hub"
	"hfcache/proxy/xet"
	"hfcache/storage/digest"
)

const (
	xetPrefix  = "/-/xet/"
	xorbPrefix = xetPrefix + "xorbs/"

	// Xet is offered from minXetSize; docs/performance.md shows why.
	minXetSize = 16 << 20
	// maxPlainSize is the most that the Python client downloads without Xet.
	maxPlainSize = 50_000_000_000
)

// A download over Xet asks for a token, then for a file's reconstruction, then for its xorbs.

// xetDownload is one file under one token. A client uses a token for many downloads, and for their retries.
type xetDownload struct {
	tokenIssued int64
	key         digest.Key
}

const maxXetDownloads = 10_000

// xetBegan returns the time from which a taint of the file must fail a window.
// A later window may belong to a download that already holds bad bytes.
func xetBegan(x *exchange, d xetDownload, part hub.Range) int64 {
	now := time.Now().UnixNano()
	if x.cfg.Peers != nil {
		return now // a member completes no xorb before the hash
	}
	if part.Off == 0 {
		x.xetStarts.Put(d, now, 1)
	}
	if start, ok := x.xetStarts.Get(d); ok {
		return start
	}
	return d.tokenIssued - int64(ticketLife) // it may have begun under the token before
}

// offersXet reports whether a client should be led to Xet for a file. One that
// cannot be stored is fetched twice unless it is read in order.
func (x *exchange) offersXet(f catalog.File) bool {
	if f.XetHash == "" {
		return false
	}
	if x.req.Caller.Member {
		return true // a peer keeps the hash, and decides for itself
	}
	if !x.cfg.Xet || f.Size < minXetSize {
		return false
	}
	return f.Size > maxPlainSize || x.store.Disk.Fits(f.Blob) && !x.isTightForXet(f.Size)
}

// serveXetToken issues a token for one commit. It opens nothing by itself: each
// file is checked with the Hub token inside it.
func serveXetToken(x *exchange, route hub.Route) error {
	commit, err := x.catalog.Commit(&x.req, route.Repo, route.Revision)
	x.lookedUp(route)
	if err != nil {
		return err
	}
	t := ticket{Repo: route.Repo, Commit: commit, Token: x.req.Caller.Token, Began: time.Now().UnixNano(), Expires: expiry()}
	url, token := x.base()+strings.TrimSuffix(xetPrefix, "/"), x.tickets.seal(forXetToken, t)
	x.set("X-Xet-Cas-Url", url)
	x.set("X-Xet-Access-Token", token)
	x.set("X-Xet-Token-Expiration", strconv.FormatInt(t.Expires, 10))
	x.set("Cache-Control", "no-store")
	return x.sendJSON(map[string]any{"casUrl": url, "accessToken": token, "exp": t.Expires})
}

func serveReconstruction(x *exchange, version int) error {
	t, err := x.tickets.redeem(&x.req.Caller, forXetToken, x.req.Caller.Token)
	if err != nil {
		return err
	}
	x.about = t.route() // the URL names no repo, and a report must name what waits
	f, err := x.catalog.FileByXetHash(&x.req, t.Repo, t.Commit, x.param("hash"))
	x.lookedUp(x.about)
	if err != nil {
		return err
	}
	part, err := x.rangeOf(x.header("Range"), f.Size)
	if err != nil {
		return err
	}
	began := xetBegan(x, xetDownload{t.Began, f.Key}, part)
	prefix := x.base() + xorbPrefix + x.tickets.seal(forXorbs,
		ticket{Repo: t.Repo, Commit: t.Commit, Path: f.Path, Token: t.Token, Began: began, Expires: expiry()}) + "/"
	file := xet.File{Size: f.Size, Identity: string(f.Key), URL: func(xorb int64) string { return prefix + strconv.FormatInt(xorb, 10) }}
	// What a client caches of an unverified file must never be used again. It may have had
	// such bytes under the usual identity too, from another member, so a taint changes that.
	if !x.store.Has(f.Blob) {
		file.Identity = rand.Text()
	} else if at := x.store.TaintedAt(f.Key); !at.IsZero() {
		file.Identity += " " + strconv.FormatInt(at.UnixNano(), 10)
	}
	x.set("Cache-Control", "no-store")
	return x.sendJSON(file.Reconstruct(version, part.Off, part.Len))
}

func serveXorb(x *exchange) error {
	t, err := x.tickets.redeem(&x.req.Caller, forXorbs, x.param("ticket"))
	if err != nil {
		return err
	}
	x.about = hub.Route{Op: hub.OpResolve, Repo: t.Repo, Revision: t.Commit, Path: t.Path}
	f, err := x.catalog.File(&x.req, t.Repo, t.Commit, t.Path, catalog.Continue)
	x.lookedUp(x.about)
	if err != nil {
		return err
	}
	index, err := strconv.ParseInt(x.param("xorb"), 10, 64)
	xorb, ok := xet.XorbOf(f.Size, index)
	if err != nil || !ok {
		return hub.Errorf(http.StatusNotFound, "the file has no such xorb")
	}
	part, err := x.rangeOf(x.header("Range"), xorb.Size())
	if err != nil {
		return err
	}
	return x.deliver(f, delivery{part: part, total: xorb.Size(), xorb: &xorb, began: time.Unix(0, t.Began)})
}
