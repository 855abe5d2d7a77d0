package proxy_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"sync"
	"testing"
	"time"

	"hfcache/internal/hub"
	"hfcache/internal/testkit/hubtest"
)

func TestARefusalHoldsUnderEveryName(t *testing.T) {
	t.Parallel()
	const former = "/old/name/resolve/main/config.json"
	for _, token := range []string{"", alice} {
		for _, names := range [][2]string{{former, config}, {config, former}} {
			t.Run(token+names[0], func(t *testing.T) {
				_, repo, c := setup(t, shortTTLs, smallModel())
				if repo.Alias("old/name"); token != "" {
					repo.SetVisibility(hubtest.Gated).Grant(token)
				}
				c.get(names[0], as(token)...).is(200)
				c.get(names[1], as(token)...).is(200)
				repo.SetVisibility(hubtest.Private).Revoke(alice)
				expire()
				c.get(names[1], as(token)...).denied()
				c.offline(shortTTLs).get(names[0], as(token)...).is(503)
			})
		}
	}
}

func TestANewRepoDoesNotInheritItsPredecessorsFiles(t *testing.T) {
	t.Parallel()
	for token, visibility := range map[string]hubtest.Visibility{"": hubtest.Public, bob: hubtest.Private} {
		t.Run(token, func(t *testing.T) {
			upstream, repo, c := setup(t, options{authTTL: brief}, hubtest.Files{"secret.txt": hubtest.Text("secret")})
			repo.SetVisibility(hubtest.Private).Grant(alice)
			old := repo.Head("main")
			targets := []string{
				repo.ResolvePath(old, "secret.txt"), repo.ResolvePath("main", "secret.txt"), "/-/jobs/j" + repo.ResolvePath("main", "secret.txt"),
				repo.APIPath() + "/tree/" + old, repo.APIPath() + "/tree/" + old + "?expand=true", repo.APIPath() + "/revision/" + old,
			}
			neighbour := start(t, upstream.URL, options{dir: c.dir})
			for _, target := range targets {
				c.get(target, as(alice)...).is(200)
				neighbour.get(target, as(alice)...).is(200)
			}
			repo.Delete()
			upstream.AddRepo("org/model", smallModel()).SetVisibility(visibility).Grant(bob)
			expire()
			for _, cache := range []*cache{c, neighbour} {
				for _, target := range targets {
					cache.get(target, as(token)...).is(404)
				}
				cache.get(config, as(token)...).is(200)
			}
		})
	}
}

func TestOneCallersRefusalIsNotAnothers(t *testing.T) {
	_, repo, c := setup(t, options{}, smallModel())
	repo.SetVisibility(hubtest.Private).Grant(alice).Grant(bob)
	for _, token := range []string{alice, bob} {
		c.get(config, as(token)...).is(200)
	}
	repo.Revoke(bob)
	c.get(shard, as(bob)...).is(404)
	c.get(config, as(bob)...).is(404)
	c.get(shard, as(alice)...).is(200)
}

func TestAnLFSURLFollowsItsCallersAccess(t *testing.T) {
	f := hubtest.Generated(1, 1000)
	upstream, repo, c := setup(t, shortTTLs, one(f))
	repo.SetVisibility(hubtest.Gated)
	upstream.AddToken(alice)
	c.get(weights, as(alice)...).is(403)
	repo.Grant(alice)
	body := fmt.Sprintf(`{"operation":"download","objects":[{"oid":%q,"size":1000}]}`, f.SHA256())
	href := decoded[hub.LFSBatch](c.do("POST", "/org/model.git/info/lfs/objects/batch", body, as(alice)...)).Objects[0].Actions["download"].Href
	c.get(href).holds(f.Bytes())
	repo.Revoke(alice)
	expire()
	c.get(href).is(403)
	c.offline(shortTTLs).get(strings.TrimPrefix(href, c.URL)).is(503)
}

// smallBucket is enough of S3 for records and small blobs. Once frozen, it takes no more writes.
func smallBucket(t *testing.T) (freeze func()) {
	var objects sync.Map
	frozen := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"00"`)
		data, found := objects.Load(r.URL.Path)
		switch r.Method {
		case "PUT":
			var body io.Reader = r.Body
			if strings.HasPrefix(r.Header.Get("X-Amz-Content-Sha256"), "STREAMING") {
				body = httputil.NewChunkedReader(body)
			}
			select {
			case <-frozen:
			default:
				data, _ = io.ReadAll(body)
				objects.Store(r.URL.Path, data)
			}
		case "GET", "HEAD":
			if found {
				http.ServeContent(w, r, "", time.Now(), bytes.NewReader(data.([]byte)))
			} else {
				http.Error(w, "<Error><Code>NoSuchKey</Code></Error>", http.StatusNotFound)
			}
		}
	}))
	t.Cleanup(server.Close)
	for name, value := range map[string]string{"AWS_ENDPOINT_URL_S3": server.URL, "AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_REGION": "us-east-1"} {
		t.Setenv(name, value)
	}
	return func() { close(frozen) }
}

func TestARefusalIsNotUndoneByTheBucket(t *testing.T) {
	for _, token := range []string{alice, ""} {
		freeze := smallBucket(t)
		upstream := hubtest.Start(t)
		repo := upstream.AddRepo("org/model", smallModel())
		if token != "" {
			repo.SetVisibility(hubtest.Private).Grant(alice)
		}
		node := func() options {
			return options{bucket: "s3://bucket/prefix", secret: "fleet", authTTL: brief, refTTL: brief}
		}
		first := start(t, upstream.URL, node())
		must(first.prefetch("org/model", token))
		first.stop() // waits for its uploads
		freeze()
		start(t, upstream.URL, node()).offline(node()).get(config, as(token)...).is(200)

		repo.SetVisibility(hubtest.Private).Revoke(alice)
		c := start(t, upstream.URL, node())
		c.get(config, as(token)...).denied()
		c.offline(node()).get(config, as(token)...).failed() // with the refusal, if that is remembered
	}
}
