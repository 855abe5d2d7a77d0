//go:build browser

package page

import (
	"fmt"
	"testing"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

func (b *tab) waitFor(expression string) {
	b.t.Helper()
	harness.Eventually(b.t, expression, func() bool { return b.eval(expression) == "true" })
}

// reload returns once the old document has gone.
func (b *tab) reload() {
	b.eval("window.old = true")
	b.call("Page.reload", nil, nil)
	b.waitFor("!window.old")
}

func TestBackReloadAndALinkKeepTheView(t *testing.T) {
	hub := hubtest.Start(t)
	cache := harness.Serve(t, "--upstream", hub.URL)
	for i := range 30 {
		repo := hub.AddRepo(fmt.Sprint("org/m", i), hubtest.Files{"file": hubtest.Text(fmt.Sprint(i))})
		download(t, fmt.Sprint(cache.URL, "/-/jobs/j", i, repo.ResolvePath("main", "file")), "")
	}
	const box, pressed = `document.getElementById("search").value`, "#spans [aria-pressed=true]"
	b := newTab(t)
	b.open(cache.URL)
	b.waitText(pressed, "15 min")
	b.click("#spans button:last-child")
	b.waitText(pressed, "24 h")
	for _, typed := range []string{"m", "m2", "m29"} {
		b.search(typed)
	}
	b.follow("#repos", "org/m29")
	b.waitText("#commits", "main")
	b.reload()
	b.waitText("#title", "org/m29")

	b.eval("history.back()")
	b.waitText("#title", "“m29”")
	b.want(box, "m29")
	b.eval("history.back()")
	b.waitText(pressed, "24 h")
	b.want(box, "")
	b.eval("history.forward()")
	b.waitText("#title", "“m29”")
	b.want(box, "m29")
	b.eval("history.go(-2)")
	b.waitText(pressed, "15 min")

	b.open(cache.URL + "/?span=6+h")
	b.waitText(pressed, "6 h")
	b.eval(`new Promise(done => { addEventListener("scrollend", done); scrollTo(0, 700) })`)
	b.reload()
	b.waitText(pressed, "6 h")
	b.waitFor("scrollY === 700")

	b.open(cache.URL + "/-/jobs/j7/")
	b.waitText("#title", "Job j7")
	b.search("m3")
	b.waitText("#title", "“m3”")
	b.eval("history.back()")
	b.waitText("#title", "Job j7")
}

func TestTheFocusStaysOnALinkWhoseRowChangesOrMoves(t *testing.T) {
	hub := hubtest.Start(t)
	repo := hub.AddRepo("org/model", hubtest.Files{"file": hubtest.Text("x")})
	cache := harness.Serve(t, "--upstream", hub.URL)
	use := func(job string) { download(t, cache.URL+"/-/jobs/"+job+repo.ResolvePath("main", "file"), "") }
	use("watched")
	b := newTab(t)
	b.open(cache.URL)
	b.waitText("#jobs", "watched")
	b.eval(`document.querySelector("#jobs a").focus()`)
	use("watched")
	use("later")
	b.waitText("#jobs tr:first-child", "later")
	b.want("document.activeElement.textContent", "watched")
}

func TestAMistypedAddressIsNoFailedRequest(t *testing.T) {
	hub := hubtest.Start(t)
	cache := harness.Serve(t, "--upstream", hub.URL)
	b := newTab(t)
	for _, path := range []string{"/-/jobs/", "/-/jobs", "/-/", "/-/stats", "/-/jobs/a%20b/", "/-/jobs/j/-/reports"} {
		b.open(cache.URL + path)
		b.waitFor(`document.contentType === "text/plain"`)
		b.open(cache.URL)
		b.waitText("#connection", "Live")
	}
	if failures := cache.Metric("hfcache_failures_total"); failures != 0 {
		t.Errorf("%v failures were counted", failures)
	}
}
