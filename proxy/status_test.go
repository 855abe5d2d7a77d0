package proxy

import (
	"slices"
	"testing"
	"time"

	"hfcache/internal/api"
)

func TestAlerts(t *testing.T) {
	now := time.Now()
	ok, down, limited := api.Upstream{State: "ok"}, api.Upstream{State: "down"}, api.Upstream{State: "rate-limited"}
	for name, c := range map[string]struct {
		status    api.Status
		oversized *oversizedFile
		want      []string // with a "!" if severe
	}{
		"all is well":    {status: api.Status{Upstreams: []api.Upstream{ok}}, oversized: &oversizedFile{at: now.Add(-2 * noRoomFor)}},
		"offline":        {status: api.Status{Offline: true, Upstreams: []api.Upstream{down}}},
		"one of two":     {status: api.Status{Upstreams: []api.Upstream{down, ok}}, want: []string{"An upstream is failing"}},
		"limited":        {status: api.Status{Upstreams: []api.Upstream{limited}}, want: []string{"!Upstream is rate-limiting"}},
		"a large file":   {oversized: &oversizedFile{at: now}, want: []string{"Files do not fit"}},
		"down and stuck": {status: api.Status{Upstreams: []api.Upstream{down}, Disk: api.Disk{Stalled: true}}, want: []string{"!Upstream is down", "The disk takes no writes"}},
	} {
		c.status.Now = now
		var got []string
		for _, alert := range alerts(c.status, c.oversized) {
			got = append(got, map[bool]string{true: "!"}[alert.Severe]+alert.Title)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
