package peers

import (
	"strings"
	"testing"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestBadFlags(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	for flags, want := range map[string]string{
		"--peers=127.0.0.1":             "is not HOST:PORT",
		"--peers=http://127.0.0.1:1":    "with no http://",
		"--peers=127.0.0.1:1 --offline": "leave out --offline or --peers",
	} {
		if got := harness.Exec(t, harness.ServeCommand(t, append(strings.Fields(flags), "--upstream", hub.URL)...)); got.Code != 2 || !strings.Contains(got.Stderr, want) {
			t.Errorf("%s: %v", flags, got)
		}
	}
}
