//go:build clients

package clients

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"hfcache/internal/testkit/e2e/harness"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestTLS(t *testing.T) {
	each(t, []client{hub2.withXet(), hub0.withXet(), javascript(), curl()}, func(t *testing.T, c client) {
		authority, cert, key := harness.Certificates(t.TempDir())
		r := newRig(t, "--tls-cert", cert, "--tls-key", key)
		if !strings.HasPrefix(r.cache.URL, "https://") {
			t.Fatalf("the endpoint is %s", r.cache.URL)
		}
		r.fetch(c, r.job().with("SSL_CERT_FILE="+authority, "REQUESTS_CA_BUNDLE="+authority,
			"CURL_CA_BUNDLE="+authority, "NODE_EXTRA_CA_CERTS="+authority))
	})
}

// ingress is a reverse proxy that serves the cache under a path prefix.
type ingress struct {
	strips    bool // removes the prefix before it forwards
	announces bool // sends X-Forwarded-*, in place of --public-url
}

func TestIngressWithPrefix(t *testing.T) {
	each(t, []client{hub2.withXet(), hub0.withXet(), javascript()}, ingress{strips: true}.test)
}

func TestIngressThatKeepsItsPrefix(t *testing.T) {
	each(t, []client{hub2.withXet()}, ingress{}.test)
}

func TestIngressThatAnnouncesItself(t *testing.T) {
	each(t, []client{hub2.withXet()}, ingress{strips: true, announces: true}.test)
}

func (i ingress) test(t *testing.T, c client) {
	const prefix = "/team/hf"
	front := httptest.NewUnstartedServer(nil)
	t.Cleanup(front.Close)
	public := "http://" + front.Listener.Addr().String() + prefix
	flags := []string{"--public-url", public}
	if i.announces {
		flags = nil
	}
	r := newRig(t, flags...)
	r.wantLogged(0, `"address":`)
	backend := &url.URL{Scheme: "http", Host: regexp.MustCompile(`"address":"(.*?)"`).FindStringSubmatch(r.cache.Log())[1]}

	var forward http.Handler = &httputil.ReverseProxy{Rewrite: func(p *httputil.ProxyRequest) {
		if p.SetURL(backend); i.announces {
			p.SetXForwarded()
			p.Out.Header.Set("X-Forwarded-Prefix", prefix)
		}
	}}
	if i.strips {
		forward = http.StripPrefix(prefix, forward)
	}
	var sent atomic.Int64
	front.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		switch path := request.URL.Path; {
		case strings.HasPrefix(path, prefix+"/"):
			forward.ServeHTTP(countingWriter{w, &sent}, request)
		case path == "/v1/telemetry": // hf_xet posts to the host's root, and ignores the answer
			http.NotFound(w, request)
		default:
			t.Errorf("%s lost the prefix", path)
			http.NotFound(w, request)
		}
	})
	front.Start()

	r.fetch(c, newJob(t, public))
	if sent.Load() < model[bigShard].Size() {
		t.Errorf("only %d bytes came through the ingress", sent.Load())
	}
}

type countingWriter struct {
	http.ResponseWriter
	sent *atomic.Int64
}

func (w countingWriter) Write(p []byte) (int, error) {
	w.sent.Add(int64(len(p)))
	return w.ResponseWriter.Write(p)
}
