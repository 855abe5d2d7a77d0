//go:build browser

package page

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

const token = "hf_alice"

func request(t *testing.T, url, token string) *http.Request {
	req := must(http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil))
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	return req
}

func download(t *testing.T, url, token string) {
	t.Helper()
	resp := must(http.DefaultClient.Do(request(t, url, token)))
	defer resp.Body.Close()
	if _, err := io.Copy(io.Discard, resp.Body); err != nil || resp.StatusCode != http.StatusOK {
		t.Fatalf("GET %s: %s, %v", url, resp.Status, err)
	}
}

// startDownload keeps a download going until it or the test ends.
func startDownload(t *testing.T, url, token string) {
	req := request(t, url, token)
	go func() {
		if resp, err := http.DefaultClient.Do(req); err == nil {
			_, _ = io.Copy(io.Discard, resp.Body)
			_ = resp.Body.Close()
		}
	}()
}

// front stands before a cache like an ingress that strips a prefix without saying so.
// If status is set, it answers for the page's data when it returns true.
func front(t *testing.T, cache *harness.Server, prefix string, status func(http.ResponseWriter) bool) string {
	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(cache.URL)))
	server := httptest.NewServer(http.StripPrefix(prefix, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if status == nil || r.URL.Path != api.StatusPath || !status(w) {
			proxy.ServeHTTP(w, r)
		}
	})))
	t.Cleanup(server.Close)
	return server.URL + prefix
}

// keep saves a picture of the page, if -screenshots is given.
func (b *tab) keep(name string) {
	if *screenshots != "" {
		b.screenshot(filepath.Join(*screenshots, name+".png"))
	}
}

// faintText lists the visible texts whose contrast is below WCAG's 4.5.
const faintText = `(() => {
	const canvas = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
	const luminance = (colors) => {
		for (canvas.fillStyle of colors) canvas.fillRect(0, 0, 1, 1);
		const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map(v => (v /= 255) <= .04045 ? v / 12.92 : ((v + .055) / 1.055) ** 2.4);
		return .2126 * r + .7152 * g + .0722 * b + .05;
	};
	const backgrounds = (e) => e ? [...backgrounds(e.parentElement), getComputedStyle(e).backgroundColor] : [];
	return [...document.querySelectorAll("body *")].filter(e => e.checkVisibility() && e.firstChild?.data?.trim()).filter(e => {
		const ratio = luminance([getComputedStyle(e)[e instanceof SVGElement ? "fill" : "color"]]) / luminance(backgrounds(e));
		return Math.max(ratio, 1 / ratio) < 4.5;
	}).map(e => e.textContent).join("|");
})()`

// checkLooks checks that nothing sticks out or is hard to read, in any scheme and width.
func (b *tab) checkLooks(name string) {
	b.t.Helper()
	backgrounds := map[string]bool{}
	for _, width := range []int{360, 1200} {
		for _, scheme := range []string{"dark", "light"} {
			b.look(width, scheme)
			b.keep(fmt.Sprint(name, "-", width, "-", scheme))
			b.want(`[document.documentElement, ...document.querySelectorAll(".card")].filter(e => e.scrollWidth > e.clientWidth).map(e => e.innerText).join("|")`, "")
			b.want(faintText, "")
			backgrounds[b.eval("getComputedStyle(document.body).backgroundColor")] = true
		}
	}
	if len(backgrounds) != 2 {
		b.t.Errorf("light and dark have the backgrounds %v", backgrounds)
	}
}

func TestShowsTrafficWithNamesAsTextAndPrivateOnesHidden(t *testing.T) {
	hostile := `<img src=x onerror="document.title='taken'"><script>alert(1)<` + "\u202e" + strings.Repeat("w", 120) + ".bin"
	hub := hubtest.Start(t)
	public := hub.AddRepo("org/model", hubtest.Files{"weights.bin": hubtest.Generated(1, 3<<20), hostile: hubtest.Generated(2, 4<<20)})
	private := hub.AddRepo("org/secret-plan", hubtest.Files{"secret-a.bin": hubtest.Generated(3, 2<<20), "secret-b.bin": hubtest.Generated(4, 5<<20)})
	private.SetVisibility(hubtest.Private).Grant(token)
	cache := harness.Serve(t, "--upstream", hub.URL)

	b := newTab(t)
	b.open(cache.URL)
	for _, empty := range []string{"Live", "No downloads in this time", "Nothing is being fetched", "Nothing is cached yet", "No jobs yet", "Healthy", "A cache in front of the Hugging Face Hub"} {
		b.waitText("body", empty)
	}
	b.checkLooks("empty")

	longJob := strings.Repeat("j", 128)
	for range 4 {
		download(t, cache.URL+"/-/jobs/nightly-1"+public.ResolvePath("main", "weights.bin"), "")
	}
	download(t, cache.URL+"/-/jobs/"+longJob+private.ResolvePath("main", "secret-a.bin"), token)
	gate := hub.Inject(hubtest.Match{Class: hubtest.CDN}, hubtest.HoldAt(2<<20))
	startDownload(t, cache.URL+public.ResolvePath("main", hostile), "")
	startDownload(t, cache.URL+private.ResolvePath("main", "secret-b.bin"), token)

	b.waitText("#downloads", "org/model/"+strings.ReplaceAll(hostile, "\u202e", `\u{202e}`))
	b.waitText("#downloads", "A private or gated file")
	b.waitText("#downloads", "% of 4 MiB")
	b.want(`document.querySelectorAll("#downloads [role=progressbar]").length`, "2")
	b.waitText("#rate-note", "3 hits, 4 misses")
	b.waitText("#rate", "43%")
	b.waitText("#served", "14 MiB")
	b.waitText("#repos", "org/model "+public.Head("main")[:7]+" unknown 1 file")
	download(t, cache.URL+public.APIPath()+"/tree/main", "")
	b.waitText("#repos", "org/model "+public.Head("main")[:7]+" partial 1 of 2 files")
	b.waitText("#repos-note", "1 private or gated repo, 2 MiB")
	b.waitText("#jobs", "nightly-1 just now 3 1")
	b.waitText("#jobs", longJob)
	b.waitText("#alerts", "downloads fail") // the CDN is being held
	b.waitText("#readout", "Hit rate 43% Served 14 MiB")
	b.want(`document.title + document.images.length + document.scripts.length`, "hfcache01")
	b.want(`document.documentElement.outerHTML.includes("secret")`, "false")
	b.checkLooks("hostile")

	gate.Remove()
	b.waitText("#downloads-note", "Nothing is being fetched")
	b.waitText("#upstreams", "ago Healthy")
	for _, asked := range b.requests {
		if asked != cache.URL+"/" && asked != cache.URL+api.StatusPath && !strings.HasPrefix(asked, "data:") {
			t.Errorf("the page asked for %s", asked)
		}
	}

	// The policy would stop markup even if the script let some through.
	b.want(`(() => { try { document.body.innerHTML = "<b>" } catch (e) { return e.name } })()`, "TypeError")
	b.problems = nil
}

func TestWorksAtAnyPathAndCopiesItsLine(t *testing.T) {
	cache := harness.Serve(t, "--upstream", hubtest.Start(t).URL)
	prefixed := front(t, cache, "/tools/hf", nil)
	insecure := strings.Replace(cache.URL, "127.0.0.1", plainHost, 1)
	b := newTab(t)
	for _, endpoint := range []string{cache.URL, cache.URL + "/-/jobs/a.b", prefixed, prefixed + "/-/jobs/7", insecure} {
		line := "export HF_ENDPOINT=" + endpoint
		for _, end := range []string{"", "/?from=bookmark#top"} {
			b.open("about:blank")
			b.open(endpoint + end)
			b.waitText("#connection", "Live")
			b.want(`document.getElementById("export").textContent`, line)
		}
		b.want("isSecureContext", fmt.Sprint(endpoint != insecure))
		b.click("#copy")
		b.waitText("#copy", "Copied")
		b.eval(`document.body.appendChild(document.createElement("textarea")).focus()`)
		b.press("Paste", "paste")
		b.want("document.activeElement.value", line)
	}
}

func TestSaysWhenItIsLoadingOrTheCacheIsGone(t *testing.T) {
	hub := hubtest.Start(t)
	cache := harness.Serve(t, "--upstream", hub.URL)
	answer := make(chan struct{})
	var failing atomic.Bool
	failing.Store(true)
	b := newTab(t)
	b.open(front(t, cache, "", func(w http.ResponseWriter) bool {
		select {
		case <-answer:
		case <-t.Context().Done():
		}
		fail := failing.Load()
		if fail {
			http.Error(w, "<h1>no backend</h1>", http.StatusBadGateway)
		}
		return fail
	}))
	b.waitText("body", "Loading Asking the cache for its status")
	close(answer)
	b.waitText("#trouble", "cannot be read (HTTP 502). This page keeps trying")
	failing.Store(false)
	b.waitText("#connection", "Live")
	b.want(`document.getElementById("trouble").checkVisibility()`, "false")

	hub.Down()
	startDownload(t, cache.URL+"/org/model/resolve/main/config.json", "")
	b.open(cache.URL)
	b.waitText("#upstreams", "Down")
	cache.Kill()
	b.waitText("#trouble", "The cache does not answer. These figures are from")
	b.waitText("#connection", "Unreachable")
	b.waitText("#export", cache.URL)
	b.checkLooks("unreachable")
}

func TestDoesNotPollWhileHidden(t *testing.T) {
	t.Parallel() // it mostly waits
	var polls atomic.Int64
	b := newTab(t)
	b.open(front(t, harness.Serve(t, "--upstream", hubtest.Start(t).URL, "--offline"), "", func(http.ResponseWriter) bool {
		polls.Add(1)
		return false
	}))
	b.waitText("#upstreams", "Offline")

	var window struct{ WindowID int }
	b.call("Browser.getWindowForTarget", nil, &window)
	setWindow := func(state string) {
		b.call("Browser.setWindowBounds", object{"windowId": window.WindowID, "bounds": object{"windowState": state}}, nil)
	}
	setWindow("minimized")
	harness.Eventually(t, "the page to be hidden", func() bool { return b.eval("document.hidden") == "true" })
	before := polls.Load()
	time.Sleep(10 * time.Second) // more than two polls
	if after := polls.Load(); after > before+1 {
		t.Errorf("the hidden page polled %d times; only one can have been on its way", after-before)
	}
	before = polls.Load()
	setWindow("normal")
	harness.Eventually(t, "polling to go on", func() bool { return polls.Load() > before+1 })
}

// A day of history cannot be had from real traffic, so a front supplies it.
func TestChartSumsMinutesByTheServersClock(t *testing.T) {
	now := time.Date(2020, 5, 5, 12, 59, 30, 0, time.UTC)
	status := api.Status{
		Version: "1.0", Started: now.Add(-72 * time.Hour), Now: now, Endpoint: "http://[::1]:8484", PublicURL: true,
		Alerts: []api.Alert{}, Failed: []api.Failure{},
		Upstreams: []api.Upstream{}, Downloads: []api.Download{}, Repos: []api.Repo{}, Jobs: []api.JobSummary{},
	}
	for age := 24*60 - 1; age >= 0; age-- {
		sample := api.Sample{Time: now.Truncate(time.Minute).Add(-time.Duration(age) * time.Minute), Usage: api.Usage{Hits: 4, BytesServed: 1 << 30}}
		if age/60%2 == 1 {
			sample.Usage = api.Usage{Hits: 1, Misses: 3, BytesServed: 2 << 30, BytesFetched: 1 << 30}
		}
		if age/60 != 10 && age/60 != 11 {
			status.History = append(status.History, sample)
		}
	}
	b := newTab(t)
	b.call("Emulation.setTimezoneOverride", object{"timezoneId": "Asia/Kolkata"}, nil)
	b.open(front(t, harness.Serve(t, "--upstream", hubtest.Start(t).URL), "", func(w http.ResponseWriter) bool {
		return json.NewEncoder(w).Encode(status) == nil
	}))
	b.waitText("#about", "1.0 · up 3 days")
	b.waitText("#export", "export HF_ENDPOINT='http://[::1]:8484'")
	b.waitText("#readout", "Last 24 h Hit rate 63% Served 1.9 TiB Fetched 660 GiB")
	b.want(`document.querySelector("#chart[role=img]").ariaLabel`, "Chart of the last 24 h: hit rate 63%, 1.9 TiB served, 660 GiB fetched from upstream")
	b.want(`["rect.served", "rect.fetched", "polyline"].map(s => document.querySelectorAll("#chart " + s).length).join()`, "44,22,2")
	b.want(`(bars => bars.at(-3) / bars.at(-1))([...document.querySelectorAll("rect.served")].map(e => e.height.baseVal.value))`, "2")
	b.checkLooks("day")

	b.eval(`document.getElementById("chart").focus()`)
	for range 3 {
		b.press("ArrowLeft")
	}
	b.waitText("#readout", "17:00–17:30 Hit rate 25% Served 60 GiB Fetched 30 GiB")
	b.click("#spans button")
	b.waitText("#readout", "Last 15 min Hit rate 100% Served 15 GiB Fetched 0 B")
	b.click("#chart")
	b.waitText("#readout", "Hit rate 100% Served 1 GiB")
	b.click("summary")
	b.waitText("#chart-rows", "18:28 100% 1 GiB 0 B 18:29 100% 1 GiB 0 B")
}
