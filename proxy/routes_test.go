package proxy_test

import (
	"strings"
	"testing"

	"hfcache/internal/api"
)

func TestMistypedAddressesAreNoFailures(t *testing.T) {
	upstream, _, c := setup(t, options{}, smallModel())
	for _, path := range []string{
		"/-", "/-/", "/-/statsu", "/-/jobs", "/-/jobs/", "/-/jobs/not%20an%20id", "/-/jobs/ci/-/reprot", "/-/views/", "/-/xet/",
		"/-/xet/v2/reconstructions/abc", "/-/xet/xorbs/", "/-/lfs/", "/-/members/a", "/-/peer/ping", "/favicon.ico",
	} {
		c.get(path).is(404).has("Content-Type", "text/plain; charset=utf-8")
	}
	// A client must not take this for a missing file.
	c.head("/-/jobs/not%20an%20id/org/model/resolve/main/config.json").is(400)
	c.get(api.PlanPath).is(405).has("Allow", "POST")
	c.do("POST", "/healthz", "").is(405).says("GET")
	quiet(t, upstream)
	if status := decoded[api.Status](c.get(api.StatusPath)); len(status.Failed) > 0 || status.Totals.Failures > 0 {
		t.Errorf("counted as failures: %+v", status.Failed)
	}
}

func TestOwnRoutesWorkBelowEveryPrefix(t *testing.T) {
	_, _, c := setup(t, options{publicURL: "https://example.com/hf"}, smallModel())
	for _, prefix := range []string{"", "/hf", "/-/jobs/ci", "/hf/-/views/v/-/jobs/ci/"} {
		for _, path := range []string{"", "/", "/healthz", "/readyz/", "/metrics", api.InfoPath, api.ReposPath, api.MembersPath} {
			c.get(c.URL + prefix + path).is(200)
			c.head(c.URL + prefix + path).is(200)
		}
	}
}

func TestCommasInFileNamesAreNotValues(t *testing.T) {
	_, _, c := setup(t, options{maxFiles: 1}, smallModel())
	c.postJSON(api.ReleasePath, `{"keep_id":"\"`+strings.Repeat(",", 200_000)+`"}`).is(200)
	c.postJSON(api.ReleasePath, `{"keep_id":"\\","x":[`+strings.Repeat("0,", 200_000)+`0]}`).is(413).says("values")
}

func TestARefusedRequestLogsNoRunKey(t *testing.T) {
	_, _, c := setup(t, options{}, smallModel())
	key := decoded[api.Info](c.get(api.InfoPath)).RunKey
	c.get(c.URL+api.Scope{Run: key, Job: "ci"}.Path()+"/org/model/resolve/main/config.json", as("two\ttokens")...).is(400)
	if log := c.log.String(); strings.Contains(log, key) || !strings.Contains(log, "control character") {
		t.Errorf("the log should have the refusal without the key %s:\n%s", key, log)
	}
}
