package hub

import (
	"bytes"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"sync"
	"testing"
	"time"

	"hfcache/internal/retry"
	"hfcache/internal/testkit/hubtest"
)

var model = Repo{Model, "org/model"}

// records is a cache directory as far as a Client knows one.
type records struct{ sync.Map }

func (r *records) Record(name string) ([]byte, error) {
	if data, ok := r.Load(name); ok {
		return data.([]byte), nil
	}
	return nil, fs.ErrNotExist
}

func (r *records) PutRecord(name string, data []byte) error {
	r.Store(name, data)
	return nil
}

func connect(t *testing.T, cfg Config, upstreams ...string) *Client {
	t.Helper()
	cfg.Upstreams = upstreams
	c, err := New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func serve(t *testing.T, m hubtest.Mirror) (*hubtest.Hub, *hubtest.Repo) {
	upstream := hubtest.StartMirror(t, m)
	return upstream, upstream.AddRepo("org/model", hubtest.Files{"config.json": hubtest.Text("{}"), "w.bin": hubtest.Generated(1, 100)})
}

// askAll asks one question of each kind, and returns the errors by route.
func askAll(t *testing.T, c *Client, caller Caller) map[string]error {
	errs := map[string]error{}
	for _, file := range []string{"config.json", "w.bin"} {
		_, errs[file] = c.Stat(t.Context(), caller, model, "main", file)
	}
	for _, route := range [][]string{nil, {"tree", "main"}} {
		_, errs[fmt.Sprint(route)] = c.Ask(t.Context(), caller, Query{Target: model.APIPath(route...)})
	}
	return errs
}

func wantAnswers(t *testing.T, errs map[string]error) {
	t.Helper()
	for route, err := range errs {
		if err != nil {
			t.Errorf("%s: %v", route, err)
		}
	}
}

var upstreamKinds = map[string]hubtest.Mirror{
	"Hub": {}, "plain mirror": hubtest.PlainMirror(), "web server": {ETag: hubtest.OpaqueETag, NoCommit: true, Bare: true},
}

func TestAForeignAnswerIsAnOutageAlsoAfterARestart(t *testing.T) {
	t.Parallel()
	for kind, mirror := range upstreamKinds {
		upstream, _ := serve(t, mirror)
		upstream.AddRepo("org/other", nil)
		var log bytes.Buffer
		cfg := Config{Records: &records{}, Log: slog.New(slog.NewTextHandler(&log, nil))}
		first := connect(t, cfg, upstream.URL)
		wantAnswers(t, askAll(t, first, Caller{}))
		if _, err := first.Ask(t.Context(), Caller{}, Query{Target: "/api/models/org/other"}); err != nil {
			t.Fatal(err)
		}
		for name, effect := range hubtest.Foreign() {
			fault, c := upstream.Inject(hubtest.Match{}, effect), connect(t, cfg, upstream.URL)
			for route, err := range askAll(t, c, Caller{}) {
				if !IsOutage(err) {
					t.Errorf("%s before a %s, %s: got %v", name, kind, route, err)
				}
			}
			if _, err := c.Ask(t.Context(), Caller{}, Query{Target: model.APIPath("auth-check")}); !IsOutage(err) && !IsDoubtful(err) {
				t.Errorf("%s before a %s, auth-check: got %v", name, kind, err)
			}
			if h := c.Health()[0]; h.Up() || h.Cause == "" || h.At.IsZero() {
				t.Errorf("%s before a %s: health is %+v", name, kind, h)
			}
			fault.Remove()
			c.bounds.checkWait = time.Minute
			c.upstreams[0].checks = retry.Throttle{}
			if c.Check(t.Context()); c.Health()[0].State != StateOK {
				t.Errorf("%s before a %s: still down after a check", name, kind)
			}
		}
		if !strings.Contains(log.String(), "403 Forbidden text/html") {
			t.Errorf("the log does not say what came: %s", &log)
		}
	}
}

func TestAnUpstreamThatHasNeverAnsweredIsNotBelieved(t *testing.T) {
	t.Parallel()
	blocked, second := hubtest.Start(t), hubtest.Start(t)
	second.AddRepo("org/model", hubtest.Files{"config.json": hubtest.Text("{}"), "w.bin": hubtest.Generated(1, 100)})
	for name, effect := range hubtest.Foreign() {
		fault := blocked.Inject(hubtest.Match{}, effect)
		for route, err := range askAll(t, connect(t, Config{}, blocked.URL), Caller{}) {
			if !IsOutage(err) && !IsDoubtful(err) || IsRefusal(err) {
				t.Errorf("%s, %s: got %v", name, route, err)
			}
		}
		wantAnswers(t, askAll(t, connect(t, Config{}, blocked.URL, second.URL), Caller{}))
		fault.Remove()
	}
}

func TestOneForeignAnswerAmongTheHubsIsNotBelieved(t *testing.T) {
	t.Parallel()
	upstream, _ := serve(t, hubtest.Mirror{})
	c := connect(t, Config{}, upstream.URL)
	wantAnswers(t, askAll(t, c, Caller{}))
	c.Stat(t.Context(), Caller{}, Repo{Model, "org/none"}, "main", "x") //nolint:errcheck // it shows how the Hub says 401
	effects := hubtest.Foreign()
	delete(effects, "circle") // it takes more than one answer
	for name, effect := range effects {
		for _, path := range []string{"/resolve/", "/resolve-cache/"} {
			if path == "/resolve-cache/" && !strings.Contains(name, "page") || name == "page as bytes" && path != "/resolve/" {
				continue // only a hash can tell other bytes from the file
			}
			fault := upstream.Inject(hubtest.Match{Path: path, Count: 1}, effect)
			if _, err := c.Stat(t.Context(), Caller{}, model, "main", "config.json"); !IsOutage(err) && !IsDoubtful(err) {
				t.Errorf("%s on %s: got %v", name, path, err)
			}
			fault.Remove()
		}
	}
}

func TestAMirrorsOwnBareErrorsAreBelieved(t *testing.T) {
	t.Parallel()
	upstream, repo := serve(t, hubtest.PlainMirror())
	c := connect(t, Config{}, upstream.URL)
	wantAnswers(t, askAll(t, c, Caller{}))
	want := func(status int, err error) {
		t.Helper()
		if StatusOf(err) != status || IsDoubtful(err) {
			t.Errorf("got %d (%v, doubtful: %v), want %d", StatusOf(err), err, IsDoubtful(err), status)
		}
	}
	_, err := c.Stat(t.Context(), Caller{}, model, "main", "absent")
	want(404, err)
	_, err = c.Ask(t.Context(), Caller{}, Query{Target: model.APIPath("refs")})
	want(403, err)
	// A message does not make a refusal of a route that the mirror lacks.
	upstream.Inject(hubtest.Match{Path: "auth-check"}, hubtest.Status(403, "X-Error-Message", "not served here"))
	if _, err = c.Ask(t.Context(), Caller{}, Query{Target: model.APIPath("auth-check")}); CodeOf(err) != "" {
		t.Errorf("the code is %s", CodeOf(err))
	}
	repo.SetVisibility(hubtest.Private)
	_, err = c.Stat(t.Context(), Caller{}, model, "main", "config.json")
	want(401, err)
}

func TestAReplyThatIsCutShortGoesToTheNextUpstream(t *testing.T) {
	t.Parallel()
	cut, _ := serve(t, hubtest.Mirror{})
	cut.Inject(hubtest.Match{}, hubtest.Answer(200, "application/json", `[{"type":"file","path":"a"},{"ty`, "RateLimit", `"api";r=9;t=9`))
	tree := Query{Target: model.APIPath("tree", "main")}
	if _, err := connect(t, Config{}, cut.URL).Ask(t.Context(), Caller{}, tree); !IsOutage(err) {
		t.Errorf("got %v", err)
	}
	second, _ := serve(t, hubtest.Mirror{})
	if reply, err := connect(t, Config{}, cut.URL, second.URL).Ask(t.Context(), Caller{}, tree); err != nil || !bytes.Contains(reply.Body, []byte("w.bin")) {
		t.Errorf("got %v", err)
	}
}

func TestAMirrorGetsItsLoginAndNoToken(t *testing.T) {
	t.Parallel()
	upstream, _ := serve(t, hubtest.Mirror{})
	target, _ := ParseBaseURL(upstream.URL)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "ci" || password != "p/w" {
			w.Header().Set("WWW-Authenticate", `Basic realm="mirror"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		httputil.NewSingleHostReverseProxy(target).ServeHTTP(w, r)
	}))
	defer front.Close()
	if err := askAll(t, connect(t, Config{}, front.URL), Caller{})["w.bin"]; !strings.Contains(fmt.Sprint(err), "user:password@") {
		t.Errorf("without a login: %v", err)
	}
	c := connect(t, Config{}, strings.Replace(front.URL, "//", "//ci:p%2Fw@", 1))
	wantAnswers(t, askAll(t, c, Caller{Token: "hf_own"}))
	if got := c.Health()[0].URL; got != front.URL || len(upstream.LeakedTokens()) > 0 {
		t.Errorf("the login shows in %s, or reached the CDN", got)
	}
	for target, want := range map[string]int{"GET /api/models/org/model/commits/main": 200, "GET /api/models/org/model/xet-write-token/main": 401, "POST /api/models/org/model/commit/main": 401} {
		method, path, _ := strings.Cut(target, " ")
		resp, err := c.Forward(t.Context(), Forwarded{Method: method, Target: path, Header: http.Header{}})
		if err != nil || resp.Body.Close() != nil || resp.StatusCode != want {
			t.Errorf("%s: %v, %v; want %d", target, resp, err, want)
		}
	}
	if _, err := New(Config{Upstreams: []string{"https://ci:se/cret@host"}}); err == nil || strings.Contains(err.Error(), "cret") {
		t.Errorf("a bad login: %v", err)
	}
}

func TestATokenFollowsARedirectOnlyToAnotherUpstream(t *testing.T) {
	t.Parallel()
	upstream, repo := serve(t, hubtest.Mirror{})
	repo.SetVisibility(hubtest.Private).Grant("hf_own")
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, upstream.URL+r.URL.RequestURI(), http.StatusPermanentRedirect)
	}))
	defer mirror.Close()
	wantAnswers(t, askAll(t, connect(t, Config{}, mirror.URL, upstream.URL), Caller{Token: "hf_own"}))
	upstream.Reset()
	err := askAll(t, connect(t, Config{}, mirror.URL), Caller{Token: "hf_own"})["w.bin"]
	if !strings.Contains(fmt.Sprint(err), "second --upstream") || upstream.Count(hubtest.Match{Token: "hf_own"}) > 0 {
		t.Errorf("got %v, and %d requests with the token", err, upstream.Count(hubtest.Match{Token: "hf_own"}))
	}
}

func TestAMirrorWhoseKnownReposHaveAllClosedIsStillBelieved(t *testing.T) {
	t.Parallel()
	upstream, repo := serve(t, hubtest.PlainMirror())
	other := upstream.AddRepo("org/other", nil)
	upstream.AddToken("hf_own")
	c := connect(t, Config{}, upstream.URL)
	wantAnswers(t, askAll(t, c, Caller{}))
	if _, err := c.Ask(t.Context(), Caller{}, Query{Target: other.APIPath()}); err != nil {
		t.Fatal(err)
	}
	repo.SetVisibility(hubtest.Private)
	other.SetVisibility(hubtest.Private)
	for token, want := range map[string]int{"": 401, "hf_own": 404} {
		for route, err := range askAll(t, c, Caller{Token: token}) {
			if StatusOf(err) != want || IsDoubtful(err) {
				t.Errorf("token %q, %s: got %v", token, route, err)
			}
		}
	}
}

func TestWhatAnotherCacheLetsPassThroughIsJudgedHere(t *testing.T) {
	t.Parallel()
	upstream, _ := serve(t, hubtest.Mirror{})
	upstream.Inject(hubtest.Match{}, hubtest.Answer(200, "application/json", `{"status":"blocked"}`, HeaderResult, "pass-through"))
	if _, err := connect(t, Config{}, upstream.URL).Ask(t.Context(), Caller{}, Query{Target: OrganizationPath("org")}); !IsOutage(err) {
		t.Errorf("got %v", err)
	}
}
