package proxy_test

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/internal/testkit/hubtest"
	"hfcache/proxy/xet"
	"hfcache/storage/digest"
)

type xetToken struct {
	CasURL      string `json:"casUrl"`
	AccessToken string `json:"accessToken"`
}

func tokenFor(c *cache, repo *hubtest.Repo, token string) xetToken {
	c.t.Helper()
	r := c.get(repo.APIPath()+"/xet-read-token/main", as(token)...)
	issued := decoded[xetToken](r)
	r.has("X-Xet-Cas-Url", issued.CasURL).has("X-Xet-Access-Token", issued.AccessToken)
	return issued
}

// assemble does what a Xet client does with a reconstruction.
func assemble(c *cache, r xet.Reconstruction) (content []byte, ok bool) {
	for _, term := range r.Terms {
		var url string
		var span xet.Span
		if v1 := r.FetchInfo[term.Hash]; v1 != nil {
			url, span = v1[0].URL, v1[0].URLRange
		} else {
			url, span = r.Xorbs[term.Hash][0].URL, r.Xorbs[term.Hash][0].Ranges[0].Bytes
		}
		xorb := c.get(url, "Range", fmt.Sprintf("bytes=%d-%d", span.Start, span.End))
		if !xorb.succeeded() {
			return nil, false
		}
		content = slices.Grow(content, len(xorb.body))
		for rest := xorb.is(206).body; len(rest) > 0; {
			n := int(rest[1]) | int(rest[2])<<8 | int(rest[3])<<16
			content, rest = append(content, rest[8:8+n]...), rest[8+n:]
		}
	}
	return content[r.OffsetIntoFirstRange:], true
}

func reconstruct(c *cache, t xetToken, hash string, headers ...string) response {
	c.t.Helper()
	return c.get(t.CasURL+"/v2/reconstructions/"+hash, append(as(t.AccessToken), headers...)...)
}

func TestXetServesColdAndWarmFilesFromOneFill(t *testing.T) {
	f := hubtest.Generated(1, 33*mib+12345)
	upstream, repo, c := setup(t, options{}, one(f))
	c.head(weights).has("X-Xet-Hash", f.XetHash()).
		has("Link", "<"+c.URL+"/api/models/org/model/xet-read-token/"+repo.Head("main")+`>; rel="xet-auth"`)
	token := tokenFor(c, repo, "")
	for _, route := range []string{"/reconstruction/", "/reconstructions/", "/v1/reconstructions/", "/v2/reconstructions/"} {
		r := decoded[xet.Reconstruction](c.get(token.CasURL+route+f.XetHash(), as(token.AccessToken)...))
		if got, _ := assemble(c, r); !bytes.Equal(got, f.Bytes()) || (r.Xorbs != nil) != strings.HasPrefix(route, "/v2") {
			t.Errorf("%s: wrong content or body version", route)
		}
	}
	window := decoded[xet.Reconstruction](reconstruct(c, token, f.XetHash(), "Range", "bytes=33000001-8000000000"))
	if got, _ := assemble(c, window); !bytes.Equal(got, f.Range(33000001, f.Size())) {
		t.Error("a window has wrong content")
	}
	reconstruct(c, token, f.XetHash(), "Range", "bytes=8000000000-9000000000").is(416)
	c.do("POST", "/v1/telemetry", "{}", as(token.AccessToken)...).is(200)
	if upstream.FileBytes() != f.Size() || len(upstream.XetBypasses()) > 0 {
		t.Errorf("fetched %d bytes of %d; bypasses: %v", upstream.FileBytes(), f.Size(), upstream.XetBypasses())
	}
}

func TestWhereXetIsOffered(t *testing.T) {
	big, plain, small := hubtest.Generated(1, 16*mib), hubtest.Generated(2, 16*mib).WithoutXet(), hubtest.Generated(3, mib)
	upstream, repo, c := setup(t, options{}, hubtest.Files{"big": big, "plain": plain, "small": small})
	for name, tc := range map[string]struct {
		cache  *cache
		hashes int
	}{"on": {c, 1}, "off": {start(t, upstream.URL, options{noXet: true}), 0}, "no room": {start(t, upstream.URL, options{maxSize: 8 * mib}), 0}} {
		for _, query := range []string{"", "?expand=true"} {
			if n := bytes.Count(tc.cache.get("/api/models/org/model/tree/main"+query).is(200).body, []byte("xetHash")); n != tc.hashes {
				t.Errorf("%s: %d Xet hashes in the tree%s", name, n, query)
			}
		}
		tc.cache.head("/org/model/resolve/main/small").has("X-Xet-Hash", "")
		if tc.hashes == 0 {
			tc.cache.head("/org/model/resolve/main/big").has("X-Xet-Hash", "").has("Link", "")
		}
		// A client may remember any hash from a direct download.
		r := decoded[xet.Reconstruction](reconstruct(tc.cache, tokenFor(tc.cache, repo, ""), small.XetHash()))
		if got, _ := assemble(tc.cache, r); !bytes.Equal(got, small.Bytes()) {
			t.Errorf("%s: a remembered hash gave wrong content", name)
		}
	}
}

func TestXetTicketsOpenNothingElse(t *testing.T) {
	secret, open := hubtest.Generated(1, 2*mib), hubtest.Generated(2, 2*mib)
	upstream, repo, c := setup(t, options{authTTL: brief, secret: "the fleet's secret"}, one(secret))
	repo.SetVisibility(hubtest.Gated).Grant(alice)
	must(c.prefetch("org/model", alice))
	public := tokenFor(c, upstream.AddRepo("org/public", one(open)), "")
	reconstruct(c, public, secret.XetHash()).is(404)
	reconstruct(c, public, secret.SHA256()).is(404)
	reconstruct(c, xetToken{public.CasURL, alice}, secret.XetHash()).is(401)

	token := tokenFor(c, repo, alice)
	r := decoded[xet.Reconstruction](reconstruct(c, token, secret.XetHash()))
	url := r.Xorbs[r.Terms[0].Hash][0].URL
	path := strings.TrimPrefix(url, c.URL)
	c.get(url).is(200)
	c.get(strings.TrimSuffix(url, "0") + "1").is(404)
	c.get(strings.Replace(url, "/xorbs/", "/xorbs/A", 1)).is(403)
	c.get(c.URL + "/-/xet/xorbs/" + token.AccessToken + "/0").is(403)
	if strings.Contains(url+token.AccessToken, alice) || strings.Contains(c.log.String(), path) {
		t.Error("a ticket shows the token, or the log shows a ticket")
	}

	// A cache with the same secret and an empty disk honours it; one with another does not.
	start(t, upstream.URL, options{secret: "the fleet's secret"}).get(path).is(200)
	start(t, upstream.URL, options{}).get(path).is(403)
	repo.Revoke(alice)
	expire()
	c.get(url).is(403).has("X-Error-Code", "GatedRepo")
}

func TestABadColdFileFailsOverXet(t *testing.T) {
	f := hubtest.Generated(1, 32*mib+100) // the last xorb is as small as a probe
	upstream, repo, c := setup(t, options{}, one(f))
	upstream.Inject(cdnTimes(1), hubtest.CorruptAt(100))
	gate := upstream.Inject(cdn, hubtest.HoldAt(30*mib))
	bad := decoded[xet.Reconstruction](reconstruct(c, tokenFor(c, repo, ""), f.XetHash()))
	first := c.open("GET", bad.Xorbs[bad.Terms[0].Hash][0].URL, "")
	_, _ = io.CopyN(io.Discard, first.Body, mib)
	gate.Remove()
	if c.get(bad.Xorbs[bad.Terms[1].Hash][0].URL).succeeded() {
		t.Error("the last xorb of a bad file was served")
	}
	c.settle()
	good := decoded[xet.Reconstruction](reconstruct(c, tokenFor(c, repo, ""), f.XetHash()))
	if got, _ := assemble(c, good); !bytes.Equal(got, f.Bytes()) || good.Terms[0].Hash == bad.Terms[0].Hash {
		t.Error("a new download failed, or could reuse the client's bad xorb")
	}
	if _, ok := assemble(c, bad); ok {
		t.Error("the failed download could be completed")
	}
}

func TestLFSObjectsComeFromTheCacheIfUpstreamConfirmsThem(t *testing.T) {
	f, secret := hubtest.Generated(1, 9*mib), hubtest.Generated(2, 1000)
	upstream, _, c := setup(t, options{}, one(f))
	upstream.AddRepo("org/private", one(secret)).SetVisibility(hubtest.Private).Grant(alice)
	must(c.prefetch("org/private", alice))
	body := fmt.Sprintf(`{"operation":"download","transfers":["xet","basic"],"objects":[{"oid":%q,"size":%d},{"oid":%q,"size":1000}]}`, f.SHA256(), f.Size(), secret.SHA256())
	c.do("POST", "/org/private.git/info/lfs/objects/batch", body).is(401)
	batch := decoded[hub.LFSBatch](c.do("POST", "/org/model.git/info/lfs/objects/batch", body, "Content-Type", hub.LFSContentType))
	href := batch.Objects[0].Actions["download"].Href
	if !strings.HasPrefix(href, c.URL+"/") || len(batch.Objects[1].Actions) > 0 {
		t.Fatalf("batch: %+v", batch)
	}
	upstream.ExpireURLs()
	c.get(href).holds(f.Bytes())
	c.get(strings.Replace(href, f.SHA256(), secret.SHA256(), 1)).holds(f.Bytes())
	c.settle()
	c.get(weights).holds(f.Bytes()).has("X-Hfcache", "hit")

	// Only what was confirmed for this very repo is offered without upstream.
	upstream.Inject(hubtest.Match{}, hubtest.RateLimited(time.Minute))
	confirmed := fmt.Sprintf(`{"operation":"download","objects":[{"oid":%q,"size":%d}]}`, f.SHA256(), f.Size())
	batch = decoded[hub.LFSBatch](c.do("POST", "/org/model.git/info/lfs/objects/batch", confirmed).has("X-Hfcache", "stale"))
	c.get(batch.Objects[0].Actions["download"].Href).holds(f.Bytes())
	c.do("POST", "/org/model.git/info/lfs/objects/batch", body).is(429)
	c.do("POST", "/org/private.git/info/lfs/objects/batch", confirmed, as(alice)...).is(429)
}

func TestLaterWindowOfABadXetDownloadIsRefusedHoweverLate(t *testing.T) {
	f := hubtest.Generated(1, 3*mib)
	_, repo, c := setup(t, options{}, one(f))
	window := func(token xetToken, span string) bool {
		_, ok := assemble(c, decoded[xet.Reconstruction](reconstruct(c, token, f.XetHash(), "Range", "bytes="+span)))
		return ok
	}
	// The download had its first window, and then a renewed token.
	c.store.AddTaint(digest.SHA256(f.SHA256()), time.Now().Add(-30*time.Minute))
	token := tokenFor(c, repo, "")
	if window(token, "1048576-") {
		t.Error("a download from before the taint could be completed")
	}
	if !window(token, "0-1048575") || !window(token, "1048576-") {
		t.Error("a new download with the same token has failed")
	}
}

func TestAFailedXetDownloadNamesItsFile(t *testing.T) {
	f := hubtest.Generated(1, 2*mib)
	upstream, repo, c := setup(t, options{}, one(f))
	const job = api.JobPrefix + "job"
	token := decoded[xetToken](c.get(job + repo.APIPath() + "/xet-read-token/main"))
	r := decoded[xet.Reconstruction](reconstruct(c, token, f.XetHash()))
	upstream.Inject(hubtest.Match{Class: hubtest.CDN}, hubtest.EgressLimited())
	if _, ok := assemble(c, r); ok {
		t.Fatal("the download has succeeded")
	}
	failed := decoded[api.Report](c.get(job + api.ReportPath)).Failed
	if len(failed) != 1 || failed[0].Name() != "org/model/w.bin" {
		t.Errorf("failed: %+v", failed)
	}
}
