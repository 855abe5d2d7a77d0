package hubtest

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// maxUnranged is about the largest file that the CDN sends without a Range.
const maxUnranged = 200e9

func (h *Hub) serveResolve(x *exchange, v view) {
	name := v.path()
	if name != "README.md" && !x.requireAccess(v) || !x.requireCommit(v) {
		return
	}
	header := x.w.Header()
	if !h.mirror.NoCommit {
		header.Set("X-Repo-Commit", v.commit.id)
	}
	f := v.commit.files[name]
	if f == nil {
		x.fail(http.StatusNotFound, "EntryNotFound", "Entry not found")
		return
	}
	etag := h.mirror.ETag.of(f)
	if h.mirror.ETag == HubETag && v.verb == "resolve" {
		describe(header, f)
	}
	switch {
	case x.r.Header.Get("If-None-Match") == etag:
		header.Set("ETag", etag)
		x.writeHeader(http.StatusNotModified)
	case h.mirror.direct() || v.verb == "resolve-cache" && !f.lfs:
		x.serveFile(f, etag)
	case f.XetHash() != "" && strings.Contains(x.r.Header.Get("Accept"), "application/vnd.xet-fileinfo+json"):
		h.linkXet(header, v, f)
		x.sendJSON(http.StatusOK, "application/vnd.xet-fileinfo+json", object{
			"hash": f.XetHash(), "refreshUrl": h.xetTokenURL(v), "reconstructionUrl": h.reconstructionURL(f),
			"etag": etag, "size": itoa(f.size),
		})
	case f.lfs:
		h.linkXet(header, v, f)
		header.Set("Cache-Control", "no-store")
		x.redirect(http.StatusFound, h.signRange("/objects/"+f.SHA256()+"/"+name, x.seen.Range))
	default:
		x.redirect(http.StatusTemporaryRedirect, fmt.Sprintf("%s/api/resolve-cache/%s/%s/%s/%s?%s=&etag=%s",
			h.mirror.Prefix, v.kind, v.id, v.commit.id, escapePath(name), url.QueryEscape(x.path), url.QueryEscape(etag)))
	}
}

func describe(header http.Header, f *File) {
	header.Set("Accept-Ranges", "bytes")
	header.Set("X-Linked-Etag", quote(f.ETag()))
	if f.lfs {
		header.Set("X-Linked-Size", itoa(f.size))
	}
}

func (h *Hub) linkXet(header http.Header, v view, f *File) {
	if f.XetHash() != "" {
		header.Set("X-Xet-Hash", f.XetHash())
		header.Set("Link", fmt.Sprintf(`<%s>; rel="xet-auth", <%s>; rel="xet-reconstruction-info"`, h.xetTokenURL(v), h.reconstructionURL(f)))
	}
}

func (h *Hub) xetTokenURL(v view) string {
	return h.URL + "/api/" + v.kind + "/" + v.id + "/xet-read-token/" + v.commit.id
}

func (h *Hub) reconstructionURL(f *File) string {
	return h.CASURL + "/v1/reconstructions/" + f.XetHash()
}

func (h *Hub) serveXetToken(x *exchange) {
	const accessToken = "xet-store-token"
	expires := time.Now().Add(time.Hour).Unix()
	x.w.Header().Set("X-Xet-Cas-Url", h.CASURL)
	x.w.Header().Set("X-Xet-Access-Token", accessToken)
	x.w.Header().Set("X-Xet-Token-Expiration", itoa(expires))
	x.json(object{"casUrl": h.CASURL, "accessToken": accessToken, "exp": expires})
}

// serveCAS refuses with a status that no client retries.
func (h *Hub) serveCAS(x *exchange) {
	x.fail(http.StatusBadRequest, "", "The fake Xet store holds nothing.")
}

func (h *Hub) signURL(path string) string { return h.signRange(path, "") }

// signRange signs a URL that serves only span, unless that is "". Seven projects
// report this of the Hub's CDN, for a file that was resolved with a Range.
func (h *Hub) signRange(path, span string) string {
	expires := time.Now().Add(urlLife + time.Second - 1).Unix()
	return fmt.Sprintf("%s%s?Expires=%d&Range=%s&Signature=%s", h.CDNURL, escapePath(path), expires, url.QueryEscape(span), h.signature(path+span, expires))
}

func (h *Hub) signature(path string, expires int64) string {
	h.mu.RLock()
	mac := hmac.New(sha256.New, []byte(h.urlKey))
	h.mu.RUnlock()
	mac.Write([]byte(itoa(expires) + path))
	return hex.EncodeToString(mac.Sum(nil))
}

func (h *Hub) serveCDN(x *exchange) {
	query := x.r.URL.Query()
	expires, _ := strconv.ParseInt(query.Get("Expires"), 10, 64) // 0 has expired
	if time.Now().Unix() >= expires || query.Get("Signature") != h.signature(x.r.URL.Path+query.Get("Range"), expires) {
		x.send(http.StatusForbidden, "application/xml", []byte("<Error><Code>AccessDenied</Code><Message>Request has expired</Message></Error>"))
		return
	}
	if span := query.Get("Range"); span != "" && span != x.seen.Range {
		x.send(http.StatusForbidden, "text/plain", []byte("Auth failed: invalid range"))
		return
	}
	segments := strings.Split(x.r.URL.Path, "/") // signed, so "", the area, the digest, ...
	if segments[1] == "uploads" {
		h.serveUpload(x, segments[2])
		return
	}
	f := h.object(segments[2])
	if f.size > maxUnranged && x.r.Method == http.MethodGet && x.seen.Range == "" {
		x.send(http.StatusBadRequest, "text/plain", []byte("Too large to send without a Range"))
		return
	}
	x.serveFile(f, quote(sha256Hex("xet "+f.SHA256())))
}

func (x *exchange) serveFile(f *File, etag string) {
	header := x.w.Header()
	header.Set("ETag", etag)
	header.Set("Content-Type", "application/octet-stream")
	header.Set("Accept-Ranges", "bytes")
	if x.hub.mirror.BareGets && x.r.Method == http.MethodGet {
		clear(header)
		header.Set("Content-Type", "application/octet-stream")
	}
	first, last, ranged := parseRange(x.seen.Range, f.size)
	switch {
	case !ranged || x.ignoreRange:
		x.stream(http.StatusOK, body{content: f.content, length: f.size, isFile: true})
	case first > last:
		header.Set("Content-Range", "bytes */"+itoa(f.size))
		x.send(http.StatusRequestedRangeNotSatisfiable, "text/plain", nil)
	default:
		header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", first, last, f.size))
		x.stream(http.StatusPartialContent, body{content: f.content, start: first, length: last - first + 1, isFile: true})
	}
}

// parseRange reads a single range. One that starts past the end has first > last.
func parseRange(header string, size int64) (first, last int64, ok bool) {
	spec, isBytes := strings.CutPrefix(header, "bytes=")
	from, to, _ := strings.Cut(spec, "-")
	first, fromErr := strconv.ParseInt(from, 10, 64)
	last, toErr := strconv.ParseInt(to, 10, 64)
	switch {
	case !isBytes:
		return 0, 0, false
	case from == "":
		return max(0, size-last), size - 1, toErr == nil
	case to == "":
		return first, size - 1, fromErr == nil
	default:
		return first, min(last, size-1), fromErr == nil && toErr == nil && first <= last
	}
}
